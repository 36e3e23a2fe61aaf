//! Asks the driver how much memory is free, which wgpu does not tell.
#![allow(unsafe_code)]

/// What the adapter can still give this process. Only Vulkan says.
#[cfg(any(windows, target_os = "linux", target_os = "android"))]
pub(super) fn free_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    use ash::vk;

    // SAFETY: the handles are only read, and only while this guard keeps them alive.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, capabilities) = (raw.shared_instance(), raw.physical_device_capabilities());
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

#[cfg(not(any(windows, target_os = "linux", target_os = "android")))]
pub(super) fn free_bytes(_: &wgpu::Adapter) -> Option<u64> {
    None
}
