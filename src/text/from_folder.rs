//! Builds a tokenizer from a Hugging Face folder's tokenizer.json and its settings.

use serde::Deserialize;
use serde_json::Value as Json;
use tokenizers::NormalizerWrapper;
use tokenizers::normalizers::{Lowercase, Sequence};

use super::added::{AddedToken, AddedTokens};
use super::alphabet::{Alphabet, SPACE_MARK};
use super::bpe::{Bpe, Ranking};
use super::infill::InfillTokens;
use super::named_splits::{
    GPT2_WORDS, LLAMA3_WORDS, NamedSplit, built_in_split, override_does_not_apply, split_at_marks,
};
use super::normalizer::{lowercases, normalize};
use super::pre_tokenizer::{Prefix, Splitter, Step};
use super::side_files::{self, damaged};
use super::tokenizer_json::{AddedEntry, Model, ModelKind, Text, TokenizerJson, stages};
use super::unigram::Unigram;
use super::vocabulary::{Kind, Vocabulary};
use super::word_model::WordModel;
use super::word_piece::{self, USUAL_LONGEST_WORD, WordPiece};
use super::{Tokenizer, charsmap, end_tokens, post_processor};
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
        (name, Alphabet::ByteLevel) => tokenizer.pre_tokenizer = NamedSplit::named(name)?.steps(),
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
        let keys =
            ["bos_token", "eos_token", "unk_token", "pad_token", "cls_token", "sep_token", "mask_token"];
        let single = keys.map(|key| self.get(key));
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

    let kind = file.model.kind()?;
    let (tokens, scores) = read_tokens(&file.model, kind)?;
    let mut vocabulary = read_vocabulary(&file, kind, tokens, settings)?;
    settings.named_tokens().for_each(|text| vocabulary.make_control(text));
    end_tokens::mark_as_control(metadata, &mut vocabulary);
    let named_id = |key| token_text(settings.get(key)).and_then(|text| vocabulary.id(text));
    let prepended = post_processor::prepended(&file.post_processor, &vocabulary);
    let eos = named_id("eos_token");
    let mut joint = post_processor::joint(&file.post_processor, &vocabulary);
    let types =
        metadata.get("type_vocab_size")?.unwrap_or(if kind == ModelKind::WordPiece { 2usize } else { 1 });
    joint.first_type = joint.first_type.filter(|_| types > 1);

    let normalizer = read_normalizer(&file.normalizer, metadata)?;
    let [added, added_after_normalizing] =
        added_tokens(&file.added_tokens, &vocabulary, normalizer.as_ref())?;
    let mut pre_tokenizer = Vec::new();
    for stage in stages(&file.pre_tokenizer, "pretokenizers") {
        push_steps(stage, &mut pre_tokenizer)?;
    }
    let (alphabet, has_space_prefix) = match kind {
        ModelKind::WordPiece => (Alphabet::SentencePiece, true),
        _ => read_decoder(&file.decoder, &pre_tokenizer)?,
    };
    Ok(Tokenizer {
        grammars: Default::default(),
        alphabet,
        added: AddedTokens::new(added)?,
        normalizer,
        added_after_normalizing: AddedTokens::new(added_after_normalizing)?,
        pre_tokenizer,
        model: read_model(&file.model, kind, &vocabulary, scores)?,
        has_space_prefix,
        wants_bos: prepended.is_some() || settings.config["add_bos_token"] == true,
        joint,
        rerank_template: None,
        closing: post_processor::appended(&file.post_processor, &vocabulary)
            .or(eos.filter(|_| settings.config["add_eos_token"] == true)),
        bos: prepended.or(named_id("bos_token")),
        eos,
        infill: InfillTokens::find(metadata, &vocabulary),
        end_tokens: end_tokens::find(metadata, &vocabulary, eos)?,
        vocabulary,
    })
}

/// Each token's text and id, and for Unigram the scores.
type Tokens<'a> = (Vec<(Text<'a>, u32)>, Vec<f64>);

fn read_tokens<'a>(model: &Model<'a>, kind: ModelKind) -> Result<Tokens<'a>> {
    if kind != ModelKind::Unigram {
        return Ok((model.tokens()?, vec![]));
    }
    Ok(model.scored_tokens()?.into_iter().zip(0..).map(|((text, score), id)| ((text, id), score)).unzip())
}

