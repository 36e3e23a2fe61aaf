//! Picking a device by name.

use std::str::FromStr;

use super::{Device, cpu, reference, wgpu};
use crate::error::{Error, Result, error};

/// Where a model runs. Parses from `auto`, `cpu`, `gpu`, `gpu:N` and `reference`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The best GPU, or the CPU where there is none or only a software adapter.
    #[default]
    Auto,
    /// The CPU back end.
    Cpu,
    /// The adapter of this rank, best first. It may be a software adapter.
    Gpu(usize),
    /// The slow, plain definition of every op, to check the others against.
    Reference,
}

impl DeviceChoice {
    pub(crate) async fn open(self, threads: Option<usize>) -> Result<Box<dyn Device>> {
        Ok(match self {
            Self::Auto => match wgpu::Gpu::open_hardware().await {
                Some(gpu) => Box::new(gpu),
                None => cpu::open(threads),
            },
            Self::Cpu => cpu::open(threads),
            Self::Gpu(rank) => Box::new(wgpu::Gpu::open(rank, wgpu::Restrictions::default()).await?),
            Self::Reference => Box::new(reference::Reference),
        })
    }
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            // llama.cpp calls its CPU back end `none`.
            "cpu" | "none" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu(0)),
            "reference" => Ok(Self::Reference),
            "cuda" => Err(error!(
                Unsupported,
                "this build has no CUDA back end. Use `gpu`, which runs on NVIDIA cards too"
            )),
            other => other.strip_prefix("gpu:").and_then(|rank| rank.parse().ok()).map(Self::Gpu).ok_or_else(
                || {
                    error!(
                        InvalidRequest,
                        "`{name}` is not a device. Choose auto, cpu, gpu, gpu:N or reference"
                    )
                },
            ),
        }
    }
}
