//! What goes with a model's own files: a projector for images, and adapters.

use super::{Checkpoint, Dialect, Files, Metadata, Scope, Tensor, config, folder, gguf, safetensors};
use crate::error::{Result, error};

pub(super) const ADAPTER_CONFIG: &str = "adapter_config.json";
const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";

/// How the names of an adapter's keys and tensors start, once it has joined a checkpoint.
pub(crate) fn adapter_prefix(index: usize) -> String {
    format!("lora.{index}.")
}

pub(super) fn is_projector(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("mmproj") && name.ends_with(".gguf") && !name.starts_with("._")
}

impl Checkpoint {
    /// The projector among `files`. Of several, the one in F16.
    pub fn projector_among(files: &dyn Files) -> Result<Option<Self>> {
        let names = files.names()?;
        let is_in_f16 = |name: &str| name.to_ascii_lowercase().replace("bf16", "").contains("f16");
        let Some(name) = names.iter().filter(|name| is_projector(name)).min_by_key(|name| !is_in_f16(name))
        else {
            return Ok(None);
        };
        files.open(name)?.map(|file| gguf::open(file, name, files, Scope::Everything)).transpose()
    }

    /// An adapter in PEFT's layout.
    #[cfg_attr(target_family = "wasm", expect(dead_code, reason = "adapters are named by paths"))]
    pub(super) fn peft_adapter(files: &dyn Files) -> Result<Self> {
        let missing = |name| {
            error!(
                InvalidModel,
                "{}: the folder lacks {name}, so it is no adapter that Sconce reads. Name a folder that PEFT saved with \
                 safetensors, or a GGUF adapter",
                files.label()
            )
        };
        files.open(ADAPTER_CONFIG)?.ok_or_else(|| missing(ADAPTER_CONFIG))?;
        let weights = files.open(ADAPTER_WEIGHTS)?.ok_or_else(|| missing(ADAPTER_WEIGHTS))?;
        let tensors = safetensors::read(&weights, &mut vec![])
            .map_err(|error| error.about(files.label_of(ADAPTER_WEIGHTS)))?;
        let mut settings: serde_json::Map<_, _> = folder::read_json(files, ADAPTER_CONFIG)?;
        // Their order counts, which metadata would lose.
        let patterns = settings.remove("alpha_pattern").filter(|patterns| !patterns.is_null());
        settings.extend(patterns.map(|patterns| ("alpha_pattern".into(), patterns.to_string().into())));
        let mut metadata = Metadata::default();
        config::flatten(&settings, "", &mut metadata);
        Self::new(Dialect::HuggingFace, metadata, tensors)
    }

    /// With one more adapter's keys and tensors. That way they reach all that builds the model, workers too.
    #[cfg_attr(target_family = "wasm", expect(dead_code, reason = "adapters are named by paths"))]
    pub fn with_adapter(mut self, index: usize, adapter: Self, label: &str, scale: f32) -> Result<Self> {
        let prefix = adapter_prefix(index);
        self.metadata.set(format!("{prefix}label"), label);
        self.metadata.set(format!("{prefix}scale"), scale);
        self.metadata.set(format!("{prefix}is_gguf"), adapter.dialect == Dialect::Gguf);
        self.metadata
            .0
            .extend(adapter.metadata.0.into_iter().map(|(key, value)| (format!("{prefix}own.{key}"), value)));
        let renamed = |tensor: Tensor| Tensor { name: format!("{prefix}{}", tensor.name), ..tensor };
        self.tensors.extend(adapter.tensors.into_iter().map(renamed));
        let joined = Self::new(self.dialect, self.metadata, self.tensors)?;
        Ok(Self { side_files: self.side_files, number_types: self.number_types, ..joined })
    }

    /// The settings of a folder's image processor, if it has them.
    pub fn processor_settings(&self) -> Result<Option<Metadata>> {
        let read = |name: &str| -> Result<serde_json::Map<_, _>> {
            let file = self.side_files.get(name);
            file.map_or(Ok(Default::default()), |file| {
                config::read(&**file).map_err(|error| error.about(name))
            })
        };
        // transformers prefers the newer place.
        let settings = match read("processor_config.json")?.remove("image_processor") {
            Some(serde_json::Value::Object(settings)) => settings,
            _ => read("preprocessor_config.json")?,
        };
        let mut metadata = Metadata::default();
        config::flatten(&settings, "", &mut metadata);
        Ok((!settings.is_empty()).then_some(metadata))
    }
}
