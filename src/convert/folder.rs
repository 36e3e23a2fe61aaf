//! A Hugging Face folder as a whole GGUF model.

use std::path::Path;

use crate::error::{Result, error};
use crate::format::{Array, Checkpoint, Dialect};
use crate::quant::Format;
use crate::{Adapter, Model, ModelOptions, Tokenizer, model, text};

/// Under `general.sampling` in GGUF, and in generation_config.json.
const SAMPLING: [(&str, &str); 5] = [
    ("temp", "temperature"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("typical_p", "typical_p"),
    ("penalty_repeat", "repetition_penalty"),
];

impl Model {
    /// Opens a model as [`Conversion`](crate::Conversion) would write it, with GGUF's names and layout. An
    /// importance matrix is collected from a model that was opened so. A GGUF file opens as usual.
    pub fn open_as_gguf(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let path = path.as_ref();
        as_gguf(Checkpoint::open(path)?, path, options, &mut vec![])
            .and_then(|checkpoint| Ok(Adapter::join(checkpoint, &options.adapters)?.0))
            .and_then(|checkpoint| Self::new(&checkpoint, options))
            .map_err(|error| error.about(path.display()))
    }
}

/// `source`, which was opened from `path`, converted if it is a folder's or has Ollama's layout.
pub(super) fn as_gguf(
    source: Checkpoint,
    path: &Path,
    options: &ModelOptions,
    warnings: &mut Vec<String>,
) -> Result<Checkpoint> {
    if source.dialect == Dialect::Gguf {
        let Some(mut translated) = model::from_ollama(&source)? else { return Ok(source) };
        translated.number_types = source.number_types;
        translated.store_as_bytes(text::CHARSMAP);
        return Ok(translated);
    }
    let model::Converted { checkpoint: mut converted, vocabulary, reranker } =
        model::to_gguf(&source, options.ignore_unknown_settings, warnings)?;
    let rows = converted.tensor("token_embd.weight").map_or(0, |embedding| embedding.rows());
    let weights = converted.tensors.iter().map(|tensor| tensor.rows() as u64 * tensor.columns() as u64).sum();
    let metadata = &mut converted.metadata;
    metadata.set("general.size_label", &*size_label(weights));
    text::describe_tokenizer(
        &source,
        options.pre_tokenizer.as_deref(),
        rows,
        vocabulary,
        reranker,
        metadata,
        warnings,
    )?;
    let suppressed = text::suppressed_tokens(&source.metadata, rows)?;
    if !suppressed.is_empty() {
        metadata.set(
            "tokenizer.ggml.suppress_tokens",
            Array::Int(suppressed.into_iter().map(i64::from).collect()),
        );
    }
    if let Some(name) = name_of(path) {
        metadata.set("general.name", &*name);
    }
    let recommended = |name| source.metadata.get::<f64>(&format!("generation_config.{name}"));
    for (key, name) in SAMPLING {
        if let Some(number) = recommended(name)? {
            metadata.set(format!("general.sampling.{key}"), number as f32);
        }
    }
    if let Some(count) = recommended("top_k")? {
        metadata.set("general.sampling.top_k", count as u32);
    }
    converted.store_as_bytes(text::CHARSMAP);
    Ok(converted)
}

/// A folder's tower as a projector's file, with its matrices in a dense `format`.
pub(super) fn projector(source: &Checkpoint, format: Format) -> Result<Option<Checkpoint>> {
    if source.dialect == Dialect::Gguf {
        return Ok(None);
    }
    model::tower_to_gguf(source, format, |token| {
        let network = model::build(source, None)?;
        let id = Tokenizer::from_checkpoint(source, None)?.id_of(token).map(|id| id as usize);
        let (id, table) = id
            .zip(network.graph.tables().next())
            .filter(|(id, table)| *id < table.rows)
            .ok_or_else(|| error!(InvalidModel, "the model lacks the token {token}. Download it again"))?;
        table.tensor().values(id..id + 1)
    })
}

/// Such as `135M` or `8.0B`.
fn size_label(weights: u64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M")];
    let (unit, letter) = units.into_iter().find(|(unit, _)| weights as f64 >= *unit).unwrap_or((1e3, "K"));
    let count = weights as f64 / unit;
    format!("{count:.*}{letter}", usize::from(count < 10.0))
}

/// In Hugging Face's cache, a model is at `models--OWNER--NAME/snapshots/REVISION`.
fn name_of(folder: &Path) -> Option<String> {
    let folder = folder.canonicalize().ok()?;
    let repository = folder.parent().filter(|parent| parent.ends_with("snapshots")).and_then(Path::parent);
    let name = repository.unwrap_or(&folder).file_name()?.to_string_lossy();
    Some(if repository.is_some() { name.splitn(3, "--").last()?.into() } else { name.into() })
}
