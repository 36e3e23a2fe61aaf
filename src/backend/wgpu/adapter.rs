//! Finding adapters.

use std::sync::Once;

use wgpu::{
    Adapter, AdapterInfo, Backend, Backends, DeviceType, Features, Instance, InstanceDescriptor,
    InstanceFlags, PowerPreference, RequestAdapterOptions,
};

use crate::error::{Result, ensure, error};

/// Each card once: discrete GPUs first, software last.
pub(super) async fn all() -> Vec<Adapter> {
    let mut descriptor = InstanceDescriptor::new_without_display_handle();
    descriptor.backends = Backends::PRIMARY;
    descriptor.flags = InstanceFlags::empty();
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
    let listed: Vec<_> = adapters.iter().map(Adapter::get_info).collect();
    let mut repeats = repeats(&listed);
    adapters.retain(|_| repeats.next() == Some(false));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    adapters
}

/// For each adapter, whether another stands for the same card and is better.
fn repeats(adapters: &[AdapterInfo]) -> impl Iterator<Item = bool> {
    adapters.iter().enumerate().map(|(index, adapter)| {
        adapters.iter().enumerate().any(|(other_index, other)| {
            let order = driver_rank(other).cmp(&driver_rank(adapter));
            (other.vendor, other.device) == (adapter.vendor, adapter.device)
                && match (address(other), address(adapter)) {
                    // One driver can be installed twice.
                    (Some(left), Some(right)) => left == right && order.then(other_index.cmp(&index)).is_lt(),
                    // A driver that lists one card of a model lists them all.
                    _ => order.is_lt(),
                }
        })
    })
}

/// On DX12, wgpu gives every card of a model the address of the first. Nor would a LUID do, since a virtual
/// display adds one for the same card.
fn address(adapter: &AdapterInfo) -> Option<&str> {
    Some(&*adapter.device_pci_bus_id)
        .filter(|address| adapter.backend == Backend::Vulkan && !address.is_empty())
}

/// Lower is better.
fn driver_rank(adapter: &AdapterInfo) -> u8 {
    match (adapter.backend, &*adapter.driver) {
        // Vulkan on top of DX12.
        (Backend::Vulkan, "Dozen") => 3,
        // It has no cooperative matrices.
        (Backend::Dx12, _) => 2,
        // Second to NVIDIA's own driver, and to RADV.
        (Backend::Vulkan, "NVK" | "AMD open-source driver" | "AMD proprietary driver") => 1,
        _ => 0,
    }
}

/// Whether shaders go through DX12's old compiler, which has no subgroups, f16 or integer dot products.
pub(super) fn uses_fxc(adapter: &Adapter) -> bool {
    // wgpu does not say which it found, but offers these only with DXC.
    adapter.get_info().backend == Backend::Dx12
        && !adapter.features().intersects(Features::SUBGROUP | Features::SHADER_F16 | Features::SHADER_INT64)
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
            Device[Cpu],
            "no GPU adapter was found. Install your GPU's driver (on Linux also the Vulkan loader, libvulkan), or use the CPU"
        ));
    }
    let adapter = adapters.get(rank).cloned().ok_or_else(|| {
        let list = adapters
            .iter()
            .enumerate()
            .map(|(rank, adapter)| format!("gpu:{rank} ({})", adapter.get_info().name));
        error!(
            Device,
            "there is no adapter gpu:{rank}. Choose one of {}",
            list.collect::<Vec<_>>().join(", ")
        )
    })?;
    // Windows always lists a software adapter, which `auto` looks at and turns down.
    if uses_fxc(&adapter) && adapter.get_info().device_type != DeviceType::Cpu {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "DX12 found no dxcompiler.dll, so only the slow baseline kernels can run. Put that file beside the program, or build with the `static-dxc` feature"
            );
        });
    }
    Ok(adapter)
}

/// A browser's adapter gives one device only.
pub(super) async fn again(adapter: &Adapter) -> Result<Adapter> {
    if cfg!(target_family = "wasm") { ranked(0).await } else { Ok(adapter.clone()) }
}

/// With a name also where a browser hides it.
pub(super) fn info(adapter: &Adapter) -> AdapterInfo {
    let info = adapter.get_info();
    if info.name.is_empty() { AdapterInfo { name: "the browser's GPU".into(), ..info } } else { info }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The positions that stay, of adapters given as a model, a driver and a PCI address.
    fn kept(adapters: &[(u32, &str, &str)]) -> Vec<usize> {
        let info = |&(device, driver, address): &(u32, &str, &str)| {
            let backend = match driver {
                "DX12" => Backend::Dx12,
                "Metal" => Backend::Metal,
                _ => Backend::Vulkan,
            };
            AdapterInfo {
                device,
                driver: driver.into(),
                device_pci_bus_id: address.into(),
                ..AdapterInfo::new(DeviceType::DiscreteGpu, backend)
            }
        };
        let adapters: Vec<_> = adapters.iter().map(info).collect();
        repeats(&adapters).enumerate().filter_map(|(index, repeats)| (!repeats).then_some(index)).collect()
    }

    #[test]
    fn a_card_is_listed_once_under_its_best_driver() {
        assert_eq!(kept(&[(1, "AMD open-source driver", "a"), (1, "radv", "a")]), [1]);
        assert_eq!(kept(&[(1, "NVIDIA", "a"), (1, "NVK", "a")]), [0]);
        assert_eq!(kept(&[(1, "NVIDIA", "a"), (1, "NVIDIA", "a")]), [0]);
        assert_eq!(kept(&[(1, "DX12", "b"), (1, "Dozen", ""), (1, "AMD proprietary driver", "a")]), [2]);
        assert_eq!(kept(&[(1, "Dozen", ""), (1, "DX12", "a")]), [1]);
    }

    #[test]
    fn identical_cards_stay_apart() {
        assert_eq!(
            kept(&[(1, "NVIDIA", "a"), (1, "NVIDIA", "b"), (1, "DX12", "a"), (1, "DX12", "a")]),
            [0, 1]
        );
        assert_eq!(kept(&[(1, "NVK", "a"), (1, "NVIDIA", "b")]), [0, 1]);
        assert_eq!(kept(&[(1, "DX12", "a"), (1, "DX12", "a")]), [0, 1]);
        assert_eq!(kept(&[(1, "NVIDIA", ""), (1, "NVIDIA", "")]), [0, 1]);
        assert_eq!(kept(&[(0, "Metal", ""), (0, "Metal", "")]), [0, 1]);
    }

    #[test]
    fn a_card_that_only_a_lesser_driver_has_stays() {
        assert_eq!(kept(&[(1, "NVIDIA", "a"), (1, "DX12", "a"), (2, "DX12", "b")]), [0, 2]);
    }
}
