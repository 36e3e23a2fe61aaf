//! LFM2, dense or with experts: gated short convolutions among layers of attention. LFM3 adds windows, a gate for each
//! head, and norms after the blocks.

use super::prelude::*;
use crate::format::Array;
use crate::model::attention::{Gate, Names};
use crate::model::experts::{Experts, NUMBERED};
use crate::model::pattern::{self, KINDS, SLIDING};
use crate::model::router::Usual;
use crate::model::tensors::Layout;

const LAYOUT: Layout =
    Layout { final_norm: Some(Name::new("token_embd_norm", "embedding_norm")), ..Layout::DECODER };
pub(super) const LFM2: Family = Family {
    defaults: &[("conv_L_cache", 3.0), ("norm_eps", 1e-5), ("num_key_value_heads", 8.0), ("rope_theta", 1e6)],
    layout: LAYOUT,
    ..Family::new("lfm2", &["lfm2"], read)
};
pub(super) const LFM2_MOE: Family = Family { architecture: "lfm2moe", model_types: &["lfm2_moe"], ..LFM2 };
pub(super) const LFM3: Family = Family {
    defaults: &[
        ("conv_L_cache", 7.0),
        ("head_dim", 128.0),
        ("norm_eps", 1e-5),
        ("num_key_value_heads", 4.0),
        ("sliding_window", 256.0),
    ],
    layout: Layout { final_norm: Some(Name::new("output_norm", "embedding_norm")), ..Layout::DECODER },
    ..Family::new("lfm3", &["lfm3"], read)
};

const EPSILON: Name<'_> = Name::new("attention.layer_norm_rms_epsilon", "norm_eps");
const TAPS: Name<'_> = Name::new("shortconv.l_cache", "conv_L_cache");
const DENSE_LAYERS: Name<'_> = Name::new("leading_dense_block_count", "num_dense_layers");
const SLIDES: Name<'_> = Name::gguf("attention.sliding_window_pattern");

const FILTERS: Name<'_> = Name::new("shortconv.conv", "conv.conv");
const AFTER_OPERATOR: Name<'_> = Name::new("post_attention_norm", "post_operator_norm");
const AFTER_FEED_FORWARD: Name<'_> = Name::new("post_ffw_norm", "post_ffn_norm");
const FEED_FORWARD: [Name<'_>; 3] = [
    Name::new("ffn_gate", "feed_forward.w1"),
    Name::new("ffn_up", "feed_forward.w3"),
    Name::new("ffn_down", "feed_forward.w2"),
];
const LFM2_NAMES: Names = Names { output: Name::new("attn_output", "self_attn.out_proj"), ..Names::USUAL };
const LFM2_NORMS: Norms = Norms {
    names: [
        Name::new("attn_q_norm", "self_attn.q_layernorm"),
        Name::new("attn_k_norm", "self_attn.k_layernorm"),
    ],
    by_head: true,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Convolution,
    Full,
    Sliding,
}

struct Lfm {
    common: Common,
    kinds: Vec<Kind>,
    taps: usize,
    inner: usize,
    rope: Rope,
    /// With the first layer that has them.
    experts: Option<(usize, Experts)>,
    third: Option<Third>,
}

/// What LFM3 adds.
struct Third {
    window: usize,
    local: Rope,
    has_gates: bool,
    has_later_norms: bool,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let common = Common::causal(settings, EPSILON)?;
    let is_third = common.architecture == LFM3.architecture;
    let style = RopeStyle { must_be_stated: is_third, ..RopeStyle::default() };
    Ok(Box::new(Lfm {
        kinds: read_kinds(settings, common.layers, is_third)?,
        taps: settings.size(TAPS)?,
        inner: if common.architecture == LFM2.architecture {
            read_inner(settings)?
        } else {
            settings.size(INNER_WIDTH)?
        },
        rope: Rope::read(settings, common.heads.size, style)?,
        experts: (common.architecture == LFM2_MOE.architecture)
            .then(|| read_experts(settings))
            .transpose()?,
        third: is_third.then(|| read_third(settings, common.heads.size)).transpose()?,
        common,
    }))
}

fn read_kinds(settings: &Settings<'_>, layers: usize, is_third: bool) -> Result<Vec<Kind>> {
    let choices = [("conv", Kind::Convolution), ("full_attention", Kind::Full), (SLIDING, Kind::Sliding)];
    if let Some(listed) = pattern::kinds(settings, KINDS, layers, &choices[..2 + usize::from(is_third)])? {
        return Ok(listed);
    }
    let (attends, slides): (Vec<_>, Vec<_>) = if settings.is_gguf() {
        let slides =
            if is_third { Pattern::of_windows(1).read(settings, layers)? } else { vec![false; layers] };
        (pattern::attending(settings, layers)?, slides)
    } else if is_third {
        (0..layers).map(|layer| (layer > 0 && layer % 2 == 0, layer % 4 == 0)).unzip()
    } else {
        let listed: Option<&[i64]> = settings.get(Name::folder("full_attn_idxs"))?;
        (0..layers as i64).map(|layer| (listed.is_none_or(|listed| listed.contains(&layer)), false)).unzip()
    };
    let kind = |flags| match flags {
        (false, _) => Kind::Convolution,
        (true, false) => Kind::Full,
        (true, true) => Kind::Sliding,
    };
    Ok(attends.into_iter().zip(slides).map(kind).collect())
}

