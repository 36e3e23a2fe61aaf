//! Gemma 3: local and global layers with a rotation each, and a norm on both sides of every block.
//! EmbeddingGemma is the same, attending both ways.

use super::prelude::*;
use crate::format::{Array, Tensor};
use crate::graph::Mask;
use crate::model::BUILTIN_TEMPLATE;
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
    from_ollama,
    ..Family::new("gemma3", &["gemma3_text"], read)
};

pub(super) const EMBEDDING: Family = Family {
    from_ollama: |file| {
        mend_vocabulary(file);
        Ok(())
    },
    ..Family::new("gemma-embedding", &[], read)
};

pub(super) const WINDOWS: Pattern = Pattern::of_windows(6);
pub(super) const AFTER_ATTENTION: Name<'_> = Name::new("post_attention_norm", "post_attention_layernorm");
pub(super) const BEFORE_FEED_FORWARD: Name<'_> = Name::new("ffn_norm", "pre_feedforward_layernorm");
pub(super) const AFTER_FEED_FORWARD: Name<'_> = Name::new("post_ffw_norm", "post_feedforward_layernorm");

/// The one model that does not scale its scores by its head size. GGUF has no key for that.
const LAYERS_OF_27B: usize = 62;
const LAYERS_OF_1B: usize = 26;
/// Of the releases from 4B up, whose global layers have their RoPE scaled by 8.
const LAYERS_OF_SCALED: [usize; 3] = [34, 48, LAYERS_OF_27B];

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
        let attention = Attention {
            scale: self.scale,
            norms: Some(Norms::BY_HEAD),
            ..Attention::new(self.common.heads, None)
        };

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

fn from_ollama(file: &mut Translation<'_>) -> Result<()> {
    let has_tower = file.skip_towers();
    file.rename("rope.global.freq_base", "rope.freq_base");
    file.rename("rope.local.freq_base", "rope.freq_base_swa");
    file.remove("tokenizer.ggml.add_padding_token");
    file.remove("tokenizer.ggml.add_unknown_token");
    let is_embedding = file.tensor("dense.0.weight").is_some();
    if !file.is_changed() && !is_embedding {
        return Ok(());
    }
    file.set_if_missing("attention.layer_norm_rms_epsilon", 1e-6f32);
    file.set_if_missing("rope.freq_base", 1e6f32);
    mend_vocabulary(file);
    if is_embedding {
        file.set_architecture(EMBEDDING.architecture);
        file.remove("attention.causal");
        file.rename_tensors("dense.0.weight", "dense_2.weight");
        file.rename_tensors("dense.1.weight", "dense_3.weight");
        file.rename_tensors("norm.weight", "output_norm.weight");
        return Ok(());
    }
    // Other models share the architecture, but have neither Gemma's window nor its turns.
    if file.get::<usize>("attention.sliding_window") >= file.get("context_length") {
        return Ok(());
    }
    // Ollama's files leave the scaling out, and give the 1B a soft cap that it does not have.
    let layers = file.get("block_count").unwrap_or(0);
    if has_tower || LAYERS_OF_SCALED.contains(&layers) {
        file.set_if_missing("rope.scaling.type", "linear");
        file.set_if_missing("rope.scaling.factor", 8f32);
    }
    if layers == LAYERS_OF_1B {
        file.remove_if("final_logit_softcapping", 30f32);
    }
    file.set(BUILTIN_TEMPLATE, "gemma");
    Ok(())
}

fn mend_vocabulary(file: &mut Translation<'_>) {
    const TOKENS: &str = "tokenizer.ggml.tokens";
    const SCORES: &str = "tokenizer.ggml.scores";
    const TYPES: &str = "tokenizer.ggml.token_type";
    // Ollama never puts a space before a text, so its files do not say that Gemma wants none.
    if file.get("tokenizer.ggml.model") == Some("llama") {
        file.set_if_missing("tokenizer.ggml.add_space_prefix", false);
    }
    // They may list the token for images, which has no embedding.
    let rows = file.tensor("token_embd.weight").map(Tensor::rows);
    let Some((rows, tokens)) = rows.zip(file.get::<&[String]>(TOKENS)) else { return };
    if rows < tokens.len() {
        let embedded = Array::String(tokens[..rows].to_vec());
        file.set(TOKENS, embedded);
        if let Some(scores) = file.get::<&[f64]>(SCORES).and_then(|all| all.get(..rows)) {
            file.set(SCORES, Array::Float(scores.to_vec()));
        }
        if let Some(types) = file.get::<&[i64]>(TYPES).and_then(|all| all.get(..rows)) {
            file.set(TYPES, Array::Int(types.to_vec()));
        }
    }
}
