//! Which of a repository's files a model needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;

use crate::gguf_models::{self, GgufModel};
use crate::name::ModelName;
use crate::{Need, Sizes};

pub const CONFIG: &str = "config.json";
pub const INDEX: &str = "model.safetensors.index.json";
/// Says that the weights beside it are only the base of a fine-tune.
pub const ADAPTER: &str = "adapter_config.json";
const WEIGHTS: &str = "model.safetensors";
const TOKENIZER: &str = "tokenizer.json";
const OPTIONAL_FILES: [&str; 8] = [
    "preprocessor_config.json",
    "processor_config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
];

/// Lists the modules of a sentence-transformers model, which has these files too.
const MODULES: &str = "modules.json";
const MODULE_SETTINGS: [&str; 3] =
    [MODULES, "sentence_bert_config.json", "config_sentence_transformers.json"];
const MODEL_CARD: &str = "README.md";

pub struct Selection {
    pub files: Vec<String>,
    /// The GGUF file to open. Without one, the model is the folder.
    pub gguf: Option<String>,
}

impl Selection {
    /// Chooses among `available`. Safetensors shards are included once their `index` has been read.
    pub fn new(available: &Sizes, index: Option<&[u8]>, model: &ModelName, need: Need) -> Result<Self> {
        let ggufs = gguf_models::find(available.keys());
        let has_folder = [WEIGHTS, INDEX].iter().any(|it| available.contains_key(*it));
        if let Some(file) = available.keys().find(|file| file.ends_with(".gguf")) {
            ensure!(
                !ggufs.is_empty() || has_folder,
                "the repository holds no model, only side files such as {file}: projectors, draft heads or \
                 importance matrices. Use the repository of the model that they belong to"
            );
        }
        match model.tag.as_deref() {
            Some(tag) if ggufs.is_empty() => {
                bail!("the repository has no GGUF models to choose from. Leave out `:{tag}`")
            }
            None if ggufs.is_empty() || has_folder => {
                let mut selection = Self::of_folder(available, index, need)?;
                // Without modules, only its card tells such a model from one for chat.
                let may_rerank = model.repository.to_lowercase().contains("reranker");
                if may_rerank && !available.contains_key(MODULES) && available.contains_key(MODEL_CARD) {
                    selection.files.insert(0, MODEL_CARD.into());
                }
                Ok(selection)
            }
            tag => Self::of_gguf(gguf_models::pick(&ggufs, tag)?, need),
        }
    }

    /// With the tower for images that goes with a GGUF model, if the repository has one.
    pub fn with_projector(mut self, available: &Sizes) -> Self {
        let projector = self.gguf.as_ref().and_then(|model| gguf_models::projector(available.keys(), model));
        self.files.extend(projector.cloned());
        self
    }

    fn of_gguf(model: &GgufModel, need: Need) -> Result<Self> {
        let GgufModel { label, files, shard_count, .. } = model;
        let files = match need {
            Need::Vocabulary if files[0].contains("-00001-of-") => &files[..1],
            _ if files.len() == *shard_count => files,
            _ => bail!("{label} has only {} of its {shard_count} shards. Use another tag", files.len()),
        };
        Ok(Self { files: files.to_vec(), gguf: files.first().cloned() })
    }

    pub fn of_folder(available: &Sizes, index: Option<&[u8]>, need: Need) -> Result<Self> {
        let has = |file: &str| available.contains_key(file);
        let mut required = vec![CONFIG.to_owned(), TOKENIZER.to_owned()];
        match need {
            Need::Vocabulary => required.retain(|file| file != CONFIG || has(CONFIG)),
            Need::Weights if has(WEIGHTS) => required.push(WEIGHTS.into()),
            Need::Weights if has(INDEX) => {
                required.push(INDEX.into());
                required.extend(index.map(shards).transpose()?.unwrap_or_default());
            }
            Need::Weights if has(ADAPTER) => bail!(
                "the repository holds an adapter ({ADAPTER}), which is no model by itself. \
                 Download it, and give it to its base model with --lora"
            ),
            Need::Weights => bail!(
                "the repository has neither GGUF files nor {WEIGHTS}, and Sconce reads no other weights, \
                 such as PyTorch's .bin. Look for a GGUF or safetensors release of the model"
            ),
        }
        if need == Need::Weights && has(ADAPTER) {
            // Before the weights, so that a download which stops never leaves them without it.
            required.insert(0, ADAPTER.into());
        }
        for file in &required {
            ensure!(has(file), "the repository lacks {file}. Look for a GGUF release of the model");
        }
        let optional = OPTIONAL_FILES.into_iter().filter(|file| has(file)).map(String::from);
        Ok(Self {
            files: module_files(available, need).chain(optional).chain(required).collect(),
            gguf: None,
        })
    }
}

/// sentence-transformers keeps each module in a folder such as `1_Pooling`.
fn module_files(available: &Sizes, need: Need) -> impl Iterator<Item = String> {
    let is_in_module = move |path: &str| {
        let (folder, file) = path.split_once('/')?;
        let (index, _) = folder.split_once('_')?;
        index.parse::<u8>().ok().filter(|_| file == CONFIG || file == WEIGHTS && need == Need::Weights)
    };
    let has_modules = available.contains_key(MODULES);
    let is_wanted =
        move |path: &&String| MODULE_SETTINGS.contains(&path.as_str()) || is_in_module(path).is_some();
    available.keys().filter(move |_| has_modules).filter(is_wanted).cloned()
}

fn shards(index: &[u8]) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = serde_json::from_slice(index.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(index))
        .map_err(|cause| anyhow!("{INDEX} is corrupt ({cause}). Use another release"))?;
    Ok(index.weight_map.into_values().collect())
}
