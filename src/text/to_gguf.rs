//! Describes a folder's tokenizer and chat template in GGUF's keys.

use serde_json::Value as Json;
use tokenizers::NormalizerWrapper;

use super::alphabet::{Alphabet, SPACE_MARK, fallback_token};
use super::families::{FAMILIES, Family};
use super::normalizer::normalize;
use super::pre_tokenizer::{Step, split_words};
use super::vocabulary::Kind;
use super::{EncodeOptions, Tokenizer, declared_end_tokens, end_tokens, side_files, template};
use crate::error::{Result, ensure, error};
use crate::format::{Array, Checkpoint, Metadata};

/// Tells every known pre-tokenizer and normalizer from the others.
const PROBE: &str = "It's 1234567, IT'S camelCase HTTPServer x1y22 $5+=~a.b (c)/\n/d!\r\n\n  two   spaces\t\u{a0}\
                     e\u{301}te\u{301} \u{e9} \u{fb01} \u{ff11} \u{928}\u{92e}\u{938}\u{94d}\u{924}\u{947} \
                     \u{65e5}\u{672c}\u{3067}a \u{d55c}\u{ae00} \u{41c}\u{438}\u{440} \u{1f980}... end  ";

/// llama.cpp parses Gemma 4's replies from the text, which leaves control tokens out.
const SHOWN_IN_GEMMA4: [&str; 7] = [
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

/// Adds the keys for a model with `rows` of embeddings to `metadata`, which already names the architecture.
pub(crate) fn describe_tokenizer(
    folder: &Checkpoint,
    pre_tokenizer: Option<&str>,
    rows: usize,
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
    let tokenizer = Tokenizer::from_checkpoint(folder, pre_tokenizer)?;
    let is_gemma4 = metadata.get("general.architecture")? == Some("gemma4");
    let merges = tokenizer.bpe.merges();
    let mut ranks = vec![None; rows];
    for (rank, &[.., made]) in merges.iter().enumerate().rev() {
        ranks.get_mut(made as usize).into_iter().for_each(|first| *first = Some(rank));
    }
    describe_tokens(&tokenizer, &ranks, is_gemma4, metadata);
    if tokenizer.alphabet == Alphabet::ByteLevel || is_gemma4 {
        let text = |id| tokenizer.vocabulary.get(id).map_or("", |(text, _)| text);
        let within = merges.iter().filter(|ids| ids.iter().all(|&id| (id as usize) < rows));
        let lines = within.map(|&[left, right, _]| format!("{} {}", text(left), text(right)));
        metadata.set("tokenizer.ggml.merges", Array::String(lines.collect()));
    }
    describe_special_tokens(folder, &tokenizer, rows, metadata, warnings)?;
    describe_templates(folder, metadata)?;

    if tokenizer.alphabet == Alphabet::ByteLevel {
        describe_words(&tokenizer, pre_tokenizer, metadata)?;
    } else {
        metadata.set("tokenizer.ggml.model", if is_gemma4 { "gemma4" } else { "llama" });
        metadata.set("tokenizer.ggml.add_space_prefix", tokenizer.has_space_prefix);
        // The merges were made from SentencePiece's scores, in their order.
        let scores = ranks.iter().map(|rank| rank.map_or(-1e9, |rank| -(rank as f64)));
        metadata.set("tokenizer.ggml.scores", Array::Float(scores.collect()));
        let (again, options) = (super::from_gguf::load(metadata, None)?, EncodeOptions::default());
        ensure!(
            again.encode(PROBE, &options)? == tokenizer.encode(PROBE, &options)?,
            Unsupported[Quantization],
            "GGUF cannot describe this model's tokenizer, so a converted file would read text wrongly. Run the \
             folder itself, quantized as it loads to make it smaller"
        );
    }
    let irregular = tokenizer.added.irregular() + tokenizer.added_after_normalizing.irregular();
    if irregular > 0 {
        warnings.push(format!(
            "{irregular} added tokens have rules about the text beside them, which GGUF cannot hold"
        ));
    }
    Ok(())
}

/// `ranks` has, for each row of the embedding, the first merge that makes its token.
fn describe_tokens(tokenizer: &Tokenizer, ranks: &[Option<usize>], is_gemma4: bool, metadata: &mut Metadata) {
    let [normal, unknown, control, user_defined, unused, byte] = [1, 2, 3, 4, 5, 6];
    let is_sentencepiece = tokenizer.alphabet == Alphabet::SentencePiece;
    let bytes: Vec<_> = (0..=255).filter_map(|byte| tokenizer.vocabulary.id(&fallback_token(byte))).collect();
    let token = |(id, rank): (u32, &Option<usize>)| match tokenizer.vocabulary.get(id) {
        None | Some((_, Kind::Unused)) => (format!("[PAD{id}]"), unused),
        Some((text, _)) if is_sentencepiece && tokenizer.bpe.unknown == Some(id) => (text.into(), unknown),
        Some((text, _)) if is_sentencepiece && text.starts_with("<0x") && bytes.contains(&id) => {
            (text.into(), byte)
        }
        Some((text, _)) if is_gemma4 && SHOWN_IN_GEMMA4.contains(&text) => (text.into(), user_defined),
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
        ("unknown", tokenizer.bpe.unknown.or(named("unk_token"))),
        ("padding", named("pad_token")),
    ];
    for (name, id) in ids {
        if let Some(id) = id.filter(|&id| (id as usize) < rows) {
            metadata.set(format!("tokenizer.ggml.{name}_token_id"), id);
        }
    }
    metadata.set("tokenizer.ggml.add_bos_token", tokenizer.wants_bos && tokenizer.bos.is_some());
    metadata.set(
        "tokenizer.ggml.add_eos_token",
        tokenizer.closing.is_some() && tokenizer.closing == tokenizer.eos,
    );

    // Every runtime knows some end tokens by their text.
    let known = end_tokens::find(&Metadata::default(), &tokenizer.vocabulary, None)?;
    let first = tokenizer.eos.or(declared_end_tokens(&folder.metadata)?.first().copied());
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

fn describe_templates(folder: &Checkpoint, metadata: &mut Metadata) -> Result<()> {
    if let Some(source) = template::find_source(folder)? {
        metadata.set("tokenizer.chat_template", &*source);
    }
    let settings = side_files::json(folder, "tokenizer_config.json")?;
    let named =
        |entry: &'_ Json| Some((entry["name"].as_str()?.to_owned(), entry["template"].as_str()?.to_owned()));
    let mut names = vec![];
    for (name, source) in settings["chat_template"].as_array().into_iter().flatten().filter_map(named) {
        if name != "default" {
            let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            metadata.set(format!("tokenizer.chat_template.{name}"), &*source);
            names.push(name);
        }
    }
    if !names.is_empty() {
        metadata.set("tokenizer.chat_templates", Array::String(names));
    }
    Ok(())
}

/// GGUF names a pre-tokenizer instead of describing it, so this finds one that behaves alike.
fn describe_words(tokenizer: &Tokenizer, chosen: Option<&str>, metadata: &mut Metadata) -> Result<()> {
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
    let composes = normalized == normalize(Some(&composer), PROBE)?;
    let own = words(&tokenizer.pre_tokenizer).filter(|_| composes || normalized == PROBE);
    let differences = |family: &&Family| {
        (family.prefers_whole_words != tokenizer.bpe.prefers_whole_words, family.composes != composes)
    };
    let alike = FAMILIES.iter().filter(|family| own.is_some() && words(&family.steps()) == own);
    let name = chosen.or(alike.min_by_key(differences).map(|family| family.names[0])).ok_or_else(|| {
        error!(
            Unsupported[PreTokenizer],
            "this model splits or normalizes text in a way that GGUF has no name for, so a converted file would read \
             text wrongly. Run the folder itself, or name the nearest pre-tokenizer"
        )
    })?;
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", name);
    if Family::named(Some(name))?.composes != composes {
        metadata.set("tokenizer.ggml.normalizer.nfc", composes);
    }
    Ok(())
}
