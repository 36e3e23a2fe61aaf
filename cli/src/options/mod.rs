//! Options that several commands share. Where llama.cpp has a value for "as you see fit", it works here too.

mod adapters;
mod corpus;
mod devices;
mod draft;
mod keys;
mod model;
mod reply;
mod sampling;
mod synthetic;
mod system;

use anyhow::Result;
use sconce::{CacheType, EngineOptions, Model};

pub use self::adapters::{AdapterArgs, adapters_in};
pub use self::corpus::CorpusArgs;
use self::devices::DeviceArgs;
#[cfg(feature = "cluster")]
pub use self::devices::cluster_key;
pub use self::draft::DraftArgs;
pub use self::keys::KeyArgs;
pub use self::model::{ModelArgs, NamedModelArgs, OpeningArgs, open_at, open_other};
pub use self::reply::ReplyArgs;
pub use self::sampling::SamplingArgs;
pub use self::synthetic::SyntheticArgs;
pub use self::system::SystemArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct EngineArgs {
    #[command(flatten)]
    devices: DeviceArgs,
    /// CPU threads [default: one for each core]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    threads: Option<i64>,
    /// Tokens of context; 0 for the trained length [default: in serve and chat, that or what fits; else 4096, more for a long prompt]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<usize>,
    /// The most tokens in one step
    #[arg(short, long, value_name = "N", default_value_t = 2048)]
    batch_size: usize,
    /// Also the most tokens in one step: the smaller applies (-ub)
    #[arg(long, value_name = "N", default_value_t = 512)]
    ubatch_size: usize,
    /// Layers on the GPU; the others run on the CPU (-ngl) [default: as many as fit]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = layer_count)]
    gpu_layers: Option<i64>,
    /// The most GPU memory to use, such as 6G or 512M [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = byte_count)]
    gpu_memory: Option<u64>,
    /// Keep the experts of a mixture on the CPU (-cmoe)
    #[arg(long)]
    cpu_moe: bool,
    /// Keep the experts of the first N layers on the CPU (-ncmoe) [default: as few as make the model fit]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = expert_layer_count)]
    n_cpu_moe: Option<usize>,
    /// Run those experts on the CPU for long prompts too, which saves a second copy of them in its memory
    #[arg(long)]
    no_op_offload: bool,
    /// Give the same reply whatever else is in the batch or the cache, at some cost in speed
    #[arg(long)]
    deterministic: bool,
    /// Keep a GPU from starting on the next token early, which changes no reply
    #[arg(long)]
    no_overlap: bool,
    /// MiB of host memory for earlier prompts; 0 for none, -1 for no limit [default: 512]
    #[arg(long, value_name = "MIB", allow_negative_numbers = true)]
    cache_ram: Option<i64>,
    /// How keys are stored: f16 or q8_0 (-ctk)
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = cache_type)]
    cache_type_k: CacheType,
    /// How values are stored: f16 or q8_0 (-ctv)
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = cache_type)]
    cache_type_v: CacheType,
}

/// llama.cpp's other types get the nearest of ours.
fn cache_type(name: &str) -> sconce::Result<CacheType> {
    let nearest = match name.to_ascii_lowercase().as_str() {
        "f32" | "bf16" => "f16",
        "q4_0" | "q4_1" | "q5_0" | "q5_1" | "iq4_nl" => "q8_0",
        _ => return name.parse(),
    };
    crate::output::note(format_args!("there is no KV cache of type {name}, so it is {nearest}"));
    nearest.parse()
}

/// 0 or less leaves it to the library.
pub fn thread_count(given: Option<i64>) -> Option<usize> {
    given.and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0)
}

/// Negative for as many as fit.
fn layer_count(text: &str) -> Result<i64, String> {
    match text {
        "auto" | "-1" => Ok(-1),
        "all" => Ok(i32::MAX.into()),
        _ => {
            text.parse::<u32>().map(i64::from).map_err(|_| "give a number of layers, `all` or `auto`".into())
        }
    }
}

fn expert_layer_count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| "give a number of layers, or use --cpu-moe for all of them".into())
}

pub fn byte_count(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" | "KIB" => Some(10),
        "" | "M" | "MB" | "MIB" => Some(20),
        "G" | "GB" | "GIB" => Some(30),
        _ => None,
    };
    let size = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).zip(shift);
    size.map(|(number, shift)| (number * 2f64.powi(shift)) as u64)
        .ok_or("give a size such as 6G or 512M".into())
}

impl EngineArgs {
    pub fn options(&self, model: &Model) -> EngineOptions {
        let mut options = EngineOptions::default();
        self.devices.apply(&mut options);
        options.threads = thread_count(self.threads);
        options.context = self.ctx_size.map(|size| if size == 0 { model.context_length() } else { size });
        options.batch_tokens = self.batch_size.min(self.ubatch_size);
        options.gpu_layers = self.gpu_layers.and_then(|count| count.try_into().ok());
        options.gpu_memory = self.gpu_memory;
        options.cpu_experts = self.cpu_moe;
        options.cpu_expert_layers = self.n_cpu_moe;
        options.stream_experts = !self.no_op_offload;
        options.deterministic = self.deterministic;
        options.overlap = !self.no_overlap;
        options.key_type = self.cache_type_k;
        options.value_type = self.cache_type_v;
        if let Some(size) = self.cache_ram {
            options.cache_bytes = u64::try_from(size).map_or(u64::MAX, |size| size.saturating_mul(1 << 20));
        }
        options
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
