//! GLM-4.5: a few dense layers, and then experts that are routed by sigmoids beside a shared one.

use super::prelude::*;
use crate::model::attention::{OUTPUT, QUERY_NORM};
use crate::model::experts::Experts;
use crate::model::net::SHARED_EXPERT;
use crate::model::pattern;
use crate::model::router::Usual;

pub(super) const FAMILY: Family = Family {
    defaults: &[
        ("first_k_dense_replace", 1.0),
        ("num_key_value_heads", 8.0),
        ("num_nextn_predict_layers", 1.0),
        ("partial_rotary_factor", 0.5),
        ("rms_norm_eps", 1e-5),
    ],
    aliases: ALIASES,
    ..Family::new("glm4moe", &["glm4_moe"], read)
};

pub(super) const ALIASES: &[(&str, &str)] =
    &[("num_experts", "n_routed_experts"), ("num_nextn_predict_layers", "num_mtp_layers")];
const DENSE_LAYERS: Name<'_> = Name::new("leading_dense_block_count", "first_k_dense_replace");
const SHARED_COUNT: Name<'_> = Name::new("expert_shared_count", "n_shared_experts");
const SHARED: [Name<'_>; 3] = [
    Name::new(SHARED_EXPERT[0], "mlp.shared_experts.gate_proj"),
    Name::new(SHARED_EXPERT[1], "mlp.shared_experts.up_proj"),
    Name::new(SHARED_EXPERT[2], "mlp.shared_experts.down_proj"),
];

struct Glm {
    common: Common,
    rope: Rope,
    /// A GGUF file has them if it has their weights.
    has_norms: Option<bool>,
    blocks: Blocks,
}

/// The feed-forward blocks, which are DeepSeek's too.
pub(super) struct Blocks {
    /// For each layer.
    is_dense: Vec<bool>,
    inner: usize,
    activation: Activation,
    experts: Experts,
    /// The shared expert is as wide as so many others.
    shared: usize,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let mut common = Common::decoder(settings)?.with_drafting_layers(settings)?;
    common.promised_biases.retain(|&name| name != OUTPUT);
    let has_norms = settings.flag(Name::folder("use_qk_norm"))?;
    Ok(Box::new(Glm {
        rope: Rope::read(settings, common.heads.size, RopeStyle { partial: true, ..RopeStyle::default() })?,
        has_norms: (!settings.is_gguf()).then_some(has_norms),
        blocks: Blocks::read(settings, common.layers, true)?,
        common,
    }))
}

impl Blocks {
    /// See [`Usual::is_sigmoid`].
    pub fn read(settings: &Settings<'_>, layers: usize, is_sigmoid: bool) -> Result<Self> {
        let listed = pattern::kinds(
            settings,
            Name::folder("mlp_layer_types"),
            layers,
            &[("dense", true), ("sparse", false)],
        )?;
        let dense_layers: usize = settings.get(DENSE_LAYERS)?.unwrap_or(0);
        let experts = Experts::read(settings, "num_experts_per_tok", "moe_intermediate_size")?;
        let usual = Usual { is_sigmoid, among_chosen: false };
        Ok(Self {
            is_dense: listed.unwrap_or_else(|| (0..layers).map(|layer| layer < dense_layers).collect()),
            inner: settings.size(INNER_WIDTH)?,
            activation: settings.choice(ACTIVATION, SILU)?,
            experts: experts.with_routing(settings, "mlp.gate.e_score_correction_bias", usual)?,
            shared: settings.size_or(SHARED_COUNT, 1)?,
        })
    }

    /// Adds a layer's block to `hidden`.
    pub fn add(&self, net: &mut Net<'_>, hidden: ValueId, norm: Name<'_>) -> Result<ValueId> {
        let normed = net.norm(hidden, norm)?;
        if self.is_dense[net.graph.layer] {
            let update = net.feed_forward(normed, self.inner, self.activation)?;
            return Ok(net.graph.add(hidden, update));
        }
        let routed = self.experts.apply(net, normed)?;
        let hidden = net.graph.add(hidden, routed);
        let shared =
            net.feed_forward_named(normed, SHARED, self.shared * self.experts.inner, self.activation)?;
        Ok(net.graph.add(hidden, shared))
    }

    pub fn write(&self, gguf: &mut Writer) {
        gguf.set(DENSE_LAYERS, self.is_dense.iter().take_while(|&&is_dense| is_dense).count());
        gguf.set(INNER_WIDTH, self.inner);
        gguf.set(SHARED_COUNT, self.shared);
        self.experts.write(gguf);
    }

    pub fn traits(&self, common: &Common) -> Traits {
        Traits { experts: self.experts.count, ..common.traits() }
    }
}

impl Config for Glm {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let rotation = self.rope.rotation(net)?;
        let attention = Attention::new(self.common.heads, Some(&rotation));

        let mut hidden = net.embed(1.0)?;
        for layer in 0..self.common.layers {
            net.enter(layer);
            let has_norms = self.has_norms.unwrap_or(net.tensors.peek(QUERY_NORM, ".weight").is_some());
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update =
                Attention { norms: has_norms.then_some(Norms::BY_HEAD), ..attention }.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);
            hidden = self.blocks.add(net, hidden, super::gemma3::AFTER_ATTENTION)?;
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        self.rope.write(gguf);
        self.blocks.write(gguf);
    }

    fn traits(&self) -> Traits {
        self.blocks.traits(&self.common)
    }
}
