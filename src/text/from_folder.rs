//! Builds a tokenizer from a Hugging Face folder's tokenizer.json and its settings.

use serde::Deserialize;
use serde_json::Value as Json;
use tokenizers::NormalizerWrapper;

use super::added::{AddedToken, AddedTokens};
use super::alphabet::{Alphabet, SPACE_MARK};
use super::bpe::{Bpe, Ranking};
use super::families::{Family, GPT2_WORDS, built_in_split, override_does_not_apply};
use super::normalizer::normalize;
use super::pre_tokenizer::{Prefix, Splitter, Step};
use super::side_files::{self, damaged};
use super::tokenizer_json::{AddedEntry, TokenizerJson, stages};
use super::vocabulary::{Kind, Vocabulary};
use super::{Tokenizer, end_tokens};
use crate::error::{Error, Result, error};
use crate::format::{Checkpoint, Metadata};

pub(super) fn load(checkpoint: &Checkpoint, pre_tokenizer_override: Option<&str>) -> Result<Tokenizer> {
    let settings = Settings {
        config: side_files::json(checkpoint, "tokenizer_config.json")?,
        special_tokens: side_files::json(checkpoint, "special_tokens_map.json")?,
    };
    let parse =
        |text: &str| build(serde_json::from_str(text).map_err(damaged)?, &settings, &checkpoint.metadata);
    let mut tokenizer = side_files::parse(checkpoint, "tokenizer.json", parse)?.ok_or_else(|| {
        error!(
            Unsupported[TokenIds],
            "the folder has no tokenizer.json, so the model cannot read or write text. Add that file, or give \
             token ids"
        )
    })?;
    match (pre_tokenizer_override, tokenizer.alphabet) {
        (None, _) => {}
        (name, Alphabet::ByteLevel) => tokenizer.pre_tokenizer = Family::named(name)?.steps(),
        (_, Alphabet::SentencePiece) => return Err(override_does_not_apply()),
    }
    Ok(tokenizer)
}

struct Settings {
    config: Json,
    special_tokens: Json,
}

impl Settings {
    fn get(&self, key: &str) -> &Json {
        Some(&self.config[key]).filter(|value| !value.is_null()).unwrap_or(&self.special_tokens[key])
    }

    /// The tokens that are special because a setting names them.
    fn named_tokens(&self) -> impl Iterator<Item = &str> {
        let single = ["bos_token", "eos_token", "unk_token", "pad_token"].map(|key| self.get(key));
        let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| self.get(key));
        single
            .into_iter()
            .chain(lists.into_iter().filter_map(Json::as_array).flatten())
            .filter_map(token_text)
    }

    /// Added tokens that tokenizer.json may lack.
    fn added_entries(&self) -> Result<Vec<AddedEntry>> {
        let entries = self.config["added_tokens_decoder"].as_object().into_iter().flatten();
        let parse = |(id, entry): (&String, &Json)| {
            let entry = AddedEntry::deserialize(entry).map_err(damaged)?;
            Ok(AddedEntry { id: id.parse().map_err(damaged)?, ..entry })
        };
        entries.map(parse).collect::<Result<_>>().map_err(|error| error.about("with tokenizer_config.json"))
    }
}

fn token_text(token: &Json) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn build(mut file: TokenizerJson, settings: &Settings, metadata: &Metadata) -> Result<Tokenizer> {
    // Of entries with one id, the first stays: the settings override tokenizer.json.
    file.added_tokens.splice(0..0, settings.added_entries()?);
    file.added_tokens.sort_by_key(|entry| entry.id);
    file.added_tokens.dedup_by_key(|entry| entry.id);

    let mut vocabulary = read_vocabulary(&file)?;
    settings.named_tokens().for_each(|text| vocabulary.make_control(text));
    end_tokens::mark_as_control(&mut vocabulary);
    let named_id = |key| token_text(settings.get(key)).and_then(|text| vocabulary.id(text));
    let (prepended, eos) = (prepended_token(&file.post_processor, &vocabulary), named_id("eos_token"));

    let normalizer = Option::<NormalizerWrapper>::deserialize(&file.normalizer)
        .map_err(|cause| unsupported("normalizer", cause))?;
    let [added, added_after_normalizing] =
        added_tokens(&file.added_tokens, &vocabulary, normalizer.as_ref())?;
    let mut pre_tokenizer = Vec::new();
    for stage in stages(&file.pre_tokenizer, "pretokenizers") {
        push_steps(stage, &mut pre_tokenizer)?;
    }
    let (alphabet, has_space_prefix) = read_decoder(&file.decoder, &pre_tokenizer)?;
    let bpe = Bpe {
        ranking: Ranking::Merges(file.model.merges(&vocabulary)?),
        prefers_whole_words: file.model.ignore_merges == Some(true),
        byte_fallback: file.model.byte_fallback == Some(true),
        unknown: file.model.unk_token.and_then(|text| vocabulary.id(&text)),
        fuses_unknown: file.model.fuse_unk == Some(true),
    };
    Ok(Tokenizer {
        grammars: Default::default(),
        alphabet,
        added: AddedTokens::new(added)?,
        normalizer,
        added_after_normalizing: AddedTokens::new(added_after_normalizing)?,
        pre_tokenizer,
        bpe,
        has_space_prefix,
        wants_bos: prepended.is_some() || settings.config["add_bos_token"] == true,
        closing: appended_token(&file.post_processor, &vocabulary)
            .or(eos.filter(|_| settings.config["add_eos_token"] == true)),
        bos: prepended.or(named_id("bos_token")),
        eos,
        end_tokens: end_tokens::find(metadata, &vocabulary, eos)?,
        vocabulary,
    })
}

