//! Whether a reply is streamed, and what its chunks carry besides text.

use schemars::JsonSchema;
use sconce::Request;
use serde::Deserialize;

use crate::Json;
use crate::error::Result;
use crate::fields::Fields;
use crate::reply::Reply;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Streaming {
    /// Answer with server-sent events.
    pub stream: bool,
    stream_options: StreamOptions,
    /// Adds chunks with `prompt_progress` while the prompt is read.
    pub return_progress: bool,
    /// Adds `timings` to every chunk.
    timings_per_token: bool,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
}

/// For Anthropic's events, which have no place for the rest of [`Streaming`].
#[derive(Deserialize, JsonSchema)]
pub struct PlainStreaming {
    /// Answer with server-sent events.
    #[serde(default)]
    pub stream: bool,
}

impl Streaming {
    pub fn read(fields: &mut Fields, request: &mut Request) -> Result<Self> {
        let this: Self = fields.take()?;
        request.prompt_progress = this.stream && (this.return_progress || this.timings_per_token);
        Ok(this)
    }

    pub fn wants_usage(self) -> bool {
        self.stream_options.include_usage == Some(true)
    }

    pub fn token_chunk(self, chunk: Json, reply: &Reply) -> Json {
        if self.timings_per_token { chunk.with("timings", reply.timings()) } else { chunk }
    }

    /// `empty` is a chunk without text.
    pub fn progress_chunk(self, empty: Json, reply: &Reply) -> Option<Json> {
        self.return_progress
            .then(|| self.token_chunk(empty.with("prompt_progress", reply.prompt_progress()), reply))
    }
}
