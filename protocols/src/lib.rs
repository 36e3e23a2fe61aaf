//! Translations: a protocol's request becomes the library's, and replies become its JSON.
//!
//! The server and the browser package share them, so both answer alike. They are internal to those two, and may
//! change in any release.
#![doc(hidden)]
#![allow(missing_docs, reason = "internal")]

mod blocks;
pub mod chat;
pub mod completions;
mod constraints;
pub mod embeddings;
pub mod error;
pub mod fields;
pub mod llama;
mod logprobs;
pub mod messages;
pub mod models;
mod parts;
pub mod progress;
mod prompts;
pub mod reply;
pub mod responses;
mod served;
mod settings;
mod submission;

use sconce::Request;
use serde_json::{Value, json};
use web_time::SystemTime;

use self::error::{ApiError, Result};
use self::fields::Fields;
use self::reply::{Reply, Usage};
pub use self::served::Served;
pub use self::submission::submit;

/// Reads a request. It may tokenize and render templates, so it runs where it can block.
pub type Protocol = fn(&Served, &mut Fields) -> Result<Plan>;

pub enum Plan {
    /// It needs no engine.
    Answer(Value),
    Whole(Vec<Request>, Box<dyn Writer>),
    Stream(Vec<Request>, Box<dyn Streamer>),
}

/// One server-sent event.
pub enum Frame {
    Data(Value),
    /// Its `type` is the event's name too.
    Typed(Value),
    Done,
}

pub trait Writer: Send {
    fn whole(&self, replies: &[Reply]) -> Result<Value>;
}

pub trait Streamer: Send {
    fn start(&mut self, _replies: &[Reply]) -> Vec<Frame> {
        vec![]
    }

    /// This choice has one more token.
    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame>;

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame>;

    /// Every choice has finished.
    fn end(&mut self, _replies: &[Reply]) -> Vec<Frame> {
        vec![]
    }

    fn failed(&mut self, error: &ApiError) -> Vec<Frame> {
        vec![Frame::Data(error.to_openai())]
    }
}

impl Plan {
    /// The requests have been checked.
    fn generate(
        fields: &mut Fields,
        requests: Vec<Request>,
        output: impl Writer + Streamer + 'static,
    ) -> Result<Self> {
        Ok(if fields.flag("stream")? {
            Self::Stream(requests, Box::new(output))
        } else {
            Self::Whole(requests, Box::new(output))
        })
    }
}

/// What every object of one reply repeats.
struct Identity {
    id: String,
    created: u64,
    model: String,
}

impl Identity {
    fn new(served: &Served, prefix: &str) -> Self {
        // Ids need only differ, not be secret, so the clock will do where there is no randomness.
        let [high, low] = [(); 2].map(|()| getrandom::u64().unwrap_or_else(|_| unix_time()));
        Self {
            id: format!("{prefix}{high:016x}{low:016x}"),
            created: unix_time(),
            model: served.alias.clone(),
        }
    }

    /// OpenAI's envelope.
    fn wrap(&self, object: &str, choices: Vec<Value>) -> Value {
        json!({ "id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices })
    }

    /// `choices` is the number for each prompt.
    fn usage_chunk(&self, object: &str, replies: &[Reply], choices: usize) -> Frame {
        let mut chunk = self.wrap(object, vec![]);
        chunk["usage"] = Usage::of(replies, choices).to_openai();
        Frame::Data(with_run_details(chunk, &replies[0]))
    }
}

/// What OpenAI's envelope lacks: the seed that repeats a reply, and llama-server's timings.
fn with_run_details(mut envelope: Value, reply: &Reply) -> Value {
    envelope["seed"] = reply.seed.into();
    envelope["timings"] = reply.timings();
    envelope
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
