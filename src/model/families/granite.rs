//! Granite: Llama's plan, with a multiplier each for the embedding, the scores, the updates and the logits. It may have
//! experts beside a shared one, and Granite 4 has Mamba-2 in most layers.

use std::ops::Range;

use super::llama;
use super::prelude::*;
use crate::model::adapters::Target;
use crate::model::common::RMS_EPSILON;
use crate::model::experts::{Experts, Projection, USUAL};
use crate::model::mamba::{self, Mamba};
use crate::model::net::{Cut, FEED_FORWARD, SHARED_EXPERT};
use crate::model::pattern::{self, KINDS};

pub(super) const DENSE: Family =
    Family { defaults: &[("attention_multiplier", 1.0)], ..Family::new("granite", &["granite"], read) };
pub(super) const MOE: Family = Family {
    defaults: &[("attention_multiplier", 1.0), ("num_experts_per_tok", 2.0), ("num_local_experts", 8.0)],
    ..Family::new("granitemoe", &["granitemoe"], read)
};
/// Granite 4's class, whose models without Mamba layers are one of the others in GGUF.
pub(super) const HYBRID: Family = Family {
    defaults: &[
        ("attention_multiplier", 1.0),
        ("mamba_d_conv", 4.0),
        ("mamba_d_state", 256.0),
        ("mamba_expand", 2.0),
        ("mamba_n_groups", 1.0),
        ("mamba_n_heads", 128.0),
        ("num_experts_per_tok", 2.0),
        ("num_local_experts", 8.0),
        ("shared_intermediate_size", 1024.0),
    ],
    unfollowed: mamba::UNFOLLOWED,
    ..Family::new("granitehybrid", &["granitemoehybrid"], read)
};

const EMBEDDING_SCALE: Name<'_> = Name::new("embedding_scale", "embedding_multiplier");
const ATTENTION_SCALE: Name<'_> = Name::new("attention.scale", "attention_multiplier");
const RESIDUAL_SCALE: Name<'_> = Name::new("residual_scale", "residual_multiplier");
const LOGIT_DIVISOR: Name<'_> = Name::new("logit_scale", "logits_scaling");
/// llama.cpp uses this key as the switch for RoPE in this family.
const ROTATES: Name<'_> = Name::gguf("rope.scaling.finetuned");
const SHARED_WIDTH: Name<'_> = Name::new("expert_shared_feed_forward_length", "shared_intermediate_size");

const GATE_AND_UP: Name<'_> = Name::folder("shared_mlp.input_linear");
const DOWN: &str = "shared_mlp.output_linear";
const PROJECTIONS: [Projection; 3] =
    [USUAL[0], USUAL[1], Projection { together: "output_linear.weight", ..USUAL[2] }];

struct Granite {
    common: Common,
    /// For each layer, whether it attends.
    attends: Vec<bool>,
    /// If any does not.
    mamba: Option<Mamba>,
    experts: Option<Experts>,
    /// Of the block that every token has, if there is one.
    inner: Option<usize>,
    /// Whether that block has [`GATE_AND_UP`].
    is_joined: bool,
    activation: Activation,
    rope: Rope,
    rotates: bool,
    embedding_scale: f32,
    attention_scale: f32,
    residual_scale: f32,
    logit_divisor: f32,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let is_hybrid = settings.family.architecture == HYBRID.architecture;
    let mut common =
        if is_hybrid { Common::causal(settings, RMS_EPSILON)? } else { Common::decoder(settings)? };
    let is_joined = is_hybrid && !settings.is_gguf();
    let attends = if is_hybrid { read_kinds(settings, common.layers)? } else { vec![true; common.layers] };
    Mamba::skip(settings);
    let sizes = ["mamba_n_heads", "mamba_n_groups", "mamba_d_state", "mamba_d_conv"];
    let expanded = |_| Ok(common.width.saturating_mul(settings.size(Name::folder("mamba_expand"))?));
    let mamba =
        attends.contains(&false).then(|| Mamba::read(settings, "mamba", sizes, expanded)).transpose()?;
    let experts = read_experts(settings)?;
    common.architecture = match (&mamba, &experts) {
        (Some(_), _) => HYBRID.architecture,
        (None, Some(_)) => MOE.architecture,
        (None, None) => DENSE.architecture,
    };
    let is_shared = is_joined || experts.is_some();
    let style = RopeStyle { pairs_neighbours: settings.is_gguf(), ..RopeStyle::default() };
    let is_rope = settings.get(Name::folder("position_embedding_type"))? == Some("rope");
    Ok(Box::new(Granite {
        attends,
        mamba,
        experts,
        inner: if is_shared {
            settings.size_unless_zero(SHARED_WIDTH)?
        } else {
            Some(settings.size(INNER_WIDTH)?)
        },
        is_joined,
        activation: settings.choice(ACTIVATION, SILU)?,
        rope: Rope::read(settings, common.heads.size, style)?,
        rotates: settings.get(ROTATES)?.unwrap_or(is_rope || !is_joined),
        embedding_scale: settings.factor_or(EMBEDDING_SCALE, 1.0)?,
        attention_scale: settings.factor_or(ATTENTION_SCALE, 1.0 / (common.heads.size as f32).sqrt())?,
        residual_scale: settings.factor_or(RESIDUAL_SCALE, 1.0)?,
        logit_divisor: settings.factor_or(LOGIT_DIVISOR, 1.0)?,
        common,
    }))
}

