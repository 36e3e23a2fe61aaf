//! What sentence-transformers keeps beside a model: the modules that follow it, and the settings of the whole.
//!
//! | Metadata | From |
//! | --- | --- |
//! | `modules.types` | modules.json: each one's class, such as `Pooling` |
//! | `modules.N.` | config.json in the folder of module `N`. Its tensors' names start so too |
//! | `sentence_bert_config.`, `config_sentence_transformers.` | the files of those names |
//! | `tokenizer_config.model_max_length` | where newer versions keep the longest text |
//! | `model_card.` | README.md's title, if it names a reranker and there are no modules |

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::folder::read_json;
use super::{Array, Files, Metadata, Scope, Tensor, config, safetensors};
use crate::error::{Result, ensure, error};

const LIST: &str = "modules.json";

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    /// Those of the library have moved between its packages.
    fn short_class(&self) -> &str {
        let own = self.class.strip_prefix("sentence_transformers.");
        own.and_then(|path| path.rsplit('.').next()).unwrap_or(&self.class)
    }
}

/// Adds to `metadata`, and gives the modules' tensors.
pub(super) fn read(files: &dyn Files, scope: Scope, metadata: &mut Metadata) -> Result<Vec<Tensor>> {
    let modules: Vec<Module> = read_json(files, LIST)?;
    if modules.is_empty() {
        read_card(files, metadata)?;
        return Ok(vec![]);
    }
    metadata.set(
        "modules.types",
        Array::String(modules.iter().map(|module| module.short_class().into()).collect()),
    );
    for name in ["sentence_bert_config", "config_sentence_transformers"] {
        config::flatten(&read_json(files, &format!("{name}.json"))?, &format!("{name}."), metadata);
    }
    let tokenizer: Map<String, Json> = read_json(files, "tokenizer_config.json")?;
    // A huge number stands for no limit.
    if let Some(most) = tokenizer.get("model_max_length").and_then(|most| u32::try_from(most.as_u64()?).ok())
    {
        metadata.set("tokenizer_config.model_max_length", most);
    }
    let mut tensors = vec![];
    if scope == Scope::Everything {
        for (index, module) in modules.iter().enumerate().filter(|(_, module)| !module.path.is_empty()) {
            tensors.extend(read_module(files, module, &format!("modules.{index}."), metadata)?);
        }
    }
    Ok(tensors)
}

fn read_module(
    files: &dyn Files,
    module: &Module,
    prefix: &str,
    metadata: &mut Metadata,
) -> Result<Vec<Tensor>> {
    let path = &module.path;
    ensure!(
        !path.contains(['/', '\\', ':']) && path != "..",
        InvalidModel,
        "{}: `{path}` is not a folder within the model's. Download the model again",
        files.label_of(LIST)
    );
    let require = |name: &str| {
        files.open(name)?.ok_or_else(|| {
            error!(
                InvalidModel,
                "{}: the model is incomplete: {LIST} lists this module, and the file is missing. Download the whole \
                 model, with its subfolders and with weights as safetensors",
                files.label_of(name)
            )
        })
    };
    let settings = format!("{path}/config.json");
    if matches!(module.short_class(), "Pooling" | "Dense" | "LogitScore") {
        require(&settings)?;
    }
    config::flatten(&read_json(files, &settings)?, prefix, metadata);
    if module.short_class() != "Dense" {
        return Ok(vec![]);
    }
    let weights = format!("{path}/model.safetensors");
    let tensors = safetensors::read(&require(&weights)?, &mut vec![])
        .map_err(|error| error.about(files.label_of(&weights)))?;
    Ok(tensors
        .into_iter()
        .map(|tensor| Tensor { name: format!("{prefix}{}", tensor.name), ..tensor })
        .collect())
}

/// A decoder that reranks by answering yes or no differs from one for chat in nothing else.
fn read_card(files: &dyn Files, metadata: &mut Metadata) -> Result<()> {
    /// Enough for any front matter.
    const START_BYTES: u64 = 1 << 14;
    #[derive(Default, Deserialize)]
    struct Tokenizer {
        model: Model,
    }
    #[derive(Default, Deserialize)]
    struct Model {
        vocab: HashMap<String, u32>,
    }

    // No model needs its card, so one that cannot be opened counts as none.
    let Ok(Some(card)) = files.open("README.md") else { return Ok(()) };
    let start = card.read(0..card.size().min(START_BYTES))?;
    let start = String::from_utf8_lossy(&start);
    let title = start.lines().find_map(|line| line.strip_prefix("# "));
    let Some(title) = title.filter(|title| title.to_lowercase().contains("reranker")) else { return Ok(()) };
    metadata.set("model_card.title", title.trim());
    let classes: &[String] = metadata.get("architectures")?.unwrap_or_default();
    if !classes.iter().any(|class| class.ends_with("ForCausalLM")) {
        return Ok(());
    }
    // Whatever is wrong with the tokenizer is told when that is read.
    let tokenizer: Tokenizer = read_json(files, "tokenizer.json").unwrap_or_default();
    for answer in ["yes", "no"] {
        if let Some(&id) = tokenizer.model.vocab.get(answer) {
            metadata.set(format!("model_card.{answer}_token_id"), id);
        }
    }
    Ok(())
}
