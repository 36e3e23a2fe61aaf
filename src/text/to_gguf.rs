//! Describes a folder's tokenizer and chat template in GGUF's keys.

use serde_json::Value as Json;
use tokenizers::NormalizerWrapper;

use super::alphabet::{Alphabet, SPACE_MARK, fallback_token};
use super::bpe::Bpe;
use super::from_gguf::{self, CHARSMAP, LOWERCASE, SQUEEZE_SPACES, STRIP_ACCENTS};
use super::named_splits::{NAMED_SPLITS, NamedSplit};
use super::normalizer::{lowercase, lowercases, normalize};
use super::pre_tokenizer::{Step, split_words};
use super::unigram::Unigram;
use super::vocabulary::Kind;
use super::word_model::WordModel;
use super::{
    EncodeOptions, Tokenizer, charsmap, declared_end_tokens, end_tokens, rerank_template, side_files,
    template,
};
use crate::error::{Result, ensure, error};
use crate::format::{Array, Checkpoint, Metadata};
use crate::model::{Reranker, VocabularyLayout};

/// Tells every known pre-tokenizer and normalizer from the others.
const PROBE: &str = "It's 1234567, IT'S camelCase HTTPServer x1y22 $5+=~a.b (c)/\n/d!\r\n\n  two   spaces\t\u{a0}\
                     e\u{301}te\u{301} \u{e9} \u{fb01} \u{ff11} \u{928}\u{92e}\u{938}\u{94d}\u{924}\u{947} \
                     \u{65e5}\u{672c}\u{3067}a \u{d55c}\u{ae00} \u{41c}\u{438}\u{440} \u{1f980}... end  ";

/// Adds the keys for a model with `rows` of embeddings to `metadata`.
pub(crate) fn describe_tokenizer(
    folder: &Checkpoint,
    pre_tokenizer: Option<&str>,
    rows: usize,
    layout: VocabularyLayout,
    reranker: Option<Reranker>,
    metadata: &mut Metadata,
    warnings: &mut Vec<String>,
) -> Result<()> {
    if !folder.side_files.contains_key("tokenizer.json") {
        warnings.push(
            "the folder has no tokenizer.json, so the file has no vocabulary and takes only token ids".into(),
        );
        metadata.set("tokenizer.ggml.model", "none");
        describe_ends(declared_end_tokens(&folder.metadata)?, metadata, warnings);
        return Ok(());
    }
    let tokenizer = Tokenizer::from_checkpoint(folder, pre_tokenizer)?.for_reranker(folder, reranker)?;
    describe_special_tokens(folder, &tokenizer, rows, metadata, warnings)?;
    describe_templates(folder, &tokenizer, metadata)?;
    if lowercases(tokenizer.normalizer.as_ref())? && !matches!(tokenizer.model, WordModel::WordPiece(_)) {
        metadata.set(LOWERCASE, true);
        warnings.push(
            "the file records that this model's text is put in lower case, which llama.cpp may ignore".into(),
        );
    }
    let mut ranks = vec![None; rows];
    match &tokenizer.model {
        WordModel::Bpe(bpe) => {
            describe_merges(&tokenizer, bpe, layout, &mut ranks, metadata);
            if tokenizer.alphabet == Alphabet::ByteLevel {
                describe_words(&tokenizer, bpe, pre_tokenizer, metadata)?;
            }
        }
        WordModel::WordPiece(_) => describe_word_pieces(&tokenizer, metadata)?,
        WordModel::Unigram(unigram) => describe_unigram(&tokenizer, unigram, rows, metadata)?,
    }
    describe_tokens(&tokenizer, &ranks, layout.shown, metadata);
    compare(&tokenizer, &from_gguf::load(metadata, None)?, reranker.is_some(), warnings)
}

