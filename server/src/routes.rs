//! The table of routes, from which both the router and the OpenAPI document are made.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Router};
use sconce_protocols::Protocol;
use sconce_protocols::error::ApiError;

use crate::access_log::Record;
use crate::answer::answer;
use crate::sending::Framing;
use crate::{App, adapters, changes, guard, markup, ollama, openapi, pull, state};

type Shared = State<Arc<App>>;

pub struct Route {
    /// The first is the usual one; the others are llama-server's aliases.
    pub paths: &'static [&'static str],
    pub summary: &'static str,
    /// The name of a POST's schema.
    pub body: Option<&'static str>,
    pub needs_key: bool,
    handler: MethodRouter<Arc<App>>,
}

/// Whose shapes a route's errors and streams have.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    OpenAi,
    Anthropic,
    Ollama,
}

impl Dialect {
    pub fn of(path: &str) -> Self {
        match path {
            _ if path.starts_with("/v1/messages") => Self::Anthropic,
            _ if path.starts_with("/api/") => Self::Ollama,
            _ => Self::OpenAi,
        }
    }
}

fn page(paths: &'static [&'static str], summary: &'static str, handler: MethodRouter<Arc<App>>) -> Route {
    Route { paths, summary, body: None, needs_key: true, handler }
}

fn call(
    paths: &'static [&'static str],
    summary: &'static str,
    body: &'static str,
    protocol: Protocol,
) -> Route {
    let framing =
        if Dialect::of(paths[0]) == Dialect::Ollama { Framing::Lines } else { Framing::ServerSentEvents };
    let handler = post(move |State(app): Shared, Extension(client), Extension(record), body: Body| {
        answer(app, protocol, framing, client, record, body)
    });
    Route { body: Some(body), ..page(paths, summary, handler) }
}

#[rustfmt::skip]
pub fn table() -> Vec<Route> {
    const LENGTH: &str = "The length of a prompt";
    vec![
        call(&["/v1/chat/completions", "/chat/completions"], "OpenAI's chat completions", "Chat", Protocol::CHAT),
        call(&["/v1/chat/completions/input_tokens", "/chat/completions/input_tokens"], LENGTH, "ChatPrompt", Protocol::CHAT_TOKENS),
        call(&["/v1/completions"], "OpenAI's text completions", "Completion", Protocol::COMPLETIONS),
        call(&["/v1/responses", "/responses"], "OpenAI's responses", "Response", Protocol::RESPONSES),
        call(&["/v1/responses/input_tokens", "/responses/input_tokens"], LENGTH, "ResponsePrompt", Protocol::RESPONSE_TOKENS),
        call(&["/v1/embeddings"], "OpenAI's embeddings", "Embedding", Protocol::EMBEDDINGS),
        call(&["/v1/rerank", "/rerank", "/v1/reranking", "/reranking"], "Documents by relevance", "Rerank", Protocol::RERANK),
        page(&["/v1/models", "/models"], "The models", get(state::list_models)),
        page(&["/v1/models/{*model}"], "One model", get(state::describe_model)),

        call(&["/v1/messages"], "Anthropic's messages", "Messages", Protocol::MESSAGES),
        call(&["/v1/messages/count_tokens"], LENGTH, "MessagesPrompt", Protocol::COUNT_TOKENS),

        call(&["/api/chat"], "Ollama's chat", "OllamaChatRequest", Protocol::OLLAMA_CHAT),
        call(&["/api/generate"], "Ollama's completion", "OllamaGenerateRequest", Protocol::OLLAMA_GENERATE),
        call(&["/api/embed"], "Ollama's embeddings", "Embedding", Protocol::OLLAMA_EMBED),
        call(&["/api/embeddings"], "Ollama's embedding of one text", "OllamaEmbedding", Protocol::OLLAMA_EMBEDDING),
        Route { body: Some("Model"), ..page(&["/api/show"], "What a model is, and can do", post(ollama::show)) },
        Route { body: Some("Model"), ..page(&["/api/pull"], "Downloads a model from Hugging Face", post(pull::pull)) },
        page(&["/api/tags"], "The models", get(ollama::tags)),
        page(&["/api/ps"], "The models that are loaded", get(ollama::ps)),
        page(&["/api/version"], "The release of Ollama whose API this is", get(ollama::version)),

        call(&["/completion", "/completions"], "llama-server's completion", "LlamaCompletion", Protocol::LLAMA_COMPLETION),
        call(&["/infill"], "What belongs between two texts", "Infill", Protocol::INFILL),
        call(&["/embeddings", "/embedding"], "llama-server's embeddings", "LlamaEmbedding", Protocol::LLAMA_EMBEDDINGS),
        call(&["/tokenize"], "Text to token ids", "Tokenize", Protocol::TOKENIZE),
        call(&["/detokenize"], "Token ids to text", "Detokenize", Protocol::DETOKENIZE),
        call(&["/apply-template"], "A chat's prompt, as text", "ChatPrompt", Protocol::APPLY_TEMPLATE),
        page(&["/props"], "A model's settings", get(state::props)),
        page(&["/lora-adapters"], "A model's adapters", get(adapters::list)),
        Route { body: Some("Scales"), ..page(&["/lora-adapters"], "Sets the adapters' scales", post(adapters::set)) },
        page(&["/models/sse"], "An event for each model that loads or unloads", get(changes::follow)),
        page(&["/slots"], "What a model is running", get(state::slots)),
        page(&["/metrics"], "Figures for Prometheus", get(state::metrics)),

        page(&["/openapi.json"], "This document", get(openapi::document)),
        Route { needs_key: false, ..page(&["/health", "/v1/health"], "200 once requests can run", get(state::health)) },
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
        .merge(if app.options.page { crate::page::router() } else { Router::new() })
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method);
    if !app.options.cors_origins.is_empty() {
        router = router.layer(guard::cors(&app.options.cors_origins));
    }
    router
        .layer(from_fn_with_state(app.clone(), guard::check_site))
        .layer(from_fn_with_state(app.clone(), conclude))
}

/// Counts and logs every response, and gives an error its route's shape.
async fn conclude(State(app): Shared, mut request: Request, next: Next) -> Response {
    let route = request.extensions().get().map_or("other", MatchedPath::as_str).to_owned();
    // The page has many files, and asks for markup many times for each reply.
    if request.uri().path().starts_with("/page/") {
        return next.run(request).await;
    }
    let dialect = Dialect::of(request.uri().path());
    let record = Arc::new(Record::new(route.clone()));
    request.extensions_mut().insert(record.clone());
    let mut response = next.run(request).await;
    let status = response.status().as_u16();
    _ = record.status.set(status);
    app.metrics.responses.get_or_create(&[("route", route), ("status", status.to_string())]).inc();
    let Some(error) = response.extensions_mut().remove::<ApiError>() else { return response };
    _ = record.error.set(error.code);
    let body = match dialect {
        Dialect::OpenAi => return response,
        Dialect::Anthropic => error.to_anthropic(),
        Dialect::Ollama => error.to_ollama(),
    };
    response.headers_mut().remove(header::CONTENT_LENGTH);
    *response.body_mut() = body.to_string().into();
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
