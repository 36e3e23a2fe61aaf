//! Translations: a protocol's request becomes the library's, and replies become its JSON.
//!
//! The server and the browser package share them, so both answer alike. They are internal to those two, and may
//! change in any release.
#![doc(hidden)]
#![allow(missing_docs, reason = "internal")]

pub mod adapters;
mod blocks;
mod body;
mod chat;
mod completions;
mod constraints;
pub mod driver;
mod embeddings;
pub mod error;
pub mod fields;
mod infill;
mod json;
pub mod llama;
mod logprobs;
mod messages;
pub mod models;
mod ollama;
pub mod openapi;
mod parts;
pub mod progress;
mod prompts;
pub mod reply;
mod rerank;
mod responses;
mod sampling;
mod served;
mod settings;
mod streaming;
mod submission;

use schemars::JsonSchema;
use sconce::RequestGroup;
use serde::Deserialize;
use serde_json::{Value, json};
use web_time::SystemTime;

use self::error::{ApiError, Result};
use self::fields::Fields;
pub use self::json::{Chunks, Json};
use self::reply::{Reply, Usage};
pub use self::served::{ImageSource, Served};
use self::streaming::Streaming;
pub use self::submission::compile;

const BUILD: &str = concat!("sconce ", env!("CARGO_PKG_VERSION"));

/// A kind of request. Reading one may tokenize and render templates, so it is done where it can block.
#[derive(Clone, Copy)]
pub struct Protocol {
    /// Its field that holds text or token ids.
    input: Option<&'static str>,
    plan: fn(&Served, &mut Fields) -> Result<Plan>,
}

impl Protocol {
    pub const CHAT: Self = Self { input: None, plan: chat::plan };
    pub const COMPLETIONS: Self = Self { input: Some("prompt"), plan: completions::plan };
    pub const RESPONSES: Self = Self { input: None, plan: responses::plan };
    pub const EMBEDDINGS: Self = Self { input: Some("input"), plan: embeddings::plan };
    pub const RERANK: Self = Self { input: None, plan: rerank::plan };
    pub const MESSAGES: Self = Self { input: None, plan: messages::plan };
    pub const COUNT_TOKENS: Self = Self { input: None, plan: messages::count_tokens };
    pub const LLAMA_COMPLETION: Self = Self { input: Some("prompt"), plan: llama::completion };
    pub const TOKENIZE: Self = Self { input: Some("content"), plan: llama::tokenize };
    pub const DETOKENIZE: Self = Self { input: Some("tokens"), plan: llama::detokenize };
    pub const APPLY_TEMPLATE: Self = Self { input: None, plan: llama::apply_template };
    pub const CHAT_TOKENS: Self = Self { input: None, plan: chat::count_tokens };
    pub const RESPONSE_TOKENS: Self = Self { input: None, plan: responses::count_tokens };
    pub const LLAMA_EMBEDDINGS: Self = Self { input: Some("input"), plan: embeddings::for_llama };
    pub const INFILL: Self = Self { input: None, plan: infill::plan };
    pub const OLLAMA_CHAT: Self = Self { input: None, plan: ollama::chat };
    pub const OLLAMA_GENERATE: Self = Self { input: None, plan: ollama::generate };
    pub const OLLAMA_EMBED: Self = Self { input: Some("input"), plan: embeddings::for_ollama };
    pub const OLLAMA_EMBEDDING: Self = Self { input: Some("prompt"), plan: embeddings::one_for_ollama };

    pub fn parse(self, body: &[u8]) -> Result<Fields> {
        Fields::parse(body, self.input)
    }

    pub fn plan(self, served: &Served, fields: &mut Fields) -> Result<Plan> {
        (self.plan)(served, fields).map_err(|error| fields.names.apply(error))
    }
}

/// Which model answers a request.
#[derive(Deserialize, JsonSchema)]
pub struct Target {
    /// A name from /v1/models. A server with one model takes any. An adapter's name chooses that adapter.
    pub model: Option<String>,
    /// How long the model stays loaded afterwards: seconds, or a text such as "10m". Below 0, for ever.
    #[schemars(extend("type" = ["number", "string"]))]
    pub keep_alive: Option<Value>,
}

pub enum Plan {
    /// It needs no engine.
    Answer(Json),
    /// It asks only that the model be loaded.
    Load(Json),
    Whole(RequestGroup, Box<dyn Writer>),
    Stream(RequestGroup, Box<dyn Streamer>),
}

/// One server-sent event, or for Ollama one line.
pub enum Frame {
    Data(Json),
    /// With the event's name, which is its `type` too.
    Named(String, Json),
    Done,
}

impl Frame {
    fn typed(event: Value) -> Self {
        Self::Named(event["type"].as_str().unwrap_or("message").into(), event.into())
    }
}

pub trait Writer: Send {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json>;
}

pub trait Streamer: Send {
    fn start(&mut self, _replies: &[Reply]) -> Vec<Frame> {
        vec![]
    }

    /// More of this choice's prompt has been read.
    fn prompt(&mut self, _choice: usize, _replies: &[Reply]) -> Vec<Frame> {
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
        vec![Frame::Data(error.to_openai().into())]
    }
}

impl Plan {
    /// The requests have been checked.
    fn generate(is_stream: bool, requests: RequestGroup, output: impl Writer + Streamer + 'static) -> Self {
        if is_stream {
            Self::Stream(requests, Box::new(output))
        } else {
            Self::Whole(requests, Box::new(output))
        }
    }
}

/// What every object of one reply repeats.
#[derive(Clone)]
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
    fn wrap(&self, object: &str, choices: Json) -> Json {
        Json::from(json!({ "id": self.id, "object": object, "created": self.created, "model": self.model }))
            .with("system_fingerprint", json!(BUILD))
            .with("choices", choices)
    }

    /// A whole reply, where `choice` writes each of its choices. `choices` is the number for each prompt.
    fn whole(
        &self,
        object: &str,
        replies: Vec<Reply>,
        choices: usize,
        choice: impl Fn(usize, &Reply) -> Json + Send + 'static,
    ) -> Json {
        let body =
            self.wrap(object, Value::Null.into()).with("usage", Usage::of(&replies, choices).to_openai());
        let body = with_run_details(body, &replies[0]);
        body.with(
            "choices",
            Json::list(replies.into_iter().enumerate().map(move |(index, it)| choice(index, &it))),
        )
    }

    /// `choices` is the number for each prompt.
    fn usage_chunk(&self, object: &str, replies: &[Reply], choices: usize) -> Frame {
        let chunk =
            self.wrap(object, json!([]).into()).with("usage", Usage::of(replies, choices).to_openai());
        Frame::Data(with_run_details(chunk, &replies[0]))
    }
}

/// What OpenAI's envelope lacks: the seed that repeats a reply, and llama-server's timings.
fn with_run_details(envelope: Json, reply: &Reply) -> Json {
    envelope.with("seed", json!(reply.seed)).with("timings", reply.timings())
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// A time in seconds since 1970, as Ollama writes it.
pub fn rfc3339(seconds: u64) -> String {
    /// The last that has a year of four digits.
    const LATEST: u64 = 253_402_300_799;
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds.min(LATEST));
    humantime::format_rfc3339_seconds(time).to_string()
}
