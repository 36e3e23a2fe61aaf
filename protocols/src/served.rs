//! What the protocols know of the model that answers.

use sconce::{EngineOptions, Model, Pooling, Request};
use serde_json::{Map, Value};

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
            device: None,
            started: crate::unix_time(),
        }
    }
}
