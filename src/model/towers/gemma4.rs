//! Gemma 4: layers like its text model's, on an image that keeps its shape. The small models clamp around every matrix.

use super::prelude::*;
use super::siglip::ATTENTION;
use crate::error::ensure;
use crate::format::Tensor;
use crate::graph::{Rotation, Scores, Unary, Vector};
use crate::model::attention::{KEY, KEY_NORM, Memory, QUERY, QUERY_NORM, VALUE};
use crate::model::net::FEED_FORWARD;

pub(super) const KIND: Kind = Kind {
    projector: "gemma4v",
    keys: Family {
        model_types: &["gemma4"],
        defaults: &[
            ("head_dim", 64.0),
            ("hidden_size", 768.0),
            ("intermediate_size", 3072.0),
            ("layer_norm_eps", 1e-6),
            ("num_attention_heads", 12.0),
            ("num_hidden_layers", 16.0),
            ("num_key_value_heads", 12.0),
            ("patch_size", 16.0),
        ],
        aliases: &[("layer_norm_eps", "rms_norm_eps"), ("hidden_act", "hidden_activation")],
        layout: Modules { layers: "vision_tower.encoder.layers", ..vit::KEYS.layout },
        ..vit::KEYS
    },
    read,
    // Its tables for each layer take an image's tokens for padding.
    tokens: Tokens {
        needed: &["<|image|>", "<|image>", "<image|>"],
        stand_in: "<pad>",
        has_positions: false,
    },
};

const TOKENS: Name<'_> = Name::new("sconce.vision.max_soft_tokens", "processor.max_soft_tokens");
const BOTH_WAYS: Name<'_> = Name::gguf("sconce.vision.bidirectional");
/// Without that key, llama.cpp knows E2B and E4B, whose images are causal, by their widths.
const CAUSAL_WIDTHS: [usize; 2] = [1536, 2560];

const PATCHES: Name<'_> = Name::new(vit::PATCH_EMBEDDING, "vision_tower.patch_embedder.input_proj");
const POSITIONS: Name<'_> =
    Name::new("v.position_embd.weight", "vision_tower.patch_embedder.position_embedding_table");
const OUTPUT: Name<'_> = Name { folder: Some("self_attn.o_proj"), ..ATTENTION.output };
const PROJECTION: Name<'_> = Name::new("mm.input_projection", "embed_vision.embedding_projection");

struct Gemma4 {
    vit: Vit,
    rotation: Rotation,
    tokens: usize,
    attends_both_ways: bool,
}

fn read(settings: &Settings<'_>, most_tokens: Option<usize>) -> Result<Box<dyn Design>> {
    let merge = settings.size_or(Name::new(vit::SCALE_FACTOR, "pooling_kernel_size"), 3)?;
    let vit = Vit::read(settings, merge, Filter::Bicubic, &vit::TANH_GELU[..1])?;
    let attends_both_ways = match settings.get(Name::gguf("vision.projection_dim"))? {
        Some(width) => settings.get(BOTH_WAYS)?.unwrap_or(!CAUSAL_WIDTHS.contains(&width)),
        None => {
            settings.value(Name::folder("model.text_config.use_bidirectional_attention"))
                == Some(&"vision".into())
        }
    };
    Ok(Box::new(Gemma4 {
        rotation: vit.rotation(vit::rope_base(settings, 100.0)?, [1, 0], |_, index| 4 * index)?,
        tokens: most_tokens.unwrap_or(settings.size_or(TOKENS, 280)?).min(u16::MAX.into()),
        attends_both_ways,
        vit,
    }))
}

impl Gemma4 {
    /// Each half of a head turns by itself. With its middle quarters swapped, it turns as one.
    fn swapped(&self, index: usize) -> usize {
        let quarter = self.vit.common.heads.size / 4;
        index / (4 * quarter) * 4 * quarter + [0, 2, 1, 3][index / quarter % 4] * quarter + index % quarter
    }

    fn linear(&self, net: &mut Net<'_>, input: ValueId, name: Name<'_>, width: usize) -> Result<ValueId> {
        let input = clamped(net, input, name, "input")?;
        let mut stored = net.tensors.get(name, ".weight", &[width, net.graph.width(input)])?.clone();
        if [QUERY, KEY].contains(&name) {
            stored = stored.with_rows_in((0..width).map(|row| self.swapped(row)).collect());
        }
        let weight = net.matrix(stored, name)?;
        let product = net.graph.mat_mul(input, weight, None);
        clamped(net, product, name, "output")
    }

    fn attention(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let heads = self.vit.common.heads;
        let mut turned = |name, norm, count: usize| -> Result<ValueId> {
            let projected = self.linear(net, input, name, count * heads.size)?;
            let weight = net.norm_weight(norm, heads.size)?;
            let normed =
                net.norm_with(projected, (0..heads.size).map(|index| weight[self.swapped(index)]).collect());
            Ok(net.graph.rope(normed, heads.size, &self.rotation))
        };
        let query = turned(QUERY, QUERY_NORM, heads.queries)?;
        let key = turned(KEY, KEY_NORM, heads.keys)?;
        let value = self.linear(net, input, VALUE, heads.keys * heads.size)?;
        let value = net.norm_with(value, vec![1.0; heads.size].into());
        let attended = Memory::new(net, key, value, heads.size, None).attend(net, query, Scores::scaled(1.0));
        self.linear(net, attended, OUTPUT, net.width)
    }

    fn feed_forward(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let [gate, up, down] = FEED_FORWARD;
        let inner = self.vit.inner(net, up);
        let gate = self.linear(net, input, gate, inner)?;
        let up = self.linear(net, input, up, inner)?;
        let gated = net.graph.glu(gate, up, self.vit.activation);
        self.linear(net, gated, down, net.width)
    }

