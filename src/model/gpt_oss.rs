//! gpt-oss: attention with sinks and a window on every other layer, and experts with a clamped activation.

use super::Family;
use super::attention::Attention;
use super::experts::Experts;
use super::net::Net;
use super::rotation::Rope;
use super::settings::WINDOW;
use crate::Result;
use crate::graph::Activation;

pub(super) const FAMILY: Family = Family {
    architecture: "gpt-oss",
    model_types: &["gpt_oss"],
    defaults: &[
        ("head_dim", 64.0),
        ("rms_norm_eps", 1e-5),
        ("rope_theta", 150_000.0),
        ("sliding_window", 128.0),
    ],
    forward,
};

fn forward(net: &mut Net<'_>) -> Result<()> {
    let settings = net.settings;
    let (heads, window) = (settings.heads(net.width)?, settings.size(WINDOW)?);
    // The released models' YaRN ramp is not rounded to whole pairs, which older GGUF files do not say.
    let rope = Rope { whole_ramp: !settings.is_gguf(), ..Rope::new(settings, heads.size) };
    rope.ensure_stated()?;
    let rotation = rope.read(&mut net.tensors)?;
    let activation = Activation::ClampedSilu {
        alpha: settings.get(["", "swiglu_alpha"])?.unwrap_or(1.702) as f32,
        limit: settings.get(["", "swiglu_limit"])?.unwrap_or(7.0f64).abs() as f32,
    };
    let experts = Experts {
        activation,
        like_gpt_oss: true,
        ..Experts::read(settings, "num_experts_per_tok", "intermediate_size")?
    };

    let mut hidden = net.embed()?;
    for layer in 0..net.layers {
        net.enter(layer);
        let window = settings.slides(layer, 2)?.then_some(window);
        let normed = net.norm(hidden, ["attn_norm", "input_layernorm"])?;
        let update =
            Attention { window, sinks: true, ..Attention::new(heads, &rotation) }.apply(net, normed)?;
        hidden = net.graph.add(hidden, update);

        let normed = net.norm(hidden, ["post_attention_norm", "post_attention_layernorm"])?;
        let logits = experts.logits(net, normed, "mlp.router")?;
        let update = experts.apply(net, normed, logits)?;
        hidden = net.graph.add(hidden, update);
    }
    net.head(hidden)
}
