//! A loaded model and its calls.

use std::collections::BTreeMap;
use std::time::Duration;

use sconce_protocols::driver::{Delivery, Driver};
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
    driver: Driver,
    jobs: BTreeMap<u32, Job>,
}

#[wasm_bindgen]
impl Session {
    /// Checks the files, and reads no weights. `on_read` gets the length of every read from now on.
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
        let engine = settings.engine(&model)?;
        let served = Served::new(model, alias, engine);
        let driver = Driver::new(served.model.clone(), served.engine.clone());
        Ok(Self { served, driver, jobs: BTreeMap::new() })
    }

    /// Puts the weights on the device, unless they are there. Gives what llama-server's `/props` would.
    pub async fn load(&mut self) -> Result<String> {
        loop {
            let failure = match self.driver.load().await {
                Ok(engine) => {
                    self.served.device = Some(engine.device());
                    self.served.engine.context = Some(engine.context());
                    return Ok(llama::props(&self.served).to_string());
                }
                Err(failure) => failure,
            };
            sleep(self.driver.pause_after(&failure).ok_or(failure)?).await;
        }
    }

    /// Begins a call.
    pub fn submit(&mut self, call: u32, route: &str, body: &str) -> Result<String> {
        let protocol = match route {
            "chat" => Protocol::CHAT,
            "completions" => Protocol::COMPLETIONS,
            "embeddings" => Protocol::EMBEDDINGS,
            "rerank" => Protocol::RERANK,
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
            Plan::Answer(value) | Plan::Load(value) => {
                return Ok(json!([(call, Update::Done(value.into()))]).to_string());
            }
            Plan::Whole(requests, writer) => (requests, Output::Whole(Some(writer))),
            Plan::Stream(requests, streamer) => (requests, Output::Stream(streamer)),
        };
        self.driver.engine().ok_or_else(|| Failure::new("device", "the model is not loaded"))?;
        sconce_protocols::compile(&self.served.model, &mut requests)
            .map_err(|error| fields.names.apply(error))?;
        let (job, opening) = Job::start(&mut self.driver, call, requests, output, fields.names)?;
        self.jobs.insert(call, job);
        Ok(json!(opening.iter().map(|update| (call, update)).collect::<Vec<_>>()).to_string())
    }

    /// Ends a call, which gets nothing more.
    pub fn cancel(&mut self, call: u32) {
        self.jobs.remove(&call);
        self.driver.cancel(call.into());
    }

    /// Whether there is nothing to step.
    #[wasm_bindgen(getter)]
    pub fn idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Runs one batch. If the device fails, so does every call, and the model must be loaded again.
    pub async fn step(&mut self) -> String {
        let mut updates = vec![];
        match self.driver.step().await {
            Ok(deliveries) => {
                deliveries.into_iter().for_each(|delivery| updates.extend(self.deliver(delivery)))
            }
            Err(failure) => {
                let failure = Failure::from(failure);
                let calls = std::mem::take(&mut self.jobs).into_keys();
                updates.extend(calls.map(|call| (call, Update::Error(failure.clone()))));
            }
        }
        json!(updates).to_string()
    }
}

impl Session {
    fn deliver(&mut self, Delivery { call, choice, event, .. }: Delivery) -> Vec<(u32, Update)> {
        let call = call as u32;
        let Some(job) = self.jobs.get_mut(&call) else { return vec![] };
        let updates = job.advance(choice, event);
        if matches!(updates.last(), Some(Update::Done(_) | Update::Error(_))) {
            self.cancel(call);
        }
        updates.into_iter().map(|update| (call, update)).collect()
    }
}

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &js_sys::Function, milliseconds: f64);
}

async fn sleep(pause: Duration) {
    let timer = js_sys::Promise::new(&mut |resolve, _| set_timeout(&resolve, pause.as_secs_f64() * 1e3));
    _ = wasm_bindgen_futures::JsFuture::from(timer).await;
}
