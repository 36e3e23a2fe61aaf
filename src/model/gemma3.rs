//! Gemma 3: local and global layers with a rotation each, and a norm on both sides of every block.

use super::Family;
use super::attention::Attention;
use super::net::{INNER_WIDTH, Net};
use super::rotation::Rope;
use super::settings::WINDOW;
use crate::error::{Result, ensure};
use crate::format::Value;
use crate::graph::{Activation, ValueId};

pub(super) const FAMILY: Family = Family {
    architecture: "gemma3",
    model_types: &["gemma3_text"],
    defaults: &[
        ("head_dim", 256.0),
        ("max_position_embeddings", 131_072.0),
        ("num_attention_heads", 8.0),
        ("num_key_value_heads", 4.0),
        ("query_pre_attn_scalar", 256.0),
        ("rope_theta", 1e6),
        ("sliding_window", 4096.0),
    ],
    forward,
};

/// The one model that does not scale its scores by its head size. GGUF has no key for that.
const LAYERS_OF_27B: usize = 62;

fn forward(net: &mut Net<'_>) -> Result<()> {
    let settings = net.settings;
    net.norms_from_zero = !settings.is_gguf();
    let (heads, inner) = (settings.heads(net.width)?, settings.size(INNER_WIDTH)?);
    let global = Rope::new(settings, heads.size).read(&mut net.tensors)?;
    let local = Rope { local: true, ..Rope::new(settings, heads.size) }.read(&mut net.tensors)?;
    let window = settings.get(WINDOW)?.filter(|&window| window > 0);
    let usual = if net.layers == LAYERS_OF_27B { net.width / heads.queries } else { heads.size };
    let scale = settings.get(["", "query_pre_attn_scalar"])?.unwrap_or(usual as f64).powf(-0.5) as f32;

    let mut hidden = embed(net)?;
    for layer in 0..net.layers {
        net.enter(layer);
        let window = if settings.slides(layer, 6)? { window } else { None };
        let rotation = if window.is_some() { &local } else { &global };
        let normed = net.norm(hidden, ["attn_norm", "input_layernorm"])?;
        let update = Attention { window, scale, head_norms: true, ..Attention::new(heads, rotation) }
            .apply(net, normed)?;
        let update = net.norm(update, ["post_attention_norm", "post_attention_layernorm"])?;
        hidden = net.graph.add(hidden, update);

        let normed = net.norm(hidden, ["ffn_norm", "pre_feedforward_layernorm"])?;
        let update = net.feed_forward(normed, inner, Activation::Gelu)?;
        let update = net.norm(update, ["post_ffw_norm", "post_feedforward_layernorm"])?;
        hidden = net.graph.add(hidden, update);
    }
    net.head(hidden)
}

/// The scaled embedding, after the checks that Gemma 4 shares.
pub(super) fn embed(net: &mut Net<'_>) -> Result<ValueId> {
    net.settings.ensure_activation(Activation::Gelu)?;
    let both_ways = net.settings.value(["", "use_bidirectional_attention"]);
    ensure!(
        !both_ways.is_some_and(|value| *value == Value::Bool(true) || *value == Value::String("all".into())),
        Unsupported,
        "this model attends in both directions, as embedding models do. Use one that generates text"
    );
    let embedded = net.embed()?;
    Ok(net.scale(embedded, (net.width as f32).sqrt()))
}
