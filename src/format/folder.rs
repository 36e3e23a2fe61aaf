//! A folder: a Hugging Face model, or one GGUF model.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::companions::ADAPTER_CONFIG as ADAPTER;
use super::gguf::{self, ShardName};
use super::microscaled::{self, Bytes};
use super::{
    Checkpoint, Dialect, Files, Metadata, Scope, Storage, Tensor, config, fp8, impostor, modules,
    quantization, safetensors,
};
use crate::error::{Error, Result, ensure, error};

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const TOKENIZER: &str = "tokenizer.json";
const SIDE_FILES: [&str; 8] = [
    TOKENIZER,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "preprocessor_config.json",
    "processor_config.json",
];

pub(super) fn open(files: &dyn Files, scope: Scope) -> Result<Checkpoint> {
    let names = files.names()?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let about_folder = |error: Error| error.about(files.label());

    // GGUF releases often carry a config.json too, so the weights decide.
    let is_hugging_face = has(WEIGHTS) || has(INDEX) || (scope == Scope::Vocabulary && has(TOKENIZER));
    if !is_hugging_face {
        if let Some(name) = only_gguf_model(&names).map_err(about_folder)?
            && let Some(file) = files.open(name)?
        {
            return gguf::open(file, name, files, scope);
        }
        if scope == Scope::Everything || !has(CONFIG) {
            return Err(about_folder(if has(ADAPTER) { adapter() } else { no_weights(&names) }));
        }
    }
    if scope == Scope::Everything && has(ADAPTER) {
        return Err(about_folder(adapter()));
    }

    let mut metadata = read_metadata(files)?;
    let mut module_tensors = modules::read(files, scope, &mut metadata)?;
    let mut tensors = Vec::new();
    if scope == Scope::Everything {
        ensure!(
            has(CONFIG),
            InvalidModel,
            "{}: the model is incomplete: {CONFIG} is missing. Download it into this folder",
            files.label()
        );
        let fp8_settings = quantization::fp8_settings(&metadata).map_err(about_folder)?;
        let mut bytes = vec![];
        tensors = if has(WEIGHTS) {
            read_weights(files, WEIGHTS, &mut bytes)?
        } else {
            read_shards(files, &mut bytes)?
        };
        tensors = fp8::join(tensors, fp8_settings.as_ref()).map_err(about_folder)?;
        safetensors::take_hash_constants(&mut bytes, &mut metadata)?;
        tensors.extend(microscaled::join(bytes).map_err(about_folder)?);
        tensors.append(&mut module_tensors);
    }
    let checkpoint = Checkpoint::new(Dialect::HuggingFace, metadata, tensors).map_err(about_folder)?;
    Ok(Checkpoint { side_files: open_side_files(files)?, ..checkpoint })
}

/// A file of the one GGUF model among `names`. Several models are an error.
fn only_gguf_model(names: &[String]) -> Result<Option<&str>> {
    let mut models = BTreeMap::new();
    // Where there is nothing else, a name that looks like a side file's is still the model's.
    let is_all = names.iter().all(|name| name.ends_with(".gguf") && !is_gguf_model(name));
    for name in names.iter().filter(|name| is_all || is_gguf_model(name)) {
        let set = ShardName::parse(name).map_or_else(|| name.clone(), |shard| shard.sibling(1));
        models.entry(set).or_insert(name.as_str());
    }
    ensure!(
        models.len() <= 1,
        InvalidRequest,
        "the folder holds several GGUF models. Name one of them: {}",
        models.into_values().collect::<Vec<_>>().join(", ")
    );
    Ok(models.into_values().next())
}

fn is_gguf_model(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    // macOS leaves `._NAME` beside each file on foreign disks.
    let is_side_file = ["._", "mtp-", "eagle3-", "dflash-", "dspark-", "imatrix"]
        .iter()
        .any(|start| name.starts_with(start))
        || name.contains("mmproj")
        || name.ends_with("imatrix.gguf");
    name.ends_with(".gguf") && !is_side_file
}

