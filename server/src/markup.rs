//! The route that parses a reply's Markdown for the chat page.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use sconce_markup::MAX_TEXT_BYTES;
use sconce_protocols::error::{ApiError, Result};

use crate::App;

pub const PATH: &str = "/page/markup";

pub async fn parse(State(app): State<Arc<App>>, body: Body) -> Result<impl IntoResponse> {
    let (bytes, claim) = app.intake.receive(body).await?;
    if bytes.len() > MAX_TEXT_BYTES {
        let message = format!("the text has more than {MAX_TEXT_BYTES} bytes. Send less");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message));
    }
    let parse = move || {
        let _held = claim;
        let text = std::str::from_utf8(&bytes).map_err(|_| {
            ApiError::new(StatusCode::BAD_REQUEST, "invalid_body", "the text is not UTF-8. Send it as that")
        })?;
        sconce_markup::to_json(text).ok_or_else(|| ApiError::internal("the text could not be parsed"))
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], app.intake.small.lane.run(parse).await?))
}
