//! A POST's way from its body to one JSON value, or to a stream of events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sconce_protocols::error::{ApiError, Result};
use sconce_protocols::fields::{Fields, Names};
use sconce_protocols::{Frame, Plan, Protocol, Streamer, Writer};
use tokio::time::timeout;

use crate::App;
use crate::generation::{Generation, Step};

/// Lists the request's fields that had no effect.
pub const IGNORED_FIELDS: HeaderName = HeaderName::from_static("x-sconce-ignored");

pub async fn answer(app: Arc<App>, protocol: Protocol, body: Body) -> Result<Response> {
    let body = receive(&app, body).await?;
    let reader = app.readers.clone().acquire_owned().await;
    let shared = app.clone();
    let (plan, names, ignored) = off_thread(move || {
        let _reader = reader;
        let mut fields = Fields::parse(&body)?;
        let plan = protocol(&shared.served(), &mut fields).map_err(|error| fields.names.apply(error))?;
        let ignored = ignored_header(&fields);
        Ok((plan, fields.names, ignored))
    })
    .await?;

    let mut response = match plan {
        Plan::Answer(value) => Ok(Json(value).into_response()),
        Plan::Whole(requests, writer) => whole(app.generator.submit(requests)?, writer).await,
        Plan::Stream(requests, streamer) => {
            streamed(&app, app.generator.submit(requests)?, streamer, names.clone()).await
        }
    }
    .map_err(|error| names.apply(error))?;
    response.headers_mut().extend(ignored.map(|list| (IGNORED_FIELDS, list)));
    Ok(response)
}

async fn receive(app: &App, body: Body) -> Result<Bytes> {
    let (limit, patience) = (app.options.max_body_bytes, app.options.timeout);
    let read = async {
        let (mut chunks, mut bytes, mut length) = (body.into_data_stream(), vec![], 0usize);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|cause| {
                let message = format!("the body could not be read ({cause}). Send the request again");
                ApiError::new(StatusCode::BAD_REQUEST, "invalid_body", message)
            })?;
            length = length.saturating_add(chunk.len());
            // The rest is read and dropped, or a client that is still sending would get a reset and no reason.
            if length <= limit {
                bytes.extend_from_slice(&chunk);
            }
        }
        if length > limit {
            let message = format!(
                "the body has {length} bytes, and the limit is {limit}. Send less, or raise --max-body"
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message));
        }
        Ok(bytes.into())
    };
    timeout(patience, read).await.unwrap_or_else(|_| {
        let message =
            format!("the body did not arrive within {patience:?}. Send it sooner, or raise --timeout");
        Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", message))
    })
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|_| ApiError::internal("the server panicked on this request; its log says where"))?
}

fn ignored_header(fields: &Fields) -> Option<HeaderValue> {
    let shorten = |name: &str| name.escape_default().take(40).collect::<String>();
    let list = fields.ignored().take(40).map(shorten).collect::<Vec<_>>().join(", ");
    if list.is_empty() {
        return None;
    }
    tracing::info!("a request's fields had no effect: {list}");
    list.try_into().ok()
}

async fn whole(mut generation: Generation, writer: Box<dyn Writer>) -> Result<Response> {
    while !generation.is_complete() {
        generation.next().await?;
    }
    off_thread(move || Ok(Json(writer.whole(&generation.replies)?).into_response())).await
}

async fn streamed(
    app: &App,
    mut generation: Generation,
    mut streamer: Box<dyn Streamer>,
    names: Names,
) -> Result<Response> {
    // The engine may still refuse, which should be a 400. But it answers only between steps, and a client that
    // hears nothing for long gives up.
    let opening = match timeout(app.options.heartbeat, generation.next()).await {
        Ok(accepted) => accepted.map(|_| None)?,
        Err(_) => Some(Event::DEFAULT_KEEP_ALIVE),
    };
    let start = streamer.start(&generation.replies);
    let rest = stream::unfold(Some((generation, streamer, names)), async |state| {
        let (mut generation, mut streamer, names) = state?;
        let mut frames = match generation.next().await {
            Ok(Step::Accepted) => vec![],
            Ok(Step::Token { choice }) => streamer.token(choice, &generation.replies),
            Ok(Step::Finished { choice }) => streamer.finished(choice, &generation.replies),
            Err(error) => return Some((streamer.failed(&names.apply(error)), None)),
        };
        if generation.is_complete() {
            frames.extend(streamer.end(&generation.replies));
            return Some((frames, None));
        }
        Some((frames, Some((generation, streamer, names))))
    });
    let frames = stream::iter(start).chain(rest.flat_map(stream::iter));
    let events = stream::iter(opening).chain(frames.map(event)).map(Ok::<_, Infallible>);
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(app.options.heartbeat));
    // Or nginx would hold the events back.
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

fn event(frame: Frame) -> Event {
    match frame {
        Frame::Data(value) => Event::default().data(value.to_string()),
        Frame::Typed(value) => {
            Event::default().event(value["type"].as_str().unwrap_or("message")).data(value.to_string())
        }
        Frame::Done => Event::default().data("[DONE]"),
    }
}
