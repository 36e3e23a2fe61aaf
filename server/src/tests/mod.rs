//! The server on a loopback port, with a tiny model. `tests/clients` checks it against the official clients.

mod access;
mod adapters;
mod agents;
mod chat;
mod client;
mod fitting;
mod images;
mod lifecycle;
mod models;
mod ollama;
mod other_protocols;
mod refusals;
mod retrieval;
mod sampling;
mod sharing;
mod text;
mod tiny;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sconce::{DeviceChoice, Model, ModelOptions};
use sconce_protocols::driver::Failure;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use self::client::{Answer, Client, PATIENCE, events, joined, wait_until, with};
use crate::{Server, ServerOptions};

const CHAT: &str = "/v1/chat/completions";
const UNLIMITED: usize = usize::MAX;

static MODEL: LazyLock<Model> =
    LazyLock::new(|| Model::from_files(tiny::files(), &ModelOptions::default()).unwrap());

fn fixture(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

#[derive(Clone)]
pub struct Gates {
    pub loads: Arc<Gate>,
    pub steps: Arc<Gate>,
}

impl Default for Gates {
    fn default() -> Self {
        Self { loads: Gate::new(UNLIMITED), steps: Gate::new(UNLIMITED) }
    }
}

/// Holds up or fails one of the engine's phases.
pub struct Gate {
    /// How many more times the phase may begin.
    passes: AtomicUsize,
    /// How many of those fail.
    failures: AtomicUsize,
}

impl Gate {
    fn new(passes: usize) -> Arc<Self> {
        Arc::new(Self { passes: passes.into(), failures: 0.into() })
    }

    fn allow(&self, passes: usize) {
        self.passes.store(passes, SeqCst);
    }

    fn fail(&self, times: usize) {
        self.failures.store(times, SeqCst);
    }

    pub async fn before<T>(
        self: Arc<Self>,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.enter()?;
        work.await
    }

    pub fn enter(&self) -> Result<(), Failure> {
        let take =
            |count: &AtomicUsize| count.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        while !take(&self.passes) {
            std::thread::sleep(Duration::from_millis(1));
        }
        if take(&self.failures) { Err(Failure::Panic("planted failure".into())) } else { Ok(()) }
    }
}

struct Served {
    client: Client,
    server: Server,
    loads: Arc<Gate>,
    steps: Arc<Gate>,
    stop: Arc<Notify>,
    serving: JoinHandle<io::Result<()>>,
    runtime: Runtime,
}

impl Served {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut ServerOptions)) -> Self {
        Self::on(&MODEL, change)
    }

    fn on(model: &Model, change: impl FnOnce(&mut ServerOptions)) -> Self {
        let served = Self::unloaded_on(model, change);
        served.loads.allow(UNLIMITED);
        served.runtime.block_on(served.server.loaded()).unwrap();
        served
    }

    fn unloaded(change: impl FnOnce(&mut ServerOptions)) -> Self {
        Self::unloaded_on(&MODEL, change)
    }

    fn unloaded_on(model: &Model, change: impl FnOnce(&mut ServerOptions)) -> Self {
        Self::of(ServerOptions::new(model), change, |options| Server::start(model, options))
    }

    fn of(
        mut options: ServerOptions,
        change: impl FnOnce(&mut ServerOptions),
        start: impl FnOnce(ServerOptions) -> io::Result<Server>,
    ) -> Self {
        options.engine.device = DeviceChoice::Cpu;
        options.engine.threads = Some(1);
        change(&mut options);
        let Gates { loads, steps } = options.gates.clone();
        loads.allow(0);
        let server = start(options).unwrap();
        let stop = Arc::new(Notify::new());

        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let client = Client { address: listener.local_addr().unwrap().to_string() };
        let serving = server.clone();
        let stopped = stop.clone();
        let serving = runtime.spawn(async move { serving.serve(listener, stopped.notified()).await });
        Self { client, server, loads, steps, stop, serving, runtime }
    }

    fn outcome(&mut self) -> io::Result<()> {
        self.runtime.block_on(&mut self.serving).unwrap()
    }

    fn metric(&self, name: &str) -> u64 {
        let page = self.get("/metrics").body;
        let start = format!("sconce_{name} ");
        page.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
    }

    fn connect(&self, bytes: &str) -> Connection {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes.as_bytes()).unwrap();
        Connection { socket, received: String::new() }
    }

    /// Sends a request without waiting for its answer, which HTTP/1.0 keeps from being chunked.
    fn begin(&self, path: &str, body: &Value) -> Connection {
        let body = body.to_string();
        self.connect(&format!("POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
    }
}

impl std::ops::Deref for Served {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.loads.allow(UNLIMITED);
        self.steps.allow(UNLIMITED);
    }
}

struct Connection {
    socket: TcpStream,
    received: String,
}

impl Connection {
    #[track_caller]
    fn read_until(&mut self, condition: impl Fn(&str) -> bool) {
        while !condition(&self.received) {
            let mut buffer = [0; 4096];
            let count = self.socket.read(&mut buffer).unwrap();
            assert!(count > 0, "the connection closed after: {}", self.received);
            self.received += &String::from_utf8_lossy(&buffer[..count]);
        }
    }

    fn read_to_end(mut self) -> String {
        let mut rest = vec![];
        self.socket.read_to_end(&mut rest).unwrap();
        self.received + &String::from_utf8_lossy(&rest)
    }
}

/// A chat request with these fields too.
fn hello(fields: Value) -> Value {
    with(json!({ "messages": [{ "role": "user", "content": "Hi" }] }), fields)
}

/// Fields that make the model write these tokens, all different: each is favoured until it has been written.
fn script(tokens: &[&str]) -> Value {
    let biases: Vec<_> =
        tokens.iter().zip(0..).map(|(token, place)| (tiny::id(token), 1000 - 100 * place)).collect();
    json!({ "temperature": 0, "repeat_penalty": 1000, "repeat_last_n": tokens.len(), "logit_bias": biases })
}

fn streamed(body: &Value) -> Value {
    with(body.clone(), json!({ "stream": true }))
}

fn contents(answer: &Answer) -> Vec<String> {
    let content = |choice: &Value| choice["message"]["content"].as_str().unwrap().to_owned();
    answer.json()["choices"].as_array().unwrap().iter().map(content).collect()
}
