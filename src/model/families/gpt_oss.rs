//! gpt-oss: attention with sinks and a window on every other layer, and experts with a clamped activation.

use super::prelude::*;
use crate::model::experts::Experts;

pub(super) const FAMILY: Family = Family {
    defaults: &[
        ("head_dim", 64.0),
        ("rms_norm_eps", 1e-5),
        ("rope_theta", 150_000.0),
        ("sliding_window", 128.0),
    ],
    ollama_name: Some("gptoss"),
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
