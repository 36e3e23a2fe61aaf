//! `/lora-adapters`, which lists a model's adapters and sets their scales for all requests.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use sconce_protocols::error::{ApiError, Result};
use sconce_protocols::{Served, adapters};
use serde_json::{Value, json};

use crate::App;
use crate::models::{Hosted, lock};
use crate::state::{ModelQuery, named};

/// Far more than a list of adapters takes.
const MOST_BYTES: usize = 64 << 10;

/// The model with the scales that were last set. The server keeps those, so that they outlast an unload.
pub fn with_scales(app: &App, hosted: &Hosted) -> Served {
    let mut served = hosted.served();
    if let Some(scales) = lock(&app.adapter_scales).get(&hosted.listing.name) {
        served.defaults.adapters = Some(scales.clone());
    }
    served
}

pub async fn list(State(app): State<Arc<App>>, query: ModelQuery) -> Result<Json<Value>> {
    let hosted = named(&app, query).await?;
    Ok(Json(adapters::describe(&with_scales(&app, &hosted))))
}

pub async fn set(State(app): State<Arc<App>>, query: ModelQuery, body: Body) -> Result<Json<Value>> {
    let (body, _claim) = app.intake.receive(body).await?;
    let list: Vec<_> = serde_json::from_slice(&body[..body.len().min(MOST_BYTES)]).map_err(|cause| {
        ApiError::invalid(
            "lora",
            format!(r#"the body is no list of scales ({cause}). Send [{{"id": 0, "scale": 1}}]"#),
        )
    })?;
    let hosted = named(&app, query).await?;
    let scales = adapters::scales(&hosted.settings().model, &list)?;
    lock(&app.adapter_scales).insert(hosted.listing.name.clone(), scales);
    Ok(Json(json!({ "success": true })))
}
