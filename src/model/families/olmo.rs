//! OLMo 2 and 3: norms after the blocks and on all of Q and K. OLMo 3 has windows, whose rotation is not scaled.

use super::gemma3::{AFTER_ATTENTION, AFTER_FEED_FORWARD};
use super::prelude::*;

pub(super) const OLMO3: Family = Family {
    defaults: &[
        ("rms_norm_eps", 1e-5),
        ("rope_local_base_freq", 500_000.0),
        ("rope_theta", 500_000.0),
        ("sliding_window", 4096.0),
    ],
    ..Family::new("olmo2", &["olmo3"], read)
};
pub(super) const OLMO2: Family =
    Family { model_types: &["olmo2"], defaults: &[("rms_norm_eps", 1e-5)], ..OLMO3 };

const WINDOWS: Pattern =
    Pattern { period: Name::gguf("attention.sliding_window_pattern"), ..Pattern::of_windows(4) };

struct Olmo {
    common: Common,
    inner: usize,
    activation: Activation,
    global: Rope,
    local: Rope,
    window: Option<usize>,
    /// For each layer, whether it has the window.
    slides: Vec<bool>,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let common = Common::decoder(settings)?;
    Ok(Box::new(Olmo {
        inner: settings.size(INNER_WIDTH)?,
        activation: settings.choice(ACTIVATION, SILU)?,
        global: Rope::read(settings, common.heads.size, RopeStyle::default())?,
        local: Rope::read(
            settings,
            common.heads.size,
            RopeStyle { shares_base: true, ..RopeStyle::local() },
        )?,
        window: settings
            .size_unless_zero(WINDOW)?
            .filter(|_| settings.family.model_types != OLMO2.model_types),
        slides: WINDOWS.read(settings, common.layers)?,
        common,
    }))
}

impl Config for Olmo {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let global = self.global.rotation(net)?;
        let local = self.local.rotation(net)?;
        let norms = Some(Norms { by_head: false, ..Norms::BY_HEAD });
        let attention = Attention { norms, ..Attention::new(self.common.heads, None) };

        let mut hidden = net.embed(1.0)?;
        for (layer, &slides) in self.slides.iter().enumerate() {
            net.enter(layer);
            let window = self.window.filter(|_| slides);
            let rotation = Some(if window.is_some() { &local } else { &global });
            let update = Attention { window, rotation, ..attention }.apply(net, hidden)?;
            let update = net.norm(update, AFTER_ATTENTION)?;
            hidden = net.graph.add(hidden, update);

            let update = net.feed_forward(hidden, self.inner, self.activation)?;
            let update = net.norm(update, AFTER_FEED_FORWARD)?;
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        self.global.write(gguf);
        if let Some(window) = self.window {
            gguf.set(WINDOW, window);
            WINDOWS.write(gguf, &self.slides);
            self.local.write(gguf);
        }
    }
}
