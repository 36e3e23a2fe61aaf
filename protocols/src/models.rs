//! `/v1/models`, with the fields that OpenAI's and Anthropic's clients each look for.

use serde_json::{Value, json};

use crate::Served;

pub fn list(models: Vec<Value>) -> Value {
    let [first, last] = [models.first(), models.last()].map(|model| model.map(|model| model["id"].clone()));
    json!({ "object": "list", "data": models, "has_more": false, "first_id": first, "last_id": last })
}

/// `created` is in seconds since 1970.
pub fn describe(name: &str, created: u64, is_loaded: bool) -> Value {
    json!({
        "id": name,
        "object": "model",
        "created": created,
        "owned_by": "sconce",
        "type": "model",
        "display_name": name,
        "created_at": crate::rfc3339(created),
        "lifecycle": "active",
        "status": { "value": if is_loaded { "loaded" } else { "unloaded" } },
    })
}

/// What is known once its files are open.
pub fn meta(served: &Served) -> Value {
    let model = &served.model;
    json!({
        "n_vocab": model.tokenizer().map(|tokenizer| tokenizer.vocabulary_size()).ok(),
        "n_ctx": served.engine.context_for(model),
        "n_ctx_train": model.context_length(),
        "n_embd": model.embedding_width(),
    })
}
