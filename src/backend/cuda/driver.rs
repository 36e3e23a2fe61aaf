//! NVIDIA's driver: one card, with one stream on which all work is queued in order.
//!
//! Safety: copies are checked against the buffer's size, and host memory is borrowed until the driver has finished
//! with it. Kernels get device addresses alone, so a wrong launch can spoil results but not this process's memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags, CUresult, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaGraph, CudaModule, CudaStream, DriverError, result,
};
use cudarc::nvrtc::Ptx;

use crate::error::{Error, Result, ensure, error};

/// Turing, the first with `ldmatrix`.
const LEAST_ARCHITECTURE: i32 = 75;
const LEAST_DRIVER: i32 = 12_000;
const REMEDY: &str = "or use the GPU without CUDA";

fn failed(DriverError(code): DriverError) -> Error {
    match code {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            error!(OutOfMemory[Context], "the GPU has too little memory. Use a smaller context")
        }
        _ => error!(Device[Wgpu], "CUDA failed with {code:?}. Update NVIDIA's driver, {REMEDY}"),
    }
}

pub(super) struct Card {
    stream: Arc<CudaStream>,
    pub name: String,
    /// 80 for sm_80.
    pub architecture: i32,
    pub multiprocessors: usize,
    driver: i32,
}

impl Card {
    pub fn open(number: usize) -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, which is trusted as any driver is.
        let is_present = unsafe { sys::is_culib_present() };
        ensure!(
            is_present,
            Device[Wgpu],
            "CUDA is missing: NVIDIA's driver (libcuda) is not installed. Install it, {REMEDY}"
        );
        let mut driver = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut driver) }.result().map_err(failed)?;
        ensure!(
            driver >= LEAST_DRIVER,
            Device[Wgpu],
            "NVIDIA's driver is older than CUDA 12. Install version 525 or later, {REMEDY}"
        );
        let count = match CudaContext::device_count() {
            Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
            count => count.map_err(failed)? as usize,
        };
        ensure!(
            count > 0,
            Device[Wgpu],
            "CUDA is missing: the driver finds no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, {REMEDY}"
        );
        ensure!(number < count, Device, "there is no cuda:{number}. The last is cuda:{}", count - 1);

        let context = CudaContext::new(number).map_err(failed)?;
        let name = context.name().map_err(failed)?;
        let (major, minor) = context.compute_capability().map_err(failed)?;
        let architecture = 10 * major + minor;
        ensure!(
            architecture >= LEAST_ARCHITECTURE,
            Unsupported[Wgpu],
            "{name} is sm_{architecture}, and the CUDA kernels need sm_{LEAST_ARCHITECTURE} or later. Use the GPU without CUDA"
        );
        let multiprocessors = context
            .attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
            .map_err(failed)? as usize;
        Ok(Self {
            stream: context.new_stream().map_err(failed)?,
            name,
            architecture,
            multiprocessors,
            driver,
        })
    }

    pub fn number(&self) -> usize {
        self.stream.context().ordinal()
    }

    pub fn driver_version(&self) -> String {
        format!("{}.{}", self.driver / 1000, self.driver % 1000 / 10)
    }

    pub fn free_bytes(&self) -> Option<u64> {
        self.stream.context().mem_get_info().ok().map(|(free, _)| free as u64)
    }

    /// Its contents are undefined.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.stream.context().bind_to_thread().map_err(failed)?;
        // SAFETY: the memory is the device's, and any bytes in it make valid `Pod`s.
        let address = unsafe { result::malloc_sync(bytes.max(1)) }.map_err(failed)?;
        Ok(Buffer { stream: self.stream.clone(), address, bytes })
    }

    /// `image` is what NVRTC gave.
    pub fn load(&self, image: Vec<u8>) -> Result<Module> {
        self.stream.context().load_module(Ptx::from_binary(image)).map(Module).map_err(failed)
    }

    pub fn launch(&self, kernel: &Kernel, grid: [usize; 3], threads: usize, fields: &[u64]) -> Result<()> {
        // The driver's tags for a buffer of arguments, and for its size.
        let [buffer_tag, size_tag] = [1, 2].map(ptr::without_provenance_mut::<c_void>);
        self.stream.context().bind_to_thread().map_err(failed)?;
        let mut size = size_of_val(fields);
        let mut extra = [
            buffer_tag,
            fields.as_ptr().cast_mut().cast(),
            size_tag,
            (&raw mut size).cast(),
            ptr::null_mut(),
        ];
        let [x, y, z] = grid.map(|blocks| u32::try_from(blocks).unwrap_or(u32::MAX));
        let function = kernel.0.cu_function();
        let stream = self.stream.cu_stream();
        // SAFETY: the driver copies `size` bytes of arguments before it returns.
        unsafe {
            sys::cuLaunchKernel(
                function,
                x,
                y,
                z,
                threads as u32,
                1,
                1,
                0,
                stream,
                ptr::null_mut(),
                extra.as_mut_ptr(),
            )
        }
        .result()
        .map_err(failed)
    }

    /// Records what `launch` queues, instead of running it.
    pub fn capture(&self, launch: impl FnOnce() -> Result<()>) -> Result<Recording> {
        self.stream
            .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
            .map_err(failed)?;
        let launched = launch();
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        launched.and(graph.map(Recording).map_err(failed))
    }

    /// The moment at which the work queued so far is done.
    pub fn mark(&self) -> Result<Mark> {
        self.stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).map(Mark).map_err(failed)
    }

    pub fn wait(&self) -> Result<()> {
        self.stream.synchronize().map_err(failed)
    }
}

