//! Sconce over HTTP: OpenAI's, Anthropic's, Ollama's and llama-server's routes, as an axum router.
//!
//! ```no_run
//! use sconce::{Model, ModelOptions};
//! use sconce_server::{Server, ServerOptions};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let model = Model::open("model.gguf", &ModelOptions::default())?;
//! let server = Server::start(&model, ServerOptions::new(&model))?;
//! let app = axum::Router::new().nest("/llm", server.router());
//! axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await?;
//! # Ok(())
//! # }
//! ```

mod access_log;
mod adapters;
mod answer;
mod catalog;
mod changes;
mod connections;
mod generation;
mod guard;
mod heap;
mod intake;
mod keep_alive;
mod markup;
mod metrics;
mod models;
mod ollama;
mod openapi;
mod options;
mod page;
mod pull;
mod routes;
mod sending;
mod state;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use sconce::Model;
use tokio::net::TcpListener;

pub use self::catalog::{Catalog, Listing};
use self::generation::Generator;
use self::intake::Intake;
pub use self::keep_alive::KeepAlive;
use self::metrics::Metrics;
use self::models::Models;
pub use self::options::ServerOptions;

/// The `tracing` target of what a service logs: each request, and each model that is loaded or unloaded.
pub const SERVICE_LOG: &str = "sconce_service";

/// Models that answer over HTTP. Their engines share a thread, which ends once the server and all its
/// routers are dropped. Cloning it is cheap.
#[derive(Clone)]
pub struct Server(Arc<App>);

/// What every route shares.
struct App {
    models: Models,
    options: ServerOptions,
    generator: Generator,
    metrics: Arc<Metrics>,
    intake: Intake,
    /// By their model's name, once `/lora-adapters` has set them.
    adapter_scales: Mutex<HashMap<String, Vec<f32>>>,
    started: u64,
    /// Set once it takes no more connections.
    is_closing: AtomicBool,
}

impl Server {
    /// Checks the options and begins to load the model, which answers to any name. Until that is done, `/health` and
    /// the routes that generate give 503. Where the library refused an option, the error holds its [`sconce::Error`].
    pub fn start(model: &Model, options: ServerOptions) -> io::Result<Self> {
        Self::of(Models::only(model, &options)?, options)
    }

    /// Loads each of the catalog's models when a request names it, and unloads idle ones to make room.
    pub fn with_catalog(catalog: impl Catalog, options: ServerOptions) -> io::Result<Self> {
        Self::of(Models::many(catalog, &options), options)
    }

    fn of(models: Models, options: ServerOptions) -> io::Result<Self> {
        options.check_keys()?;
        let metrics = Arc::new(Metrics::default());
        let generator = Generator::start(models.required().cloned(), &options, metrics.clone())?;
        let intake = Intake::new(&options);
        let started = sconce_protocols::unix_time();
        Ok(Self(Arc::new(App {
            models,
            options,
            generator,
            metrics,
            intake,
            adapter_scales: Mutex::default(),
            started,
            is_closing: false.into(),
        })))
    }

    /// Waits for the model of [`Self::start`], and gives the name of the device that runs it. That is empty where the
    /// server has no such model, or has unloaded it.
    pub async fn loaded(&self) -> io::Result<String> {
        self.0.generator.loaded().await.map_err(io::Error::other)
    }

    /// Every route, behind the checks that the options ask for. It works under any prefix.
    pub fn router(&self) -> axum::Router {
        routes::router(&self.0)
    }

    /// Answers on `listener` until `stop` resolves, and then gives running requests
    /// [`ServerOptions::grace`] to finish. It fails if the model of [`Self::start`] cannot be loaded, or loaded again.
    pub async fn serve(&self, listener: TcpListener, stop: impl Future<Output = ()>) -> io::Result<()> {
        self.serve_all(vec![listener], stop).await
    }

    /// Like [`Self::serve`], on several addresses.
    pub async fn serve_all(
        &self,
        listeners: Vec<TcpListener>,
        stop: impl Future<Output = ()>,
    ) -> io::Result<()> {
        connections::serve(&self.0, listeners, stop).await
    }
}
