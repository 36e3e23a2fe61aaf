//! An open device. Every buffer, upload and submission goes through here, where it is counted.

use std::cell::{Cell, OnceCell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use futures_channel::oneshot;
use web_time::Instant;
use wgpu::{Buffer, BufferUsages, Features};

use super::capabilities::Capabilities;
use super::constants::{Constants, Region};
use super::pipeline_cache::PipelineCache;
use super::pipelines::Pipelines;
use super::receipt::Receipt;
use super::scopes::Scopes;
use super::{Restrictions, adapter, dispatch, experimental};
use crate::Remedy;
use crate::backend::Counters;
use crate::backend::pause::{STRETCH, pause};
use crate::backend::record::Record;
use crate::error::{Error, ErrorKind, Result, error, human_bytes};

/// Byte offsets within a binding must fit a signed 32-bit integer on some drivers.
const LARGEST_BINDING: u64 = (1 << 31) - 256;
/// Uploads wait for the device whenever this much is staged.
const STAGING_LIMIT: u64 = 4 << 20;

pub(super) struct Context {
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    pub info: wgpu::AdapterInfo,
    pub adapter: wgpu::Adapter,
    pub restrictions: Restrictions,
    pub binding_limit: u64,
    pub capabilities: Capabilities,
    pub pipelines: Pipelines,
    constants: Constants,
    pub pipeline_cache: Option<PipelineCache>,
    /// The first failure. Those after it only follow from it.
    failure: Arc<OnceLock<Error>>,
    scopes: Scopes,
    counters: Cell<Counters>,
    receipt: OnceCell<Receipt>,
    last_submission: RefCell<Option<wgpu::SubmissionIndex>>,
    /// Whether the host has written to a buffer since the receipt was last signed.
    pub has_unsigned_writes: Cell<bool>,
    /// Whether a wrong receipt is overlooked.
    pub is_trusted: Cell<bool>,
    /// The number of a submission to drop, as Metal may.
    #[cfg(test)]
    pub lost_submission: Cell<Option<u64>>,
    /// Whether [`Self::try_storage`] has been refused, and nobody has answered that yet.
    pub was_refused: Cell<bool>,
    /// How many calls of it succeed before one is refused.
    #[cfg(test)]
    pub grants_left: Cell<Option<usize>>,
    last_pause: Cell<Instant>,
    staged: Cell<u64>,
    /// The most that was ever staged at once.
    pub peak_staged: Cell<u64>,
}

impl Context {
    pub async fn open(adapter: &wgpu::Adapter, restrictions: Restrictions) -> Result<Self> {
        let info = adapter::info(adapter);
        let offered = adapter.limits();
        let binding_limit = (offered.max_storage_buffer_binding_size.min(offered.max_buffer_size))
            .min(restrictions.binding_limit.unwrap_or(LARGEST_BINDING));
        let capabilities = Capabilities::of(adapter, &restrictions);
        let features = capabilities.features()
            | adapter.features() & (Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE);
        // Asking for WebGPU's defaults makes wgpu hold every kernel to them, on any adapter.
        let required_limits = wgpu::Limits {
            max_storage_buffer_binding_size: binding_limit,
            max_compute_workgroup_storage_size: (offered.max_compute_workgroup_storage_size)
                .min(capabilities.workgroup_bytes as u32),
            max_buffer_size: offered.max_buffer_size,
            ..wgpu::Limits::default().or_worse_values_from(&offered)
        };
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits,
            experimental_features: experimental::consent(features),
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: 4 << 20..16 << 20,
            },
            ..Default::default()
        };
        let (device, queue) = adapter.request_device(&descriptor).await.map_err(|cause| {
            error!(Device[Cpu], "{} does not open: {cause}. Update its driver, or use the CPU", info.name)
        })?;
        tracing::info!("{}: driver {} {}, {features:?}", info.name, info.driver, info.driver_info);

        let failure = Arc::<OnceLock<Error>>::default();
        let first = failure.clone();
        let name = info.name.clone();
        device.on_uncaptured_error(Arc::new(move |cause| {
            first.get_or_init(|| explain(&name, cause));
        }));
        let first = failure.clone();
        let name = info.name.clone();
        device.set_device_lost_callback(move |_, message| {
            first.get_or_init(|| {
                device_failed(&name, format!("the device was lost ({})", message.trim_end_matches('.')))
            });
        });

        // The baseline is the way out when something is wrong, so it trusts nothing that was kept.
        let record = Record::of("pipelines", 1, &info).filter(|_| !restrictions.is_baseline());
        let pipeline_cache = record.and_then(|record| PipelineCache::open(&device, record));
        Ok(Self {
            scopes: Scopes::new(&device),
            device,
            queue,
            info,
            adapter: adapter.clone(),
            restrictions,
            binding_limit,
            capabilities,
            constants: Constants::default(),
            pipelines: Pipelines::default(),
            pipeline_cache,
            failure,
            counters: Cell::default(),
            receipt: OnceCell::new(),
            last_submission: RefCell::new(None),
            has_unsigned_writes: Cell::new(false),
            is_trusted: Cell::new(false),
            #[cfg(test)]
            lost_submission: Cell::new(None),
            was_refused: Cell::new(false),
            #[cfg(test)]
            grants_left: Cell::new(None),
            last_pause: Cell::new(Instant::now()),
            staged: Cell::new(0),
            peak_staged: Cell::new(0),
        })
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.was_refused.get()
            || self.failure.get().is_some_and(|failure| failure.kind() == ErrorKind::OutOfMemory)
    }

    /// The error for a call that failed, unless the device has already given a better one.
    pub fn failed(&self, cause: impl std::fmt::Display) -> Error {
        self.failure.get_or_init(|| device_failed(&self.info.name, cause)).clone()
    }

    pub fn receipt(&self) -> &Receipt {
        self.receipt.get_or_init(|| Receipt::new(self))
    }

    /// After a wrong one the caches may hold anything, so the device stays failed.
    pub fn check_receipt(&self, expected: &[u8], found: &[u8]) -> Result<()> {
        if expected == found || self.is_trusted.get() {
            return Ok(());
        }
        Err(self.failed(
            "it reported work as done that it did not run, as after a timeout or with too little memory",
        ))
    }

    pub fn counters(&self) -> Counters {
        self.counters.get()
    }

    pub fn count(&self, change: impl FnOnce(&mut Counters)) {
        let mut counters = self.counters.get();
        change(&mut counters);
        self.counters.set(counters);
    }

    pub fn buffer(&self, bytes: u64, usage: BufferUsages) -> Buffer {
        self.count(|counters| counters.allocations += 1);
        let size = bytes.max(1).next_multiple_of(16);
        let mapped_at_creation = false;
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation })
    }

    pub fn storage(&self, bytes: u64) -> Buffer {
        self.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// Like [`Self::storage`], but a lack of memory leaves the device usable. A browser tells too late for that.
    pub fn try_storage(&self, bytes: u64) -> Result<Buffer> {
        if cfg!(target_family = "wasm") {
            return Ok(self.storage(bytes));
        }
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = self.storage(bytes);
        let outcome = pin!(scope.pop()).poll(&mut std::task::Context::from_waker(Waker::noop()));
        let is_refused = matches!(outcome, Poll::Ready(Some(_)));
        #[cfg(test)]
        let is_refused = is_refused
            || self.grants_left.replace(self.grants_left.get().and_then(|left| left.checked_sub(1)))
                == Some(0);
        if is_refused {
            self.was_refused.set(true);
            return Err(out_of_memory(&self.info.name));
        }
        Ok(buffer)
    }

    /// For a load to call often, with nothing half recorded: other stages may run meanwhile.
    pub async fn pause_if_due(&self) {
        if self.last_pause.get().elapsed() >= STRETCH {
            pause().await;
            self.last_pause.set(Instant::now());
        }
    }

    /// `bytes`, if a buffer of that size can be bound. It is for `purpose`, and the user can lower it by `remedy`.
    pub fn bindable(&self, bytes: u64, purpose: &str, advice: &str, remedy: Remedy) -> Result<u64> {
        if bytes > self.binding_limit {
            let [needed, limit] = [bytes, self.binding_limit].map(human_bytes);
            let name = &self.info.name;
            let error = error!(
                OutOfMemory,
                "{purpose} needs a buffer of {needed}, but {name} binds at most {limit}. Use {advice}"
            );
            return Err(error.with_remedies([remedy]));
        }
        Ok(bytes)
    }

    pub fn constant(&self, bytes: &[u8]) -> Region {
        self.constants.add(self, bytes)
    }

    /// Uploads `bytes`, a multiple of 4, without letting staging memory pile up.
    pub async fn upload(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        if self.staged.get() + bytes.len() as u64 > STAGING_LIMIT {
            self.flush().await?;
        }
        self.stage(buffer, offset, bytes);
        self.check()
    }

    pub fn stage(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.count(|counters| counters.allocations += 1);
            self.staged.set(self.staged.get() + bytes.len() as u64);
            self.peak_staged.set(self.peak_staged.get().max(self.staged.get()));
            self.queue.write_buffer(buffer, offset, bytes);
            self.has_unsigned_writes.set(true);
        }
    }

    /// In nanoseconds.
    pub fn timestamp_period(&self) -> f32 {
        self.queue.get_timestamp_period()
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) {
        self.count(|counters| counters.submissions += 1);
        #[cfg(test)]
        if self.lost_submission.get() == Some(self.counters().submissions) {
            return;
        }
        self.last_submission.replace(self.queue.submit([encoder.finish()]));
    }

    /// Waits for all uploads and submissions.
    pub async fn flush(&self) -> Result<()> {
        let mut encoder = self.encoder();
        dispatch::record(self, &mut encoder, &[], None);
        self.submit(encoder);
        let (sender, done) = oneshot::channel();
        self.queue.on_submitted_work_done(move || _ = sender.send(Ok(())));
        self.staged.set(0);
        self.wait([Signal { done, submission: None }]).await
    }

    /// Starts mapping the first `bytes` of a buffer, for after the work submitted so far.
    pub fn map(&self, buffer: &Buffer, mode: wgpu::MapMode, bytes: u64) -> Signal {
        let (sender, done) = oneshot::channel();
        buffer.map_async(mode, ..bytes, move |result| _ = sender.send(result));
        Signal { done, submission: self.last_submission.borrow().clone() }
    }

    /// Waits for signals that follow one submission, and not for the work after that.
    pub async fn wait(&self, signals: impl IntoIterator<Item = Signal>) -> Result<()> {
        let signals = Vec::from_iter(signals);
        let Some(last) = signals.last() else { return self.check() };
        let started = Instant::now();
        self.check()?;
        // A browser polls by itself, and cannot block.
        if !cfg!(target_family = "wasm") {
            let until = wgpu::PollType::Wait { submission_index: last.submission.clone(), timeout: None };
            self.device.poll(until).map_err(|cause| self.failed(cause))?;
        }
        if let Some(cause) = self.scopes.error(&self.device).await {
            self.failure.get_or_init(|| explain(&self.info.name, cause));
        }
        self.check()?;
        for signal in signals {
            signal.done.await.map_err(|cause| self.failed(cause))?.map_err(|cause| self.failed(cause))?;
        }
        self.count(|counters| counters.device_time += started.elapsed());
        self.check()
    }
}

