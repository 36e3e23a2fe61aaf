//! Sconce over HTTP: OpenAI's, Anthropic's and llama-server's routes, as an axum router.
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

mod answer;
mod connections;
mod generation;
mod guard;
mod intake;
mod markup;
mod metrics;
mod options;
mod page;
mod routes;
mod sending;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use sconce::Model;
use sconce_protocols::Served;
use tokio::net::TcpListener;

use self::generation::Generator;
use self::intake::Intake;
use self::metrics::Metrics;
pub use self::options::ServerOptions;

/// A model that answers over HTTP. Its engine has a thread of its own, which ends once the server and all its
/// routers are dropped. Cloning it is cheap.
#[derive(Clone)]
pub struct Server(Arc<App>);

/// What every route shares.
struct App {
    model: Model,
    options: ServerOptions,
    generator: Generator,
    metrics: Arc<Metrics>,
    intake: Intake,
    started: u64,
}

impl App {
    fn served(&self) -> Served {
        let ServerOptions { mut engine, alias, defaults, template_variables, pooling, .. } =
            self.options.clone();
        // It may have shrunk to fit the device.
        engine.context = self.generator.context().or(engine.context);
        let model = self.model.clone();
        let device = self.generator.device().ok();
        let started = self.started;
        Served { model, alias, engine, defaults, template_variables, pooling, device, started }
    }
}

impl Server {
    /// Checks the options and begins to load the model. Until that is done, `/health` and the routes that
    /// generate give 503. Where the library refused an option, the error holds its [`sconce::Error`].
    pub fn start(model: &Model, options: ServerOptions) -> io::Result<Self> {
        options.check(model)?;
        let metrics = Arc::new(Metrics::default());
        let generator = Generator::start(model, &options, metrics.clone())?;
        let intake = Intake::new(&options);
        let started = sconce_protocols::unix_time();
        Ok(Self(Arc::new(App { model: model.clone(), options, generator, metrics, intake, started })))
    }

    /// Waits for the model, and gives the name of the device that runs it.
    pub async fn loaded(&self) -> io::Result<String> {
        self.0.generator.loaded().await.map_err(io::Error::other)
    }

    /// Every route, behind the checks that the options ask for. It works under any prefix.
    pub fn router(&self) -> axum::Router {
        routes::router(&self.0)
    }

    /// Answers on `listener` until `stop` resolves, and then gives running requests
    /// [`ServerOptions::grace`] to finish. It fails if the model cannot be loaded, or loaded again.
    pub async fn serve(&self, listener: TcpListener, stop: impl Future<Output = ()>) -> io::Result<()> {
        connections::serve(&self.0, listener, stop).await
    }
}