/// Checks what the keys make of text against the `original`.
fn compare(
    original: &Tokenizer,
    again: &Tokenizer,
    takes_pairs: bool,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let options = EncodeOptions::default();
    // A byte-level one's words were compared already, unless the user has chosen them.
    let agree_on = |text| -> Result<bool> {
        Ok(original.alphabet == Alphabet::ByteLevel
            || again.encode(text, &options)? == original.encode(text, &options)?)
    };
    let joins_pairs = takes_pairs && original.rerank_template.is_none();
    let is_unigram = matches!(original.model, WordModel::Unigram(_));
    ensure!(
        agree_on(if is_unigram { PROBE.trim_end() } else { PROBE })?
            && (!joins_pairs || again.joint == original.joint),
        Unsupported[Quantization],
        "GGUF cannot describe this model's tokenizer, so a converted file would read text wrongly. Run the \
         folder itself, quantized as it loads to make it smaller"
    );
    if !agree_on(PROBE)? {
        warnings.push(
            "the file drops white space at the end of a text, where tokenizer.json makes a token of it"
                .into(),
        );
    }
    let irregular =
        |tokenizer: &Tokenizer| tokenizer.added.irregular() + tokenizer.added_after_normalizing.irregular();
    let lost = irregular(original).saturating_sub(irregular(again));
    if lost > 0 {
        warnings.push(format!(
            "{lost} added tokens have rules about the text beside them, which GGUF cannot hold"
        ));
    }
    Ok(())
}

/// Fills in `ranks`, as [`describe_tokens`] takes them.
fn describe_merges(
    tokenizer: &Tokenizer,
    bpe: &Bpe,
    layout: VocabularyLayout,
    ranks: &mut [Option<usize>],
    metadata: &mut Metadata,
) {
    let merges = bpe.merges();
    for (rank, &[.., made]) in merges.iter().enumerate().rev() {
        ranks.get_mut(made as usize).into_iter().for_each(|first| *first = Some(rank));
    }
    if tokenizer.alphabet == Alphabet::ByteLevel || layout.lists_merges {
        let text = |id| tokenizer.vocabulary.get(id).map_or("", |(text, _)| text);
        let within = merges.iter().filter(|ids| ids.iter().all(|&id| (id as usize) < ranks.len()));
        let lines = within.map(|&[left, right, _]| format!("{} {}", text(left), text(right)));
        metadata.set("tokenizer.ggml.merges", Array::String(lines.collect()));
    }
    if tokenizer.alphabet == Alphabet::SentencePiece {
        metadata.set("tokenizer.ggml.model", if layout.lists_merges { "gemma4" } else { "llama" });
        metadata.set("tokenizer.ggml.add_space_prefix", tokenizer.has_space_prefix);
        // The merges were made from SentencePiece's scores, in their order.
        let scores = ranks.iter().map(|rank| rank.map_or(-1e9, |rank| -(rank as f64)));
        metadata.set("tokenizer.ggml.scores", Array::Float(scores.collect()));
    }
}

fn describe_word_pieces(tokenizer: &Tokenizer, metadata: &mut Metadata) -> Result<()> {
    let normalizer = tokenizer.normalizer.as_ref();
    metadata.set("tokenizer.ggml.model", "bert");
    metadata.set(LOWERCASE, lowercases(normalizer)?);
    metadata.set(STRIP_ACCENTS, normalize(normalizer, "\u{e9}")? == "e");
    Ok(())
}

fn describe_unigram(
    tokenizer: &Tokenizer,
    unigram: &Unigram,
    rows: usize,
    metadata: &mut Metadata,
) -> Result<()> {
    metadata.set("tokenizer.ggml.model", "t5");
    metadata.set("tokenizer.ggml.add_space_prefix", tokenizer.has_space_prefix);
    let scores = (0..rows).map(|id| f64::from(unigram.scores.get(id).map_or(0.0, |&score| score as f32)));
    metadata.set("tokenizer.ggml.scores", Array::Float(scores.collect()));
    let encode = |text| tokenizer.encode(text, &EncodeOptions::default());
    metadata.set(SQUEEZE_SPACES, encode("a   b")? == encode("a b")?);
    if let Some(bytes) = charsmap::in_json(&serde_json::json!(tokenizer.normalizer))?.pop() {
        metadata.set(CHARSMAP, Array::Int(bytes.into_iter().map(i64::from).collect()));
    }
    Ok(())
}