fn adapter() -> Error {
    error!(
        Unsupported[Adapter],
        "the folder holds a fine-tune as an adapter ({ADAPTER}), which is no model by itself. Give it as an adapter \
         of its base model. If it is merged already, or to run the base model, remove that file"
    )
}

fn no_weights(names: &[String]) -> Error {
    let find = |endings: &[&str]| names.iter().find(|name| endings.iter().any(|end| name.ends_with(end)));
    if let Some(name) = find(&[".safetensors"]) {
        error!(
            InvalidModel,
            "the model is incomplete: the folder has {name}, but neither {WEIGHTS} nor {INDEX}. \
             Download the whole model, in transformers' layout"
        )
    } else if let Some(name) = find(&[".bin", ".pt", ".pth"]) {
        error!(
            Unsupported,
            "the only weights here are PyTorch pickles ({name}), which Sconce does not read. {}",
            impostor::CONVERT_PICKLE
        )
    } else {
        error!(
            InvalidModel,
            "the folder holds no weights: neither {WEIGHTS}, {INDEX} nor a GGUF model. \
             Check the path, or download the whole model"
        )
    }
}

/// Empty if there is no such file.
pub(super) fn read_json<T: DeserializeOwned + Default>(files: &dyn Files, name: &str) -> Result<T> {
    let Some(file) = files.open(name)? else { return Ok(T::default()) };
    config::read(&*file).map_err(|error| error.about(files.label_of(name)))
}

fn read_metadata(files: &dyn Files) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    config::flatten(&read_json(files, CONFIG)?, "", &mut metadata);
    config::flatten(&read_json(files, "generation_config.json")?, "generation_config.", &mut metadata);
    Ok(metadata)
}

fn read_weights(files: &dyn Files, name: &str, bytes: &mut Vec<Bytes>) -> Result<Vec<Tensor>> {
    files
        .open(name)?
        .ok_or_else(|| error!(InvalidModel, "this shard is missing, so the model is incomplete. Download it"))
        .and_then(|file| safetensors::read(&file, bytes))
        .map_err(|error| error.about(files.label_of(name)))
}

fn read_shards(files: &dyn Files, bytes: &mut Vec<Bytes>) -> Result<Vec<Tensor>> {
    let index = read_json(files, INDEX)?;
    let shards = tensors_by_shard(&index).ok_or_else(|| {
        error!(
            InvalidModel,
            "{}: the file is corrupt: its `weight_map` does not map tensors to files in this folder. \
             Download it again",
            files.label_of(INDEX)
        )
    })?;
    let mut tensors = Vec::new();
    for (shard, expected) in shards {
        let found = read_weights(files, shard, bytes)?;
        let found_names: HashSet<_> = found
            .iter()
            .map(|tensor| tensor.name.as_str())
            .chain(bytes.iter().map(|part| part.name.as_str()))
            .collect();
        if let Some(absent) =
            expected.iter().find(|name| !found_names.contains(*name) && !safetensors::is_counter(name))
        {
            return Err(error!(
                InvalidModel,
                "{}: the shard lacks tensor `{absent}`, which {INDEX} puts there, so the two are corrupt \
                 or from different revisions. Download the model again",
                files.label_of(shard)
            ));
        }
        tensors.extend(found);
    }
    Ok(tensors)
}

fn tensors_by_shard(index: &Map<String, Json>) -> Option<BTreeMap<&str, BTreeSet<&str>>> {
    let mut shards = BTreeMap::<_, BTreeSet<_>>::new();
    for (tensor, shard) in index.get("weight_map")?.as_object()? {
        let shard = shard.as_str().filter(|name| !name.contains(['/', '\\', ':']))?;
        shards.entry(shard).or_default().insert(tensor.as_str());
    }
    (!shards.is_empty()).then_some(shards)
}

fn open_side_files(files: &dyn Files) -> Result<BTreeMap<String, Arc<dyn Storage>>> {
    let mut side_files = BTreeMap::new();
    for name in SIDE_FILES {
        let Some(file) = files.open(name)? else { continue };
        if let Some(error) = impostor::failed_download(&impostor::head(&*file)?) {
            return Err(error.about(files.label_of(name)));
        }
        side_files.insert(name.to_owned(), file);
    }
    Ok(side_files)
}