fn read_model(
    model: &Model<'_>,
    kind: ModelKind,
    vocabulary: &Vocabulary,
    scores: Vec<f64>,
) -> Result<WordModel> {
    let named = model.unk_token.as_ref().and_then(|text| vocabulary.id(text));
    let unknown = named.or(model.unk_id).filter(|&id| vocabulary.get(id).is_some());
    let needed_unknown =
        || unknown.ok_or_else(|| unsupported("tokenizer", "it has no token for unknown text"));
    Ok(match kind {
        ModelKind::Bpe => WordModel::Bpe(Bpe {
            ranking: Ranking::Merges(model.merges(vocabulary)?),
            prefers_whole_words: model.ignore_merges == Some(true),
            byte_fallback: model.byte_fallback == Some(true),
            unknown,
            fuses_unknown: model.fuse_unk == Some(true),
        }),
        ModelKind::WordPiece => WordModel::WordPiece(WordPiece {
            unknown: needed_unknown()?,
            longest_word: model.max_input_chars_per_word.unwrap_or(USUAL_LONGEST_WORD),
        }),
        ModelKind::Unigram => WordModel::Unigram(Unigram::new(vocabulary, scores, needed_unknown()?)),
    })
}

fn read_normalizer(json: &Json, metadata: &Metadata) -> Result<Option<NormalizerWrapper>> {
    charsmap::in_json(json)?;
    let own =
        Option::<NormalizerWrapper>::deserialize(json).map_err(|cause| unsupported("normalizer", cause))?;
    if metadata.get("sentence_bert_config.do_lower_case")? != Some(true) || lowercases(own.as_ref())? {
        return Ok(own);
    }
    Ok(Some(Sequence::new([Lowercase.into()].into_iter().chain(own).collect()).into()))
}

fn read_vocabulary(
    file: &TokenizerJson,
    kind: ModelKind,
    mut tokens: Vec<(Text<'_>, u32)>,
    settings: &Settings,
) -> Result<Vocabulary> {
    let added_kind = |entry: &AddedEntry| if entry.special { Kind::Control } else { Kind::UserDefined };
    let mut added: Vec<_> = file.added_tokens.iter().map(|entry| (entry, entry.content.clone())).collect();
    if kind == ModelKind::WordPiece {
        let prefix = file.model.continuing_subword_prefix.as_deref().unwrap_or_default();
        let special: Vec<_> = settings.named_tokens().chain(file.model.unk_token.as_deref()).collect();
        for (Text(text), _) in tokens.iter_mut().filter(|(text, _)| !special.contains(&&*text.0)) {
            *text = word_piece::respell(text, prefix).into();
        }
        for (_, text) in
            added.iter_mut().filter(|(entry, text)| !entry.special && !special.contains(&&**text))
        {
            text.insert_str(0, SPACE_MARK);
        }
    }
    let normal = tokens.iter().map(|(text, id)| (*id, &*text.0, Kind::Normal));
    let added = added.iter().map(|(entry, text)| (entry.id, &**text, added_kind(entry)));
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
        let listed = entries.binary_search_by_key(&id, |entry| entry.id).ok().map(|at| &entries[at]);
        let text = listed.map_or(text, |entry| &entry.content);
        let entry = listed.unwrap_or(&unlisted);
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

fn push_steps(stage: &Json, steps: &mut Vec<Step>) -> Result<()> {
    // Granite 4 removes what lies between the matches of a pattern that leaves nothing between them.
    let keeps_all = stage["behavior"] == "Removed"
        && stage["invert"] == true
        && stage["pattern"]["Regex"] == LLAMA3_WORDS;
    let isolates = stage["type"] == "Split" && (stage["behavior"] == "Isolated" || keeps_all);
    if isolates && let Some(splitter) = stage["pattern"]["Regex"].as_str().and_then(Splitter::new) {
        steps.push(Step::Split(splitter));
    } else if stage["type"] == "ByteLevel" {
        steps.extend((stage["add_prefix_space"] == true).then_some(Step::LeadingSpace));
        steps.extend((stage["use_regex"] != false).then(|| built_in_split(GPT2_WORDS)));
        steps.push(Step::ByteLevel);
    } else if stage["type"] == "WhitespaceSplit" {
        steps.push(Step::Spaces);
    } else if stage["type"] == "BertPreTokenizer" {
        steps.push(Step::SpacesAndPunctuation);
    } else if stage["type"] == "Digits" {
        steps.push(built_in_split(if stage["individual_digits"] == true { r"\p{N}" } else { r"\p{N}+" }));
    } else if stage["type"] == "Metaspace" && stage["replacement"] == SPACE_MARK {
        steps.push(Step::MarkSpaces(metaspace_prefix(stage)));
        steps.extend((stage["split"] != false).then(split_at_marks));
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
