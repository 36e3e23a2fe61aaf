//! Qwen3-VL and Qwen 3.5: an image near its own size. In the former, some layers also feed the text model's first (DeepStack).

use super::prelude::*;
use super::vit::PlainLayer;
use crate::format::{Array, Tensor, Value};
use crate::graph::Rotation;
use crate::model::attention::Names;

pub(super) const KIND: Kind = Kind {
    projector: "qwen3vl_merger",
    keys: Family {
        model_types: &["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"],
        defaults: &[
            ("hidden_size", 1152.0),
            ("intermediate_size", 4304.0),
            ("layer_norm_eps", 1e-6),
            ("num_attention_heads", 16.0),
            ("num_hidden_layers", 27.0),
            ("patch_size", 16.0),
        ],
        aliases: &[("num_attention_heads", "num_heads"), ("num_hidden_layers", "depth")],
        layout: Modules { layers: "visual.blocks", ..vit::KEYS.layout },
        ..vit::KEYS
    },
    read,
    tokens: Tokens {
        needed: &["<|image_pad|>", "<|vision_start|>"],
        stand_in: "<|image_pad|>",
        has_positions: true,
    },
};

/// As in llama.cpp. The processor's own limit of 16,384 would take a photo many minutes on a CPU.
const USUAL_MOST_TOKENS: usize = 4096;
const PIXELS: [(&str, &str, &str, usize); 2] = [
    ("vision.image_min_pixels", "processor.min_pixels", "processor.size.shortest_edge", 1 << 16),
    ("vision.image_max_pixels", "processor.max_pixels", "processor.size.longest_edge", 1 << 24),
];
const DEEPSTACK: Name<'_> = Name::new("vision.is_deepstack_layers", "deepstack_visual_indexes");

const PATCHES: Name<'_> = Name::new(vit::PATCH_EMBEDDING, "visual.patch_embed.proj");
const POSITIONS: Name<'_> = Name::new(vit::POSITION_EMBEDDING, "visual.pos_embed");
const LAYER: PlainLayer = PlainLayer {
    norms: ["norm1", "norm2"],
    attention: Names {
        joined: Name::new("attn_qkv", "attn.qkv"),
        output: Name::new("attn_out", "attn.proj"),
        ..Names::USUAL
    },
    feed_forward: ["mlp.linear_fc1", "mlp.linear_fc2"],
};

struct Qwen3Vl {
    vit: Vit,
    rotation: Rotation,
    /// The least and the most, as the model has them.
    own_pixels: [usize; 2],
    most_pixels: usize,
    /// The layers whose results are features too, in order.
    deepstack: Vec<usize>,
}

fn read(settings: &Settings<'_>, most_tokens: Option<usize>) -> Result<Box<dyn Design>> {
    let merge = settings.size_or(Name::new(vit::MERGE_SIZE, "spatial_merge_size"), 2)?;
    let vit = Vit::read(settings, merge, Filter::Bicubic, vit::TANH_GELU)?;
    let [least, most] = PIXELS.map(|(in_gguf, older, newer, usual)| -> Result<usize> {
        Ok(settings.get(Name::new(in_gguf, older))?.or(settings.get(Name::folder(newer))?).unwrap_or(usual))
    });
    let own_pixels = [least?, most?];
    let deepstack: Vec<usize> = match settings.value(DEEPSTACK) {
        Some(Value::Array(Array::Bool(flags))) => (0..flags.len()).filter(|&layer| flags[layer]).collect(),
        _ => settings
            .get::<&[i64]>(DEEPSTACK)?
            .unwrap_or_default()
            .iter()
            .map(|&layer| layer as usize)
            .collect(),
    };
    if !deepstack.is_sorted_by(|a, b| a < b) || deepstack.last() >= Some(&vit.common.layers) {
        return Err(settings.corrupt(DEEPSTACK, "are not some of its layers, in order"));
    }
    Ok(Box::new(Qwen3Vl {
        rotation: vit.rotation(vit::rope_base(settings, 10_000.0)?, [0, 1], |_, index| 4 * index)?,
        most_pixels: own_pixels[1]
            .min(most_tokens.unwrap_or(USUAL_MOST_TOKENS).saturating_mul(vit.unit().pow(2))),
        own_pixels,
        deepstack,
        vit,
    }))
}

