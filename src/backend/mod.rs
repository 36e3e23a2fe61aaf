//! The devices that run a plan. A back end knows no model.

mod choice;
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
pub(crate) mod host;
mod layout;
pub(crate) mod pause;
mod planes;
mod record;
pub(crate) mod reference;
mod routing;
pub(crate) mod self_test;
pub(crate) mod shuttle;
pub(crate) mod suite;
pub(crate) mod wgpu;

use std::pin::Pin;
use std::time::Duration;

pub use choice::DeviceChoice;
#[cfg(feature = "cluster")]
pub(crate) use routing::Address;
pub use routing::ClusterKey;
pub(crate) use routing::{Router, Workers};

use crate::error::{Result, error};
use crate::graph::{Batch, Graph, Memory, Place, Plan, Subgraph, ValueId};

pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// See [`Device::further_token_counts`].
pub(crate) const CUDA_TOKEN_COUNTS: [usize; 2] = [5, 129];

pub(crate) trait Device {
    /// For people, such as `cpu (AVX2, 8 threads)`.
    fn name(&self) -> String;

    /// The name, then lines with whatever else a bug report needs.
    fn details(&self) -> String {
        self.name()
    }

    /// How it is chosen on this machine. `None` for a worker.
    fn choice(&self) -> Option<DeviceChoice> {
        None
    }

    /// The same open device, for another engine.
    fn share(&self) -> Option<Box<dyn Device>> {
        None
    }

    /// Whether it has become unusable, for every engine that shares it.
    fn has_failed(&self) -> bool {
        false
    }

    /// The way to it, if it is on another machine.
    fn router(&self) -> Option<&dyn Router> {
        None
    }

    /// Whether it can take a whole model's graph with a capacity that [overlaps](crate::graph::Capacity::overlaps).
    fn overlaps(&self, _graph: &Graph) -> bool {
        false
    }

    /// Whether its stages can [resize](Stage::resize) their caches.
    fn grows(&self) -> bool {
        false
    }

    /// Whether its stages can [refill](Stage::refill).
    fn streams(&self) -> bool {
        false
    }

    /// No work follows at once, so threads that would spin should leave their cores to the next stage.
    #[cfg(feature = "cluster")]
    fn rest(&self) {}

    /// Changes whenever its kernels' source does. By default, that is with every build.
    fn kernels_version(&self) -> Option<u64> {
        None
    }

    /// The same device with the kernels that won a short race, if it has not had one before.
    fn raced(&self) -> Pending<'_, Option<Box<dyn Device>>> {
        Box::pin(async { Ok(None) })
    }

    /// The same device with simpler variants of some of [`Stage::kernels`], if they have any.
    fn without<'a>(&'a self, _kernels: &'a [String]) -> Pending<'a, Option<Box<dyn Device>>> {
        Box::pin(async { Ok(None) })
    }

    /// Takes its word from now on that a step has run.
    fn trust(&self) {}

    /// The same device with its simplest kernels: on wgpu, those that need no optional feature.
    fn baseline(&self) -> Pending<'_, Box<dyn Device>> {
        Box::pin(async { Err(error!(Unsupported, "{} has only one set of kernels", self.name())) })
    }

    /// The first thing in a graph that it has no kernel for. Its baseline has them all.
    fn lacks(&self, _graph: &Graph) -> Option<String> {
        None
    }

    /// Sizes of batch whose products have other kernels than those of 1, 2 and 9 tokens.
    fn further_token_counts(&self) -> Vec<usize> {
        vec![]
    }

    /// Whether it is a GPU, or software that stands in for one.
    fn is_gpu(&self) -> bool {
        false
    }

    /// Whether products with quantized weights may round their inputs to 8 bits.
    fn rounds_inputs(&self) -> bool {
        false
    }

    /// Whether products of several tokens may round both factors to f16, unless the weights are F32.
    fn rounds_to_halves(&self) -> bool {
        false
    }

    /// The size of the largest value that it can hold, in bytes.
    fn value_limit(&self) -> u64 {
        u64::MAX
    }

    /// The bytes that a load may take now, where that is known.
    fn free_memory(&self) -> Option<u64> {
        None
    }

    /// If a load has run it out of memory: the same device, opened again if that has left it unusable.
    fn after_running_out(&self) -> Pending<'_, Option<Box<dyn Device>>> {
        Box::pin(async { Ok(None) })
    }

    fn estimate(&self, plan: &Plan) -> Memory {
        plan.memory()
    }

    /// Gives the error that loading would for a plan beyond the device's limits, however much memory is free.
    fn check_limits(&self, _plan: &Plan) -> Result<()> {
        Ok(())
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>>;

    /// Measures how many bytes a second it reads from its memory.
    fn bandwidth(&self) -> Pending<'_, f64>;
}

