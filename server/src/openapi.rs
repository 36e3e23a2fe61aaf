//! The OpenAPI document, made from the table of routes and the structs of their requests.

use axum::Json;
use serde_json::{Value, json};

use crate::routes::{Dialect, Route, table};

pub async fn document() -> Json<Value> {
    let mut schemas = sconce_protocols::openapi::schemas();
    schemas.extend(errors().map(|(name, schema)| (name.into(), schema)));
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Sconce",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Replies have the shapes that OpenAI, Anthropic, Ollama and llama-server give on the same routes.",
        },
        "servers": [{ "url": "." }],
        "security": [{}, { "bearer": [] }, { "header": [] }],
        "components": {
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer" },
                "header": { "type": "apiKey", "in": "header", "name": "x-api-key" },
            },
            "schemas": schemas,
        },
    });
    for route in table() {
        for path in route.paths {
            let method = if route.body.is_some() { "post" } else { "get" };
            document["paths"][path.replace('*', "")][method] = operation(&route, path);
        }
    }
    Json(document)
}

fn errors() -> [(&'static str, Value); 3] {
    let object = |properties| json!({ "type": "object", "properties": properties });
    let text = json!({ "type": "string" });
    let field = json!({ "type": ["string", "null"], "description": "The field at fault" });
    let openai = object(json!({ "message": text, "type": text, "param": field, "code": text }));
    let anthropic = object(json!({ "type": text, "message": text }));
    [
        ("Error", object(json!({ "error": openai }))),
        ("AnthropicError", object(json!({ "type": { "const": "error" }, "error": anthropic }))),
        ("OllamaError", object(json!({ "error": text }))),
    ]
}

fn operation(route: &Route, path: &str) -> Value {
    let content = |schema| json!({ "application/json": { "schema": { "$ref": format!("#/components/schemas/{schema}") } } });
    let error = match Dialect::of(path) {
        Dialect::OpenAi => "Error",
        Dialect::Anthropic => "AnthropicError",
        Dialect::Ollama => "OllamaError",
    };
    let responses = json!({
        "200": { "description": route.summary },
        "default": { "description": "An error", "content": content(error) },
    });
    let mut operation = json!({ "summary": route.summary, "responses": responses });
    if let Some(schema) = route.body {
        operation["requestBody"] = json!({ "required": true, "content": content(schema) });
    }
    let model = |place, required| json!([{ "name": "model", "in": place, "required": required, "schema": { "type": "string" } }]);
    if path.ends_with("{*model}") {
        operation["parameters"] = model("path", true);
    } else if ["/props", "/slots", "/lora-adapters"].contains(&path) {
        operation["parameters"] = model("query", false);
    }
    if !route.needs_key {
        operation["security"] = json!([]);
    }
    operation
}
