//! `/v1/models`, with the fields that OpenAI's and Anthropic's clients each look for.

use http::StatusCode;
use serde_json::{Value, json};

use crate::Served;
use crate::error::{ApiError, Result};

pub fn list(served: &Served) -> Value {
    let name = &served.alias;
    json!({ "object": "list", "data": [describe(served)], "has_more": false, "first_id": name, "last_id": name })
}

pub fn named(served: &Served, name: &str) -> Result<Value> {
    if name == served.alias {
        return Ok(describe(served));
    }
    let message = format!("there is no model `{name}`. This server has `{}`", served.alias);
    Err(ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message))
}

fn describe(served: &Served) -> Value {
    let model = &served.model;
    json!({
        "id": served.alias,
        "object": "model",
        "created": served.started,
        "owned_by": "sconce",
        "type": "model",
        "display_name": served.alias,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "meta": {
            "n_vocab": model.tokenizer().map(|tokenizer| tokenizer.vocabulary_size()).ok(),
            "n_ctx": served.engine.context_for(model),
            "n_ctx_train": model.context_length(),
            "n_embd": model.embedding_width(),
        },
    })
}
