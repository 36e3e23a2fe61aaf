//! What the protocols know of the model that answers.

use std::cell::Cell;
use std::sync::Arc;

use sconce::{Chat, EngineOptions, Model, Pooling, Request};
use serde_json::{Map, Value};

/// Of all the images that one request names by their addresses.
const MOST_FETCHED_BYTES: u64 = 64 << 20;

/// Gives the file at an address, if it has at most so many bytes, or says why not.
pub type ImageSource = Arc<dyn Fn(&str, u64) -> Result<Vec<u8>, String> + Send + Sync>;

#[derive(Clone)]
pub struct Served {
    pub model: Model,
    /// Its name in replies.
    pub alias: String,
    /// The name of its file or folder, without the way there.
    pub file: String,
    /// With the context that the engine really has.
    pub engine: EngineOptions,
    /// The settings of requests that give none.
    pub defaults: Request,
    pub template_variables: Map<String, Value>,
    /// For conversations that have none.
    pub system: Option<String>,
    pub pooling: Option<Pooling>,
    /// Whether chat completions show their prompt unless they say otherwise.
    pub is_verbose: bool,
    /// Without one, images must be in the request.
    pub image_source: Option<ImageSource>,
    /// Once the model is loaded.
    pub device: Option<String>,
    /// In seconds since 1970.
    pub started: u64,
}

impl Served {
    /// With the sampling that the model recommends.
    pub fn new(model: Model, alias: String, engine: EngineOptions) -> Self {
        let mut defaults = Request::default();
        defaults.sampling = model.sampling();
        Self {
            model,
            file: alias.clone(),
            alias,
            engine,
            defaults,
            template_variables: Map::new(),
            system: None,
            pooling: None,
            is_verbose: false,
            image_source: None,
            device: None,
            started: crate::unix_time(),
        }
    }

    /// The conversation of a chat-completions request.
    pub(crate) fn read_chat(&self, request: &Value) -> sconce::Result<Chat> {
        let Some(source) = &self.image_source else { return Chat::from_json(request) };
        let room = Cell::new(MOST_FETCHED_BYTES);
        Chat::from_json_with(request, &|address| {
            source(address, room.get()).inspect(|file| room.set(room.get().saturating_sub(file.len() as u64)))
        })
    }
}