/// `ranks` has, for each row of the embedding, the first merge that makes its token.
fn describe_tokens(tokenizer: &Tokenizer, ranks: &[Option<usize>], shown: &[&str], metadata: &mut Metadata) {
    let normal = 1;
    let unknown = 2;
    let control = 3;
    let user_defined = 4;
    let unused = 5;
    let byte = 6;
    let is_sentencepiece = tokenizer.alphabet == Alphabet::SentencePiece;
    let bytes: Vec<_> = (0..=255).filter_map(|byte| tokenizer.vocabulary.id(&fallback_token(byte))).collect();
    let token = |(id, rank): (u32, &Option<usize>)| match tokenizer.vocabulary.get(id) {
        None | Some((_, Kind::Unused)) => (format!("[PAD{id}]"), unused),
        Some((text, _)) if is_sentencepiece && tokenizer.model.unknown() == Some(id) => {
            (text.into(), unknown)
        }
        Some((text, _)) if is_sentencepiece && text.starts_with("<0x") && bytes.contains(&id) => {
            (text.into(), byte)
        }
        Some((text, _)) if shown.contains(&text) => (text.into(), user_defined),
        Some((text, Kind::Control)) => (text.into(), control),
        // GGUF takes a user-defined token literally, and Gemma's runs of spaces are spelled with marks.
        Some((text, Kind::UserDefined))
            if is_sentencepiece && text.contains(SPACE_MARK) && rank.is_some() =>
        {
            (text.into(), normal)
        }
        Some((text, Kind::UserDefined)) => (text.into(), user_defined),
        Some((text, Kind::Normal)) => (text.into(), normal),
    };
    let (texts, types) = (0..).zip(ranks).map(token).unzip();
    metadata.set("tokenizer.ggml.tokens", Array::String(texts));
    metadata.set("tokenizer.ggml.token_type", Array::Int(types));
}

fn describe_special_tokens(
    folder: &Checkpoint,
    tokenizer: &Tokenizer,
    rows: usize,
    metadata: &mut Metadata,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let settings = side_files::json(folder, "tokenizer_config.json")?;
    let named =
        |key: &str| tokenizer.vocabulary.id(settings[key].as_str().or(settings[key]["content"].as_str())?);
    let ids = [
        ("bos", tokenizer.bos.or(folder.metadata.get("bos_token_id").unwrap_or(None))),
        ("unknown", tokenizer.model.unknown().or(named("unk_token"))),
        ("padding", named("pad_token")),
        ("mask", named("mask_token").filter(|&id| tokenizer.added.eats_space_before(id))),
        // llama.cpp spells it so.
        ("seperator", tokenizer.joint.tokens.last().copied()),
    ];
    for (name, id) in ids {
        if let Some(id) = id.filter(|&id| (id as usize) < rows) {
            metadata.set(format!("tokenizer.ggml.{name}_token_id"), id);
        }
    }
    metadata.set("tokenizer.ggml.add_bos_token", tokenizer.wants_bos && tokenizer.bos.is_some());
    metadata.set("tokenizer.ggml.add_eos_token", tokenizer.closing.is_some());
    let has_separator = tokenizer.joint.tokens.len() > usize::from(tokenizer.closing.is_some());
    metadata.set("tokenizer.ggml.add_sep_token", has_separator);

    // Every runtime knows some end tokens by their text.
    let known = end_tokens::find(&Metadata::default(), &tokenizer.vocabulary, None)?;
    // GGUF closes a text with its first end token.
    let first =
        tokenizer.closing.or(tokenizer.eos).or(declared_end_tokens(&folder.metadata)?.first().copied());
    let others = tokenizer.end_tokens.iter().copied().filter(|id| !known.contains(id));
    describe_ends(
        first.into_iter().chain(others).filter(|&id| (id as usize) < rows).collect(),
        metadata,
        warnings,
    );
    Ok(())
}

