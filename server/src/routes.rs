//! The table of routes, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{MatchedPath, Path, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use sconce_protocols::error::{ApiError, Result};
use sconce_protocols::{Protocol, llama, models};
use serde_json::{Value, json};

use crate::answer::answer;
use crate::{App, guard, markup};

type Shared = State<Arc<App>>;

struct Route {
    /// The first is the usual one; the others are llama-server's aliases.
    paths: &'static [&'static str],
    summary: &'static str,
    /// A POST's schema in `openapi.json`.
    body: Option<&'static str>,
    needs_key: bool,
    handler: MethodRouter<Arc<App>>,
}

fn table() -> Vec<Route> {
    let page = |paths, summary, handler| Route { paths, summary, body: None, needs_key: true, handler };
    let call = |paths, summary, body, protocol: Protocol| {
        let handler = post(move |State(app): Shared, Extension(client), body: Body| {
            answer(app, protocol, client, body)
        });
        Route { body: Some(body), ..page(paths, summary, handler) }
    };
    vec![
        call(
            &["/v1/chat/completions", "/chat/completions"],
            "OpenAI's chat completions",
            "Chat",
            Protocol::CHAT,
        ),
        call(&["/v1/completions"], "OpenAI's text completions", "Completion", Protocol::COMPLETIONS),
        call(&["/v1/responses", "/responses"], "OpenAI's responses", "Response", Protocol::RESPONSES),
        call(&["/v1/embeddings"], "OpenAI's embeddings", "Embedding", Protocol::EMBEDDINGS),
        call(
            &["/v1/rerank", "/rerank", "/v1/reranking", "/reranking"],
            "Documents by relevance",
            "Rerank",
            Protocol::RERANK,
        ),
        call(&["/v1/messages"], "Anthropic's messages", "Messages", Protocol::MESSAGES),
        call(&["/v1/messages/count_tokens"], "The length of a prompt", "Messages", Protocol::COUNT_TOKENS),
        call(
            &["/completion", "/completions"],
            "llama-server's completion",
            "LlamaCompletion",
            Protocol::LLAMA_COMPLETION,
        ),
        call(&["/tokenize"], "Text to token ids", "Tokenize", Protocol::TOKENIZE),
        call(&["/detokenize"], "Token ids to text", "Detokenize", Protocol::DETOKENIZE),
        call(&["/apply-template"], "A chat's prompt, as text", "Chat", Protocol::APPLY_TEMPLATE),
        page(&["/v1/models", "/models"], "The model, in a list", get(list_models)),
        page(&["/v1/models/{*model}"], "The model", get(describe_model)),
        page(&["/props"], "The server's settings", get(props)),
        page(&["/metrics"], "Figures for Prometheus", get(metrics)),
        page(&["/openapi.json"], "This document", get(openapi)),
        Route {
            needs_key: false,
            ..page(&["/health", "/v1/health"], "200 once requests can run", get(health))
        },
    ]
}

pub fn router(app: &Arc<App>) -> Router {
    let mut router = Router::new();
    for Route { paths, needs_key, mut handler, .. } in table() {
        if needs_key {
            handler = handler.route_layer(from_fn_with_state(app.clone(), guard::check_key));
        }
        router = paths.iter().fold(router, |router, path| router.route(path, handler.clone()));
    }
    let parse = post(markup::parse).route_layer(from_fn_with_state(app.clone(), guard::check_key));
    let mut router = router
        .route(markup::PATH, parse)
        .with_state(app.clone())
        .merge(crate::page::router())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method);
    if !app.options.cors_origins.is_empty() {
        router = router.layer(guard::cors(&app.options.cors_origins));
    }
    router
        .layer(from_fn_with_state(app.clone(), guard::check_site))
        .layer(from_fn_with_state(app.clone(), conclude))
}

/// Counts and logs every response, and gives errors on Anthropic's routes their shape.
async fn conclude(State(app): Shared, request: Request, next: Next) -> Response {
    let route = request.extensions().get().map_or("other", MatchedPath::as_str).to_owned();
    // The page calls it many times for each reply.
    if route.ends_with(markup::PATH) {
        return next.run(request).await;
    }
    let is_anthropic = request.uri().path().starts_with("/v1/messages");
    let mut response = next.run(request).await;
    let status = response.status().as_u16();
    let error = response.extensions_mut().remove::<ApiError>();
    // An error's message may quote the request, so only its code is logged.
    tracing::info!("{route} {status} {}", error.as_ref().map_or("", |error| error.code));
    app.metrics.responses.get_or_create(&[("route", route), ("status", status.to_string())]).inc();
    if let Some(error) = error.filter(|_| is_anthropic) {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = error.to_anthropic().to_string().into();
    }
    response
}

async fn no_route(uri: Uri) -> ApiError {
    let message = format!("there is no route `{}`. /openapi.json lists the routes", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "not_found", message)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("`{}` does not take {method}. The Allow header says what it takes", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}

async fn health(State(app): Shared) -> Result<Json<Value>> {
    app.generator.device().map(|_| Json(json!({ "status": "ok" })))
}

async fn list_models(State(app): Shared) -> Json<Value> {
    Json(models::list(&app.served()))
}

async fn describe_model(State(app): Shared, Path(name): Path<String>) -> Result<Json<Value>> {
    models::named(&app.served(), &name).map(Json)
}

async fn props(State(app): Shared) -> Json<Value> {
    Json(llama::props(&app.served()))
}

async fn metrics(State(app): Shared) -> Result<impl IntoResponse> {
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, format)], app.metrics.to_text().map_err(ApiError::internal)?))
}

async fn openapi() -> Result<Json<Value>> {
    let mut document: Value =
        serde_json::from_str(include_str!("openapi.json")).map_err(ApiError::internal)?;
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    for route in table() {
        for path in route.paths {
            let method = if route.body.is_some() { "post" } else { "get" };
            document["paths"][path.replace('*', "")][method] = route.operation(path);
        }
    }
    Ok(Json(document))
}

impl Route {
    fn operation(&self, path: &str) -> Value {
        let content = |schema| json!({ "application/json": { "schema": { "$ref": format!("#/components/schemas/{schema}") } } });
        let error = if path.starts_with("/v1/messages") { "AnthropicError" } else { "Error" };
        let responses = json!({
            "200": { "description": self.summary },
            "default": { "description": "An error", "content": content(error) },
        });
        let mut operation = json!({ "summary": self.summary, "responses": responses });
        if let Some(schema) = self.body {
            operation["requestBody"] = json!({ "required": true, "content": content(schema) });
        }
        if path.ends_with("{*model}") {
            operation["parameters"] =
                json!([{ "name": "model", "in": "path", "required": true, "schema": { "type": "string" } }]);
        }
        if !self.needs_key {
            operation["security"] = json!([]);
        }
        operation
    }
}
