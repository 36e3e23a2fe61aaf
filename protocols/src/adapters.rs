//! Which LoRA adapters apply to a request, in llama-server's words.

use schemars::JsonSchema;
use sconce::Model;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::Fields;

#[derive(Deserialize, JsonSchema)]
pub struct AdapterFields {
    /// The adapters for this request. Those that it does not list are off.
    #[serde(default)]
    lora: Vec<Scaled>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Scaled {
    /// Its place in /lora-adapters.
    id: Option<usize>,
    /// In place of `id`.
    name: Option<String>,
    /// By default, 1.
    scale: Option<f32>,
}

/// The scale of each adapter, if the request or the server says.
pub(crate) fn read(served: &Served, fields: &mut Fields) -> Result<Option<Vec<f32>>> {
    let AdapterFields { lora } = fields.take()?;
    if lora.is_empty() {
        Ok(served.defaults.adapters.clone())
    } else {
        scales(&served.model, &lora).map(Some)
    }
}

pub fn scales(model: &Model, list: &[Scaled]) -> Result<Vec<f32>> {
    let adapters = model.adapters();
    let mut scales = vec![None; adapters.len()];
    for (place, Scaled { id, name, scale }) in list.iter().enumerate() {
        let refuse = |problem: &str| ApiError::invalid(format!("lora[{place}]"), problem);
        let index = id.or_else(|| adapters.iter().position(|adapter| Some(&adapter.name) == name.as_ref()));
        let own = index.and_then(|index| scales.get_mut(index)).ok_or_else(|| match adapters {
            [] => refuse("the model has no adapters. Load one with --lora"),
            _ => refuse("the model has no such adapter. Give an `id` or a `name` from /lora-adapters"),
        })?;
        let scale = scale.unwrap_or(1.0);
        if !scale.is_finite() || own.replace(scale).is_some() {
            return Err(refuse(
                "it repeats an adapter, or its scale is too large. Give each one finite scale",
            ));
        }
    }
    Ok(scales.into_iter().map(|scale| scale.unwrap_or(0.0)).collect())
}

/// If `name` is an adapter's, that one alone applies, and replies have its name.
pub fn choose_by_name(served: &mut Served, name: &str) {
    let Some(index) = served.model.adapters().iter().position(|adapter| adapter.name == name) else { return };
    let own = Some(served.model.adapters()[index].scale).filter(|scale| *scale != 0.0).unwrap_or(1.0);
    let scales = (0..served.model.adapters().len()).map(|other| if other == index { own } else { 0.0 });
    served.defaults.adapters = Some(scales.collect());
    served.alias = name.into();
}

pub fn describe(served: &Served) -> Value {
    let describe = |(id, adapter): (usize, &sconce::Adapter)| {
        let scale = served.defaults.adapters.as_ref().map_or(adapter.scale, |scales| scales[id]);
        // The way there would tell clients about this machine.
        let file = adapter.path.file_name().unwrap_or_default().to_string_lossy();
        json!({ "id": id, "name": adapter.name, "path": file, "scale": crate::settings::decimal(scale) })
    };
    served.model.adapters().iter().enumerate().map(describe).collect()
}
