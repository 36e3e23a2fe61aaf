//! A model's settings, under either dialect's names.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;

use crate::error::{Result, ensure, error};
use crate::format::{Array, Checkpoint, Dialect, FromValue, Metadata, Value};
use crate::graph::Activation;
use crate::quant::Traits;

/// What GGUF calls something, then what transformers does. Empty where one has no such thing.
pub(super) type Names<'a> = [&'a str; 2];

pub(super) const CONTEXT: Names<'_> = ["context_length", "max_position_embeddings"];
pub(super) const WINDOW: Names<'_> = ["attention.sliding_window", "sliding_window"];
/// The kind of a layer that has the window.
pub(super) const SLIDING: &str = "sliding_attention";

/// With null for one of these, transformers fails or does something else than with its default.
const NEVER_NULL: [&str; 7] = [
    "query_pre_attn_scalar",
    "rms_norm_eps",
    "rope_local_base_freq",
    "rope_theta",
    "swiglu_alpha",
    "swiglu_limit",
    "truncate",
];

/// No size is larger, which keeps token ids and positions exact as f32.
const LARGEST_SIZE: usize = 1 << 24;

/// A folder's settings for its text model, which may be nested, with `defaults` for those that it leaves out.
pub(super) fn of_text_model<'a>(checkpoint: &'a Checkpoint, defaults: &[(&str, f64)]) -> Cow<'a, Metadata> {
    if checkpoint.dialect == Dialect::Gguf {
        return Cow::Borrowed(&checkpoint.metadata);
    }
    let number =
        |value: f64| if value.fract() == 0.0 { Value::Int(value as i64) } else { Value::Float(value) };
    let mut merged = Metadata(defaults.iter().map(|&(key, value)| (key.into(), number(value))).collect());
    let all = &checkpoint.metadata.0;
    let prefix = if all.contains_key("text_config.model_type") { "text_config." } else { "" };
    merged.0.extend(
        all.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value.clone()))),
    );
    // The outer model owns the head.
    merged.0.extend(
        all.get_key_value("tie_word_embeddings")
            .filter(|(_, tied)| **tied == Value::Bool(true))
            .map(|(key, tied)| (key.clone(), tied.clone())),
    );
    Cow::Owned(merged)
}

#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub metadata: &'a Metadata,
    pub dialect: Dialect,
    pub architecture: &'static str,
    /// The keys that have been asked for.
    pub read: &'a RefCell<HashSet<String>>,
}

impl<'a> Settings<'a> {
    pub fn is_gguf(&self) -> bool {
        self.dialect == Dialect::Gguf
    }

    pub fn key(&self, names: Names<'_>) -> String {
        if self.is_gguf() { format!("{}.{}", self.architecture, names[0]) } else { names[1].into() }
    }

    /// The key of `names`, which from now on counts as read.
    fn take(&self, names: Names<'_>) -> String {
        let key = self.key(names);
        self.read.borrow_mut().insert(key.clone());
        key
    }

    pub fn was_read(&self, key: &str) -> bool {
        self.read.borrow().contains(key)
    }

    /// For a setting of more than one type.
    pub fn value(&self, names: Names<'_>) -> Option<&'a Value> {
        self.metadata.stated(&self.take(names))
    }

    pub fn get<T: FromValue<'a>>(&self, names: Names<'_>) -> Result<Option<T>> {
        let key = self.take(names);
        ensure!(
            self.metadata.0.get(&key) != Some(&Value::Null)
                || !NEVER_NULL.iter().any(|name| key.ends_with(name)),
            InvalidModel,
            "the model's `{key}` is null. Put the value that it was trained with into config.json"
        );
        self.metadata.get(&key)
    }

    pub fn has(&self, names: Names<'_>) -> bool {
        self.metadata.stated(&self.key(names)).is_some()
    }

