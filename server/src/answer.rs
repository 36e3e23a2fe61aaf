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
use sconce_protocols::{Json, Plan, Protocol, Streamer, Target, Writer};
use tokio::time::{Instant, timeout, timeout_at};

use crate::access_log::Record;
use crate::generation::{Generation, Step};
use crate::guard::Client;
use crate::intake::off_thread;
use crate::models::Hosted;
use crate::sending::{self, Event, Framing};
use crate::{App, KeepAlive};

/// Lists the request's fields that had no effect.
pub const IGNORED_FIELDS: HeaderName = HeaderName::from_static("x-sconce-ignored");

/// One request's use of a model.
pub struct Call {
    pub app: Arc<App>,
    pub hosted: Arc<Hosted>,
    pub keep_alive: Option<KeepAlive>,
    pub record: Arc<Record>,
}

pub async fn answer(
    app: Arc<App>,
    protocol: Protocol,
    framing: Framing,
    client: Client,
    record: Arc<Record>,
    body: Body,
) -> Result<Response> {
    let (body, claim) = app.intake.receive(body).await?;
    let lane = &app.intake.reader(body.len()).lane;
    let mut fields = lane.run(move || protocol.parse(&body)).await?;
    let Target { model, keep_alive } = fields.take()?;
    let keep_alive = keep_alive.as_ref().map(KeepAlive::from_json).transpose()?;
    let hosted = app.models.get(model.as_deref()).await?;
    _ = record.model.set(hosted.listing.name.clone());

    // Before the model is loaded, so that a bad request unloads no other.
    let mut served = crate::adapters::with_scales(&app, &hosted);
    if let Some(name) =
        model.filter(|name| hosted.listing.adapters.contains(name) && *name != hosted.listing.name)
    {
        sconce_protocols::adapters::choose_by_name(&mut served, &name);
    }
    served.defaults.cache_scope = client.cache_scope;
    let read = move || {
        let plan = protocol.plan(&served, &mut fields)?;
        let ignored = ignored_header(&fields);
        Ok((plan, fields.names, ignored))
    };
    let (plan, names, ignored) = lane.run(read).await?;

    let call = Call { app: app.clone(), hosted, keep_alive, record };
    let respond = async {
        Ok(match plan {
            Plan::Answer(json) => sending::json(json, claim),
            Plan::Load(mut json) => {
                call.submit(None).await?.next().await?;
                if keep_alive == Some(KeepAlive::NOT_AT_ALL) {
                    json = json.with("done_reason", serde_json::json!("unload"));
                }
                sending::json(json, claim)
            }
            Plan::Whole(requests, writer) => {
                sending::json(whole(call.submit(Some(requests)).await?, writer).await?, claim)
            }
            Plan::Stream(requests, streamer) => {
                let generation = call.submit(Some(requests)).await?;
                let events = streamed(generation, streamer, names.clone(), app.options.heartbeat).await?;
                sending::events(events, framing, claim)
            }
        })
    };
    let mut response = respond.await.map_err(|error| names.apply(error))?;
    response.headers_mut().extend(ignored.map(|list| (IGNORED_FIELDS, list)));
    Ok(response)
}

impl Call {
    pub async fn submit(self, mut requests: Option<RequestGroup>) -> Result<Generation> {
        let Self { app, hosted, keep_alive, record } = self;
        // First, so that nothing is compiled for a request that has no place.
        let place = app.generator.reserve(&hosted)?;
        if let Some(mut uncompiled) = requests.take_if(|requests| requests.needs_compiling()) {
            let model = hosted.settings().model.clone();
            let compile = move || sconce_protocols::compile(&model, &mut uncompiled).map(|()| uncompiled);
            requests = Some(app.intake.compiler.run(compile).await?);
        }
        app.generator.submit(hosted, place, requests, keep_alive, record)
    }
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
    // The engine may still refuse, which should be a 400. But it answers only once it is loaded and between steps, and
    // a client that hears nothing for long gives up.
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
                Ok(Step::Prompt { choice }) => streamer.prompt(choice, &generation.replies),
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
