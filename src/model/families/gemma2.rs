//! Gemma 2: a window on every other layer, capped scores, and a norm on both sides of every block.

use super::gemma3::{self, AFTER_ATTENTION, AFTER_FEED_FORWARD, BEFORE_FEED_FORWARD};
use super::prelude::*;
use crate::model::common::RMS_EPSILON;

pub(super) const FAMILY: Family = Family {
    defaults: &[
        ("attn_logit_softcapping", 50.0),
        ("final_logit_softcapping", 30.0),
        ("head_dim", 256.0),
        ("num_key_value_heads", 4.0),
        ("query_pre_attn_scalar", 256.0),
        ("sliding_window", 4096.0),
    ],
    unfollowed: &[("use_bidirectional_attention", crate::model::unread::ZERO)],
    ..Family::new("gemma2", &["gemma2"], read)
};

const WINDOWS: Pattern =
    Pattern { period: Name::gguf("attention.sliding_window_pattern"), ..Pattern::of_windows(2) };
const SCORE_CAP: Name<'_> = Name::same("attn_logit_softcapping");
/// The one model that does not scale its scores by its head size. GGUF has no key for that.
const LAYERS_OF_27B: usize = 46;

struct Gemma2 {
    common: Common,
    inner: usize,
    activation: Activation,
    scale: f32,
    score_cap: Option<f32>,
    rope: Rope,
    window: usize,
    /// For each layer, whether it has the window.
    slides: Vec<bool>,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let mut common = Common::causal(settings, RMS_EPSILON)?;
    let heads = common.heads;
    let usual = if common.layers == LAYERS_OF_27B { common.width / heads.queries } else { heads.size };
    let scalar = settings.non_null(Name::folder("query_pre_attn_scalar"))?.unwrap_or(usual as f64);
    let mut score_cap = settings.get::<f64>(SCORE_CAP)?;
    // The first files were written without the caps, which llama.cpp assumes.
    if settings.is_gguf() && score_cap.is_none() {
        score_cap = Some(50.0);
        common.soft_cap = common.soft_cap.or(Some(30.0));
    }
    Ok(Box::new(Gemma2 {
        inner: settings.size(INNER_WIDTH)?,
        activation: gemma3::read_activation(settings)?,
        scale: scalar.powf(-0.5) as f32,
        score_cap: score_cap.filter(|&cap| cap > 0.0).map(|cap| cap as f32),
        rope: Rope::read(settings, heads.size, RopeStyle::default())?,
        window: settings.size_or(WINDOW, 4096)?,
        slides: WINDOWS.read(settings, common.layers)?,
        common,
    }))
}

impl Config for Gemma2 {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        net.norms_from_zero = !net.is_gguf();
        let rotation = self.rope.rotation(net)?;
        let attention = Attention::new(self.common.heads, Some(&rotation));
        let attention = Attention { scale: self.scale, soft_cap: self.score_cap, ..attention };

        let mut hidden = net.embed((net.width as f32).sqrt())?;
        for (layer, &slides) in self.slides.iter().enumerate() {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update =
                Attention { window: slides.then_some(self.window), ..attention }.apply(net, normed)?;
            let update = net.norm(update, AFTER_ATTENTION)?;
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, BEFORE_FEED_FORWARD)?;
            let update = net.feed_forward(normed, self.inner, self.activation)?;
            let update = net.norm(update, AFTER_FEED_FORWARD)?;
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        gguf.set_some(SCORE_CAP, self.score_cap);
        gguf.set(WINDOW, self.window);
        WINDOWS.write(gguf, &self.slides);
        self.rope.write(gguf);
    }
}
