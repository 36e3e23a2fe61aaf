//! What the protocols know of the model that answers.

use sconce::{EngineOptions, Model, Pooling, Request};
use serde_json::{Map, Value};

pub struct Served {
    pub model: Model,
    /// Its name in replies.
    pub alias: String,
    /// With the context that the engine really has.
    pub engine: EngineOptions,
    /// The settings of requests that give none.
    pub defaults: Request,
    pub template_variables: Map<String, Value>,
    pub pooling: Option<Pooling>,
    /// Once the model is loaded.
    pub device: Option<String>,
    /// In seconds since 1970.
    pub started: u64,
}
