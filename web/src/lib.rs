//! Sconce's engine for the Web Worker in `web/package`. Structured values cross as JSON. Empty on every target but
//! wasm32.
#![cfg(target_family = "wasm")]

mod downloads;
mod failure;
mod files;
mod job;
mod session;
mod settings;
mod warnings;

use serde_json::json;
use wasm_bindgen::prelude::*;

use self::failure::Result;
use self::settings::Settings;

/// `on_message` gets each message and whether it is only a note, not a warning. `panicked` gets a panic's message.
#[wasm_bindgen]
pub fn listen(on_message: js_sys::Function, panicked: js_sys::Function) {
    warnings::send_to(on_message);
    std::panic::set_hook(Box::new(move |panic| {
        drop(panicked.call1(&JsValue::NULL, &panic.to_string().into()))
    }));
}

/// Runs the op suite, and calls `report` with each set of kernels' result.
#[wasm_bindgen]
pub async fn doctor(device: String, report: js_sys::Function) -> Result<()> {
    let report = |diagnosis: sconce::Diagnosis| {
        let result =
            json!({ "device": diagnosis.device, "passed": diagnosis.passed, "faults": diagnosis.faults });
        drop(report.call1(&JsValue::NULL, &result.to_string().into()));
    };
    Ok(sconce::doctor(device.parse()?, report).await?)
}

/// What a model would need, from the starts of its files: `starts` holds a `Blob` for each name, and `sizes` their
/// whole lengths. Gives the index of a file instead, if more of that one is needed.
#[wasm_bindgen]
pub async fn fit(
    names: Vec<String>,
    starts: Vec<web_sys::Blob>,
    sizes: Vec<f64>,
    settings: String,
) -> Result<String> {
    let settings = Settings::parse(&settings)?;
    let model = match files::open_starts(names, starts, sizes, &settings.model()?) {
        Ok(model) => model?,
        Err(files::TooShort(index)) => return Ok(json!({ "tooShort": index }).to_string()),
    };
    let fit = model.fit(&settings.engine(&model)?).await?;
    let (device, memory) = &fit.devices[fit.devices.len() - 1];
    let needs = json!({
        "device": device,
        "context": fit.context,
        "memoryBytes": memory.total(),
    });
    Ok(needs.to_string())
}
