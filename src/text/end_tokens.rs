//! Which tokens end a generation, and which it never has.

use super::infill::InfillTokens;
use super::vocabulary::Vocabulary;
use crate::Result;
use crate::format::Metadata;

/// Many files declare one end token although their model uses several.
pub(super) const WELL_KNOWN: &[&str] = &[
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<eos>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<|tool_response>",
    "<EOT>",
    "[EOT]",
    "[EOS]",
    "<｜end▁of▁sentence｜>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
];

const DECLARING_KEYS: &[&str] = &[
    "tokenizer.ggml.eos_token_id",
    "tokenizer.ggml.eos_token_ids",
    "tokenizer.ggml.eot_token_id",
    "tokenizer.ggml.eom_token_id",
    "tokenizer.ggml.fim_pad_token_id",
    "tokenizer.ggml.fim_rep_token_id",
    "tokenizer.ggml.fim_sep_token_id",
    "generation_config.eos_token_id",
    "text_config.eos_token_id",
    "eos_token_id",
];

/// Repairs files that list a well-known end token, or the markers around a gap, as ordinary text.
pub(super) fn mark_as_control(metadata: &Metadata, vocabulary: &mut Vocabulary) {
    WELL_KNOWN.iter().for_each(|name| vocabulary.make_control(name));
    let markers = InfillTokens::find(metadata, vocabulary).into_iter().flat_map(InfillTokens::all);
    markers.for_each(|id| vocabulary.make_control_id(id));
}

/// The ids that a checkpoint's settings name, which need no vocabulary.
pub(crate) fn declared_end_tokens(metadata: &Metadata) -> Result<Vec<u32>> {
    listed(metadata, DECLARING_KEYS)
}

/// The ids, below `vocabulary`, that the model's authors ban.
pub(crate) fn suppressed_tokens(metadata: &Metadata, vocabulary: usize) -> Result<Vec<u32>> {
    let keys = ["tokenizer.ggml.suppress_tokens", "generation_config.suppress_tokens"];
    Ok(listed(metadata, &keys)?.into_iter().filter(|&id| (id as usize) < vocabulary).collect())
}

fn listed(metadata: &Metadata, keys: &[&str]) -> Result<Vec<u32>> {
    let mut ids = vec![];
    for key in keys {
        let declared: &[i64] = metadata.get(key)?.unwrap_or_default();
        ids.extend(declared.iter().filter_map(|&id| u32::try_from(id).ok()));
    }
    Ok(ids)
}

/// In ascending order.
pub(super) fn find(metadata: &Metadata, vocabulary: &Vocabulary, eos: Option<u32>) -> Result<Vec<u32>> {
    let mut ids: Vec<u32> = WELL_KNOWN.iter().filter_map(|name| vocabulary.id(name)).chain(eos).collect();
    // In Gemma's and Qwen's vocabularies this is an HTML tag.
    ids.extend(vocabulary.id("</s>").filter(|&id| vocabulary.is_control(id)));
    ids.extend(declared_end_tokens(metadata)?);
    ids.extend(InfillTokens::find(metadata, vocabulary).into_iter().flat_map(InfillTokens::ends));
    // Where a turn is several messages, as in gpt-oss, `<|end|>` closes only one of them.
    let has_all = |names: [&str; 2]| names.iter().all(|name| vocabulary.id(name).is_some());
    if has_all(["<|return|>", "<|call|>"]) || has_all(["<|flush|>", "<|calls|>"]) {
        ids.retain(|&id| Some(id) != vocabulary.id("<|end|>"));
    }
    ids.retain(|&id| vocabulary.get(id).is_some());
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}