/// `device`, or with one warning another that has kernels for all of `graph`.
pub(crate) async fn or_fallback(
    device: Box<dyn Device>,
    graph: &Graph,
    threads: Option<usize>,
) -> Box<dyn Device> {
    let Some(lack) = device.lacks(graph) else { return device };
    let replacement = device.baseline().await.unwrap_or_else(|_| cpu::open(threads));
    tracing::warn!("{} has no kernel for {lack}, so {} runs in its place", device.name(), replacement.name());
    replacement
}

/// A plan on a device, with its weights and caches.
pub(crate) trait Stage {
    /// Starts a batch. `inputs` holds the graph's inputs. The batch before must have finished, unless this one has picks.
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Result<Ticket>;

    /// Goes on with the batch before, in which the host has computed a [hosted](crate::graph::Hosted) block's output.
    fn resume(
        &mut self,
        _batch: &Batch,
        _output: ValueId,
        _rows: &[f32],
        _subgraph: &Subgraph,
    ) -> Result<Ticket> {
        Err(error!(Unsupported[GpuLayers], "this device cannot leave experts to the CPU. Move whole layers"))
    }

    /// Brings the weights of a hosted product, in place of those of the last one. No batch may be under way.
    fn refill(&mut self, _node: usize) -> Pending<'_, ()> {
        Box::pin(async { Err(error!(Unsupported, "this device cannot stream experts")) })
    }

    /// The token that it chose for each of a batch's picks. That waits only for the batch before.
    fn picked<'a>(&'a mut self, _ticket: &'a Ticket) -> Pending<'a, Vec<u32>> {
        Box::pin(async { Ok(vec![]) })
    }

    /// Waits for the oldest batch, and gives the values that it was to read.
    fn finish(&mut self, ticket: Ticket) -> Pending<'_, Vec<Vec<f32>>>;

    fn run(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Pending<'_, Vec<Vec<f32>>> {
        match self.submit(batch, inputs, subgraph) {
            Ok(ticket) => self.finish(ticket),
            Err(error) => Box::pin(async { Err(error) }),
        }
    }

    /// Copies a page or a slot out, in a layout of the stage's own.
    fn save(&mut self, place: Place) -> Pending<'_, Vec<u8>>;

    /// Puts back what [`Self::save`] gave for any place of the same store.
    fn restore<'a>(&'a mut self, place: Place, saved: &'a [u8]) -> Pending<'a, ()>;

    /// Gives its caches the pages of [`Plan::set_pool`], and keeps what they hold. No batch may be under way. If memory
    /// is refused, every cache still has its old pages, and some have the new ones.
    fn resize(&mut self, _pool_pages: usize) -> Pending<'_, ()> {
        Box::pin(async { Err(error!(Unsupported, "this device cannot resize its KV cache")) })
    }

    /// Times every kernel from now until [`Self::timings`].
    fn start_timing(&mut self) -> Result<()> {
        Err(
            error!(Unsupported[Cpu, Wgpu], "this device does not time its kernels. Use the CPU, or a GPU without CUDA"),
        )
    }

    fn timings(&mut self) -> Pending<'_, Vec<Timing>> {
        Box::pin(async { Ok(vec![]) })
    }

    fn counters(&self) -> Counters;

    /// The kernel variants that a node runs for a batch, for people.
    fn kernels(&self, batch: &Batch, node: usize) -> Vec<String>;
}

/// Stands for a batch that a stage has started. A stage with one batch at a time need not number them.
#[derive(Debug, Default)]
#[must_use = "every batch is finished"]
pub(crate) struct Ticket(u64);

/// One run of a kernel.
pub(crate) struct Timing {
    pub node: usize,
    pub kernel: String,
    /// From the first kernel that was timed.
    pub start: Duration,
    pub duration: Duration,
}

/// Running totals of a device's work.
#[derive(Debug, Clone, Copy, Default)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Counters {
    /// Kernels run.
    pub dispatches: u64,
    /// Command buffers handed to a GPU.
    pub submissions: u64,
    /// GPU buffers made, staging buffers included.
    pub allocations: u64,
    /// Time spent in CPU kernels or waiting for a GPU.
    pub device_time: Duration,
    /// Of the steps that a worker received and the results that it sent.
    pub network_bytes: u64,
}

impl std::ops::Add for Counters {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            dispatches: self.dispatches + other.dispatches,
            submissions: self.submissions + other.submissions,
            allocations: self.allocations + other.allocations,
            device_time: self.device_time + other.device_time,
            network_bytes: self.network_bytes + other.network_bytes,
        }
    }
}
