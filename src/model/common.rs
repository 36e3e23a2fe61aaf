//! The settings that every family has.

use super::attention::{KEY, OUTPUT, QUERY, VALUE};
use super::name::Name;
use super::net::FEED_FORWARD;
use super::retrieval::Pooling;
use super::settings::{LARGEST_SIZE, Settings};
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::format::Value;
use crate::graph::{Activation, Mask};
use crate::quant::Traits;

const LAYERS: Name<'_> = Name::new("block_count", "num_hidden_layers");
const WIDTH: Name<'_> = Name::new("embedding_length", "hidden_size");
pub(super) const CONTEXT: Name<'_> = Name::new("context_length", "max_position_embeddings");
const VOCABULARY: Name<'_> = Name::same("vocab_size");
const DRAFTING_LAYERS: Name<'_> = Name::new("nextn_predict_layers", "num_nextn_predict_layers");
pub(super) const RMS_EPSILON: Name<'_> = Name::new("attention.layer_norm_rms_epsilon", "rms_norm_eps");
const CAUSAL: Name<'_> = Name::new("attention.causal", "is_causal");
const SOFT_CAP: Name<'_> = Name::same("final_logit_softcapping");
pub(super) const QUERY_HEADS: Name<'_> = Name::new("attention.head_count", "num_attention_heads");
pub(super) const KEY_HEADS: Name<'_> = Name::new("attention.head_count_kv", "num_key_value_heads");
pub(super) const KEY_SIZE: Name<'_> = Name::new("attention.key_length", "head_dim");
pub(super) const VALUE_SIZE: Name<'_> = Name::gguf("attention.value_length");
pub(super) const INNER_WIDTH: Name<'_> = Name::new("feed_forward_length", "intermediate_size");
pub(super) const WINDOW: Name<'_> = Name::new("attention.sliding_window", "sliding_window");

pub(super) const ACTIVATION: Name<'_> = Name::folder("hidden_act");
pub(super) const SILU: &[(&str, Activation)] = &[("silu", Activation::Silu), ("swish", Activation::Silu)];

pub(super) struct Common {
    /// GGUF's `general.architecture`.
    pub architecture: &'static str,
    pub layers: usize,
    /// After the others, it has so many layers that only draft tokens, and are skipped.
    pub drafting_layers: usize,
    pub width: usize,
    /// The length that it was trained for.
    pub context: usize,
    /// Where it is not stated, the embedding's rows tell.
    pub vocabulary: Option<usize>,
    /// Those of the first layer, where layers differ.
    pub heads: HeadSizes,
    pub epsilon: f32,
    epsilon_key: Name<'static>,
    pub mask: Mask,
    /// Which rows a classifier takes, if there is one.
    pub classifier_pooling: Pooling,
    /// The projections and norms whose bias must be there. Any other has one if it is stored.
    pub promised_biases: Vec<Name<'static>>,
    /// Whether config.json denies that the embedding is also the output head.
    pub is_untied: bool,
    pub soft_cap: Option<f32>,
}

impl Common {
    /// Of a model with RMS norms and an output head.
    pub fn decoder(settings: &Settings<'_>) -> Result<Self> {
        Self::decoder_with(settings, RMS_EPSILON)
    }

    /// The same for a family that only looks back. Other settings of the mask are refused.
    pub fn causal(settings: &Settings<'_>, epsilon_key: Name<'static>) -> Result<Self> {
        settings.expect(CAUSAL, true)?;
        Ok(Self { mask: Mask::Causal, ..Self::decoder_with(settings, epsilon_key)? })
    }

    /// GGUF counts such layers among the others, and a folder does not.
    pub fn with_drafting_layers(mut self, settings: &Settings<'_>) -> Result<Self> {
        self.drafting_layers = settings.get::<usize>(DRAFTING_LAYERS)?.unwrap_or(0).min(self.layers);
        if settings.is_gguf() {
            self.drafting_layers = self.drafting_layers.min(self.layers - 1);
            self.layers -= self.drafting_layers;
        }
        Ok(self)
    }

    fn decoder_with(settings: &Settings<'_>, epsilon_key: Name<'static>) -> Result<Self> {
        let mut common = Self::read(settings, epsilon_key, 1e-6)?;
        if settings.get(CAUSAL)? == Some(false) || says_bidirectional(settings) {
            common.mask = Mask::Bidirectional;
        }
        if settings.flag(Name::folder("attention_bias"))? {
            common.promised_biases.extend([QUERY, KEY, VALUE, OUTPUT]);
        }
        if settings.flag(Name::folder("mlp_bias"))? {
            common.promised_biases.extend(FEED_FORWARD);
        }
        common.is_untied = settings.get(Name::folder("tie_word_embeddings"))? == Some(false);
        common.soft_cap = settings.get::<f64>(SOFT_CAP)?.filter(|&cap| cap > 0.0).map(|cap| cap as f32);
        Ok(common)
    }

