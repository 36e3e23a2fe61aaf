//! Sends JSON and streams a piece at a time, so that a long reply is never in memory as text.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use sconce_protocols::{Frame, Json};

use crate::intake::Claim;

/// A reply up to this size is sent whole, with its length.
const WHOLE_BYTES: usize = 64 << 10;

/// One event, or the comment that shows a silent stream to be alive.
pub enum Event {
    Frame(Frame),
    Heartbeat,
}

/// How a stream's events are told apart.
#[derive(Clone, Copy)]
pub enum Framing {
    ServerSentEvents,
    /// Ollama's: JSON on each line.
    Lines,
}

pub fn json(json: Json, claim: Claim) -> Response {
    let mut start = vec![];
    let mut rest = json.chunks();
    while start.len() < WHOLE_BYTES
        && let Some(chunk) = rest.next()
    {
        start.extend_from_slice(&chunk);
    }
    let body = match rest.is_done() {
        true => Body::from(start),
        false => body(in_turns([start].into_iter().chain(rest)), claim),
    };
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

pub fn events(
    events: impl Stream<Item = Event> + Send + 'static,
    framing: Framing,
    claim: Claim,
) -> Response {
    let media_type = match framing {
        Framing::ServerSentEvents => "text/event-stream",
        Framing::Lines => "application/x-ndjson",
    };
    let headers = [
        (CONTENT_TYPE, media_type),
        (CACHE_CONTROL, "no-cache"),
        // Or nginx would hold the events back.
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, body(events.flat_map(move |event| in_turns(event.chunks(framing))), claim)).into_response()
}

impl Event {
    /// Most events are one chunk, as some clients expect.
    fn chunks(self, framing: Framing) -> impl Iterator<Item = Vec<u8>> + Send {
        let (opening, mut data, ending) = match (framing, self) {
            (Framing::Lines, Self::Frame(Frame::Data(data))) => (String::new(), Some(data.chunks()), "\n"),
            // Clients would parse an empty line, but JSON may start with spaces.
            (Framing::Lines, _) => (" ".into(), None, ""),
            (_, Self::Frame(Frame::Data(data))) => ("data: ".into(), Some(data.chunks()), "\n\n"),
            (_, Self::Frame(Frame::Named(name, data))) => {
                (format!("event: {name}\ndata: "), Some(data.chunks()), "\n\n")
            }
            (_, Self::Frame(Frame::Done)) => ("data: [DONE]".into(), None, "\n\n"),
            (_, Self::Heartbeat) => (":".into(), None, "\n\n"),
        };
        let mut next = Some(opening.into_bytes());
        std::iter::from_fn(move || {
            let mut chunk = next.take()?;
            chunk.append(&mut data.as_mut().and_then(Iterator::next).unwrap_or_default());
            if data.as_ref().is_none_or(|data| data.is_done()) {
                chunk.extend_from_slice(ending.as_bytes());
            } else {
                next = Some(vec![]);
            }
            Some(chunk)
        })
    }
}

/// Making a chunk takes a millisecond or so, and other connections get the thread between two.
fn in_turns(chunks: impl Iterator<Item = Vec<u8>> + Send) -> impl Stream<Item = Vec<u8>> + Send {
    stream::iter(chunks).enumerate().then(async |(index, chunk)| {
        if index > 0 {
            tokio::task::yield_now().await;
        }
        chunk
    })
}

fn body(chunks: impl Stream<Item = Vec<u8>> + Send + 'static, claim: Claim) -> Body {
    Body::from_stream(chunks.map(move |chunk| {
        let _held = &claim;
        Ok::<_, Infallible>(chunk)
    }))
}
