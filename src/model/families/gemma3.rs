//! Gemma 3: local and global layers with a rotation each, and a norm on both sides of every block.
//! EmbeddingGemma is the same, attending both ways.

use super::prelude::*;
use crate::graph::Mask;
use crate::model::common::says_bidirectional;

pub(super) const FAMILY: Family = Family {
    defaults: &[
        ("head_dim", 256.0),
        ("max_position_embeddings", 131_072.0),
        ("num_attention_heads", 8.0),
        ("num_key_value_heads", 4.0),
        ("query_pre_attn_scalar", 256.0),
        ("rope_theta", 1e6),
        ("sliding_window", 4096.0),
    ],
    ..Family::new("gemma3", &["gemma3_text"], read)
};

pub(super) const EMBEDDING: Family = Family::new("gemma-embedding", &[], read);

pub(super) const WINDOWS: Pattern = Pattern::of_windows(6);
pub(super) const AFTER_ATTENTION: Name<'_> = Name::new("post_attention_norm", "post_attention_layernorm");
pub(super) const BEFORE_FEED_FORWARD: Name<'_> = Name::new("ffn_norm", "pre_feedforward_layernorm");
pub(super) const AFTER_FEED_FORWARD: Name<'_> = Name::new("post_ffw_norm", "post_feedforward_layernorm");

/// The one model that does not scale its scores by its head size. GGUF has no key for that.
const LAYERS_OF_27B: usize = 62;

struct Gemma3 {
    common: Common,
    inner: usize,
    activation: Activation,
    scale: f32,
    global: Rope,
    local: Rope,
    window: Option<usize>,
    /// For each layer, whether it has the window.
    slides: Vec<bool>,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let mut common = Common::decoder(settings)?;
    let mut window = settings.size_unless_zero(WINDOW)?;
    if common.mask == Mask::Bidirectional || common.architecture == EMBEDDING.architecture {
        common.mask = Mask::Bidirectional;
        common.architecture = EMBEDDING.architecture;
        // Then it is stated for both sides together.
        if settings.is_gguf() || says_bidirectional(settings) {
            window = window.map(|whole| whole / 2);
        }
    }
    let heads = common.heads;
    let usual = if common.layers == LAYERS_OF_27B { common.width / heads.queries } else { heads.size };
    let scalar = settings.non_null(Name::folder("query_pre_attn_scalar"))?.unwrap_or(usual as f64);
    Ok(Box::new(Gemma3 {
        inner: settings.size(INNER_WIDTH)?,
        activation: read_activation(settings)?,
        scale: scalar.powf(-0.5) as f32,
        global: Rope::read(settings, heads.size, RopeStyle::default())?,
        local: Rope::read(settings, heads.size, RopeStyle::local())?,
        window,
        slides: WINDOWS.read(settings, common.layers)?,
        common,
    }))
}

pub(super) fn read_activation(settings: &Settings<'_>) -> Result<Activation> {
    let choices = [("gelu_pytorch_tanh", Activation::Gelu), ("gelu_new", Activation::Gelu)];
    settings.choice(Name::folder("hidden_activation"), &choices)
}

impl Config for Gemma3 {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        net.norms_from_zero = !net.is_gguf();
        let global = self.global.rotation(net)?;
        let local = self.local.rotation(net)?;
        let attention =
            Attention { scale: self.scale, head_norms: true, ..Attention::new(self.common.heads, None) };

        let mut hidden = net.embed((net.width as f32).sqrt())?;
        for (layer, &slides) in self.slides.iter().enumerate() {
            net.enter(layer);
            let window = self.window.filter(|_| slides);
            let rotation = Some(if window.is_some() { &local } else { &global });
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = Attention { window, rotation, ..attention }.apply(net, normed)?;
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
        self.global.write(gguf);
        let is_embedding = self.common.mask == Mask::Bidirectional;
        gguf.dense_layers = if is_embedding { 2 } else { 0 };
        if let Some(window) = self.window {
            gguf.set(WINDOW, if is_embedding { 2 * window } else { window });
            WINDOWS.write(gguf, &self.slides);
            self.local.write(gguf);
        }
    }
}
