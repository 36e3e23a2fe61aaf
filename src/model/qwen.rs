//! Qwen 2, whose Q, K and V have biases; Qwen 3, which normalizes heads instead; and Qwen 3 with experts.

use super::Family;
use super::attention::Attention;
use super::experts::Experts;
use super::net::{INNER_WIDTH, Net};
use super::rotation::Rope;
use super::settings::{SLIDING, Settings, WINDOW};
use crate::Result;
use crate::graph::{Activation, ValueId};

const DEFAULT_WINDOW: (&str, f64) = ("sliding_window", 4096.0);
pub(super) const QWEN2: Family =
    Family { architecture: "qwen2", model_types: &["qwen2"], defaults: &[DEFAULT_WINDOW], forward };
pub(super) const QWEN3: Family = Family {
    architecture: "qwen3",
    model_types: &["qwen3"],
    defaults: &[DEFAULT_WINDOW, ("head_dim", 128.0)],
    forward,
};
pub(super) const QWEN3_MOE: Family =
    Family { architecture: "qwen3moe", model_types: &["qwen3_moe"], defaults: &[DEFAULT_WINDOW], forward };

fn forward(net: &mut Net<'_>) -> Result<()> {
    let settings = net.settings;
    settings.ensure_activation(Activation::Silu)?;
    let heads = settings.heads(net.width)?;
    let rotation = Rope::new(settings, heads.size).read(&mut net.tensors)?;
    let attention = Attention {
        head_norms: settings.architecture != QWEN2.architecture,
        ..Attention::new(heads, &rotation)
    };

    let mut hidden = net.embed()?;
    for layer in 0..net.layers {
        net.enter(layer);
        let normed = net.norm(hidden, ["attn_norm", "input_layernorm"])?;
        let update = Attention { window: window(settings, layer)?, ..attention }.apply(net, normed)?;
        hidden = net.graph.add(hidden, update);

        let normed = net.norm(hidden, ["ffn_norm", "post_attention_layernorm"])?;
        let update = feed_forward(net, normed, layer)?;
        hidden = net.graph.add(hidden, update);
    }
    net.head(hidden)
}

/// No released model switches the window on, and GGUF cannot say so.
fn window(settings: Settings<'_>, layer: usize) -> Result<Option<usize>> {
    if settings.get(["", "use_sliding_window"])? != Some(true) {
        return Ok(None);
    }
    let slides = match settings.is_listed_as(layer, SLIDING)? {
        _ if settings.architecture == QWEN3_MOE.architecture => true,
        Some(slides) => slides,
        None => layer >= settings.get(["", "max_window_layers"])?.unwrap_or(28),
    };
    Ok(settings.get(WINDOW)?.filter(|&window| slides && window > 0))
}

fn feed_forward(net: &mut Net<'_>, input: ValueId, layer: usize) -> Result<ValueId> {
    let settings = net.settings;
    let dense_layers: &[i64] = settings.get(["", "mlp_only_layers"])?.unwrap_or_default();
    let has_experts = settings.architecture == QWEN3_MOE.architecture
        && !dense_layers.contains(&(layer as i64))
        && (layer + 1).is_multiple_of(settings.size_or(["", "decoder_sparse_step"], 1)?);
    if !has_experts {
        return net.feed_forward(input, settings.size(INNER_WIDTH)?, Activation::Silu);
    }
    let among_chosen = settings.get(["expert_weights_norm", "norm_topk_prob"])?.unwrap_or(settings.is_gguf());
    let experts =
        Experts { among_chosen, ..Experts::read(settings, "num_experts_per_tok", "moe_intermediate_size")? };
    let logits = experts.logits(net, input, "mlp.gate")?;
    experts.apply(net, input, logits)
}
