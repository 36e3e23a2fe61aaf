//! llama-server's `/models/sse`: an event whenever a model is loaded or unloaded.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use sconce_protocols::Frame;
use sconce_protocols::error::Result;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::sending::{self, Event, Framing};
use crate::{App, state};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// It starts with the models that are loaded already.
pub async fn follow(State(app): State<Arc<App>>) -> Result<Response> {
    let (_, claim) = app.intake.receive(Body::empty()).await?;
    let batches = stream::unfold((app, BTreeSet::new()), async |(app, mut loaded)| {
        let deadline = Instant::now() + app.options.heartbeat;
        while !app.is_closing.load(Relaxed) {
            let mut events = changes(&app, &mut loaded);
            events.extend((Instant::now() >= deadline).then_some(Event::Heartbeat));
            if !events.is_empty() {
                return Some((events, (app, loaded)));
            }
            sleep(LOOK_INTERVAL).await;
        }
        None
    });
    Ok(sending::events(batches.flat_map(stream::iter), Framing::ServerSentEvents, claim))
}

/// Brings the names in `known` up to date.
fn changes(app: &App, known: &mut BTreeSet<String>) -> Vec<Event> {
    let mut loaded = app.models.open();
    loaded.retain(|hosted| hosted.usage().is_some());
    let before = std::mem::replace(known, loaded.iter().map(|hosted| hosted.listing.name.clone()).collect());
    let event = |name: &str, data: Value| {
        Event::Frame(Frame::Data(json!({ "model": name, "event": "status_change", "data": data }).into()))
    };
    let gone = before.difference(known).map(|name| event(name, json!({ "status": "unloaded" })));
    let listings = loaded.iter().map(|hosted| &hosted.listing);
    let come = listings.filter(|listing| !before.contains(&listing.name)).map(|listing| {
        event(&listing.name, json!({ "status": "loaded", "info": state::describe(listing, &loaded) }))
    });
    gone.chain(come).collect()
}
