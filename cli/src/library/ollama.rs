//! Ollama's store, which is only read:
//!
//! ```text
//! manifests/HOST/OWNER/NAME/TAG    a model's layers
//! blobs/sha256-HASH                a layer's content
//! ```

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::folders::{children, name_of};
use super::{Entry, Source, expanded};
use crate::arguments::Setting;
use crate::text_file;

const LAYER_TYPE: &str = "application/vnd.ollama.image.";

/// Ollama's parameters that change a reply, and our options for them. The others set up its engine.
const PARAMETERS: [(&str, &str); 12] = [
    ("temperature", "temp"),
    ("top_k", "top-k"),
    ("top_p", "top-p"),
    ("min_p", "min-p"),
    ("typical_p", "typical"),
    ("repeat_penalty", "repeat-penalty"),
    ("repeat_last_n", "repeat-last-n"),
    ("presence_penalty", "presence-penalty"),
    ("frequency_penalty", "frequency-penalty"),
    ("num_predict", "max-tokens"),
    ("seed", "seed"),
    ("stop", "stop"),
];

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

/// A model's blobs, by their kind.
#[derive(Clone)]
pub struct Layers(HashMap<String, PathBuf>);

pub fn entries() -> Vec<Entry> {
    let stores = match env::var("OLLAMA_MODELS") {
        Ok(store) if !store.is_empty() => vec![expanded(&store)],
        // The second is that of its service on Linux.
        _ => vec![expanded("~/.ollama/models"), "/usr/share/ollama/.ollama/models".into()],
    };
    let in_store = |store: PathBuf| {
        let manifests = (0..4).fold(vec![store.join("manifests")], |paths, _| {
            paths.iter().flat_map(|it| children(it)).collect()
        });
        manifests.into_iter().filter_map(move |manifest| entry(&store, &manifest))
    };
    stores.into_iter().flat_map(in_store).collect()
}

/// `None` where there is no GGUF file, as for a model in Ollama's cloud.
fn entry(store: &Path, manifest: &Path) -> Option<Entry> {
    let Manifest { layers } = serde_json::from_str(&text_file::read(manifest).ok()?).ok()?;
    let blob = |Layer { media_type, digest }: Layer| {
        let hash = digest
            .strip_prefix("sha256:")
            .filter(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        Some((
            media_type.strip_prefix(LAYER_TYPE)?.into(),
            store.join("blobs").join(format!("sha256-{hash}")),
        ))
    };
    let layers = Layers(layers.into_iter().filter_map(blob).collect());
    let weights = layers.0.get("model").filter(|file| file.is_file())?;
    let [tag, name, owner, host] =
        manifest.ancestors().take(4).map(name_of).collect::<Vec<_>>().try_into().ok()?;
    let name = match (host.as_str(), owner.as_str()) {
        ("registry.ollama.ai", "library") => format!("{name}:{tag}"),
        ("registry.ollama.ai", _) => format!("{owner}/{name}:{tag}"),
        _ => format!("{host}/{owner}/{name}:{tag}"),
    };
    Some(
        Entry { ollama: Some(layers.clone()), ..Entry::at(name, Source::Ollama, weights) }
            .with_projector(layers.0.get("projector").cloned()),
    )
}

impl Layers {
    /// Its system message, its adapter and its parameters.
    pub fn settings(&self, name: &str) -> Result<Vec<Setting>> {
        ensure!(
            !self.0.contains_key("messages"),
            "Ollama's {name} has messages of its own, which would be left out. Use the model that it was made from"
        );
        let read = |kind| self.0.get(kind).map(|file| text_file::read(file)).transpose();
        let mut settings = Vec::from_iter(read("system")?.map(|text| Setting::new("system", text)));
        settings.extend(self.0.get("adapter").map(|file| Setting::new("lora", file.to_string_lossy())));
        let parameters: Map<String, Value> = serde_json::from_str(read("params")?.as_deref().unwrap_or("{}"))
            .with_context(|| format!("the parameters of Ollama's {name} are damaged. Pull it again"))?;
        for (theirs, ours) in PARAMETERS {
            settings.extend(parameters.get(theirs).and_then(|value| Setting::from_json(ours, value)));
        }
        Ok(settings)
    }
}