fn describe_ends(ids: Vec<u32>, metadata: &mut Metadata, warnings: &mut Vec<String>) {
    let mut names = ["eos", "eot", "eom"].into_iter();
    for (_, &id) in ids.iter().enumerate().filter(|(index, id)| !ids[..*index].contains(id)) {
        match names.next() {
            Some(name) => metadata.set(format!("tokenizer.ggml.{name}_token_id"), id),
            None => warnings
                .push(format!("GGUF has room for three end tokens, so token {id} will not end a reply")),
        }
    }
}

fn describe_templates(folder: &Checkpoint, tokenizer: &Tokenizer, metadata: &mut Metadata) -> Result<()> {
    if let Some(source) = template::find_source(folder)? {
        metadata.set("tokenizer.chat_template", &*source);
    }
    let settings = side_files::json(folder, "tokenizer_config.json")?;
    let named =
        |entry: &'_ Json| Some((entry["name"].as_str()?.to_owned(), entry["template"].as_str()?.to_owned()));
    let mut names = vec![];
    for (name, source) in settings["chat_template"].as_array().into_iter().flatten().filter_map(named) {
        if name != "default" && name != "tool_use" {
            let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            metadata.set(format!("tokenizer.chat_template.{name}"), &*source);
            names.push(name);
        }
    }
    if let Some(source) = template::find_for_tools(folder)? {
        metadata.set("tokenizer.chat_template.tool_use", &*source);
        names.push("tool_use".into());
    }
    if let Some(template) = &tokenizer.rerank_template {
        metadata.set(rerank_template::GGUF_KEY, &*template.0);
        names.push("rerank".into());
    }
    if !names.is_empty() {
        metadata.set("tokenizer.chat_templates", Array::String(names));
    }
    Ok(())
}

/// GGUF names a pre-tokenizer instead of describing it, so this finds one that behaves alike.
fn describe_words(
    tokenizer: &Tokenizer,
    bpe: &Bpe,
    chosen: Option<&str>,
    metadata: &mut Metadata,
) -> Result<()> {
    let words = |steps: &[Step]| {
        let mut words = vec![];
        let mut keep = |word: &str| {
            words.push(word.to_owned());
            Ok(())
        };
        split_words(steps, PROBE, true, &mut keep).map(|()| words).ok()
    };
    let composer = NormalizerWrapper::from(tokenizers::normalizers::NFC);
    let normalized = normalize(tokenizer.normalizer.as_ref(), PROBE)?;
    let cased =
        if lowercases(tokenizer.normalizer.as_ref())? { lowercase(PROBE.into()) } else { PROBE.into() };
    let composes = normalized == normalize(Some(&composer), &cased)?;
    let own = words(&tokenizer.pre_tokenizer).filter(|_| composes || normalized == cased);
    let differences = |split: &&NamedSplit| {
        (split.prefers_whole_words != bpe.prefers_whole_words, split.composes != composes)
    };
    let alike = NAMED_SPLITS.iter().filter(|split| own.is_some() && words(&split.steps()) == own);
    let name = chosen.or(alike.min_by_key(differences).map(|split| split.names[0])).ok_or_else(|| {
        error!(
            Unsupported[PreTokenizer],
            "this model splits or normalizes text in a way that GGUF has no name for, so a converted file would read \
             text wrongly. Run the folder itself, or name the nearest pre-tokenizer"
        )
    })?;
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", name);
    if composes || NamedSplit::named(Some(name))?.composes {
        metadata.set("tokenizer.ggml.normalizer.nfc", composes);
    }
    Ok(())
}