pub(super) struct Module(Arc<CudaModule>);

#[derive(Clone)]
pub(super) struct Kernel(CudaFunction);

impl Module {
    pub fn kernel(&self, entry: &str) -> Result<Kernel> {
        self.0.load_function(entry).map(Kernel).map_err(failed)
    }
}

pub(super) struct Recording(Option<CudaGraph>);

impl Recording {
    pub fn replay(&self) -> Result<()> {
        self.0.iter().try_for_each(CudaGraph::launch).map_err(failed)
    }
}

pub(super) struct Mark(CudaEvent);

impl Mark {
    pub fn until(&self, later: &Self) -> Result<std::time::Duration> {
        let milliseconds = self.0.elapsed_ms(&later.0).map_err(failed)?;
        Ok(std::time::Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

/// A place in the device's memory. The default is null.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pointer(pub u64);

pub(super) struct Buffer {
    stream: Arc<CudaStream>,
    address: u64,
    bytes: usize,
}

impl Buffer {
    pub fn at(&self, offset: usize) -> Pointer {
        Pointer(self.address + offset as u64)
    }

    fn enter<T>(&self, offset: usize, values: &[T]) -> Result<u64> {
        let end = offset + size_of_val(values);
        ensure!(
            end <= self.bytes,
            Device[Wgpu],
            "a copy ends at byte {end} of {}. Report this, {REMEDY}",
            self.bytes
        );
        self.stream.context().bind_to_thread().map_err(failed)?;
        Ok(self.at(offset).0)
    }

    pub fn write<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let target = self.enter(offset, values)?;
        // SAFETY: the driver has read memory that is not pinned by the time that it returns.
        unsafe { result::memcpy_htod_async(target, values, self.stream.cu_stream()) }.map_err(failed)
    }

    /// Waits for the work before it.
    pub fn read<T: Pod>(&self, offset: usize, values: &mut [T]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let source = self.enter(offset, values)?;
        // SAFETY: `values` is borrowed until the stream has finished the copy.
        unsafe { result::memcpy_dtoh_async(values, source, self.stream.cu_stream()) }
            .and(self.stream.synchronize())
            .map_err(failed)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // A card that has failed frees nothing, and has reported that already.
        let _ = self.stream.synchronize();
        // SAFETY: the address is this buffer's own, and no queued work is left to use it.
        let _ = unsafe { result::free_sync(self.address) };
    }
}
