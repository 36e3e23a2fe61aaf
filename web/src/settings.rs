//! The options of `load`.

use sconce::{EngineOptions, Model, ModelOptions};
use sconce_protocols::fields::typed;
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Failure, Result};

/// Of the 400 MiB that WebAssembly's memory should stay within. That memory never shrinks.
const CACHE_BYTES: u64 = 128 << 20;
/// So that a stream which nobody reads does not hold up the next call.
const PARALLEL: usize = 2;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    device: Option<String>,
    context: Option<usize>,
    parallel: Option<usize>,
    overlap: Option<bool>,
    quantization: Option<String>,
    image_max_tokens: Option<usize>,
    chat_template: Option<String>,
    pre_tokenizer: Option<String>,
    ignore_unknown_settings: Option<bool>,
}

impl Settings {
    pub fn parse(json: &str) -> Result<Self> {
        let value: Value = serde_json::from_slice(&sconce::replace_lone_surrogates(json.as_bytes()))
            .map_err(|cause| Failure::new("invalid_json", cause))?;
        Ok(typed("options", &value)?)
    }

    pub fn model(&self) -> Result<ModelOptions> {
        let mut options = ModelOptions::default();
        options.quantization = self.quantization.as_deref().map(str::parse).transpose()?;
        options.image_tokens = self.image_max_tokens;
        options.chat_template.clone_from(&self.chat_template);
        options.pre_tokenizer.clone_from(&self.pre_tokenizer);
        options.ignore_unknown_settings = self.ignore_unknown_settings == Some(true);
        Ok(options)
    }

    pub fn engine(&self, model: &Model) -> Result<EngineOptions> {
        let mut options = EngineOptions::default();
        options.device = self.device.as_deref().unwrap_or("auto").parse()?;
        options.context = self.context;
        options.sequences = self.parallel.unwrap_or(PARALLEL);
        options.overlap = self.overlap != Some(false);
        options.pool_tokens = Some(options.context_for(model));
        options.cache_bytes = CACHE_BYTES;
        // Layers that spilled to the CPU would fill WebAssembly's memory.
        options.gpu_layers = Some(usize::MAX);
        Ok(options)
    }
}
