//! How a server is set up.

use std::io;
use std::time::Duration;

use sconce::{EngineOptions, Model, Pooling, Purpose, Request};
use sconce_protocols::ImageSource;
use serde_json::{Map, Value};

use crate::KeepAlive;

/// How to serve models. A [`crate::Catalog`] sets those from `engine` to `keep_alive` for each of its own.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// Where the model runs, and how many requests at once: 4 by default.
    pub engine: EngineOptions,
    /// The model's name in replies.
    pub alias: String,
    /// Its other names in `/v1/models`.
    pub more_aliases: Vec<String>,
    /// Its labels there.
    pub tags: Vec<String>,
    /// What `/props` gives as its path. By default, its name.
    pub file_name: Option<String>,
    /// The sampling, length, seed, stops, constraint, reasoning and `ignore_eos` of requests that give none.
    pub defaults: Request,
    /// Variables for the chat template, under those that a request gives.
    pub template_variables: Map<String, Value>,
    /// The system message of conversations that have none.
    pub system: Option<String>,
    /// How embeddings pool if the model's file does not say. [`Pooling::None`] holds whatever it says.
    pub pooling: Option<Pooling>,
    /// How long it stays loaded while idle, unless a request says: 5 minutes by default.
    pub keep_alive: KeepAlive,
    /// Of a catalog's models, the one for requests that name none.
    pub default_model: Option<String>,
    /// The most bytes that all models may hold together. By default, what is free.
    pub max_memory: Option<u64>,
    /// The most models that are loaded at once.
    pub max_models: usize,
    /// Whether the program's own code leaves memory too, when the last model unloads. Off by default, as that takes in
    /// all of an application. Only on Linux.
    pub page_out_when_idle: bool,
    /// Whether clients may have models downloaded. Off by default.
    pub allow_pull: bool,
    /// Gives the image at an address that a request names, if it has at most so many bytes, or says why not. Without
    /// one, which is the default, images must be in the request.
    pub image_source: Option<ImageSource>,
    /// Whether chat completions also give their prompt, as llama-server's `__verbose`.
    pub verbose: bool,
    /// Whether the chat page is served. On by default.
    pub page: bool,
    /// Whether `/slots` shows what is running. On by default.
    pub slots: bool,
    /// If there are any, every route but `/health` and the chat page needs one. Keys share no cached prefixes.
    pub api_keys: Vec<String>,
    /// The origins whose web pages may call the server, or `*` for all.
    pub cors_origins: Vec<String>,
    /// What the `Host` header may name besides `localhost` and IP addresses, or `*` for anything.
    pub allowed_hosts: Vec<String>,
    /// Larger bodies get 413. Those over 1 MiB may take eight times this together, and then get 429.
    pub max_body_bytes: usize,
    /// Requests that may wait for the running ones. More get 429.
    pub max_queue: usize,
    /// How long a client may take to send its headers or its body, or may leave a reply unread.
    pub timeout: Duration,
    /// How long running requests may go on once the server is told to stop.
    pub grace: Duration,
    /// The longest silence in a stream.
    pub(crate) heartbeat: Duration,
    #[cfg(test)]
    pub(crate) gates: crate::tests::Gates,
}

impl Default for ServerOptions {
    fn default() -> Self {
        let mut engine = EngineOptions::default();
        engine.sequences = 4;
        engine.scored_tokens = 64;
        engine.growing = true;
        Self {
            engine,
            alias: String::new(),
            more_aliases: vec![],
            tags: vec![],
            file_name: None,
            defaults: Request::default(),
            template_variables: Map::new(),
            system: None,
            pooling: None,
            keep_alive: KeepAlive::For(Duration::from_secs(300)),
            default_model: None,
            max_memory: None,
            max_models: usize::MAX,
            page_out_when_idle: false,
            allow_pull: false,
            image_source: None,
            verbose: false,
            page: true,
            slots: true,
            api_keys: vec![],
            cors_origins: vec![],
            allowed_hosts: vec![],
            max_body_bytes: 64 << 20,
            max_queue: 256,
            timeout: Duration::from_secs(60),
            grace: Duration::from_secs(30),
            heartbeat: Duration::from_secs(10),
            #[cfg(test)]
            gates: Default::default(),
        }
    }
}

impl ServerOptions {
    /// The defaults for a server of one model: it stays loaded, and samples as it recommends.
    pub fn new(model: &Model) -> Self {
        let mut options =
            Self { alias: model.architecture().into(), keep_alive: KeepAlive::Forever, ..Self::default() };
        options.defaults.sampling = model.sampling();
        options
    }

    pub(crate) fn check_keys(&self) -> io::Result<()> {
        if self.api_keys.iter().any(|key| key.trim().is_empty()) {
            let message = "an API key is empty, so it would protect nothing. Give a secret, or no key";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    pub(crate) fn check_model(&self, model: &Model) -> io::Result<()> {
        model.tokenizer().and_then(|_| self.check_a_request(model)).map_err(io::Error::other)
    }

    fn check_a_request(&self, model: &Model) -> sconce::Result<()> {
        match model.purpose() {
            Purpose::Embedding => Request::embedding(vec![0], Pooling::First).check(model, &self.engine),
            Purpose::Reranking => model.rerank_requests("a", ["a"], true, &self.engine).map(drop),
            _ => {
                let mut request = self.defaults.clone();
                request.prompt = vec![0];
                request.check(model, &self.engine)
            }
        }
    }
}