    pub fn require<T: FromValue<'a>>(&self, names: Names<'_>) -> Result<T> {
        self.metadata.require(&self.take(names))
    }

    /// For a size that can only be the `computed` one. Any other stays unread.
    pub fn confirm(&self, names: Names<'_>, computed: usize) {
        if self.metadata.stated(&self.key(names)) == Some(&computed.into()) {
            self.take(names);
        }
    }

    pub fn size(&self, names: Names<'_>) -> Result<usize> {
        self.sensible(names, self.require(names)?)
    }

    pub fn size_or(&self, names: Names<'_>, default: usize) -> Result<usize> {
        self.sensible(names, self.get(names)?.unwrap_or(default))
    }

    fn sensible(&self, names: Names<'_>, size: usize) -> Result<usize> {
        ensure!(
            (1..=LARGEST_SIZE).contains(&size),
            InvalidModel,
            "the model is corrupt: its `{}` is {size}. Download or convert it again",
            self.key(names)
        );
        Ok(size)
    }

    /// A size that GGUF may list for each layer.
    pub fn layer_size(&self, names: Names<'_>, layer: usize) -> Result<usize> {
        let size = match self.require::<&[i64]>(names)? {
            [size] => size,
            sizes => self.entry(sizes, names, layer)?,
        };
        self.sensible(names, usize::try_from(*size).unwrap_or(0))
    }

    /// What transformers' `per_layer_config`, whose keys are padded with zeros, says of `name`.
    pub fn layer_override(&self, name: &str, layer: usize) -> Result<Option<usize>> {
        let mut keys = (1..=4).map(|digits| format!("per_layer_config.{layer:0digits$}.{name}"));
        keys.find(|key| self.has(["", key])).map(|key| self.size(["", &key])).transpose()
    }

    /// Whether transformers' list, if there is one, gives a layer the family's `local` kind, not full attention.
    pub fn is_listed_as(&self, layer: usize, local: &str) -> Result<Option<bool>> {
        const NAMES: Names<'_> = ["", "layer_types"];
        let Some(kinds) = self.get::<&[String]>(NAMES)? else { return Ok(None) };
        let kind = self.entry(kinds, NAMES, layer)?;
        ensure!(
            kind == local || kind == "full_attention",
            Unsupported,
            "the model's `layer_types` has `{kind}`, which is not supported in this family. Use a standard model of it"
        );
        Ok(Some(kind == local))
    }

    /// Whether a layer is of the kind that is not full attention, or else unless it is the last of a `period`.
    /// `names` are those of GGUF's list, and of the kind in transformers' list.
    pub fn is_local(&self, layer: usize, [key, kind]: Names<'_>, period: usize) -> Result<bool> {
        let names = [key, ""];
        if let Some(Value::Array(Array::Bool(flags))) = self.metadata.stated(&self.key(names)) {
            self.take(names);
            return self.entry(flags, names, layer).copied();
        }
        Ok(self.is_listed_as(layer, kind)?.unwrap_or(!(layer + 1).is_multiple_of(period)))
    }

    /// Whether a layer has the window, in a family whose usual pattern has this `period`.
    pub fn slides(&self, layer: usize, period: usize) -> Result<bool> {
        const PATTERN: Names<'_> = ["attention.sliding_window_pattern", "sliding_window_pattern"];
        let is_list = matches!(self.value(PATTERN), Some(Value::Array(Array::Bool(_))));
        let period = if is_list { period } else { self.size_or(PATTERN, period)? };
        self.is_local(layer, [PATTERN[0], SLIDING], period)
    }

    fn entry<'b, T>(&self, list: &'b [T], names: Names<'_>, layer: usize) -> Result<&'b T> {
        list.get(layer).ok_or_else(|| {
            error!(
                InvalidModel,
                "the model is corrupt: its `{}` lacks layer {layer}. Download or convert it again",
                self.key(names)
            )
        })
    }

    pub fn ensure_activation(&self, activation: Activation) -> Result<()> {
        let (key, names) = match activation {
            Activation::Gelu => ("hidden_activation", ["gelu_pytorch_tanh", "gelu_new"]),
            _ => ("hidden_act", ["silu", "swish"]),
        };
        let stated = self.get(["", key])?.unwrap_or(names[0]);
        ensure!(
            names.contains(&stated),
            Unsupported,
            "the activation `{stated}` is not supported in this family. Use a model with `{}`",
            names[0]
        );
        Ok(())
    }

    pub fn epsilon(&self) -> Result<f32> {
        const NAMES: Names<'_> = ["attention.layer_norm_rms_epsilon", "rms_norm_eps"];
        let epsilon: f64 = self.get(NAMES)?.unwrap_or(1e-6);
        ensure!(
            epsilon >= 0.0,
            InvalidModel,
            "the model is corrupt: its `{}` is {epsilon}. Download or convert it again",
            self.key(NAMES)
        );
        Ok(epsilon as f32)
    }

    /// Whether config.json says that a projection has a bias.
    pub fn promises_bias(&self, [name, _]: Names<'_>) -> Result<bool> {
        let key = match name {
            // Qwen 2's has none, whatever the setting.
            "attn_output" if self.architecture == "qwen2" => return Ok(false),
            "attn_q" | "attn_k" | "attn_v" | "attn_output" => "attention_bias",
            "ffn_gate" | "ffn_up" | "ffn_down" => "mlp_bias",
            _ => return Ok(false),
        };
        Ok(self.get(["", key])? == Some(true))
    }

    /// Whatever is wrong with these settings is left for the family to find, and none counts as read.
    pub fn traits(&self) -> Traits {
        let unrecorded = RefCell::default();
        let first = |names| Settings { read: &unrecorded, ..*self }.layer_size(names, 0).ok();
        let layers = first(["block_count", "num_hidden_layers"]).unwrap_or(0);
        let queries = first(["attention.head_count", "num_attention_heads"]).unwrap_or(1);
        let grouping =
            first(["attention.head_count_kv", "num_key_value_heads"]).map_or(1, |keys| queries / keys);
        let experts =
            first(["expert_count", "num_experts"]).or(first(["", "num_local_experts"])).unwrap_or(0);
        let is_70b =
            layers == 80 && (self.architecture == "qwen2" || self.architecture == "llama" && grouping > 1);
        Traits { layers, grouping, experts, is_70b, ..Traits::default() }
    }

    pub fn heads(&self, width: usize) -> Result<HeadSettings> {
        let queries = self.size(["attention.head_count", "num_attention_heads"])?;
        let keys = self.size_or(["attention.head_count_kv", "num_key_value_heads"], queries)?;
        let size = self.size_or(["attention.key_length", "head_dim"], width / queries)?;
        self.confirm(["attention.value_length", ""], size);
        HeadSettings::new(queries, keys, size)
    }
}

#[derive(Clone, Copy)]
pub(super) struct HeadSettings {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

impl HeadSettings {
    pub fn new(queries: usize, keys: usize, size: usize) -> Result<Self> {
        ensure!(
            queries.is_multiple_of(keys) && queries.saturating_mul(size) <= LARGEST_SIZE,
            InvalidModel,
            "the model is corrupt: it cannot have {queries} query heads and {keys} KV heads of {size} values. \
             Download or convert it again"
        );
        Ok(Self { queries, keys, size })
    }
}
