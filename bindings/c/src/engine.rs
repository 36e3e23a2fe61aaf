//! The thread that owns a model's engine. An engine cannot move between threads, whereas callers do.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use pollster::block_on;
use sconce::{Engine, EngineOptions, Event, Model, RequestGroup, RequestId, Ticket};
use sconce_protocols::progress::request_of;

use crate::abi::without_panic;
use crate::error::{Result, SconceError, SconceErrorKind};
use crate::stream::{SconceStream, Update};

pub enum Command {
    Submit(Box<RequestGroup>, Sender<Update>, Sender<Result<(u64, Ticket)>>),
    /// With the number of the engine that has the request.
    Cancel(u64, RequestId),
    Stop,
}

pub struct EngineThread {
    commands: Sender<Command>,
    thread: Option<JoinHandle<()>>,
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
        let ((commands, inbox), (report, loaded)) = (mpsc::channel(), mpsc::channel());
        let run = move || {
            let log = tracing_subscriber::fmt()
                .with_writer(std::io::stderr)
                .without_time()
                .with_max_level(tracing::Level::WARN);
            let _log = (!quiet).then(|| tracing::subscriber::set_default(log.finish()));
            let mut owner = Owner { model, options, engine: None, loads: 0, streams: HashMap::new() };
            _ = report.send(without_panic(|| {
                owner.engine().map(|engine| Loaded { device: engine.device(), context: engine.context() })
            }));
            owner.serve(&inbox);
            owner.fail(&stopped());
        };
        // As much as a main thread has.
        let thread = thread::Builder::new().name("sconce-engine".into()).stack_size(8 << 20).spawn(run);
        let thread = thread.map_err(|cause| {
            SconceError::new(SconceErrorKind::OutOfMemory, format!("no thread can be started: {cause}"))
        })?;
        let this = Self { commands, thread: Some(thread) };
        Ok((this, loaded.recv().map_err(|_| stopped())??))
    }

    /// Takes a group of one request.
    pub fn submit(&self, request: RequestGroup) -> Result<SconceStream> {
        let ((sender, updates), (receipt, received)) = (mpsc::channel(), mpsc::channel());
        self.commands
            .send(Command::Submit(Box::new(request), sender.clone(), receipt))
            .map_err(|_| stopped())?;
        let (engine, ticket) = received.recv().map_err(|_| stopped())??;
        let commands = self.commands.clone();
        let cancel = move || {
            _ = commands.send(Command::Cancel(engine, ticket.id));
            _ = sender.send(Update::Cancelled);
        };
        Ok(SconceStream::new(ticket.seed, updates, Box::new(cancel)))
    }
}

impl Drop for EngineThread {
    fn drop(&mut self) {
        _ = self.commands.send(Command::Stop);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Owner {
    model: Model,
    options: EngineOptions,
    /// Absent after a failure, until the next request.
    engine: Option<Engine>,
    loads: u64,
    streams: HashMap<RequestId, Sender<Update>>,
}

impl Owner {
    fn engine(&mut self) -> Result<&mut Engine> {
        let engine = match self.engine.take() {
            Some(engine) => engine,
            None => block_on(Engine::new(&self.model, &self.options)).inspect(|_| self.loads += 1)?,
        };
        Ok(self.engine.insert(engine))
    }

    fn serve(&mut self, inbox: &Receiver<Command>) {
        loop {
            let is_idle = self.engine.as_ref().is_none_or(Engine::is_idle);
            let awaited = is_idle.then(|| inbox.recv().unwrap_or(Command::Stop));
            for command in awaited.into_iter().chain(inbox.try_iter()) {
                match command {
                    Command::Submit(request, updates, receipt) => {
                        let ticket = without_panic(|| Ok(self.engine()?.submit_group(*request)?[0]));
                        self.streams.extend(ticket.as_ref().map(|ticket| (ticket.id, updates)));
                        _ = receipt.send(ticket.map(|ticket| (self.loads, ticket)));
                    }
                    Command::Cancel(load, request) => {
                        if let Some(engine) = self.engine.as_mut().filter(|_| load == self.loads) {
                            self.streams.remove(&request).inspect(|_| engine.cancel(request));
                        }
                    }
                    Command::Stop => return,
                }
            }
            match self.engine.as_mut().map(|engine| without_panic(|| Ok(block_on(engine.step())?))) {
                Some(Ok(events)) => events.into_iter().for_each(|event| self.deliver(event)),
                Some(Err(error)) => self.fail(&error),
                None => {}
            }
        }
    }

    fn deliver(&mut self, event: Event) {
        let Some(request) = request_of(&event) else { return };
        let is_last = matches!(event, Event::Finished { .. } | Event::Failed { .. });
        _ = self.streams.get(&request).map(|stream| stream.send(Update::Event(event)));
        if is_last {
            self.streams.remove(&request);
        }
    }

    fn fail(&mut self, error: &SconceError) {
        self.streams.drain().for_each(|(_, stream)| _ = stream.send(Update::Failed(error.clone())));
        self.engine = None;
    }
}
