//! How `ps` and `stop` reach a running server.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct ServerArgs {
    /// The server's address
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Its port
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// One of its keys [default: $SCONCE_API_KEY]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
}

impl ServerArgs {
    /// A POST if there is a body.
    pub fn call(&self, path: &str, body: Option<Value>) -> Result<Value> {
        let is_bare_ipv6 = self.host.contains(':') && !self.host.starts_with('[');
        let address = match is_bare_ipv6 {
            true => format!("http://[{}]:{}", self.host, self.port),
            false => format!("http://{}:{}", self.host, self.port),
        };
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = Request::builder().method(method).uri(format!("{address}{path}"));
        let from_variable = || Some(std::env::var("SCONCE_API_KEY").ok()?.split(',').next()?.trim().into());
        if let Some(key) = self.api_key.clone().or_else(from_variable) {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let request = request.body(body.map(|body| body.to_string()).unwrap_or_default());
        let config =
            Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
        let response =
            request.map_err(ureq::Error::from).and_then(|request| config.build().new_agent().run(request));
        let mut response = response.with_context(|| {
            format!("no server answers at {address} (start `sconce serve`, or set --host and --port)")
        })?;
        let answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap_or_default();
        match answer["error"].as_str() {
            None if answer.is_object() && response.status().is_success() => Ok(answer),
            Some(error) => {
                bail!("{error}")
            }
            _ => bail!(
                "what answers at {address} is no Sconce server ({}). Set --host and --port",
                response.status()
            ),
        }
    }
}