/// Dense LFM2's folders state a width that is then narrowed and rounded.
fn read_inner(settings: &Settings<'_>) -> Result<usize> {
    let stated = settings
        .optional_size(Name::folder("block_ff_dim"))?
        .map_or_else(|| settings.size(INNER_WIDTH), Ok)?;
    if settings.is_gguf() || settings.get(Name::folder("block_auto_adjust_ff_dim"))? == Some(false) {
        return Ok(stated);
    }
    let factor: f64 = settings.non_null(Name::folder("block_ffn_dim_multiplier"))?.unwrap_or(1.0);
    let narrowed = ((2 * stated / 3) as f64 * factor).clamp(1.0, 1e9) as usize;
    Ok(narrowed.next_multiple_of(settings.size_or(Name::folder("block_multiple_of"), 256)?))
}

fn read_experts(settings: &Settings<'_>) -> Result<(usize, Experts)> {
    let sizes = Experts::read(settings, "num_experts_per_tok", "moe_intermediate_size")?;
    let experts = Experts {
        module: "feed_forward.experts",
        router: "feed_forward.gate",
        projections: &NUMBERED,
        ..sizes
    };
    let usual = Usual { is_sigmoid: true, among_chosen: true };
    let first = settings.get(DENSE_LAYERS)?.unwrap_or(if settings.is_gguf() { 0 } else { 2 });
    Ok((first, experts.with_routing(settings, "feed_forward.expert_bias", usual)?))
}

fn read_third(settings: &Settings<'_>, head_size: usize) -> Result<Third> {
    let is_stored = |ending| settings.checkpoint.tensors.iter().any(|tensor| tensor.name.ends_with(ending));
    let has = |key, ending| -> Result<bool> {
        Ok(settings.get(Name::folder(key))?.unwrap_or(!settings.is_gguf() || is_stored(ending)))
    };
    Ok(Third {
        window: settings.size(WINDOW)?,
        local: Rope::read(settings, head_size, RopeStyle::local())?,
        has_gates: has("use_attention_gate", "attn_gate.weight")?,
        has_later_norms: has("use_sandwich_norm", "post_ffw_norm.weight")?,
    })
}

impl Lfm {
    fn convolve(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let width = net.width;
        let [before, after, values] =
            net.linear_split(input, Name::new("shortconv.in_proj", "conv.in_proj"), [width; 3])?;
        let gated = net.graph.glu(before, values, Activation::Identity);
        let weights = net.tensors.vector(FILTERS, ".weight", &[width, self.taps])?;
        let bias = net.tensors.optional_vector(FILTERS, ".bias", &[width])?;
        let mixed = net.graph.causal_conv(gated, weights, bias, false);
        let gated = net.graph.glu(after, mixed, Activation::Identity);
        net.linear(gated, Name::new("shortconv.out_proj", "conv.out_proj"), width)
    }

    fn add(
        &self,
        net: &mut Net<'_>,
        hidden: ValueId,
        mut update: ValueId,
        norm: Name<'_>,
    ) -> Result<ValueId> {
        if self.third.as_ref().is_some_and(|third| third.has_later_norms) {
            update = net.norm(update, norm)?;
        }
        Ok(net.graph.add(hidden, update))
    }
}

impl Config for Lfm {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let global = self.rope.rotation(net)?;
        let local = self.third.as_ref().map(|third| third.local.rotation(net)).transpose()?;
        let plain = Attention::new(self.common.heads, Some(&global));
        let full = match &self.third {
            Some(third) => Attention {
                norms: Some(Norms::BY_HEAD),
                gate: third.has_gates.then_some(Gate::ByHead),
                ..plain
            },
            None => Attention { names: LFM2_NAMES, norms: Some(LFM2_NORMS), ..plain },
        };
        let sliding = Attention {
            rotation: local.as_ref(),
            window: self.third.as_ref().map(|third| third.window),
            ..full
        };

        let mut hidden = net.embed(1.0)?;
        for (layer, kind) in self.kinds.iter().enumerate() {
            net.enter(layer);
            let normed = net.norm(hidden, Name::new("attn_norm", "operator_norm"))?;
            let update = match kind {
                Kind::Convolution => self.convolve(net, normed)?,
                Kind::Full => full.apply(net, normed)?,
                Kind::Sliding => sliding.apply(net, normed)?,
            };
            hidden = self.add(net, hidden, update, AFTER_OPERATOR)?;

            let normed = net.norm(hidden, Name::same("ffn_norm"))?;
            let update = match &self.experts {
                Some((first, experts)) if layer >= *first => experts.apply(net, normed)?,
                _ => net.feed_forward_named(normed, FEED_FORWARD, self.inner, Activation::Silu)?,
            };
            hidden = self.add(net, hidden, update, AFTER_FEED_FORWARD)?;
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        gguf.set(TAPS, self.taps);
        pattern::write_attending(
            gguf,
            self.common.heads.keys,
            self.kinds.iter().map(|&kind| kind != Kind::Convolution),
        );
        self.rope.write(gguf);
        if let Some((first, experts)) = &self.experts {
            gguf.set(DENSE_LAYERS, *first);
            experts.write(gguf);
            if !experts.among_chosen || experts.scale != 1.0 {
                gguf.only_here("weights of experts");
            }
        }
        if let Some(third) = &self.third {
            gguf.set(WINDOW, third.window);
            gguf.set(SLIDES, Array::Bool(self.kinds.iter().map(|&kind| kind == Kind::Sliding).collect()));
            third.local.write(gguf);
        }
    }

    fn traits(&self) -> Traits {
        Traits { experts: self.experts.map_or(0, |(_, experts)| experts.count), ..self.common.traits() }
    }
}
