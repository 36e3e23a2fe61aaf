//! An application with routes of its own, and a model under `/llm`.
//!
//! ```sh
//! cargo run --release --example mounted -- model.gguf
//! curl localhost:3000/llm/v1/chat/completions -d '{"messages": [{"role": "user", "content": "Hi"}]}'
//! ```

use axum::Router;
use axum::routing::get;
use sconce::{Model, ModelOptions};
use sconce_server::{Server, ServerOptions};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of a model")?;
    let model = Model::open(path, &ModelOptions::default())?;
    let mut options = ServerOptions::new(&model);
    options.defaults.max_tokens = Some(256);
    let server = Server::start(&model, options)?;
    let device = server.loaded().await?;

    let home = get(format!("This application runs a model on {device}. Ask it under /llm.\n"));
    let app = Router::new().route("/", home).nest("/llm", server.router());
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