    /// Of a model that attends both ways, and has LayerNorms.
    pub fn encoder(settings: &Settings<'_>, epsilon_key: Name<'static>, usual_epsilon: f64) -> Result<Self> {
        // If it says otherwise, that stays unread.
        settings.confirm(CAUSAL, false);
        let common = Self::read(settings, epsilon_key, usual_epsilon)?;
        Ok(Self { mask: Mask::Bidirectional, classifier_pooling: Pooling::First, ..common })
    }

    /// Of a tower for images, which has keys of its own.
    pub fn tower(
        architecture: &'static str,
        [layers, width]: [usize; 2],
        heads: HeadSizes,
        epsilon: f32,
    ) -> Self {
        Self {
            architecture,
            layers,
            drafting_layers: 0,
            width,
            context: 0,
            vocabulary: None,
            heads,
            epsilon,
            epsilon_key: RMS_EPSILON,
            mask: Mask::Bidirectional,
            classifier_pooling: Pooling::Mean,
            promised_biases: vec![],
            is_untied: false,
            soft_cap: None,
        }
    }

    /// Takes positions that no token has out of the stated context.
    pub fn skip_positions(&mut self, settings: &Settings<'_>, count: usize) -> Result<()> {
        if count >= self.context {
            return Err(settings.corrupt(CONTEXT, format_args!("leaves no position after the first {count}")));
        }
        self.context -= count;
        Ok(())
    }

    fn read(settings: &Settings<'_>, epsilon_key: Name<'static>, usual_epsilon: f64) -> Result<Self> {
        // That bounds the lists that configs keep. A forward pass then names the first tensor that is missing.
        let layers = settings.size(LAYERS)?.min(settings.checkpoint.tensors.len() + 1);
        let width = settings.size(WIDTH)?;
        let epsilon = settings.non_null(epsilon_key)?.unwrap_or(usual_epsilon);
        if epsilon < 0.0 {
            return Err(settings.corrupt(epsilon_key, format_args!("is {epsilon}")));
        }
        Ok(Self {
            architecture: settings.family.architecture,
            layers,
            drafting_layers: 0,
            width,
            context: settings.size(CONTEXT)?,
            vocabulary: settings.optional_size(VOCABULARY)?,
            heads: HeadSizes::read(settings, width)?,
            epsilon: epsilon as f32,
            epsilon_key,
            mask: Mask::Causal,
            classifier_pooling: Pooling::Last,
            promised_biases: vec![],
            is_untied: false,
            soft_cap: None,
        })
    }

    /// `vocabulary` is the number of the embedding's rows.
    pub fn write(&self, gguf: &mut Writer, vocabulary: usize) {
        gguf.set(LAYERS, self.layers);
        gguf.set(WIDTH, self.width);
        gguf.set(CONTEXT, self.context);
        gguf.set(VOCABULARY, vocabulary);
        gguf.set(QUERY_HEADS, self.heads.queries);
        gguf.set(KEY_HEADS, self.heads.keys);
        gguf.set(KEY_SIZE, self.heads.size);
        gguf.set(VALUE_SIZE, self.heads.size);
        gguf.set(self.epsilon_key, self.epsilon);
        gguf.set_some(CAUSAL, (self.mask == Mask::Bidirectional).then_some(false));
        gguf.set_some(SOFT_CAP, self.soft_cap);
    }

    pub fn traits(&self) -> Traits {
        Traits { layers: self.layers, grouping: self.heads.queries / self.heads.keys, ..Traits::default() }
    }
}

/// Whether config.json has this other way to say that a decoder is not causal. `vision` would mean images alone.
pub(super) fn says_bidirectional(settings: &Settings<'_>) -> bool {
    let stated = settings.value(Name::folder("use_bidirectional_attention"));
    stated.is_some_and(|value| *value == Value::Bool(true) || *value == "all".into())
}

#[derive(Clone, Copy)]
pub(super) struct HeadSizes {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

impl HeadSizes {
    pub fn new(queries: usize, keys: usize, size: usize) -> Result<Self> {
        ensure!(
            queries.is_multiple_of(keys) && queries.saturating_mul(size) <= LARGEST_SIZE,
            InvalidModel,
            "the model is corrupt: it cannot have {queries} query heads and {keys} KV heads of {size} values. \
             Download or convert it again"
        );
        Ok(Self { queries, keys, size })
    }

    fn read(settings: &Settings<'_>, width: usize) -> Result<Self> {
        let queries = settings.layer_size(QUERY_HEADS, 0)?;
        let keys = settings.first_size(KEY_HEADS)?.unwrap_or(queries);
        let size = settings.size_or(KEY_SIZE, width / queries)?;
        settings.confirm(VALUE_SIZE, size);
        Self::new(queries, keys, size)
    }
}