impl Qwen3Vl {
    /// Its kernel spans two frames of a video, and an image is both. GGUF has a tensor for each.
    fn embed(&self, net: &mut Net<'_>) -> Result<ValueId> {
        let (patch, width, values) = (self.vit.patch, net.width, self.vit.patch_values());
        let mut frames = vec![];
        for (frame, suffix) in [".weight", ".weight.1"].into_iter().enumerate() {
            let own = if net.is_gguf() {
                net.tensors.get(PATCHES, suffix, &[width, 3, patch, patch])?.reshaped([width, values])
            } else {
                let both = net.tensors.get(
                    Name { gguf: None, ..PATCHES },
                    ".weight",
                    &[width, 3, 2, patch, patch],
                )?;
                let planes = both.reshaped([width * 6, values / 3]).pick_rows(2, frame..frame + 1);
                Tensor::computed(&both.name, [width, values], move |rows| {
                    planes.values(3 * rows.start..3 * rows.end)
                })
            };
            net.tensors.record(PATCHES, suffix, own.reshaped([width, 3, patch, patch]));
            frames.push(own);
        }
        let name = frames[0].name.clone();
        let sum = Tensor::computed(&name, [width, values], move |rows| {
            Ok(frames[0]
                .values(rows.clone())?
                .iter()
                .zip(frames[1].values(rows)?)
                .map(|(a, b)| a + b)
                .collect())
        });
        self.vit.embed_with(net, PATCHES, sum)
    }
}

impl Design for Qwen3Vl {
    fn vit(&self) -> &Vit {
        &self.vit
    }

    fn encode(&self, net: &mut Net<'_>) -> Result<Encoded> {
        let side = net.tensors.rows(POSITIONS).isqrt();
        let table = net.tensors.get(POSITIONS, ".weight", &[side * side, net.width])?.clone();
        let patches = self.embed(net)?;
        let mut hidden = Vit::add_positions(net, patches);
        let mut features = vec![];
        for layer in 0..net.common.layers {
            net.enter(layer);
            hidden = self.vit.plain_layer(net, hidden, &LAYER, Some(&self.rotation))?;
            features.extend(self.deepstack.contains(&layer).then_some(hidden));
        }
        net.leave_layers();
        features.insert(0, net.layer_norm(hidden, Name::new("v.post_ln", "visual.merger.norm"))?);
        Ok(Encoded { features, positions: Positions::Square { table, side }, merge: Merge::Concatenate })
    }

    fn project(&self, net: &mut Net<'_>, merged: ValueId, index: usize) -> Result<ValueId> {
        let inner = net.graph.width(merged);
        let Some(index) = index.checked_sub(1) else {
            let names = [
                Name::new("mm.0", "visual.merger.linear_fc1"),
                Name::new("mm.2", "visual.merger.linear_fc2"),
            ];
            return vit::two_layers(net, merged, names, inner, Activation::GeluErf);
        };
        let layer = self.deepstack[index];
        let paths =
            [("norm", "norm"), ("fc1", "linear_fc1"), ("fc2", "linear_fc2")].map(|(in_gguf, in_folder)| {
                (
                    format!("v.deepstack.{layer}.{in_gguf}"),
                    format!("visual.deepstack_merger_list.{index}.{in_folder}"),
                )
            });
        let [norm, first, second] =
            paths.each_ref().map(|(in_gguf, in_folder)| Name::new(in_gguf, in_folder));
        let normed = net.layer_norm(merged, norm)?;
        vit::two_layers(net, normed, [first, second], inner, Activation::GeluErf)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(vit::IMAGE_SIZE, gguf.shape(POSITIONS)[0].isqrt() * self.vit.patch);
        gguf.set(Name::gguf(vit::MERGE_SIZE), self.vit.merge);
        // llama.cpp would take the model's own most as its limit.
        for ((key, ..), pixels) in PIXELS.into_iter().zip([self.own_pixels[0], self.most_pixels]) {
            gguf.set(Name::gguf(key), pixels);
        }
        gguf.set(
            DEEPSTACK,
            Array::Bool((0..self.vit.common.layers).map(|layer| self.deepstack.contains(&layer)).collect()),
        );
    }

    /// The nearest whole tokens, unless that is too many or too few.
    fn lay_out(&self, image: Size) -> Layout {
        let unit = self.vit.unit();
        let tokens = |factor: f64, round: fn(f64) -> f64| {
            image.map(|length| round(length as f64 * factor / unit as f64) as usize)
        };
        let least = self.own_pixels[0].min(self.most_pixels);
        let nearest = tokens(1.0, f64::round_ties_even);
        let grid = if nearest.area().saturating_mul(unit * unit) > self.most_pixels {
            let shrinking = (image.area() as f64 / self.most_pixels as f64).sqrt();
            image.map(|length| ((length as f64 / shrinking / unit as f64) as usize).max(1))
        } else if nearest.area() * unit * unit < least.max(1) {
            tokens((least.max(1) as f64 / image.area() as f64).sqrt(), f64::ceil)
        } else {
            nearest
        };
        Layout::whole(grid.map(|tokens| tokens * unit), grid.area(), ["", ""])
    }

    fn most_tokens(&self) -> usize {
        (self.most_pixels / self.vit.unit().pow(2)).max(1)
    }
}
