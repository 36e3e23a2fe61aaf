//! The flags behind the library's advice.

use sconce::Remedy;

/// An error with its causes, and then the flags that would help.
pub fn describe(error: &anyhow::Error) -> String {
    let remedies = error.downcast_ref().map_or(&[][..], sconce::Error::remedies);
    let flags: Vec<_> = remedies.iter().copied().filter_map(flag).collect();
    if flags.is_empty() { format!("{error:#}") } else { format!("{error:#} ({})", flags.join(", ")) }
}

fn flag(remedy: Remedy) -> Option<&'static str> {
    Some(match remedy {
        Remedy::Cpu => "--device cpu",
        Remedy::Wgpu => "--device gpu",
        Remedy::Context => "-c",
        Remedy::Batch => "-b, -ub",
        Remedy::Sequences => "-np",
        Remedy::Threads => "-t",
        Remedy::GpuLayers => "-ngl",
        Remedy::GpuMemory => "--gpu-memory",
        Remedy::Memory => "--max-memory",
        Remedy::CpuExperts => "--cpu-moe, --n-cpu-moe",
        Remedy::CacheTypes => "-ctk, -ctv",
        Remedy::TensorSplit => "-ts",
        Remedy::MainDevice => "-mg",
        Remedy::Workers => "--rpc HOST:PORT",
        Remedy::Discoverable => "the workers' --discoverable",
        Remedy::Address => "--host, --port",
        Remedy::WorkerCache => "--cache",
        Remedy::Quantization => "--quant",
        Remedy::Requantize => "--allow-requantize",
        Remedy::IgnoreUnknownSettings => "--ignore-unknown-settings",
        Remedy::PreTokenizer => "--pre-tokenizer NAME",
        Remedy::ChatTemplate => "--chat-template-file",
        Remedy::Projector => "--mmproj",
        Remedy::ImageTokens => "--image-max-tokens",
        Remedy::Adapter => "--lora",
        Remedy::PlainText => "--raw",
        Remedy::TokenIds => "--tokens",
        Remedy::Truncate => "--truncate",
        Remedy::Pooling => "--pooling",
        Remedy::Seed => "--seed",
        Remedy::Depth => "--depth",
        Remedy::BaseModel => "--base",
        Remedy::BasePredictions => "--kl-divergence-base",
        _ => return None,
    })
}
