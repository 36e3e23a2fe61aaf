//! gpt-oss: attention with sinks and a window on every other layer, and experts with a clamped activation.

use super::prelude::*;
use crate::model::experts::Experts;
use crate::model::ollama::unknown_layout;

pub(super) const FAMILY: Family = Family {
    defaults: &[
        ("head_dim", 64.0),
        ("rms_norm_eps", 1e-5),
        ("rope_theta", 150_000.0),
        ("sliding_window", 128.0),
    ],
    ollama_name: Some("gptoss"),
    from_ollama,
    ..Family::new("gpt-oss", &["gpt_oss"], read)
};

const WINDOWS: Pattern = Pattern::of_windows(2);

struct GptOss {
    common: Common,
    rope: Rope,
    window: usize,
    /// For each layer, whether it has the window.
    slides: Vec<bool>,
    experts: Experts,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let common = Common::decoder(settings)?;
    // The released models' YaRN ramp is not rounded to whole pairs, which older GGUF files do not say.
    let style = RopeStyle { must_be_stated: true, smooth_ramp: true, ..RopeStyle::default() };
    let activation = Activation::ClampedSilu {
        alpha: settings.non_null(Name::folder("swiglu_alpha"))?.unwrap_or(1.702) as f32,
        limit: settings.non_null(Name::folder("swiglu_limit"))?.unwrap_or(7.0f64).abs() as f32,
    };
    Ok(Box::new(GptOss {
        rope: Rope::read(settings, common.heads.size, style)?,
        window: settings.size(WINDOW)?,
        slides: WINDOWS.read(settings, common.layers)?,
        experts: Experts {
            activation,
            has_biases: true,
            router: "mlp.router",
            interleaved: true,
            ..Experts::read(settings, "num_experts_per_tok", "intermediate_size")?
        },
        common,
    }))
}

impl Config for GptOss {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let rotation = self.rope.rotation(net)?;
        let attention = Attention { sinks: true, ..Attention::new(self.common.heads, Some(&rotation)) };

        let mut hidden = net.embed(1.0)?;
        for (layer, &slides) in self.slides.iter().enumerate() {
            net.enter(layer);
            let window = slides.then_some(self.window);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = Attention { window, ..attention }.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, Name::new("post_attention_norm", "post_attention_layernorm"))?;
            let update = self.experts.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.experts.inner);
        gguf.set(WINDOW, self.window);
        WINDOWS.write(gguf, &self.slides);
        self.rope.write(gguf);
        self.experts.write(gguf);
    }

    fn traits(&self) -> Traits {
        Traits { experts: self.experts.count, ..self.common.traits() }
    }
}

fn from_ollama(file: &mut Translation<'_>) -> Result<()> {
    // Its architecture has been renamed if it is one of those that differ.
    if !file.is_changed() {
        return Ok(());
    }
    if file.has_tensors("blk.0.ffn_gate_up_exps.") {
        return Err(unknown_layout("the rows of its experts' gate and up take turns in one tensor"));
    }
    file.state_expert_width();
    file.set_if_missing("rope.scaling.type", "yarn");
    file.set("tokenizer.ggml.pre", "gpt-4o");
    file.rename_tensors("attn_out.weight", "attn_output.weight");
    file.rename_tensors("attn_out.bias", "attn_output.bias");
    file.rename_tensors("attn_sinks", "attn_sinks.weight");
    file.rename_tensors("ffn_norm.weight", "post_attention_norm.weight");
    Ok(())
}
