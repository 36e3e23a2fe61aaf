//! The routes that tell what the server has and does, in OpenAI's and llama-server's shapes.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use sconce_protocols::error::{ApiError, Result};
use sconce_protocols::{llama, models};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::models::{Hosted, not_found};
use crate::{App, Listing};

type Shared = State<Arc<App>>;

#[derive(Deserialize)]
pub struct Named {
    model: Option<String>,
}

pub type ModelQuery = Result<Query<Named>, QueryRejection>;

pub async fn named(app: &App, query: ModelQuery) -> Result<Arc<Hosted>> {
    let Query(named) =
        query.map_err(|cause| ApiError::invalid("model", format!("{cause}. Write ?model=NAME once")))?;
    app.models.get(named.model.as_deref()).await
}

pub async fn health(State(app): Shared) -> Result<Json<Value>> {
    app.generator.health().map(|_| Json(json!({ "status": "ok" })))
}

pub fn describe(listing: &Listing, open: &[Arc<Hosted>]) -> Value {
    let hosted = open.iter().find(|hosted| hosted.listing.name == listing.name);
    let is_loaded = hosted.is_some_and(|hosted| hosted.usage().is_some());
    let mut model = models::describe(&listing.name, listing.modified_seconds(), is_loaded);
    model["aliases"] = [&listing.name].into_iter().chain(&listing.aliases).cloned().collect();
    model["tags"] = listing.tags.clone().into();
    if let Some(hosted) = hosted {
        model["meta"] = models::meta(&hosted.served());
    }
    model
}

fn describe_adapter(name: &str, mut model: Value) -> Value {
    model["parent"] = std::mem::replace(&mut model["id"], name.into());
    model["display_name"] = name.into();
    model["aliases"] = json!([name]);
    model
}

pub async fn list_models(State(app): Shared) -> Result<Json<Value>> {
    let listings = app.models.list().await?;
    let open = app.models.open();
    let with_adapters = |listing: &Listing| {
        let base = describe(listing, &open);
        let adapters: Vec<_> =
            listing.adapters.iter().map(|name| describe_adapter(name, base.clone())).collect();
        [base].into_iter().chain(adapters)
    };
    Ok(Json(models::list(listings.iter().flat_map(with_adapters).collect())))
}

pub async fn describe_model(State(app): Shared, Path(name): Path<String>) -> Result<Json<Value>> {
    let listings = app.models.list().await?;
    let index = Listing::find(&listings, &name).ok_or_else(|| not_found(&listings, &name))?;
    let model = describe(&listings[index], &app.models.open());
    Ok(Json(if listings[index].adapters.contains(&name) { describe_adapter(&name, model) } else { model }))
}

pub async fn props(State(app): Shared, query: ModelQuery) -> Result<Json<Value>> {
    Ok(Json(llama::props(&named(&app, query).await?.served())))
}

/// Counts alone, as any client may ask.
pub async fn slots(State(app): Shared, query: ModelQuery) -> Result<Json<Value>> {
    if !app.options.slots {
        let message = "this server does not show its slots. Start it without --no-slots";
        return Err(ApiError::new(StatusCode::NOT_IMPLEMENTED, "not_supported", message));
    }
    let hosted = named(&app, query).await?;
    let served = hosted.served();
    let running = hosted.usage().map(|usage| usage.slots).unwrap_or_default();
    let slot = |id| {
        let [prompt_tokens, generated_tokens] = running.get(id).copied().unwrap_or_default();
        json!({
            "id": id,
            "n_ctx": served.engine.context_for(&served.model),
            "is_processing": id < running.len(),
            "n_prompt_tokens": prompt_tokens,
            "next_token": [{ "has_next_token": id < running.len(), "n_remain": -1, "n_decoded": generated_tokens }],
        })
    };
    Ok(Json((0..served.engine.sequences.max(running.len())).map(slot).collect()))
}

pub async fn metrics(State(app): Shared) -> Result<impl IntoResponse> {
    let headers = [
        (header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8".into()),
        (HeaderName::from_static("process-start-time-unix"), app.started.to_string()),
    ];
    Ok((headers, app.metrics.to_text().map_err(ApiError::internal)?))
}