/// A browser would keep the device's memory until it collects garbage.
#[cfg(target_family = "wasm")]
impl Drop for Context {
    fn drop(&mut self) {
        self.device.destroy();
    }
}

/// When it is dropped, frees the buffers that were dropped before it. wgpu keeps those that an upload or a submission
/// uses until the device is next polled, which on an idle device is never.
pub(super) struct Sweep(pub Rc<Context>);

impl Drop for Sweep {
    fn drop(&mut self) {
        let context = &self.0;
        if !cfg!(target_family = "wasm") && context.check().is_ok() && !std::thread::panicking() {
            context.queue.submit([]);
            let until = wgpu::PollType::Wait { submission_index: None, timeout: None };
            _ = context.device.poll(until).map_err(|cause| context.failed(cause));
        }
    }
}

pub(super) struct Signal {
    done: oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>,
    /// The last that it waits for; `None` for all.
    submission: Option<wgpu::SubmissionIndex>,
}

fn explain(name: &str, cause: wgpu::Error) -> Error {
    match cause {
        wgpu::Error::OutOfMemory { .. } => out_of_memory(name),
        cause => device_failed(name, cause),
    }
}

fn out_of_memory(name: &str) -> Error {
    error!(
        OutOfMemory[Context, GpuLayers],
        "{name} is out of memory. Use a smaller context, or put less of the model on the GPU"
    )
}

fn device_failed(name: &str, cause: impl std::fmt::Display) -> Error {
    error!(Device[Cpu], "{name} failed: {}. Update its driver, or use the CPU", cause.to_string().trim())
}
