//! Options that several commands share. Where llama.cpp has a value for "as you see fit", it works here too.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sconce::{DeviceChoice, EngineOptions, Model, ModelOptions, Quantization, Sampling};

use crate::hub::{self, Need};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A GGUF file, a Hugging Face folder, or owner/name[:QUANT] on Hugging Face
    #[arg(short, long, default_value = DEFAULT_MODEL)]
    pub model: String,
    /// Quantize while loading: Q8_0, Q6_K, Q5_0, Q4_K, Q4_0, MXFP4, F16, BF16 or F32
    #[arg(long, value_name = "TYPE")]
    quant: Option<Quantization>,
    /// Use this pre-tokenizer in place of the one that a GGUF file names
    #[arg(long, value_name = "NAME")]
    pre_tokenizer: Option<String>,
}

impl ModelArgs {
    pub fn path(&self, need: Need) -> Result<PathBuf> {
        hub::resolve(&self.model, need)
    }

    pub fn options(&self) -> ModelOptions {
        let mut options = ModelOptions::default();
        options.quantization = self.quant;
        options.pre_tokenizer.clone_from(&self.pre_tokenizer);
        options
    }

    pub fn open(&self) -> Result<Model> {
        Ok(Model::open(self.path(Need::Weights)?, &self.options())?)
    }

    /// Such as `model.gguf (llama, Q4_K)`.
    pub fn describe(&self, model: &Model) -> String {
        let path = Path::new(&self.model);
        let name = path
            .file_name()
            .filter(|_| path.exists())
            .map_or(self.model.as_str().into(), |name| name.to_string_lossy());
        format!("{name} ({}, {})", model.architecture(), model.weight_format())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct EngineArgs {
    /// auto, cpu, gpu, gpu:N or reference
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// CPU threads [default: one for each core]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    threads: Option<i64>,
    /// Tokens of context; 0 for the trained length [default: 4096, more if the prompt needs it]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<usize>,
    /// The most tokens in one step
    #[arg(short, long, value_name = "N", default_value_t = 2048)]
    batch_size: usize,
    /// Also the most tokens in one step: the smaller applies (-ub)
    #[arg(long, value_name = "N", default_value_t = 512)]
    ubatch_size: usize,
    /// Layers on the GPU; the others run on the CPU (-ngl) [default: all]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = layer_count)]
    gpu_layers: Option<usize>,
}

fn layer_count(text: &str) -> Result<usize, String> {
    match text {
        "all" | "auto" | "-1" => Ok(usize::MAX),
        _ => text.parse().map_err(|_| "give a number of layers, or `all`".into()),
    }
}

impl EngineArgs {
    pub fn options(&self, model: &Model) -> EngineOptions {
        let mut options = EngineOptions::default();
        options.device = self.device;
        options.threads =
            self.threads.and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0);
        options.context = self.ctx_size.map(|size| if size == 0 { model.context_length() } else { size });
        options.batch_tokens = self.batch_size.min(self.ubatch_size);
        options.gpu_layers = self.gpu_layers;
        options
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (the model's own recommendations replace these defaults)")]
pub struct SamplingArgs {
    /// Temperature; 0 always takes the most likely token [default: 0.8]
    #[arg(long, alias = "temperature", value_name = "T", allow_negative_numbers = true)]
    temp: Option<f32>,
    /// Keep the K most likely tokens; 0 keeps all [default: 40]
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    top_k: Option<i64>,
    /// Keep the most likely tokens that together reach probability P [default: 0.95]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Keep tokens at least P times as likely as the best [default: 0.05]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Make recent tokens less likely; 1 does not [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    repeat_penalty: Option<f32>,
    /// How many tokens count as recent; -1 for all [default: 64]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    repeat_last_n: Option<i64>,
}

impl SamplingArgs {
    pub fn over(&self, mut sampling: Sampling) -> Sampling {
        sampling.temperature = self.temp.unwrap_or(sampling.temperature);
        sampling.top_k = self.top_k.map_or(sampling.top_k, |count| count.try_into().unwrap_or(0));
        sampling.top_p = self.top_p.unwrap_or(sampling.top_p);
        sampling.min_p = self.min_p.unwrap_or(sampling.min_p);
        sampling.repeat_penalty = self.repeat_penalty.unwrap_or(sampling.repeat_penalty);
        sampling.repeat_last_n =
            self.repeat_last_n.map_or(sampling.repeat_last_n, |count| count.try_into().unwrap_or(usize::MAX));
        sampling
    }
}

/// Token ids as `1,2,3`, or as `tokenize` prints them.
#[derive(Clone)]
pub struct TokenIds(pub Vec<u32>);

impl std::str::FromStr for TokenIds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = text.split(|letter: char| "[],".contains(letter) || letter.is_whitespace());
        let parse =
            |word: &str| word.parse().map_err(|_| format!("`{word}` is not a token id. Write ids as 1,2,3"));
        words.filter(|word| !word.is_empty()).map(parse).collect::<Result<_, _>>().map(Self)
    }
}
