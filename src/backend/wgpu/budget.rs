//! Asks the driver how much memory is free, which wgpu does not tell.
//!
//! Each function borrows wgpu's own handle, under a guard that keeps it alive, for a query that changes nothing.
#![allow(unsafe_code)]

/// What the adapter can still give this process. A browser does not say.
pub(super) fn free_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    match adapter.get_info().backend {
        #[cfg(any(windows, target_os = "linux", target_os = "android"))]
        wgpu::Backend::Vulkan => on_vulkan(adapter),
        #[cfg(target_vendor = "apple")]
        wgpu::Backend::Metal => on_metal(adapter),
        #[cfg(windows)]
        wgpu::Backend::Dx12 => on_dx12(adapter),
        wgpu::Backend::BrowserWebGpu => None,
        _ => None,
    }
}

#[cfg(any(windows, target_os = "linux", target_os = "android"))]
fn on_vulkan(adapter: &wgpu::Adapter) -> Option<u64> {
    use ash::vk;

    // SAFETY: the handles are only read, and only while this guard keeps them alive.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = raw.shared_instance();
    let capabilities = raw.physical_device_capabilities();
    if instance.instance_api_version().min(capabilities.properties().api_version) < vk::API_VERSION_1_1 {
        return None;
    }
    let has_budgets = capabilities.supports_extension(ash::ext::memory_budget::NAME);
    let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut properties = vk::PhysicalDeviceMemoryProperties2::default();
    if has_budgets {
        properties = properties.push_next(&mut budgets);
    }
    // SAFETY: the device belongs to the instance, both have Vulkan 1.1, which has this call, and the budgets are
    // chained only where the device has their extension.
    unsafe {
        instance
            .raw_instance()
            .get_physical_device_memory_properties2(raw.raw_physical_device(), &mut properties);
    }
    let memory = properties.memory_properties;
    let heaps = memory.memory_heaps_as_slice().iter().enumerate().map(|(index, heap)| {
        let left = budgets.heap_budget[index].saturating_sub(budgets.heap_usage[index]);
        (heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), if has_budgets { left } else { heap.size })
    });
    // An integrated GPU's own heap may be a small part of the memory that it reads equally fast.
    if adapter.get_info().device_type == wgpu::DeviceType::IntegratedGpu {
        return Some(heaps.map(|(_, free)| free).sum());
    }
    heaps.filter_map(|(is_local, free)| is_local.then_some(free)).max()
}

#[cfg(target_vendor = "apple")]
fn on_metal(adapter: &wgpu::Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;

    // SAFETY: the device is only read, and only while this guard keeps it alive.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let device = raw.raw_device();
    let budget = device.recommendedMaxWorkingSetSize();
    (budget > 0).then(|| budget.saturating_sub(device.currentAllocatedSize() as u64))
}

#[cfg(windows)]
fn on_dx12(adapter: &wgpu::Adapter) -> Option<u64> {
    use windows::Win32::Graphics::Dxgi::{DXGI_MEMORY_SEGMENT_GROUP_LOCAL, DXGI_QUERY_VIDEO_MEMORY_INFO};

    // SAFETY: the adapter is only read, and only while this guard keeps it alive.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    // All of an integrated GPU's memory counts as local.
    let mut memory = DXGI_QUERY_VIDEO_MEMORY_INFO::default();
    // SAFETY: every adapter has node 0, and the call writes one such structure.
    unsafe { raw.as_raw().QueryVideoMemoryInfo(0, DXGI_MEMORY_SEGMENT_GROUP_LOCAL, &mut memory) }.ok()?;
    (memory.Budget > 0).then(|| memory.Budget.saturating_sub(memory.CurrentUsage))
}
