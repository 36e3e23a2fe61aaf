//! Picking a device by name.

use std::str::FromStr;

use super::{Device, cpu, reference, wgpu};
use crate::error::{Error, Result, error};

/// Where a model runs. Parses from `auto`, `cpu`, `gpu`, `gpu:N`, `cuda`, `cuda:N` and `reference`, and from
/// llama.cpp's names, such as `Vulkan0`, `MTL0` and `CUDA0`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The best GPU, or the CPU where there is none or only a software adapter.
    #[default]
    Auto,
    /// The CPU back end.
    Cpu,
    /// The adapter of this rank, best first. It may be a software adapter.
    Gpu(usize),
    /// The NVIDIA GPU of this number, through CUDA. Needs the `cuda` feature. [`Self::Auto`] never chooses it.
    Cuda(usize),
    /// The slow, plain definition of every op, to check the others against.
    Reference,
}

impl DeviceChoice {
    pub(crate) async fn open(self, threads: Option<usize>) -> Result<Box<dyn Device>> {
        Ok(match self {
            Self::Auto => match wgpu::Gpu::open_hardware().await? {
                Some(gpu) => Box::new(gpu),
                None => cpu::open(threads),
            },
            Self::Cpu => cpu::open(threads),
            Self::Gpu(rank) => Box::new(wgpu::Gpu::open(rank, wgpu::Restrictions::default()).await?),
            Self::Cuda(number) => open_cuda(number)?,
            Self::Reference => Box::new(reference::Reference::default()),
        })
    }
}

#[cfg(feature = "cuda")]
fn open_cuda(number: usize) -> Result<Box<dyn Device>> {
    Ok(Box::new(super::cuda::Cuda::open(number)?))
}

#[cfg(not(feature = "cuda"))]
fn open_cuda(_: usize) -> Result<Box<dyn Device>> {
    Err(error!(
        Unsupported,
        "this build has no CUDA back end. Build it with the `cuda` feature, or use `gpu`, which runs on NVIDIA cards too"
    ))
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lowered = name.to_ascii_lowercase();
        // llama.cpp writes no colon.
        let parts =
            lowered.split_once(':').or_else(|| Some(lowered.split_at(lowered.find(char::is_numeric)?)));
        let (kind, number) = parts.map_or((&*lowered, None), |(kind, number)| (kind, Some(number)));
        match (kind, number.map_or(Ok(0), str::parse)) {
            ("gpu" | "vulkan" | "mtl" | "metal", Ok(rank)) => Ok(Self::Gpu(rank)),
            ("cuda", Ok(number)) => Ok(Self::Cuda(number)),
            ("auto", _) if number.is_none() => Ok(Self::Auto),
            // llama.cpp calls its CPU back end `none`.
            ("cpu" | "none", _) if number.is_none() => Ok(Self::Cpu),
            ("reference", _) if number.is_none() => Ok(Self::Reference),
            _ => Err(error!(
                InvalidRequest,
                "`{name}` is not a device. Choose auto, cpu, gpu, gpu:N, cuda, cuda:N or reference"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::DeviceChoice::{self, Cpu, Cuda, Gpu};

    #[test]
    fn llama_cpps_names_are_devices() {
        let names = ["Vulkan0", "Vulkan12", "MTL0", "Metal", "CUDA1", "CPU", "gpu:1"];
        let devices = names.map(|name| name.parse::<DeviceChoice>().unwrap());
        assert_eq!(devices, [Gpu(0), Gpu(12), Gpu(0), Gpu(0), Cuda(1), Cpu, Gpu(1)]);
        for name in ["0", "cpu0", "Vulkan0x", "RPC0", ""] {
            assert!(name.parse::<DeviceChoice>().is_err(), "{name}");
        }
    }
}
