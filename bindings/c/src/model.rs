//! A loaded model. Requests are read by the server's code, so that both mean the same by every field.

use std::ffi::CString;
use std::path::PathBuf;

use sconce::{
    Adapter, ClusterKey, EncodeOptions, EngineOptions, Model, ModelOptions, Projector, RequestGroup,
    replace_lone_surrogates,
};
use sconce_protocols::fields::{Refusal, typed};
use sconce_protocols::{Plan, Protocol, Served};
use serde::Deserialize;

use crate::abi::utf8;
use crate::engine::EngineThread;
use crate::error::{Result, SconceError, c_text};
use crate::stream::SconceStream;

/// A model on its device.
pub struct SconceModel {
    pub(crate) device: CString,
    served: Served,
    engine: EngineThread,
}

/// The options of `sconce_model_load`.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    device: Option<String>,
    threads: Option<usize>,
    context: Option<usize>,
    parallel: Option<usize>,
    gpu_layers: Option<usize>,
    deterministic: bool,
    quantization: Option<String>,
    chat_template: Option<String>,
    ignore_unknown_settings: bool,
    mmproj: Option<PathBuf>,
    image_max_tokens: Option<usize>,
    lora: Vec<AdapterSettings>,
    draft_model: Option<PathBuf>,
    tensor_split: Vec<f32>,
    workers: Vec<String>,
    cluster_key: String,
    quiet: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AdapterSettings {
    path: PathBuf,
    scale: Option<f32>,
}

impl Settings {
    fn model(&self) -> Result<ModelOptions> {
        let mut options = ModelOptions::default();
        options.quantization = self.quantization.as_deref().map(str::parse).transpose()?;
        options.chat_template.clone_from(&self.chat_template);
        options.ignore_unknown_settings = self.ignore_unknown_settings;
        options.projector = self.mmproj.clone().map_or(Projector::Auto, Projector::File);
        options.image_tokens = self.image_max_tokens;
        for AdapterSettings { path, scale } in &self.lora {
            let mut adapter = Adapter::new(path);
            adapter.scale = scale.unwrap_or(adapter.scale);
            options.adapters.push(adapter);
        }
        Ok(options)
    }

    fn engine(self) -> Result<EngineOptions> {
        let mut options = EngineOptions::default();
        let devices = self.device.as_deref().unwrap_or("auto").split(',').map(str::parse);
        options.more_devices = devices.collect::<sconce::Result<_>>()?;
        options.device = options.more_devices.remove(0);
        options.threads = self.threads;
        options.context = self.context;
        options.gpu_layers = self.gpu_layers;
        options.sequences = self.parallel.unwrap_or(1);
        options.deterministic = self.deterministic;
        options.draft_model =
            self.draft_model.map(|path| Model::open(path, &ModelOptions::default())).transpose()?;
        options.tensor_split = self.tensor_split;
        options.workers = self.workers;
        options.cluster_key = ClusterKey::new(&self.cluster_key);
        Ok(options)
    }
}

impl SconceModel {
    pub(crate) fn load(path: &str, options: &str) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(&replace_lone_surrogates(options.as_bytes()))
            .map_err(|cause| SconceError::invalid(format!("`options` is not JSON: {cause}")))?;
        let settings: Settings = typed("options", &json)?;
        let model = Model::open(path, &settings.model()?)?;
        let quiet = settings.quiet;
        let mut options = settings.engine()?;
        let (engine, loaded) = EngineThread::start(model.clone(), options.clone(), quiet)?;
        options.context = Some(loaded.context);
        let served = Served::new(model, String::new(), options);
        Ok(Self { device: c_text(loaded.device), served, engine })
    }

    pub(crate) fn tokenize(&self, text: &[u8], add_bos: bool, parse_special: bool) -> Result<Vec<u32>> {
        let mut options = EncodeOptions::default();
        options.add_bos = add_bos;
        options.parse_special = parse_special;
        Ok(self.served.model.tokenizer()?.encode(utf8(text, "text")?, &options)?)
    }

    pub(crate) fn detokenize(&self, ids: &[u32]) -> Result<String> {
        Ok(self.served.model.tokenizer()?.decode(ids)?)
    }

    pub(crate) fn chat(&self, request: &str) -> Result<SconceStream> {
        self.start(Protocol::CHAT, request)
    }

    pub(crate) fn complete(&self, request: &str) -> Result<SconceStream> {
        self.start(Protocol::COMPLETIONS, request)
    }

    pub(crate) fn embed(&self, request: &str) -> Result<SconceStream> {
        let refusals = [("encoding_format", &[r#""float""#][..], "Embeddings come as floats")];
        self.engine.submit(self.requests(Protocol::EMBEDDINGS, request, &refusals)?)
    }

    pub(crate) fn rerank(&self, request: &str) -> Result<SconceStream> {
        const ONLY_SCORES: &str = "Every document's score comes in the request's order, without its text";
        let refusals: [Refusal; 3] = [
            ("top_n", &[], ONLY_SCORES),
            ("return_documents", &["false"], ONLY_SCORES),
            ("return_text", &["false"], ONLY_SCORES),
        ];
        self.engine.submit(self.requests(Protocol::RERANK, request, &refusals)?)
    }

    fn start(&self, protocol: Protocol, json: &str) -> Result<SconceStream> {
        const OWN_LOGPROB: &str = "Each token comes with its own log-probability, and no others";
        let refusals: [Refusal; 3] = [
            ("echo", &["false"], "A stream has the reply's tokens only"),
            ("logprobs", &["false", "true", "0"], OWN_LOGPROB),
            ("top_logprobs", &["0"], OWN_LOGPROB),
        ];
        let mut requests = self.requests(protocol, json, &refusals)?;
        if requests.prompts().len() > 1 {
            return Err(SconceError::invalid("a stream has one reply. Start one for each prompt and choice"));
        }
        // Here, so that the other streams go on meanwhile.
        requests.compile(&self.served.model)?;
        self.engine.submit(requests)
    }

    /// A field that would have no effect is an error, so that a misspelled option cannot go unnoticed.
    fn requests(&self, protocol: Protocol, json: &str, refusals: &[Refusal]) -> Result<RequestGroup> {
        let mut fields = protocol.parse(json.as_bytes())?;
        fields.refuse(refusals)?;
        let plan = protocol.plan(&self.served, &mut fields)?;
        if let Some(field) = fields.unknown().next() {
            return Err(SconceError::invalid(format!(
                "`{field}` is no option of this request. Check its spelling"
            )));
        }
        let (Plan::Whole(requests, _) | Plan::Stream(requests, _)) = plan else {
            unreachable!("these protocols all need the engine")
        };
        Ok(requests)
    }
}