fn read_kinds(settings: &Settings<'_>, layers: usize) -> Result<Vec<bool>> {
    if settings.is_gguf() {
        return pattern::attending(settings, layers);
    }
    let choices =
        [("attention", true), ("full_attention", true), ("mamba", false), ("linear_attention", false)];
    Ok(pattern::kinds(settings, KINDS, layers, &choices)?.unwrap_or(vec![false; layers]))
}

fn read_experts(settings: &Settings<'_>) -> Result<Option<Experts>> {
    if settings.size_unless_zero(Name::new("expert_count", "num_local_experts"))?.is_none() {
        settings.value(Name::gguf("expert_used_count"));
        return Ok(None);
    }
    let sizes = Experts::read_with(settings, "num_experts_per_tok", INNER_WIDTH)?;
    // transformers renames them as it loads, and can save either.
    if settings.checkpoint.tensors.iter().any(|tensor| tensor.name.ends_with("moe.router.weight")) {
        return Ok(Some(Experts {
            module: "block_sparse_moe.experts",
            router: "block_sparse_moe.router",
            ..sizes
        }));
    }
    Ok(Some(Experts {
        module: "block_sparse_moe",
        router: "block_sparse_moe.router.layer",
        projections: &PROJECTIONS,
        joined: "input_linear.weight",
        ..sizes
    }))
}

impl Granite {
    fn feed_forward(&self, net: &mut Net<'_>, input: ValueId, inner: usize) -> Result<ValueId> {
        let mut project = |name, kept: Range<usize>| -> Result<ValueId> {
            let cuts = [Cut { period: 2 * inner, kept: kept.clone() }];
            let product = if self.is_joined {
                let both = net.tensors.get(GATE_AND_UP, ".weight", &[2 * inner, net.width])?;
                net.linear_view(input, name, both.pick_rows(2 * inner, kept))?
            } else {
                net.linear(input, name, inner)?
            };
            // A GGUF file does not say which class it came from, so an adapter may have the names of either.
            net.adapt(product, input, Target { name: GATE_AND_UP, rows: 2 * inner, cuts: &cuts })
        };
        let [gate, up, down] =
            if self.experts.is_some() { SHARED_EXPERT.map(Name::gguf) } else { FEED_FORWARD };
        let gate = project(gate, 0..inner)?;
        let up = project(up, inner..2 * inner)?;
        let gated = net.graph.glu(gate, up, self.activation);
        if self.is_joined {
            return net.linear(gated, Name { folder: Some(DOWN), ..down }, net.width);
        }
        let product = net.linear(gated, down, net.width)?;
        net.adapt(product, gated, Target { name: Name::folder(DOWN), rows: net.width, cuts: &[] })
    }
}

impl Config for Granite {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        net.logit_divisor = self.logit_divisor;
        let rotation = self.rope.rotation(net)?;
        let rotation = self.rotates.then_some(&rotation);
        let attention =
            Attention { scale: self.attention_scale, ..Attention::new(self.common.heads, rotation) };

        let mut hidden = net.embed(self.embedding_scale)?;
        for (layer, &attends) in self.attends.iter().enumerate() {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = match &self.mamba {
                Some(mamba) if !attends => mamba.apply(net, normed)?,
                _ => attention.apply(net, normed)?,
            };
            let update = net.scale(update, self.residual_scale);
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, FEED_FORWARD_NORM)?;
            if let Some(experts) = self.experts {
                let update = Experts { scale: self.residual_scale, ..experts }.apply(net, normed)?;
                hidden = net.graph.add(hidden, update);
            }
            if let Some(inner) = self.inner {
                let update = self.feed_forward(net, normed, inner)?;
                let update = net.scale(update, self.residual_scale);
                hidden = net.graph.add(hidden, update);
            }
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set_some(INNER_WIDTH, self.experts.map(|experts| experts.inner).or(self.inner));
        if let Some(experts) = &self.experts {
            experts.write(gguf);
            gguf.set_some(SHARED_WIDTH, self.inner);
        }
        if let Some(mamba) = &self.mamba {
            mamba.write(gguf);
            pattern::write_attending(gguf, self.common.heads.keys, self.attends.iter().copied());
        }
        gguf.set(EMBEDDING_SCALE, self.embedding_scale);
        gguf.set(ATTENTION_SCALE, self.attention_scale);
        gguf.set(RESIDUAL_SCALE, self.residual_scale);
        gguf.set(LOGIT_DIVISOR, self.logit_divisor);
        gguf.set(ROTATES, self.rotates);
        self.rope.write(gguf);
        llama::pair_neighbours(gguf, self.common.heads.size);
    }

    fn traits(&self) -> Traits {
        Traits { experts: self.experts.map_or(0, |experts| experts.count), ..self.common.traits() }
    }
}
