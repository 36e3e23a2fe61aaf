//! Pixtral, the tower of Ministral 3 and Mistral Small 3: Llama's layers, with a token between two rows of the image.

use super::prelude::*;
use crate::format::Value;
use crate::graph::{Norm, Pairing, Rotation};
use crate::model::attention::{Attention, Names};
use crate::model::families::llama::pair_neighbours_of;

pub(super) const KIND: Kind = Kind {
    projector: "pixtral",
    keys: Family {
        model_types: &["mistral3"],
        defaults: &[
            ("hidden_size", 1024.0),
            ("image_size", 1024.0),
            ("intermediate_size", 4096.0),
            ("layer_norm_eps", 1e-5),
            ("num_attention_heads", 16.0),
            ("num_hidden_layers", 24.0),
            ("patch_size", 16.0),
            ("model.spatial_merge_size", 2.0),
        ],
        layout: Modules {
            layers: "vision_tower.transformer.layers",
            needless: &[BREAK_EMBEDDING],
            ..vit::KEYS.layout
        },
        ..vit::KEYS
    },
    read,
    tokens: Tokens { needed: &["[IMG]", BREAK, "[IMG_END]"], stand_in: "[IMG]", has_positions: false },
};

pub(super) const BREAK: &str = "[IMG_BREAK]";
/// llama.cpp wants a copy of that token's row.
pub(super) const BREAK_EMBEDDING: &str = "v.token_embd.img_break";

const ATTENTION: Names = Names {
    apart: [
        Name::new("attn_q", "attention.q_proj"),
        Name::new("attn_k", "attention.k_proj"),
        Name::new("attn_v", "attention.v_proj"),
    ],
    output: Name::new("attn_out", "attention.o_proj"),
    ..Names::USUAL
};
const FEED_FORWARD: [Name<'_>; 3] = [
    Name::new("ffn_gate", "feed_forward.gate_proj"),
    Name::new("ffn_up", "feed_forward.up_proj"),
    Name::new("ffn_down", "feed_forward.down_proj"),
];
const LAST_EPSILON: Name<'_> = Name::new("sconce.vision.last_epsilon", "model.text_config.rms_norm_eps");
const NORM: Name<'_> = Name::new("mm.input_norm", "multi_modal_projector.norm");
const MERGER: Name<'_> = Name::new("mm.patch_merger", "multi_modal_projector.patch_merger.merging_layer");
const PROJECTIONS: [Name<'_>; 2] = [
    Name::new("mm.1", "multi_modal_projector.linear_1"),
    Name::new("mm.2", "multi_modal_projector.linear_2"),
];

struct Pixtral {
    vit: Vit,
    rotation: Rotation,
    longest_edge: usize,
    /// Of the norm after the layers, which is the text model's.
    last_epsilon: f32,
}

fn read(settings: &Settings<'_>, most_tokens: Option<usize>) -> Result<Box<dyn Design>> {
    let merge = settings.size_or(Name::new(vit::MERGE_SIZE, "model.spatial_merge_size"), 1)?;
    let vit = Vit::read(
        settings,
        merge,
        Filter::Bicubic,
        &[("gelu", Activation::GeluErf), ("silu", Activation::Silu)],
    )?;
    settings.expect(Name::folder("model.vision_feature_layer"), Value::Int(-1))?;
    settings.expect(Name::folder("model.projector_hidden_act"), "gelu")?;
    let mut rotation =
        vit.rotation(vit::rope_base(settings, 10_000.0)?, [0, 1], |axis, index| 4 * index + 2 * axis)?;
    if settings.is_gguf() {
        rotation.pairing = Pairing::Adjacent;
    }
    let own = vit::side(settings, vit::LONGEST_EDGE, Some(vit::side(settings, vit::IMAGE_SIZE, None)?))?;
    let text_epsilon = settings.get::<f64>(LAST_EPSILON)?;
    Ok(Box::new(Pixtral {
        longest_edge: most_tokens.map_or(own, |tokens| own.min(tokens.isqrt().saturating_mul(vit.unit()))),
        last_epsilon: text_epsilon.map_or(vit.common.epsilon, |epsilon| epsilon as f32),
        rotation,
        vit,
    }))
}

impl Design for Pixtral {
    fn vit(&self) -> &Vit {
        &self.vit
    }

    fn encode(&self, net: &mut Net<'_>) -> Result<Encoded> {
        let attention =
            Attention { names: ATTENTION, ..Attention::new(net.common.heads, Some(&self.rotation)) };
        let patches = self.vit.embed_patches(net, "vision_tower.patch_conv")?;
        let mut hidden = net.norm(patches, Name::new("v.pre_ln", "vision_tower.ln_pre"))?;
        for layer in 0..net.common.layers {
            net.enter(layer);
            let normed = net.norm(hidden, Name::new("ln1", "attention_norm"))?;
            let update = attention.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, Name::new("ln2", "ffn_norm"))?;
            let update = net.feed_forward_named(
                normed,
                FEED_FORWARD,
                self.vit.inner(net, FEED_FORWARD[1]),
                self.vit.activation,
            )?;
            hidden = net.graph.add(hidden, update);
        }
        net.leave_layers();
        // The first Pixtral has neither this nor a merger.
        if net.tensors.peek(MERGER, ".weight").is_some() {
            let weight = net.norm_weight(NORM, net.width)?;
            hidden = net.graph.rms_norm(hidden, Norm { weight, epsilon: self.last_epsilon });
        }
        Ok(Encoded { features: vec![hidden], positions: Positions::None, merge: Merge::Interleave })
    }

    fn project(&self, net: &mut Net<'_>, mut merged: ValueId, _: usize) -> Result<ValueId> {
        if net.tensors.peek(MERGER, ".weight").is_some() {
            merged = net.linear(merged, MERGER, net.width)?;
        }
        vit::two_layers(net, merged, PROJECTIONS, net.tensors.rows(PROJECTIONS[0]), Activation::GeluErf)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(vit::IMAGE_SIZE, self.longest_edge);
        gguf.set(vit::LONGEST_EDGE, self.longest_edge);
        gguf.set(Name::gguf(vit::MERGE_SIZE), self.vit.merge);
        gguf.set(LAST_EPSILON, self.last_epsilon);
        pair_neighbours_of(gguf, [ATTENTION.apart[0], ATTENTION.apart[1]], self.vit.common.heads.size);
    }

    /// It only ever shrinks, but for reaching whole tokens.
    fn lay_out(&self, image: Size) -> Layout {
        let ratio = (image.width.max(image.height) as f64 / self.longest_edge as f64).max(1.0);
        let grid = image.map(|length| ((length as f64 / ratio) as usize).max(1).div_ceil(self.vit.unit()));
        let row = |row: usize| {
            let ending = if row + 1 < grid.height { BREAK } else { "[IMG_END]" };
            [
                Piece::Rows { tile: 0, rows: row * grid.width..(row + 1) * grid.width },
                Piece::Text(ending.into()),
            ]
        };
        Layout {
            sizes: vec![grid.map(|tokens| tokens * self.vit.unit())],
            squares: None,
            pieces: (0..grid.height).flat_map(row).collect(),
        }
    }

    fn most_tokens(&self) -> usize {
        self.longest_edge.div_ceil(self.vit.unit()).pow(2)
    }
}
