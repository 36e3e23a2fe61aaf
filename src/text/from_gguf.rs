//! Builds a tokenizer from GGUF metadata.

use tokenizers::NormalizerWrapper;
use tokenizers::normalizers::{NFC, Prepend};

use super::added::{AddedToken, AddedTokens};
use super::alphabet::{Alphabet, SPACE_MARK};
use super::bpe::{Bpe, Merges, Ranking};
use super::families::{Family, override_does_not_apply};
use super::pre_tokenizer::{Prefix, Step};
use super::vocabulary::{Kind, Vocabulary};
use super::{Tokenizer, end_tokens};
use crate::error::{Result, ensure, error};
use crate::format::{Array, Metadata, Value};

/// The values of `tokenizer.ggml.model`.
#[derive(Clone, Copy)]
enum Scheme {
    SentencePiece,
    /// SentencePiece's alphabet with a list of merges.
    Gemma4,
    ByteLevel(&'static Family),
}

pub(super) fn load(metadata: &Metadata, pre_tokenizer_override: Option<&str>) -> Result<Tokenizer> {
    let scheme = read_scheme(metadata, pre_tokenizer_override)?;
    let vocabulary = read_vocabulary(metadata)?;
    let is_sentencepiece = matches!(scheme, Scheme::SentencePiece);
    let family = if let Scheme::ByteLevel(family) = scheme { Some(family) } else { None };
    let token_id = |name, sentencepiece_default: u32| {
        let default = is_sentencepiece.then_some(sentencepiece_default);
        Ok(read_token_id(metadata, &vocabulary, name)?.or(default))
    };
    let (unknown, bos, eos) = (token_id("unknown", 0)?, token_id("bos", 1)?, token_id("eos", 2)?);

    let says_bos = metadata.get("tokenizer.ggml.add_bos_token")?;
    let wants_bos = match scheme {
        Scheme::SentencePiece => says_bos.unwrap_or(true),
        // The model needs one, but its first files say that it does not.
        Scheme::Gemma4 => true,
        Scheme::ByteLevel(family) => says_bos.unwrap_or(family.wants_bos),
    };
    let has_space_prefix =
        is_sentencepiece && metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true);
    let says_composes = metadata.get("tokenizer.ggml.normalizer.nfc")?;
    let normalizer: Option<NormalizerWrapper> = if has_space_prefix {
        Some(Prepend::new(SPACE_MARK.to_owned()).into())
    } else {
        says_composes.unwrap_or(family.is_some_and(|family| family.composes)).then(|| NFC.into())
    };
    let bpe = Bpe {
        ranking: match scheme {
            Scheme::SentencePiece => Ranking::Scores(read_scores(metadata, vocabulary.len())?),
            _ => Ranking::Merges(read_merges(metadata, &vocabulary)?),
        },
        prefers_whole_words: family.is_some_and(|family| family.prefers_whole_words),
        byte_fallback: family.is_none(),
        unknown: unknown.filter(|_| family.is_none()),
        fuses_unknown: true,
    };
    Ok(Tokenizer {
        alphabet: if family.is_some() { Alphabet::ByteLevel } else { Alphabet::SentencePiece },
        added: AddedTokens::new(added_tokens(metadata, &vocabulary)?)?,
        normalizer,
        added_after_normalizing: AddedTokens::new(Vec::new())?,
        pre_tokenizer: family.map_or_else(|| vec![Step::MarkSpaces(Prefix::Never)], Family::steps),
        bpe,
        grammars: Default::default(),
        has_space_prefix,
        wants_bos,
        bos,
        eos,
        closing: if metadata.get("tokenizer.ggml.add_eos_token")? == Some(true) { eos } else { None },
        end_tokens: end_tokens::find(metadata, &vocabulary, eos)?,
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
        Some("llama" | "gemma4") if pre_tokenizer_override.is_some() => Err(override_does_not_apply()),
        Some("llama") => Ok(Scheme::SentencePiece),
        Some("gemma4") => Ok(Scheme::Gemma4),
        Some("gpt2") if pre_tokenizer == Some("gemma4") => Ok(Scheme::Gemma4),
        Some("gpt2") => Family::named(pre_tokenizer).map(Scheme::ByteLevel),
        Some(other) => Err(error!(
            Unsupported[TokenIds],
            "the tokenizer `{other}` is not supported, only `llama`, `gpt2` and `gemma4` are. Give the model \
             token ids"
        )),
    }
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
    end_tokens::mark_as_control(&mut vocabulary);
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

fn read_scores(metadata: &Metadata, tokens: usize) -> Result<Vec<f32>> {
    const KEY: &str = "tokenizer.ggml.scores";
    let scores: Vec<f32> = match metadata.0.get(KEY) {
        None => vec![0.0; tokens],
        Some(Value::Array(Array::Int(scores))) => scores.iter().map(|&score| score as f32).collect(),
        Some(_) => metadata.require::<&[f64]>(KEY)?.iter().map(|&score| score as f32).collect(),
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

fn added_tokens(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Vec<AddedToken>> {
    // GGUF has no place for Phi-3's rule that its turn markers take the white space after them.
    let is_phi3 = metadata.get("general.architecture")? == Some("phi3")
        && metadata.get("tokenizer.ggml.model")? == Some("llama");
    let added = vocabulary.iter().filter(|(.., kind)| matches!(kind, Kind::Control | Kind::UserDefined));
    let to_token = |(id, text, kind): (u32, &str, Kind)| AddedToken {
        id,
        text: text.to_owned(),
        is_control: kind == Kind::Control,
        eats_space_after: is_phi3 && !matches!(text, "<unk>" | "<s>" | "<|endoftext|>"),
        ..AddedToken::default()
    };
    Ok(added.map(to_token).collect())
}

fn ensure_one_each(what: &str, count: usize, tokens: usize) -> Result<()> {
    ensure!(
        count >= tokens,
        InvalidModel,
        "the model has {count} {what} for {tokens} tokens. Download or convert it again"
    );
    Ok(())
}
