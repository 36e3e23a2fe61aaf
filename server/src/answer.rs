//! A POST's way from its body to one JSON value, or to a stream of events.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use futures_util::{Stream, StreamExt, stream};
use sconce::RequestGroup;
use sconce_protocols::error::Result;
use sconce_protocols::fields::{Fields, Names};
use sconce_protocols::{Json, Plan, Protocol, Streamer, Writer};
use tokio::time::{Instant, timeout, timeout_at};

use crate::App;
use crate::generation::{Generation, Step};
use crate::guard::Client;
use crate::intake::off_thread;
use crate::sending::{self, Event};

/// Lists the request's fields that had no effect.
pub const IGNORED_FIELDS: HeaderName = HeaderName::from_static("x-sconce-ignored");

pub async fn answer(app: Arc<App>, protocol: Protocol, client: Client, body: Body) -> Result<Response> {
    let (body, claim) = app.intake.receive(body).await?;
    let reader = app.intake.reader(body.len());
    let mut served = app.served();
    served.defaults.cache_scope = client.cache_scope;
    let read = move || {
        let mut fields = protocol.parse(&body)?;
        drop(body);
        let plan = protocol.plan(&served, &mut fields)?;
        let ignored = ignored_header(&fields);
        Ok((plan, fields.names, ignored))
    };
    let (plan, names, ignored) = reader.lane.run(read).await?;

    let respond = async {
        Ok(match plan {
            Plan::Answer(json) => sending::json(json, claim),
            Plan::Whole(requests, writer) => {
                sending::json(whole(submit(&app, requests).await?, writer).await?, claim)
            }
            Plan::Stream(requests, streamer) => {
                let generation = submit(&app, requests).await?;
                sending::events(
                    streamed(generation, streamer, names.clone(), app.options.heartbeat).await?,
                    claim,
                )
            }
        })
    };
    let mut response = respond.await.map_err(|error| names.apply(error))?;
    response.headers_mut().extend(ignored.map(|list| (IGNORED_FIELDS, list)));
    Ok(response)
}

async fn submit(app: &App, mut requests: RequestGroup) -> Result<Generation> {
    // First, so that nothing is compiled for a request that has no place.
    let place = app.generator.reserve()?;
    if requests.needs_compiling() {
        let model = app.model.clone();
        let compile = move || sconce_protocols::compile(&model, &mut requests).map(|()| requests);
        requests = app.intake.compiler.run(compile).await?;
    }
    app.generator.submit(place, requests)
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

async fn whole(mut generation: Generation, writer: Box<dyn Writer>) -> Result<Json> {
    while !generation.is_complete() {
        generation.next().await?;
    }
    off_thread(move || writer.whole(std::mem::take(&mut generation.replies))).await
}

async fn streamed(
    mut generation: Generation,
    mut streamer: Box<dyn Streamer>,
    names: Names,
    heartbeat: Duration,
) -> Result<impl Stream<Item = Event> + Send + 'static> {
    // The engine may still refuse, which should be a 400. But it answers only between steps, and a client that
    // hears nothing for long gives up.
    let opening = match timeout(heartbeat, generation.next()).await {
        Ok(accepted) => accepted.map(|_| None)?,
        Err(_) => Some(Event::Heartbeat),
    };
    let start = streamer.start(&generation.replies).into_iter().map(Event::Frame);
    let rest = stream::unfold(Some((generation, streamer, names)), move |state| async move {
        let (mut generation, mut streamer, names) = state?;
        let mut frames = vec![];
        let mut has_ended = false;
        let deadline = Instant::now() + heartbeat;
        while frames.is_empty() && !has_ended {
            let Ok(step) = timeout_at(deadline, generation.next()).await else {
                return Some((vec![Event::Heartbeat], Some((generation, streamer, names))));
            };
            has_ended = step.is_err() || generation.is_complete();
            frames = match step {
                Ok(Step::Accepted) => vec![],
                Ok(Step::Token { choice }) => streamer.token(choice, &generation.replies),
                Ok(Step::Finished { choice }) => streamer.finished(choice, &generation.replies),
                Err(error) => streamer.failed(&names.apply(error)),
            };
        }
        if generation.is_complete() {
            frames.extend(streamer.end(&generation.replies));
        }
        let events = frames.into_iter().map(Event::Frame).collect();
        Some((events, (!has_ended).then_some((generation, streamer, names))))
    });
    Ok(stream::iter(opening.into_iter().chain(start)).chain(rest.flat_map(stream::iter)))
}
