//! Ollama's routes about the models themselves.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::State;
use axum::{Extension, Json};
use sconce::Purpose;
use sconce_protocols::error::Result;
use sconce_protocols::fields::{Fields, required};
use sconce_protocols::rfc3339;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access_log::Record;
use crate::intake::{Claim, off_thread};
use crate::models::Hosted;
use crate::{App, Listing};

/// Clients compare it with the release of Ollama that added a feature.
const API_VERSION: &str = "0.13.0";

type Shared = State<Arc<App>>;

/// The body of a request about one model.
#[derive(Deserialize)]
pub struct About {
    model: Option<String>,
    /// Its older spelling.
    name: Option<String>,
    pub stream: Option<bool>,
}

impl About {
    /// Also gives the model's name.
    pub async fn receive(app: &App, body: Body) -> Result<(String, Self, Claim)> {
        let (body, claim) = app.intake.receive(body).await?;
        let lane = &app.intake.reader(body.len()).lane;
        let mut about: Self = lane.run(move || Fields::parse(&body, None)?.take()).await?;
        let name = about.model.take().filter(|name| !name.is_empty()).or(about.name.take());
        Ok((required("model", name)?, about, claim))
    }
}

pub async fn version() -> Json<Value> {
    Json(json!({ "version": API_VERSION, "sconce": env!("CARGO_PKG_VERSION") }))
}

/// It has a checksum's shape, and changes with the files, which would take too long to read.
fn digest(listing: &Listing) -> String {
    let part = |index: u8| {
        let mut hasher = DefaultHasher::new();
        (index, &listing.name, listing.bytes, listing.modified).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    };
    (0..4).map(part).collect()
}

fn details(hosted: Option<&Arc<Hosted>>) -> Value {
    let model = hosted.map(|hosted| &hosted.settings().model);
    let family = model.map(|model| model.architecture());
    json!({
        "parent_model": "",
        "format": "gguf",
        "family": family.unwrap_or_default(),
        "families": Vec::from_iter(family),
        "parameter_size": "",
        "quantization_level": model.map_or("", |model| model.weight_format()),
    })
}

fn entry(listing: &Listing, hosted: Option<&Arc<Hosted>>) -> Value {
    json!({
        "name": listing.name,
        "model": listing.name,
        "modified_at": rfc3339(listing.modified_seconds()),
        "size": listing.bytes,
        "digest": digest(listing),
        "details": details(hosted),
    })
}

pub async fn tags(State(app): Shared) -> Result<Json<Value>> {
    let listings = app.models.list().await?;
    let open = app.models.open();
    let describe = |listing: &Listing| {
        let hosted = open.iter().find(|hosted| hosted.listing.name == listing.name);
        let named = |name: &String| entry(&Listing { name: name.clone(), ..listing.clone() }, hosted);
        [&listing.name].into_iter().chain(&listing.adapters).map(named).collect::<Vec<_>>()
    };
    Ok(Json(json!({ "models": Value::from_iter(listings.iter().flat_map(describe)) })))
}

pub async fn ps(State(app): Shared) -> Json<Value> {
    let describe = |hosted: Arc<Hosted>| {
        let usage = hosted.usage()?;
        let served = hosted.served();
        let expires = usage.expires.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let mut entry = entry(&hosted.listing, Some(&hosted));
        entry["size"] = usage.bytes.into();
        entry["size_vram"] = usage.gpu_bytes.into();
        entry["context_length"] = served.engine.context.into();
        entry["expires_at"] = rfc3339(expires.map_or(u64::MAX, |time| time.as_secs())).into();
        entry["device"] = served.device.into();
        Some(entry)
    };
    Json(json!({ "models": Value::from_iter(app.models.open().into_iter().filter_map(describe)) }))
}

pub async fn show(
    State(app): Shared,
    Extension(record): Extension<Arc<Record>>,
    body: Body,
) -> Result<Json<Value>> {
    let (name, ..) = About::receive(&app, body).await?;
    let hosted = app.models.get(Some(&name)).await?;
    _ = record.model.set(hosted.listing.name.clone());
    off_thread(move || Ok(Json(description(&hosted)))).await
}

fn description(hosted: &Arc<Hosted>) -> Value {
    let served = hosted.served();
    let model = &served.model;
    let architecture = model.architecture();
    let generates = model.purpose() == Purpose::Generation;
    let capabilities = [
        ("completion", generates),
        ("vision", model.sees_images()),
        ("tools", model.calls_tools()),
        ("thinking", model.reasons()),
        ("insert", generates && model.can_infill()),
        ("embedding", model.purpose() != Purpose::Reranking && model.pooling().or(served.pooling).is_some()),
    ];
    let context = served.engine.context_for(model);
    json!({
        "modelfile": "",
        "parameters": format!("num_ctx {context}"),
        "template": model.chat_template().unwrap_or_default(),
        "system": served.system.as_deref().unwrap_or_default(),
        "details": details(Some(hosted)),
        "model_info": {
            "general.architecture": architecture,
            "general.basename": served.alias,
            format!("{architecture}.context_length"): context,
            format!("{architecture}.embedding_length"): model.embedding_width(),
        },
        "capabilities": Value::from_iter(capabilities.into_iter().filter(|(_, has)| *has).map(|(name, _)| name)),
        "modified_at": rfc3339(hosted.listing.modified_seconds()),
    })
}