fn read_vocabulary(file: &TokenizerJson) -> Result<Vocabulary> {
    let tokens = file.model.tokens()?;
    let normal = tokens.iter().map(|(text, id)| (*id, &*text.0, Kind::Normal));
    let added = file.added_tokens.iter().map(|entry| {
        (entry.id, &*entry.content, if entry.special { Kind::Control } else { Kind::UserDefined })
    });
    // Ids may have gaps, but must not size an absurd table.
    let limit = 2 * (tokens.len() + file.added_tokens.len()) + (1 << 18);
    let mut by_id = Vec::with_capacity(tokens.len() + file.added_tokens.len());
    for (id, text, kind) in normal.chain(added) {
        let id = id as usize;
        if id >= limit {
            return Err(damaged(format!("{text:?} has the id {id}, far past the other tokens")));
        }
        by_id.resize(by_id.len().max(id + 1), ("", Kind::Unused));
        by_id[id] = (text, kind);
    }
    Vocabulary::new(by_id.into_iter())
}

/// Those matched in the text as written, and those matched after it is normalized.
fn added_tokens(
    entries: &[AddedEntry],
    vocabulary: &Vocabulary,
    normalizer: Option<&NormalizerWrapper>,
) -> Result<[Vec<AddedToken>; 2]> {
    let mut tokens = [Vec::new(), Vec::new()];
    let unlisted = AddedEntry::default();
    for (id, text, kind) in vocabulary.iter().filter(|(.., kind)| *kind != Kind::Normal) {
        let entry = entries.binary_search_by_key(&id, |entry| entry.id).map_or(&unlisted, |at| &entries[at]);
        let is_control = kind == Kind::Control;
        // Normalizing a user's text must never produce a control token.
        let is_normalized = entry.normalized && !is_control;
        tokens[usize::from(is_normalized)].push(AddedToken {
            id,
            text: normalize(normalizer.filter(|_| is_normalized), text)?.into_owned(),
            is_control,
            eats_space_before: entry.lstrip,
            eats_space_after: entry.rstrip,
            stands_alone: entry.single_word,
        });
    }
    Ok(tokens)
}

/// The token that the post-processor puts before every text.
fn prepended_token(post_processor: &Json, vocabulary: &Vocabulary) -> Option<u32> {
    stages(post_processor, "processors").into_iter().find_map(|stage| {
        vocabulary.id(stage["single"][0]["SpecialToken"]["id"].as_str().or(stage["cls"][0].as_str())?)
    })
}

/// The token that it puts after every text.
fn appended_token(post_processor: &Json, vocabulary: &Vocabulary) -> Option<u32> {
    stages(post_processor, "processors").into_iter().find_map(|stage| {
        let last = stage["single"].as_array().and_then(|parts| parts.last()?["SpecialToken"]["id"].as_str());
        vocabulary.id(last.or(stage["sep"][0].as_str())?)
    })
}

fn push_steps(stage: &Json, steps: &mut Vec<Step>) -> Result<()> {
    let isolates = stage["type"] == "Split" && stage["behavior"] == "Isolated";
    if isolates && let Some(splitter) = stage["pattern"]["Regex"].as_str().and_then(Splitter::new) {
        steps.push(Step::Split(splitter));
    } else if stage["type"] == "ByteLevel" {
        steps.extend((stage["add_prefix_space"] == true).then_some(Step::LeadingSpace));
        steps.extend((stage["use_regex"] != false).then(|| built_in_split(GPT2_WORDS)));
        steps.push(Step::ByteLevel);
    } else if stage["type"] == "Digits" {
        steps.push(built_in_split(if stage["individual_digits"] == true { r"\p{N}" } else { r"\p{N}+" }));
    } else if stage["type"] == "Metaspace" && stage["replacement"] == SPACE_MARK {
        steps.push(Step::MarkSpaces(metaspace_prefix(stage)));
        steps.extend((stage["split"] != false).then(|| built_in_split("▁[^▁]*")));
    } else {
        let stage = serde_json::from_str(&stage.to_string());
        steps.push(Step::Library(stage.map_err(|cause| unsupported("pre-tokenizer", cause))?));
    }
    Ok(())
}

fn metaspace_prefix(stage: &Json) -> Prefix {
    match stage["prepend_scheme"].as_str() {
        _ if stage["add_prefix_space"] == false => Prefix::Never,
        Some("never") => Prefix::Never,
        Some("first") => Prefix::First,
        _ => Prefix::Always,
    }
}

/// The alphabet, and whether decoding drops the first space.
fn read_decoder(decoder: &Json, pre_tokenizer: &[Step]) -> Result<(Alphabet, bool)> {
    let mut alphabet =
        pre_tokenizer.iter().any(|step| matches!(step, Step::ByteLevel)).then_some(Alphabet::ByteLevel);
    let mut has_space_prefix = false;
    for stage in stages(decoder, "decoders") {
        match stage["type"].as_str() {
            Some("ByteLevel") => alphabet = Some(Alphabet::ByteLevel),
            Some("Replace") if stage["pattern"]["String"] == SPACE_MARK && stage["content"] == " " => {}
            Some("ByteFallback" | "Fuse") => {}
            Some("Strip") if stage["content"] == " " && stage["stop"] == 0 => {
                has_space_prefix = stage["start"] != 0;
            }
            Some("Metaspace") if stage["replacement"] == SPACE_MARK => {
                has_space_prefix = metaspace_prefix(stage) != Prefix::Never;
            }
            _ => return Err(unsupported("decoder", stage)),
        }
    }
    Ok((alphabet.unwrap_or(Alphabet::SentencePiece), has_space_prefix))
}

fn unsupported(part: &str, detail: impl std::fmt::Display) -> Error {
    error!(Unsupported, "the {part} is not supported ({detail}). Try a GGUF file of this model")
}