    /// A folder's patches go by row, then column, then colour.
    fn embed(&self, net: &mut Net<'_>) -> Result<ValueId> {
        if net.is_gguf() {
            return self.vit.embed_patches(net, "");
        }
        let (patch, values) = (self.vit.patch, self.vit.patch_values());
        let stored = net.tensors.get(PATCHES, ".weight", &[net.width, values])?;
        let sorted =
            stored.with_columns_in((0..values).map(|at| at % (values / 3) * 3 + at / (values / 3)).collect());
        let weight = Tensor::computed(&stored.name, [net.width, values], move |rows| sorted.values(rows));
        net.tensors.record(PATCHES, ".weight", weight.reshaped([net.width, 3, patch, patch]));
        self.vit.embed_with(net, PATCHES, weight)
    }
}

/// By the limits that a matrix has for one `side`, if any. They may be infinite.
fn clamped(net: &mut Net<'_>, value: ValueId, name: Name<'_>, side: &str) -> Result<ValueId> {
    let mut limits = [f32::MIN, f32::MAX];
    for (limit, end) in limits.iter_mut().zip(["min", "max"]) {
        let suffix = format!(".{side}_{end}");
        if net.tensors.peek(name, &suffix).is_some() {
            let stored = net.tensors.get(name, &suffix, &[1])?;
            stored.format.decode(&stored.read_rows(0..1)?, std::slice::from_mut(limit));
            *limit = limit.clamp(f32::MIN, f32::MAX);
            net.tensors.record_vector(name, &suffix, &[1], &[*limit]);
        }
    }
    let [least, most] = limits;
    ensure!(
        least <= most,
        InvalidModel,
        "the model is corrupt: its tower clamps to {limits:?}. Download or convert it again"
    );
    Ok(if limits == [f32::MIN, f32::MAX] { value } else { net.graph.unary(value, Unary::Clamp(least, most)) })
}

impl Design for Gemma4 {
    fn vit(&self) -> &Vit {
        &self.vit
    }

    fn encode(&self, net: &mut Net<'_>) -> Result<Encoded> {
        let length = net.tensors.peek(POSITIONS, "").map_or(1, |table| table.rows() / 2);
        let table = net.tensors.get(POSITIONS, "", &[2, length, net.width])?.clone();
        let patches = self.embed(net)?;
        let mut hidden = Vit::add_positions(net, patches);
        for layer in 0..net.common.layers {
            net.enter(layer);
            let normed = net.norm(hidden, Name::new("ln1", "input_layernorm"))?;
            let update = self.attention(net, normed)?;
            let update = net.norm(update, Name::new("attn_post_norm", "post_attention_layernorm"))?;
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, Name::new("ln2", "pre_feedforward_layernorm"))?;
            let update = self.feed_forward(net, normed)?;
            let update = net.norm(update, Name::new("ffn_post_norm", "post_feedforward_layernorm"))?;
            hidden = net.graph.add(hidden, update);
        }
        net.leave_layers();
        let width = net.width;
        let mut vector = |name: &str, usual: f32| -> Result<Vector> {
            let (in_gguf, in_folder) = (format!("v.{name}"), format!("vision_tower.{name}"));
            Ok(net
                .tensors
                .optional_vector(Name::new(&in_gguf, &in_folder), "", &[width])?
                .unwrap_or(vec![usual; width].into()))
        };
        let (bias, scale) = (vector("std_bias", 0.0)?, vector("std_scale", 1.0)?);
        let merge = Merge::Mean {
            factors: scale.iter().map(|scale| scale * (width as f32).sqrt()).collect(),
            shifts: bias.iter().zip(&*scale).map(|(bias, scale)| -bias * scale).collect(),
        };
        Ok(Encoded { features: vec![hidden], positions: Positions::Axes { table }, merge })
    }

    fn project(&self, net: &mut Net<'_>, merged: ValueId, _: usize) -> Result<ValueId> {
        let normed = net.norm_with(merged, vec![1.0; net.width].into());
        net.linear(normed, PROJECTION, net.tensors.rows(PROJECTION))
    }

    fn write(&self, gguf: &mut Writer) {
        // llama.cpp wants one, and does not use it.
        gguf.set(vit::IMAGE_SIZE, 14 * self.vit.patch);
        gguf.set(Name::gguf(vit::SCALE_FACTOR), self.vit.merge);
        gguf.set(TOKENS, self.tokens);
        gguf.set(BOTH_WAYS, self.attends_both_ways);
    }

    /// As large as its tokens allow.
    fn lay_out(&self, image: Size) -> Layout {
        let unit = self.vit.unit();
        let factor = (self.tokens as f64 * unit.pow(2) as f64 / image.area() as f64).sqrt();
        let grid = match image.map(|length| (factor * length as f64 / unit as f64) as usize) {
            Size { height: 0, .. } => {
                Size { width: (image.width / image.height).clamp(1, self.tokens), height: 1 }
            }
            Size { width: 0, .. } => {
                Size { width: 1, height: (image.height / image.width).clamp(1, self.tokens) }
            }
            grid => grid,
        };
        Layout::whole(grid.map(|tokens| tokens * unit), grid.area(), ["<|image>", "<image|>"])
    }

    fn most_tokens(&self) -> usize {
        self.tokens
    }

    fn mask(&self) -> Mask {
        if self.attends_both_ways { Mask::BidirectionalInWindows } else { Mask::Causal }
    }

    /// The model itself then stretches 0 to 1 over -1 to 1.
    fn normalization(&self) -> [[f32; 3]; 2] {
        let [means, divisors] = self.vit.normalization;
        [
            [0, 1, 2].map(|colour| means[colour] + divisors[colour] / 2.0),
            divisors.map(|divisor| divisor / 2.0),
        ]
    }
}
