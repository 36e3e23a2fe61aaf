//! Sconce's engine for JavaScript. Empty on every target but wasm32.
#![cfg(target_family = "wasm")]

use sconce::{Engine, EngineOptions, Event, Message, Model, ModelOptions, Request};
use wasm_bindgen::prelude::*;

/// Answers `prompt` greedily with the GGUF model in `gguf`, calling `on_text` with each piece of the answer.
#[wasm_bindgen]
pub async fn answer(
    gguf: Vec<u8>,
    prompt: String,
    max_tokens: usize,
    on_text: js_sys::Function,
) -> Result<(), JsValue> {
    let thrown = |error: sconce::Error| JsValue::from(JsError::from(error));
    let model = Model::from_files([("model.gguf".into(), gguf)], &ModelOptions::default()).map_err(thrown)?;
    let mut engine = Engine::new(&model, &EngineOptions::default()).await.map_err(thrown)?;
    let mut request = Request::new(model.encode_chat(&[Message::user(prompt)]).map_err(thrown)?);
    (request.max_tokens, request.sampling.temperature) = (Some(max_tokens), 0.0);
    engine.submit(request).map_err(thrown)?;
    while !engine.is_idle() {
        for event in engine.step().await.map_err(thrown)? {
            match event {
                Event::Token { text, .. } => drop(on_text.call1(&JsValue::NULL, &text.into())?),
                Event::Failed { error, .. } => return Err(thrown(error)),
                _ => {}
            }
        }
    }
    Ok(())
}
