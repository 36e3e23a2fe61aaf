//! The host's processors and memory.

use bytemuck::Zeroable;

use crate::error::{Error, Remedy, Result, error, human_bytes};
use crate::graph::Memory;

const REMEDY: &str = "Use a smaller context, a smaller model, or fewer bits a weight";

/// One for each physical core that this process may use: two threads on a core share its vector units.
pub(super) fn default_threads() -> usize {
    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    sysinfo::System::physical_core_count().map_or(usable, |cores| cores.clamp(1, usable))
}

/// Refuses a load that the system would end later by killing the process.
pub(super) fn ensure_fits(needed: Memory) -> Result<()> {
    match available_memory() {
        Some(available) if needed.total() > available => Err(too_little_host_memory(needed, available)),
        _ => Ok(()),
    }
}

pub(crate) fn available_memory() -> Option<u64> {
    if cfg!(target_family = "wasm") {
        // The weights are one allocation, and none can be larger.
        return Some(isize::MAX as u64);
    }
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // macOS compresses and swaps on demand, so what it reports as available says little.
    let free = if cfg!(target_os = "macos") { system.total_memory() } else { system.available_memory() };
    let container =
        system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    (free > 0).then(|| free.min(container) + system.free_swap())
}

pub(super) fn too_little_host_memory(needed: Memory, available: u64) -> Error {
    too_little_memory(needed, &format!("only {} is available", human_bytes(available)))
}

/// `finding` is about a GPU.
pub(super) fn too_little_gpu_memory(needed: Memory, finding: &str) -> Error {
    too_little_memory(needed, &format!("{finding} (some layers can stay on the CPU)")).with_remedies([
        Remedy::GpuLayers,
        Remedy::Context,
        Remedy::Quantization,
    ])
}

fn too_little_memory(needed: Memory, finding: &str) -> Error {
    error!(OutOfMemory[Context, Quantization], "not enough memory: the model needs {needed}, but {finding}. {REMEDY}")
}

pub(super) fn allocation_failed(bytes: u64) -> Error {
    error!(OutOfMemory[Context, Quantization], "not enough memory: the system refused {} more. {REMEDY}", human_bytes(bytes))
}

/// Zeros that take up no memory until they are written.
pub(super) fn zeros<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(length).map_err(|()| allocation_failed(length as u64 * size_of::<T>() as u64))
}

/// Gives the allocator's free memory back to the system when it is dropped. glibc would keep much of it.
pub(crate) struct Trim;

impl Drop for Trim {
    fn drop(&mut self) {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        {
            // SAFETY: this is glibc's signature, and the call touches only memory that is free.
            #[allow(unsafe_code)]
            unsafe extern "C" {
                safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
            }
            malloc_trim(0);
        }
    }
}
