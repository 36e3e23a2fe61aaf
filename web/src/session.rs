//! A loaded model and its calls.

use std::collections::BTreeMap;

use sconce::{Engine, Request};
use sconce_protocols::progress::request_of;
use sconce_protocols::{Plan, Protocol, Served, llama};
use serde_json::json;
use wasm_bindgen::prelude::*;

use crate::failure::{Failure, Result};
use crate::files;
use crate::job::{Job, Output, Update};
use crate::settings::Settings;

/// No method may be called while `load` or `step` is pending. Updates are JSON lists of `[call, update]`.
#[wasm_bindgen]
pub struct Session {
    served: Served,
    /// Absent before `load`, and after the device has failed.
    engine: Option<Engine>,
    jobs: BTreeMap<u32, Job>,
}

#[wasm_bindgen]
impl Session {
    /// Checks the files, and reads no weights. `on_read` hears the length of every read from now on.
    #[wasm_bindgen(constructor)]
    pub fn new(
        alias: String,
        names: Vec<String>,
        blobs: Vec<web_sys::Blob>,
        settings: &str,
        on_read: &js_sys::Function,
    ) -> Result<Self> {
        let settings = Settings::parse(settings)?;
        let model = files::open(names, blobs, on_read, &settings.model()?)?;
        let mut defaults = Request::default();
        defaults.sampling = model.sampling();
        let served = Served {
            engine: settings.engine(&model)?,
            model,
            alias,
            defaults,
            template_variables: Default::default(),
            pooling: None,
            device: None,
            started: sconce_protocols::unix_time(),
        };
        Ok(Self { served, engine: None, jobs: BTreeMap::new() })
    }

    /// Puts the weights on the device, unless they are there. Gives what llama-server's `/props` would.
    pub async fn load(&mut self) -> Result<String> {
        if self.engine.is_none() {
            let engine = Engine::new(&self.served.model, &self.served.engine).await?;
            (self.served.device, self.served.engine.context) =
                (Some(engine.device()), Some(engine.context()));
            self.engine = Some(engine);
        }
        Ok(llama::props(&self.served).to_string())
    }

    /// Begins a call.
    pub fn submit(&mut self, call: u32, route: &str, body: &str) -> Result<String> {
        let protocol = match route {
            "chat" => Protocol::CHAT,
            "completions" => Protocol::COMPLETIONS,
            "tokenize" => Protocol::TOKENIZE,
            "detokenize" => Protocol::DETOKENIZE,
            _ => return Err(Failure::new("not_found", format!("there is no route `{route}`"))),
        };
        let mut fields = protocol.parse(body.as_bytes())?;
        let plan = protocol.plan(&self.served, &mut fields)?;
        let ignored = fields.ignored().collect::<Vec<_>>().join(", ");
        if !ignored.is_empty() {
            tracing::warn!("a request's fields had no effect: {ignored}");
        }
        let (mut requests, output) = match plan {
            Plan::Answer(value) => return Ok(json!([(call, Update::Done(value.into()))]).to_string()),
            Plan::Whole(requests, writer) => (requests, Output::Whole(Some(writer))),
            Plan::Stream(requests, streamer) => (requests, Output::Stream(streamer)),
        };
        let engine = self.engine.as_mut().ok_or_else(|| Failure::new("device", "the model is not loaded"))?;
        sconce_protocols::compile(&self.served.model, &mut requests)
            .map_err(|error| fields.names.apply(error))?;
        let (job, opening) = Job::start(engine, requests, output, fields.names)?;
        self.jobs.insert(call, job);
        Ok(json!(opening.iter().map(|update| (call, update)).collect::<Vec<_>>()).to_string())
    }

    /// Ends a call, which hears nothing more.
    pub fn cancel(&mut self, call: u32) {
        if let (Some(job), Some(engine)) = (self.jobs.remove(&call), &mut self.engine) {
            job.cancel(engine);
        }
    }

    /// Whether there is nothing to step.
    #[wasm_bindgen(getter)]
    pub fn idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Runs one batch. If the device fails, so does every call, and the model must be loaded again.
    pub async fn step(&mut self) -> String {
        let mut updates = vec![];
        let Some(engine) = &mut self.engine else { return "[]".into() };
        match engine.step().await {
            Ok(events) => events.into_iter().for_each(|event| updates.extend(self.deliver(event))),
            Err(error) => {
                let failure = Failure::from(error);
                let calls = std::mem::take(&mut self.jobs).into_keys();
                updates.extend(calls.map(|call| (call, Update::Error(failure.clone()))));
                self.engine = None;
            }
        }
        json!(updates).to_string()
    }
}

impl Session {
    fn deliver(&mut self, event: sconce::Event) -> Vec<(u32, Update)> {
        let request = request_of(&event);
        let owner = self.jobs.iter_mut().find_map(|(&call, job)| Some((call, job.choice_of(request?)?, job)));
        let Some((call, choice, job)) = owner else { return vec![] };
        let updates = job.advance(choice, event);
        if matches!(updates.last(), Some(Update::Done(_) | Update::Error(_))) {
            self.cancel(call);
        }
        updates.into_iter().map(|update| (call, update)).collect()
    }
}
