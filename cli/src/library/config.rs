//! The config file, which gives models their names and options.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::Value;

use super::{Entry, Source, expanded, find};
use crate::arguments::Setting;
use crate::commands::check_model_settings;
use crate::options::adapters_in;
use crate::text_file;

#[derive(Default)]
pub struct Config {
    pub folders: Vec<PathBuf>,
    pub models: Vec<ConfiguredModel>,
}

pub struct ConfiguredModel {
    pub name: String,
    /// A path, or another name.
    pub spec: String,
    pub settings: Vec<Setting>,
    /// Their names.
    adapters: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    #[serde(default)]
    models_dirs: Vec<String>,
    #[serde(default)]
    models: BTreeMap<String, Table>,
}

#[derive(Deserialize)]
struct Table {
    model: Option<String>,
    #[serde(flatten)]
    options: BTreeMap<String, Value>,
}

impl Config {
    /// Only a file that was asked for has to be there.
    pub fn read(given: Option<&Path>) -> Result<Self> {
        let usual = || Some(dirs::config_dir()?.join("sconce/config.toml")).filter(|path| path.exists());
        let Some(path) = given.map(PathBuf::from).or_else(usual) else { return Ok(Self::default()) };
        let folder = path.parent().unwrap_or(Path::new(""));
        Self::parse(&text_file::read(&path)?, folder)
            .with_context(|| format!("the config file {}", path.display()))
    }

    /// Paths start from its `folder`.
    fn parse(text: &str, folder: &Path) -> Result<Self> {
        let file: File = toml::from_str(text).map_err(|cause| anyhow!("{}", cause.to_string().trim_end()))?;
        let located = |path: &str| folder.join(expanded(path));
        let mut models = vec![];
        for (name, Table { model, options }) in file.models {
            let mut settings = vec![];
            let mut adapters = vec![];
            for (key, value) in options {
                let key = key.replace('_', "-");
                let value = match value {
                    Value::String(path) if key.ends_with("-file") || key == "mmproj" => {
                        located(&path).to_string_lossy().into()
                    }
                    Value::String(path) if key == "model-draft" && located(&path).exists() => {
                        located(&path).to_string_lossy().into()
                    }
                    other => other,
                };
                let mut setting = Setting::from_json(&key, &value);
                if let Some(Setting { values, .. }) = setting.as_mut().filter(|_| key == "lora") {
                    let own: Vec<_> = values.iter().flat_map(|text| adapters_in(text, folder)).collect();
                    *values = own
                        .iter()
                        .map(|it| format!("{}={}:{}", it.name, it.path.display(), it.scale))
                        .collect();
                    adapters = own.into_iter().map(|adapter| adapter.name).collect();
                }
                settings.extend(setting);
            }
            check_model_settings(&settings).with_context(|| format!("[models.{name:?}]"))?;
            let spec = match model {
                Some(path) if located(&path).exists() => located(&path).to_string_lossy().into(),
                other => other.unwrap_or_else(|| name.clone()),
            };
            models.push(ConfiguredModel { name, spec, settings, adapters });
        }
        Ok(Self { folders: file.models_dirs.iter().map(|path| located(path)).collect(), models })
    }
}

impl ConfiguredModel {
    /// `None` unless it is on this machine, as a path or among `found`.
    pub fn entry(&self, found: &[Entry]) -> Option<Entry> {
        let path = Some(Path::new(&self.spec)).filter(|path| self.spec != self.name && path.exists());
        let at_path = path.map(|path| Entry::at(String::new(), Source::Config, path));
        let mut entry = at_path.or_else(|| find(found, &self.spec).cloned())?;
        // A table that only sets options leaves the model its full name.
        if self.spec != self.name {
            entry.listing.name.clone_from(&self.name);
        }
        entry.source = Source::Config;
        entry.listing.adapters.clone_from(&self.adapters);
        entry.settings.splice(..0, self.settings.iter().cloned());
        Some(entry)
    }
}
