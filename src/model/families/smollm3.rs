//! SmolLM3: Llama's plan, in which every fourth layer has no rotation.

use super::llama;
use super::prelude::*;
use crate::format::{Array, Value};
use crate::model::pattern::{self, SLIDING};

pub(super) const FAMILY: Family = Family {
    defaults: &[("num_key_value_heads", 4.0), ("rope_theta", 2e6)],
    ..Family::new("smollm3", &["smollm3"], read)
};

/// For each layer, whether it rotates.
const ROTATING: Name<'_> = Name::new("attention.rope_pattern", "no_rope_layers");
/// The only one that llama.cpp has.
const USUAL_PERIOD: usize = 4;

struct SmolLm3 {
    common: Common,
    inner: usize,
    activation: Activation,
    rope: Rope,
    /// For each layer.
    rotates: Vec<bool>,
    /// For each layer.
    windows: Vec<Option<usize>>,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let common = Common::decoder(settings)?;
    let rotates = match settings.value(ROTATING) {
        Some(Value::Array(Array::Bool(flags))) => (0..common.layers)
            .map(|layer| settings.entry(flags, ROTATING, layer).copied())
            .collect::<Result<_>>()?,
        Some(_) => pattern::sizes(settings, ROTATING, common.layers)?.iter().map(|&flag| flag > 0).collect(),
        None => {
            repeating(settings.size_or(Name::folder("no_rope_layer_interval"), USUAL_PERIOD)?, common.layers)
        }
    };
    let is_windowed = settings.flag(Name::folder("use_sliding_window"))?;
    let window = if is_windowed { settings.size_unless_zero(WINDOW)? } else { None };
    let listed = pattern::listed(settings, common.layers, SLIDING)?;
    let slides = listed.unwrap_or_else(|| rotates.iter().map(|rotates| !rotates).collect());
    let style = RopeStyle { pairs_neighbours: settings.is_gguf(), ..RopeStyle::default() };
    Ok(Box::new(SmolLm3 {
        inner: settings.size(INNER_WIDTH)?,
        activation: settings.choice(ACTIVATION, SILU)?,
        rope: Rope::read(settings, common.heads.size, style)?,
        rotates,
        windows: slides.into_iter().map(|slides| window.filter(|_| slides)).collect(),
        common,
    }))
}

fn repeating(period: usize, layers: usize) -> Vec<bool> {
    (1..=layers).map(|count| !count.is_multiple_of(period)).collect()
}

impl Config for SmolLm3 {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let rotation = self.rope.rotation(net)?;
        let mut hidden = net.embed(1.0)?;
        for (layer, (&rotates, &window)) in self.rotates.iter().zip(&self.windows).enumerate() {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let attention = Attention::new(self.common.heads, rotates.then_some(&rotation));
            let update = Attention { window, ..attention }.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, FEED_FORWARD_NORM)?;
            let update = net.feed_forward(normed, self.inner, self.activation)?;
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        self.rope.write(gguf);
        if self.rotates != repeating(USUAL_PERIOD, self.rotates.len()) {
            gguf.set(ROTATING, Array::Bool(self.rotates.clone()));
            gguf.only_here("order of layers without RoPE");
        }
        llama::pair_neighbours(gguf, self.common.heads.size);
    }
}
