//! The model that answers, with its engine and its options.

use anyhow::{Context, Result};
use sconce::{Engine, EngineOptions, Message, Model, Request};

use super::Args;
use crate::arguments::{self, Setting};
use crate::options::{ModelArgs, ReplyArgs};
use crate::output;

pub struct Speaker {
    pub named: ModelArgs,
    /// Its own system message, or the command line's.
    pub system: Option<String>,
    model: Model,
    settings: Vec<Setting>,
    reply: ReplyArgs,
    options: EngineOptions,
    engine: Option<Engine>,
}

impl Speaker {
    /// Checks the model and its options, and loads no weights. `changes` are those of `/set`.
    pub fn open(named: ModelArgs, changes: &[Setting]) -> Result<Self> {
        let settings = named.settings()?;
        let args: Args = arguments::reparse(&settings, changes)?;
        let mut named = named;
        named.opening = args.model.merged().opening;
        let system = args.system.read()?;
        let model = named.open(true)?;
        let mut options = args.engine.options(&model);
        options.growing = true;
        args.draft.apply(&mut options)?;
        let speaker = Self { named, system, model, settings, reply: args.reply, options, engine: None };
        speaker.check(speaker.system.as_deref())?;
        Ok(speaker)
    }

    /// Shows early whether the template and the options work.
    pub fn check(&self, system: Option<&str>) -> Result<()> {
        let greeting = system.map(Message::system).into_iter().chain([Message::user("Hi")]).collect();
        Ok(self.request(greeting)?.check(&self.model, &self.options)?)
    }

    /// Loads it, unless it is loaded.
    pub fn engine(&mut self) -> Result<&mut Engine> {
        let engine = match self.engine.take() {
            Some(engine) => engine,
            None => {
                let engine = pollster::block_on(Engine::new(&self.model, &self.options))?;
                let name = self.named.describe(&self.model);
                output::status(format_args!("{name} on {}, context {}", engine.device(), engine.context()));
                engine
            }
        };
        Ok(self.engine.insert(engine))
    }

    pub fn unload(&mut self) {
        self.engine = None;
    }

    pub fn request(&self, messages: Vec<Message>) -> Result<Request> {
        let mut request = Request::chat(&self.model, &self.reply.chat(messages))?;
        self.reply.apply(&mut request)?;
        Ok(request)
    }

    /// Takes these in place of the earlier changes, unless the last is no good.
    pub fn change(&mut self, changes: &[Setting]) -> Result<()> {
        arguments::check::<ReplyArgs>(&changes[changes.len() - 1..])
            .context("/set takes the options of the reply and of sampling, as in `sconce chat --help`")?;
        let reply = arguments::reparse::<Args>(&self.settings, changes)?.reply;
        let earlier = std::mem::replace(&mut self.reply, reply);
        self.check(None).inspect_err(|_| self.reply = earlier)
    }
}
