//! The thread that owns a model's engine. An engine cannot move between threads, whereas callers do.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use pollster::block_on;
use sconce::{EngineOptions, Model, RequestGroup};
use sconce_protocols::driver::{Delivery, Driver};

use crate::abi::without_panic;
use crate::error::{Result, SconceError, SconceErrorKind};
use crate::stream::{SconceStream, Update};

pub enum Command {
    Submit {
        call: u64,
        requests: Box<RequestGroup>,
        updates: Sender<Update>,
        /// Gets the seed.
        receipt: Sender<Result<u64>>,
    },
    Cancel {
        call: u64,
    },
    Stop,
}

pub struct EngineThread {
    commands: Sender<Command>,
    thread: Option<JoinHandle<()>>,
    calls: AtomicU64,
}

pub struct Loaded {
    pub device: String,
    pub context: usize,
}

fn stopped() -> SconceError {
    SconceError::invalid("the model has been freed. Finish its streams first")
}

impl EngineThread {
    /// Unless `quiet`, warnings such as a failed self-test go to standard error.
    pub fn start(model: Model, options: EngineOptions, quiet: bool) -> Result<(Self, Loaded)> {
        let (commands, inbox) = mpsc::channel();
        let (report, loaded) = mpsc::channel();
        let run = move || {
            let log = tracing_subscriber::fmt()
                .with_writer(std::io::stderr)
                .without_time()
                .with_max_level(tracing::Level::WARN);
            let _log = (!quiet).then(|| tracing::subscriber::set_default(log.finish()));
            let mut owner = Owner { driver: Driver::new(model, options), streams: HashMap::new() };
            _ = report.send(owner.load());
            owner.serve(&inbox);
            owner.fail(&stopped());
        };
        // As much as a main thread has.
        let thread = thread::Builder::new().name("sconce-engine".into()).stack_size(8 << 20).spawn(run);
        let thread = thread.map_err(|cause| {
            SconceError::new(SconceErrorKind::OutOfMemory, format!("no thread can be started: {cause}"))
        })?;
        let this = Self { commands, thread: Some(thread), calls: AtomicU64::new(0) };
        Ok((this, loaded.recv().map_err(|_| stopped())??))
    }

    pub fn submit(&self, requests: RequestGroup) -> Result<SconceStream> {
        let (sender, updates) = mpsc::channel();
        let (receipt, received) = mpsc::channel();
        let call = self.calls.fetch_add(1, Ordering::Relaxed);
        let count = requests.prompts().len();
        let command =
            Command::Submit { call, requests: Box::new(requests), updates: sender.clone(), receipt };
        self.commands.send(command).map_err(|_| stopped())?;
        let seed = received.recv().map_err(|_| stopped())??;
        let commands = self.commands.clone();
        let cancel = move || {
            _ = commands.send(Command::Cancel { call });
            _ = sender.send(Update::Cancelled);
        };
        Ok(SconceStream::new(seed, count, updates, Box::new(cancel)))
    }
}

impl Drop for EngineThread {
    fn drop(&mut self) {
        _ = self.commands.send(Command::Stop);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Owner {
    driver: Driver,
    streams: HashMap<u64, Sender<Update>>,
}

impl Owner {
    /// After a failure, the next request does this.
    fn load(&mut self) -> Result<Loaded> {
        loop {
            let failure = match block_on(self.driver.load()) {
                Ok(engine) => return Ok(Loaded { device: engine.device(), context: engine.context() }),
                Err(failure) => failure,
            };
            thread::sleep(self.driver.pause_after(&failure).ok_or(failure)?);
        }
    }

    fn serve(&mut self, inbox: &Receiver<Command>) {
        loop {
            let awaited = self.driver.is_idle().then(|| inbox.recv().unwrap_or(Command::Stop));
            for command in awaited.into_iter().chain(inbox.try_iter()) {
                match command {
                    Command::Submit { call, requests, updates, receipt } => {
                        let seed = self
                            .load()
                            .and_then(|_| without_panic(|| Ok(self.driver.submit(call, *requests)?)));
                        self.streams.extend(seed.is_ok().then_some((call, updates)));
                        _ = receipt.send(seed);
                    }
                    Command::Cancel { call } => {
                        self.streams.remove(&call);
                        self.driver.cancel(call);
                    }
                    Command::Stop => return,
                }
            }
            match block_on(self.driver.step()) {
                Ok(deliveries) => deliveries.into_iter().for_each(|delivery| self.deliver(delivery)),
                Err(failure) => self.fail(&failure.into()),
            }
        }
    }

    fn deliver(&mut self, Delivery { call, choice, event, is_last }: Delivery) {
        if let Some(stream) = self.streams.get(&call) {
            _ = stream.send(Update::Event { choice, event });
        }
        if is_last {
            self.streams.remove(&call);
        }
    }

    fn fail(&mut self, error: &SconceError) {
        self.streams.drain().for_each(|(_, stream)| _ = stream.send(Update::Failed(error.clone())));
    }
}
