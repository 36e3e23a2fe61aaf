//! Llama 2 and 3, Mistral, SmolLM2, and Ministral 3, whose queries grow with their position.

use super::Family;
use super::attention::Attention;
use super::net::{INNER_WIDTH, Net};
use super::rotation::Rope;
use super::settings::{SLIDING, WINDOW};
use crate::error::{Result, ensure};
use crate::graph::{Activation, Pairing};

pub(super) const LLAMA: Family = Family {
    architecture: "llama",
    model_types: &["llama", "mistral"],
    defaults: &[("sliding_window", 4096.0)],
    forward,
};
pub(super) const MINISTRAL: Family = Family {
    architecture: "mistral3",
    model_types: &["ministral3"],
    defaults: &[("head_dim", 128.0), ("rms_norm_eps", 1e-5)],
    forward,
};

fn forward(net: &mut Net<'_>) -> Result<()> {
    let settings = net.settings;
    settings.ensure_activation(Activation::Silu)?;
    ensure!(
        settings.get(["expert_count", ""])?.unwrap_or(0usize) == 0,
        Unsupported,
        "Llama models with experts, such as Mixtral, are not supported. Use a dense one"
    );
    let (heads, inner) = (settings.heads(net.width)?, settings.size(INNER_WIDTH)?);
    // llama.cpp's converter reorders the rows of Q and K.
    let pairing = if settings.is_gguf() { Pairing::Adjacent } else { Pairing::Halves };
    let rope = Rope { pairing, ..Rope::new(settings, heads.size) };
    if settings.architecture == MINISTRAL.architecture {
        rope.ensure_stated()?;
    }
    let rotation = rope.read(&mut net.tensors)?;
    let model_type = settings.get(["", "model_type"])?;
    let window = settings.get(WINDOW)?.filter(|&window| model_type != Some("llama") && window > 0);

    let mut hidden = net.embed()?;
    for layer in 0..net.layers {
        net.enter(layer);
        // transformers runs a Mistral that lists its layers as the first Ministral, whose layers differ.
        let is_full = model_type == Some("mistral") && settings.is_listed_as(layer, SLIDING)? == Some(false);
        let window = window.filter(|_| !is_full);
        let normed = net.norm(hidden, ["attn_norm", "input_layernorm"])?;
        let update = Attention { window, ..Attention::new(heads, &rotation) }.apply(net, normed)?;
        hidden = net.graph.add(hidden, update);

        let normed = net.norm(hidden, ["ffn_norm", "post_attention_layernorm"])?;
        let update = net.feed_forward(normed, inner, Activation::Silu)?;
        hidden = net.graph.add(hidden, update);
    }
    net.head(hidden)
}
