//! Builds a tokenizer from GGUF metadata.

use tokenizers::NormalizerWrapper;
use tokenizers::normalizers::{BertNormalizer, Lowercase, NFC, Prepend, Sequence};

use super::added::{AddedToken, AddedTokens};
use super::alphabet::{Alphabet, SPACE_MARK};
use super::bpe::{Bpe, Merges, Ranking};
use super::infill::InfillTokens;
use super::named_splits::{NamedSplit, override_does_not_apply, split_at_marks};
use super::normalizer::normalize;
use super::pre_tokenizer::{Prefix, Step};
use super::unigram::Unigram;
use super::vocabulary::{Kind, Vocabulary};
use super::whole::Joint;
use super::word_model::WordModel;
use super::word_piece::{USUAL_LONGEST_WORD, WordPiece};
use super::{Tokenizer, charsmap, end_tokens};
use crate::error::{Result, ensure, error};
use crate::format::{Array, Metadata, Value};

pub(crate) const CHARSMAP: &str = "tokenizer.ggml.precompiled_charsmap";
pub(super) const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
pub(super) const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
pub(super) const SQUEEZE_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";

/// The values of `tokenizer.ggml.model`.
#[derive(Clone, Copy)]
enum Scheme {
    SentencePiece,
    /// SentencePiece's alphabet with a list of merges.
    ListedMerges,
    ByteLevel(&'static NamedSplit),
    WordPiece,
    Unigram,
}

/// The special tokens, which llama.cpp assumes for some schemes where a file does not say.
struct Specials {
    unknown: Option<u32>,
    bos: Option<u32>,
    eos: Option<u32>,
    separator: Option<u32>,
}

pub(super) fn load(metadata: &Metadata, pre_tokenizer_override: Option<&str>) -> Result<Tokenizer> {
    let scheme = read_scheme(metadata, pre_tokenizer_override)?;
    let mut vocabulary = read_vocabulary(metadata)?;
    let specials = read_specials(metadata, scheme, &vocabulary)?;
    if matches!(scheme, Scheme::WordPiece | Scheme::Unigram) {
        let Specials { unknown, bos, eos, separator } = specials;
        [unknown, bos, eos, separator].into_iter().flatten().for_each(|id| vocabulary.make_control_id(id));
    }
    let flag = |name: &str| metadata.get::<bool>(&format!("tokenizer.ggml.{name}"));
    let wants_bos = match scheme {
        Scheme::SentencePiece => flag("add_bos_token")?.unwrap_or(true),
        Scheme::Unigram => flag("add_bos_token")?.unwrap_or(false),
        Scheme::ByteLevel(split) => flag("add_bos_token")?.unwrap_or(split.wants_bos),
        // These models need one, though some of their files say that they do not.
        Scheme::ListedMerges | Scheme::WordPiece => true,
    };
    let has_space_prefix = match scheme {
        Scheme::SentencePiece | Scheme::Unigram => flag("add_space_prefix")?.unwrap_or(true),
        Scheme::WordPiece => true,
        Scheme::ListedMerges | Scheme::ByteLevel(_) => false,
    };
    let closing = match scheme {
        Scheme::WordPiece => specials.separator,
        _ if flag("add_eos_token")?.unwrap_or(matches!(scheme, Scheme::Unigram)) => specials.eos,
        _ => None,
    };
    let joint = if matches!(scheme, Scheme::WordPiece) {
        let has_types = metadata.get::<usize>("tokenizer.ggml.token_type_count")? > Some(1);
        Joint { tokens: closing.into_iter().collect(), first_type: has_types.then_some(1) }
    } else {
        // Files from before the key had the separator if they named one.
        let is_added = flag("add_sep_token")?.unwrap_or(true);
        Joint {
            tokens: closing.into_iter().chain(specials.separator.filter(|_| is_added)).collect(),
            first_type: None,
        }
    };
    let normalizer = read_normalizer(metadata, scheme, has_space_prefix)?;
    let [added, added_after_normalizing] = added_tokens(metadata, scheme, &vocabulary, normalizer.as_ref())?;
    Ok(Tokenizer {
        alphabet: if let Scheme::ByteLevel(_) = scheme {
            Alphabet::ByteLevel
        } else {
            Alphabet::SentencePiece
        },
        added: AddedTokens::new(added)?,
        normalizer,
        added_after_normalizing: AddedTokens::new(added_after_normalizing)?,
        pre_tokenizer: read_steps(metadata, scheme, has_space_prefix)?,
        model: read_model(metadata, scheme, &vocabulary, specials.unknown)?,
        grammars: Default::default(),
        has_space_prefix,
        wants_bos,
        bos: specials.bos,
        eos: specials.eos,
        closing,
        joint,
        rerank_template: None,
        infill: InfillTokens::find(metadata, &vocabulary),
        end_tokens: end_tokens::find(metadata, &vocabulary, specials.eos)?,
        vocabulary,
    })
}

fn read_scheme(metadata: &Metadata, pre_tokenizer_override: Option<&str>) -> Result<Scheme> {
    let pre_tokenizer = pre_tokenizer_override.or(metadata.get("tokenizer.ggml.pre")?);
    match metadata.get("tokenizer.ggml.model")? {
        None | Some("none" | "no_vocab") => Err(error!(
            Unsupported[TokenIds],
            "the model has no vocabulary, so it cannot read or write text. Give it token ids"
        )),
        Some("llama" | "gemma4" | "bert" | "t5") if pre_tokenizer_override.is_some() => {
            Err(override_does_not_apply())
        }
        Some("llama") => Ok(Scheme::SentencePiece),
        Some("gemma4") => Ok(Scheme::ListedMerges),
        Some("bert") => Ok(Scheme::WordPiece),
        Some("t5") => Ok(Scheme::Unigram),
        Some("gpt2") if pre_tokenizer == Some("gemma4") => Ok(Scheme::ListedMerges),
        Some("gpt2") => NamedSplit::named(pre_tokenizer).map(Scheme::ByteLevel),
        Some(other) => Err(error!(
            Unsupported[TokenIds],
            "the tokenizer `{other}` is not supported, only `llama`, `gpt2`, `gemma4`, `bert` and `t5` are. Give the \
             model token ids"
        )),
    }
}

fn read_specials(metadata: &Metadata, scheme: Scheme, vocabulary: &Vocabulary) -> Result<Specials> {
    let [unknown, bos, eos, separator] = match scheme {
        Scheme::SentencePiece => [Some(0), Some(1), Some(2), None],
        Scheme::WordPiece => [Some(100), Some(101), None, Some(102)],
        Scheme::Unigram => [Some(2), None, Some(1), None],
        Scheme::ListedMerges | Scheme::ByteLevel(_) => [None; 4],
    };
    let read = |name, usual: Option<u32>| -> Result<_> {
        Ok(read_token_id(metadata, vocabulary, name)?.or(usual.filter(|&id| vocabulary.get(id).is_some())))
    };
    // Older converters named WordPiece's first token so.
    let classifier = if matches!(scheme, Scheme::WordPiece) { read("cls", None)? } else { None };
    Ok(Specials {
        unknown: read("unknown", unknown)?,
        bos: classifier.or(read("bos", bos)?),
        eos: read("eos", eos)?,
        separator: read("seperator", separator)?,
    })
}

fn read_normalizer(
    metadata: &Metadata,
    scheme: Scheme,
    has_space_prefix: bool,
) -> Result<Option<NormalizerWrapper>> {
    let lowercase = metadata.get(LOWERCASE)?;
    let composes = metadata.get("tokenizer.ggml.normalizer.nfc")?;
    let own: Option<NormalizerWrapper> = match scheme {
        Scheme::WordPiece => {
            let normalizer =
                BertNormalizer::new(true, true, metadata.get(STRIP_ACCENTS)?, lowercase.unwrap_or(true));
            return Ok(Some(normalizer.into()));
        }
        Scheme::Unigram if let Some(numbers @ [_, ..]) = metadata.get::<&[i64]>(CHARSMAP)? => {
            let bytes: Vec<_> = numbers.iter().map(|&number| number as u8).collect();
            Some(charsmap::parse(&bytes)?.into())
        }
        Scheme::SentencePiece if has_space_prefix => Some(Prepend::new(SPACE_MARK.to_owned()).into()),
        Scheme::ByteLevel(split) => composes.unwrap_or(split.composes).then(|| NFC.into()),
        _ => (composes == Some(true)).then(|| NFC.into()),
    };
    if lowercase != Some(true) {
        return Ok(own);
    }
    Ok(Some(Sequence::new([Lowercase.into()].into_iter().chain(own).collect()).into()))
}

fn read_steps(metadata: &Metadata, scheme: Scheme, has_space_prefix: bool) -> Result<Vec<Step>> {
    Ok(match scheme {
        Scheme::SentencePiece | Scheme::ListedMerges => vec![Step::MarkSpaces(Prefix::Never)],
        Scheme::ByteLevel(split) => split.steps(),
        Scheme::WordPiece => vec![Step::SpacesAndPunctuation],
        Scheme::Unigram => {
            // Without a mark before each word, dropping the spaces would join the words.
            let squeezes = has_space_prefix && metadata.get(SQUEEZE_SPACES)? == Some(true);
            let marks = Step::MarkSpaces(if has_space_prefix { Prefix::Always } else { Prefix::Never });
            squeezes.then_some(Step::Spaces).into_iter().chain([marks, split_at_marks()]).collect()
        }
    })
}

fn read_model(
    metadata: &Metadata,
    scheme: Scheme,
    vocabulary: &Vocabulary,
    unknown: Option<u32>,
) -> Result<WordModel> {
    let needed_unknown = || {
        unknown.ok_or_else(|| {
            error!(
                InvalidModel,
                "the model lacks `tokenizer.ggml.unknown_token_id`. Download or convert it again"
            )
        })
    };
    let scores = || read_scores(metadata, vocabulary.len());
    let ranking = match scheme {
        Scheme::WordPiece => {
            return Ok(WordModel::WordPiece(WordPiece {
                unknown: needed_unknown()?,
                longest_word: USUAL_LONGEST_WORD,
            }));
        }
        Scheme::Unigram => {
            return Ok(WordModel::Unigram(Unigram::new(vocabulary, scores()?, needed_unknown()?)));
        }
        Scheme::SentencePiece => Ranking::Scores(scores()?.into_iter().map(|score| score as f32).collect()),
        Scheme::ListedMerges | Scheme::ByteLevel(_) => Ranking::Merges(read_merges(metadata, vocabulary)?),
    };
    let split = if let Scheme::ByteLevel(split) = scheme { Some(split) } else { None };
    Ok(WordModel::Bpe(Bpe {
        ranking,
        prefers_whole_words: split.is_some_and(|split| split.prefers_whole_words),
        byte_fallback: split.is_none(),
        unknown: unknown.filter(|_| split.is_none()),
        fuses_unknown: true,
    }))
}

fn read_vocabulary(metadata: &Metadata) -> Result<Vocabulary> {
    let texts: &[String] = metadata.require("tokenizer.ggml.tokens")?;
    let types: Option<&[i64]> = metadata.get("tokenizer.ggml.token_type")?;
    if let Some(types) = types {
        ensure_one_each("token types", types.len(), texts.len())?;
    }
    let kind = |id: usize| match types.map(|types| types[id]) {
        Some(2 | 3) => Kind::Control,
        Some(4) => Kind::UserDefined,
        Some(5) => Kind::Unused,
        _ => Kind::Normal,
    };
    let mut vocabulary = Vocabulary::new(texts.iter().enumerate().map(|(id, text)| (&**text, kind(id))))?;
    end_tokens::mark_as_control(metadata, &mut vocabulary);
    Ok(vocabulary)
}

fn read_token_id(metadata: &Metadata, vocabulary: &Vocabulary, name: &str) -> Result<Option<u32>> {
    let key = format!("tokenizer.ggml.{name}_token_id");
    // Converters write "none" as -1, signed or not.
    let Some(&[id @ 0..0xFFFF_FFFF]) = metadata.get::<&[i64]>(&key)? else { return Ok(None) };
    ensure!(
        id < vocabulary.len() as i64,
        InvalidModel,
        "the model's `{key}` is {id}, but it has only {} tokens. Download or convert it again",
        vocabulary.len()
    );
    Ok(Some(id as u32))
}

fn read_scores(metadata: &Metadata, tokens: usize) -> Result<Vec<f64>> {
    const KEY: &str = "tokenizer.ggml.scores";
    let scores: Vec<f64> = match metadata.0.get(KEY) {
        None => vec![0.0; tokens],
        Some(Value::Array(Array::Int(scores))) => scores.iter().map(|&score| score as f64).collect(),
        Some(_) => metadata.require::<&[f64]>(KEY)?.into(),
    };
    ensure_one_each("scores", scores.len(), tokens)?;
    Ok(scores)
}

fn read_merges(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Merges> {
    let lines: &[String] = metadata.require("tokenizer.ggml.merges")?;
    let mut merges = Merges::default();
    merges.reserve(lines.len());
    lines.iter().try_for_each(|line| merges.push_line(vocabulary, line))?;
    Ok(merges)
}

/// Those matched in the text as written, and those matched after it is normalized.
fn added_tokens(
    metadata: &Metadata,
    scheme: Scheme,
    vocabulary: &Vocabulary,
    normalizer: Option<&NormalizerWrapper>,
) -> Result<[Vec<AddedToken>; 2]> {
    // GGUF has no place for two rules: Phi-3's turn markers take the white space after them, and a byte-level
    // vocabulary's mask token takes that before it.
    let markers_eat_space =
        matches!(scheme, Scheme::SentencePiece) && metadata.get("general.architecture")? == Some("phi3");
    let mask = match scheme {
        Scheme::ByteLevel(_) => read_token_id(metadata, vocabulary, "mask")?,
        _ => None,
    };
    let mut tokens = [Vec::new(), Vec::new()];
    for (id, text, kind) in
        vocabulary.iter().filter(|(.., kind)| matches!(kind, Kind::Control | Kind::UserDefined))
    {
        let is_word = kind == Kind::UserDefined && matches!(scheme, Scheme::WordPiece);
        let text =
            if is_word { normalize(normalizer, text.trim_start_matches(SPACE_MARK))? } else { text.into() };
        tokens[usize::from(is_word)].push(AddedToken {
            id,
            is_control: kind == Kind::Control,
            eats_space_before: mask == Some(id),
            eats_space_after: markers_eat_space && !matches!(&*text, "<unk>" | "<s>" | "<|endoftext|>"),
            stands_alone: false,
            text: text.into_owned(),
        });
    }
    Ok(tokens)
}

fn ensure_one_each(what: &str, count: usize, tokens: usize) -> Result<()> {
    ensure!(
        count >= tokens,
        InvalidModel,
        "the model has {count} {what} for {tokens} tokens. Download or convert it again"
    );
    Ok(())
}
