//! Finding adapters.

use wgpu::{
    Adapter, Backend, Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags, PowerPreference,
    RequestAdapterOptions,
};

use crate::error::{Result, ensure, error};

/// Discrete GPUs first, software last.
pub(super) async fn all() -> Vec<Adapter> {
    let mut descriptor = InstanceDescriptor::new_without_display_handle();
    (descriptor.backends, descriptor.flags) = (Backends::PRIMARY, InstanceFlags::empty());
    let descriptor = descriptor.with_env();
    let backends = descriptor.backends;
    let instance = Instance::new(descriptor);
    let mut adapters = if cfg!(target_family = "wasm") {
        // A browser lists nothing, and left to itself may give the weaker of two GPUs.
        let options = RequestAdapterOptions {
            power_preference: PowerPreference::HighPerformance,
            ..Default::default()
        };
        instance.request_adapter(&options).await.into_iter().collect()
    } else {
        instance.enumerate_adapters(backends).await
    };
    // Windows lists each GPU under both APIs; Vulkan offers more.
    let on_vulkan: Vec<_> =
        adapters.iter().map(Adapter::get_info).filter(|info| info.backend == Backend::Vulkan).collect();
    adapters.retain(|adapter| {
        let info = adapter.get_info();
        info.backend == Backend::Vulkan
            || on_vulkan.iter().all(|twin| (twin.vendor, twin.device) != (info.vendor, info.device))
    });
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    adapters
}

pub(super) async fn ranked(rank: usize) -> Result<Adapter> {
    let adapters = all().await;
    ensure!(
        !(adapters.is_empty() && cfg!(target_family = "wasm")),
        Device,
        "this browser offers no WebGPU. Use a current one with hardware acceleration on, or run a small model on the CPU"
    );
    if adapters.is_empty() {
        return Err(error!(
            Device,
            "no GPU adapter was found. Install your GPU's driver (on Linux also the Vulkan loader, libvulkan), or use --device cpu"
        ));
    }
    adapters.get(rank).cloned().ok_or_else(|| {
        let list = adapters
            .iter()
            .enumerate()
            .map(|(rank, adapter)| format!("gpu:{rank} ({})", adapter.get_info().name));
        error!(
            Device,
            "there is no adapter gpu:{rank}. Choose one of {}",
            list.collect::<Vec<_>>().join(", ")
        )
    })
}

/// A browser's adapter gives one device only.
pub(super) async fn again(adapter: &Adapter) -> Result<Adapter> {
    if cfg!(target_family = "wasm") { ranked(0).await } else { Ok(adapter.clone()) }
}

/// With a name also where a browser hides it.
pub(super) fn info(adapter: &Adapter) -> wgpu::AdapterInfo {
    let info = adapter.get_info();
    if info.name.is_empty() { wgpu::AdapterInfo { name: "the browser's GPU".into(), ..info } } else { info }
}
