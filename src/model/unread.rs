//! Finds the settings that a model states and no config read. Each would be silently left out of its answers.
//!
//! In GGUF that is any key under the architecture's name, but for those listed here. transformers itself passes over
//! keys that it does not know, so in a folder only those count that it would act on.

use super::name::Name;
use super::sentence_transformers;
use super::settings::Settings;
use crate::error::{Result, ensure};
use crate::format::{Array, Value};

/// A key, and when it is harmless. A name that ends in `.` or `_` stands for all that start so.
pub(super) type Rule = (&'static str, Neutral);

/// The values with which a setting changes nothing.
#[derive(Clone, Copy)]
pub(super) enum Neutral {
    Any,
    None,
    /// A flag counts as 0 or 1, and a list as each of its items.
    Numbers(&'static [f64]),
    Texts(&'static [&'static str]),
    /// A list that says the same of every layer.
    Uniform,
    /// The value of this other key.
    Like(&'static str),
}

pub(super) const ZERO: Neutral = Neutral::Numbers(&[0.0]);
pub(super) const ONE: Neutral = Neutral::Numbers(&[1.0]);
/// GGUF uses 0 for "not set".
const ONE_OR_UNSET: Neutral = Neutral::Numbers(&[0.0, 1.0]);

/// What llama.cpp's converter writes, or once wrote, and what other published files have.
const GGUF: &[Rule] = &[
    // Sizes that the tensors' shapes already settle.
    ("feed_forward_length", Neutral::Any),
    ("expert_feed_forward_length", Neutral::Any),
    ("expert_shared_feed_forward_length", Neutral::Any),
    ("expert_shared_count", Neutral::Any),
    // Parts of a scaling that is not in use, or that neither transformers nor llama.cpp applies.
    ("rope.scaling.finetuned", Neutral::Any),
    ("rope.scaling.original_context_length", Neutral::Any),
    ("rope.scaling.yarn_", Neutral::Any),
    // Text has one position in every section.
    ("rope.dimension_sections", Neutral::Any),
    ("rope.section_order", Neutral::Any),
    // Written for every model by some converters, whatever it computes.
    ("attention.layer_norm_epsilon", Neutral::Any),
    ("attention.layer_norm_rms_epsilon", Neutral::Like("attention.layer_norm_epsilon")),
    ("tensor_data_layout", Neutral::Any),
    ("use_parallel_residual", Neutral::Any),
    // For other uses of the same weights.
    ("audio.", Neutral::Any),
    ("decision.", Neutral::Any),
    ("mm.", Neutral::Any),
    ("vision.", Neutral::Any),
    ("attention.clamp_kqv", ZERO),
    ("attention.max_alibi_bias", ZERO),
    ("attention.rope_pattern", ONE),
    ("attention.shared_kv_layers", ZERO),
    ("attention.sliding_window", ZERO),
    ("attention.sliding_window", Neutral::Like("context_length")),
    ("attention.key_length_swa", Neutral::Like("attention.key_length")),
    ("attention.value_length_swa", Neutral::Like("attention.key_length")),
    ("attn_logit_softcapping", ZERO),
    ("embedding_length_out", Neutral::Like("embedding_length")),
    ("embedding_length_per_layer_input", ZERO),
    ("expert_count", ZERO),
    ("expert_used_count", ZERO),
    ("expert_group_count", ONE_OR_UNSET),
    ("expert_group_used_count", ONE_OR_UNSET),
    // 1 is softmax.
    ("expert_gating_func", ONE_OR_UNSET),
    ("expert_weights_norm", ONE),
    ("expert_weights_scale", ONE_OR_UNSET),
    ("leading_dense_block_count", ZERO),
    ("logit_scale", ONE_OR_UNSET),
    ("n_deepstack_layers", ZERO),
    ("nextn_predict_layers", ZERO),
    ("rope.dimension_count_swa", Neutral::Like("rope.dimension_count")),
    ("rope.freq_base_swa", Neutral::Like("rope.freq_base")),
];

/// Under these lie settings that change a forward pass, beside the architecture's own.
const GGUF_EXTENSIONS: [&str; 5] = ["adapter.", "lilicorr.", "prism.", "sconce.", "xielu."];

/// What transformers acts on in config.json, where a family here does not read it.
const CONFIG: &[Rule] = &[
    ("attn_logit_softcapping", ZERO),
    ("layer_types", Neutral::Uniform),
    ("per_layer_config.", Neutral::None),
];

/// The rules of generation_config.json about which tokens may come, other than `suppress_tokens`.
const GENERATION: &[Rule] = &[
    ("generation_config.bad_words_ids.", Neutral::None),
    ("generation_config.begin_suppress_tokens", Neutral::Numbers(&[])),
    ("generation_config.forced_bos_token_id", Neutral::None),
    ("generation_config.min_length", ONE_OR_UNSET),
    ("generation_config.min_new_tokens", ZERO),
    ("generation_config.no_repeat_ngram_size", ZERO),
    ("generation_config.sequence_bias.", Neutral::None),
];

/// The keys that are left when a config has read its `settings`.
pub(super) fn keys(settings: &Settings<'_>) -> Vec<String> {
    let own = format!("{}.", settings.family.architecture);
    let is_left = |key: &str, value: &Value| {
        if !settings.is_gguf() {
            let rules = [CONFIG, GENERATION, sentence_transformers::UNREAD, settings.family.unfollowed];
            return is_neutral(&rules, key, value, settings) == Some(false);
        }
        match key.strip_prefix(&own) {
            Some(name) => is_neutral(&[GGUF], name, value, settings) != Some(true),
            None => GGUF_EXTENSIONS.iter().any(|start| key.starts_with(start)),
        }
    };
    let unread = settings.metadata.under("").filter(|(key, _)| !settings.was_read(key));
    unread.filter(|(key, value)| is_left(key, value)).map(|(key, _)| key.into()).collect()
}

/// `None` if no table knows the setting.
fn is_neutral(tables: &[&[Rule]], name: &str, value: &Value, settings: &Settings<'_>) -> Option<bool> {
    let names_it = |rule: &str| name == rule || rule.ends_with(['.', '_']) && name.starts_with(rule);
    let rules = tables.iter().copied().flatten().filter(|(rule, _)| names_it(rule));
    rules.map(|(_, neutral)| neutral.has(value, settings)).max()
}

impl Neutral {
    fn has(self, value: &Value, settings: &Settings<'_>) -> bool {
        match (self, value) {
            (Self::Any, _) => true,
            (Self::Numbers(neutral), _) => {
                numbers(value).is_some_and(|numbers| numbers.iter().all(|number| neutral.contains(number)))
            }
            (Self::Texts(neutral), Value::String(text)) => neutral.contains(&text.as_str()),
            (Self::Uniform, Value::Array(Array::String(kinds))) => kinds.iter().all(|kind| *kind == kinds[0]),
            (Self::Like(other), _) => settings.peek(Name::same(other)) == Some(value),
            _ => false,
        }
    }
}

fn numbers(value: &Value) -> Option<Vec<f64>> {
    Some(match value {
        Value::Bool(flag) => vec![f64::from(*flag)],
        Value::Int(number) => vec![*number as f64],
        Value::Float(number) => vec![*number],
        Value::Array(Array::Bool(flags)) => flags.iter().map(|&flag| f64::from(flag)).collect(),
        Value::Array(Array::Int(numbers)) => numbers.iter().map(|&number| number as f64).collect(),
        _ => return None,
    })
}

/// Refuses a model with such `keys`, unless the user has chosen to `ignore` them.
pub(crate) fn refuse(keys: &[String], ignore: bool) -> Result<()> {
    const MOST_NAMED: usize = 8;
    if keys.is_empty() {
        return Ok(());
    }
    let mut names = keys.iter().take(MOST_NAMED).map(|key| format!("`{key}`")).collect::<Vec<_>>().join(", ");
    if keys.len() > MOST_NAMED {
        names += &format!(" and {} more", keys.len() - MOST_NAMED);
    }
    ensure!(
        ignore,
        Unsupported[IgnoreUnknownSettings],
        "the model sets {names}, which Sconce does not apply, so it could answer wrongly. Use a standard model of \
         this family, or ignore unknown settings if you know that it does not matter"
    );
    tracing::warn!("the model sets {names}, which Sconce does not apply");
    Ok(())
}
