//! `/v1/models`, with the fields that OpenAI's and Anthropic's clients each look for.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::App;
use crate::error::{ApiError, Result};

pub fn list(app: &App) -> Value {
    let name = &app.options.alias;
    json!({ "object": "list", "data": [describe(app)], "has_more": false, "first_id": name, "last_id": name })
}

pub fn named(app: &App, name: &str) -> Result<Value> {
    if name == app.options.alias {
        return Ok(describe(app));
    }
    let message = format!("there is no model `{name}`. This server has `{}`", app.options.alias);
    Err(ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message))
}

fn describe(app: &App) -> Value {
    let model = &app.model;
    json!({
        "id": app.options.alias,
        "object": "model",
        "created": app.started,
        "owned_by": "sconce",
        "type": "model",
        "display_name": app.options.alias,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "meta": {
            "n_vocab": model.tokenizer().map(|tokenizer| tokenizer.vocabulary_size()).ok(),
            "n_ctx": app.engine_options().context_for(model),
            "n_ctx_train": model.context_length(),
            "n_embd": model.embedding_width(),
        },
    })
}
