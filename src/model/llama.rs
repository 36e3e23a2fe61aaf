//! Llama 2 and 3, Mistral and SmolLM2.

use super::net::Net;
use super::rotation;
use crate::error::{Result, ensure};
use crate::graph::{Activation, Pairing};

pub(super) fn forward(net: &mut Net<'_>) -> Result<()> {
    let settings = net.settings;
    let activation = settings.get(["", "hidden_act"])?.unwrap_or("silu");
    ensure!(
        matches!(activation, "silu" | "swish") && settings.get(["expert_count", ""])?.unwrap_or(0usize) == 0,
        Unsupported,
        "Llama models with experts, or with an activation other than SiLU, are not supported. Use a standard one"
    );
    let heads = settings.heads(net.width)?;
    // llama.cpp's converter reorders the rows of Q and K.
    let rotation = rotation::read(
        net,
        heads.size,
        if settings.is_gguf() { Pairing::Adjacent } else { Pairing::Halves },
    )?;
    let has_window = settings.is_gguf() || settings.metadata.get("model_type")? == Some("mistral");
    let window = settings
        .get(["attention.sliding_window", "sliding_window"])?
        .filter(|&window| has_window && window > 0);

    let mut hidden = net.embed()?;
    for layer in 0..net.layers {
        net.enter(layer);
        let normed = net.norm(hidden, ["attn_norm", "input_layernorm"])?;
        let query = net.linear(normed, ["attn_q", "self_attn.q_proj"], heads.queries * heads.size)?;
        let key = net.linear(normed, ["attn_k", "self_attn.k_proj"], heads.keys * heads.size)?;
        let value = net.linear(normed, ["attn_v", "self_attn.v_proj"], heads.keys * heads.size)?;
        let query = net.graph.rope(query, heads.size, &rotation);
        let key = net.graph.rope(key, heads.size, &rotation);
        let cache = net.graph.kv_write(key, value, heads.size, window);
        let attended = net.graph.attention(query, cache, 1.0 / (heads.size as f32).sqrt(), None);
        let update = net.linear(attended, ["attn_output", "self_attn.o_proj"], net.width)?;
        hidden = net.graph.add(hidden, update);

        let normed = net.norm(hidden, ["ffn_norm", "post_attention_layernorm"])?;
        let update = net.feed_forward(normed, Activation::Silu)?;
        hidden = net.graph.add(hidden, update);
    }
    net.head(hidden)
}
