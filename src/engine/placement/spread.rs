//! Shares a model's layers among several devices, here and on workers.

use std::ops::Range;
use std::rc::Rc;

use super::growing::{SPARE_WHEN_FIXED, with_spare};
use super::{Placement, cuts, longest};
use crate::Runtime;
use crate::backend::wgpu::Gpu;
use crate::backend::{Device, DeviceChoice, Workers};
use crate::engine::options::DEFAULT_CONTEXT;
use crate::engine::{EngineOptions, Model};
use crate::error::{Result, ensure, error, human_bytes};
use crate::graph::{Capacity, Graph, Plan};

pub(in crate::engine) struct Spread<'a> {
    runtime: &'a Runtime,
    model: &'a Model,
    options: &'a EngineOptions,
    /// In the order that they run.
    devices: Vec<Rc<dyn Device>>,
    /// One for each, unless layers are placed by speed.
    shares: Option<Vec<f32>>,
}

impl<'a> Spread<'a> {
    /// With `self_test`, each device must prove its kernels.
    pub async fn open(
        runtime: &'a Runtime,
        model: &'a Model,
        options: &'a EngineOptions,
        self_test: bool,
    ) -> Result<Self> {
        let split = &options.tensor_split;
        ensure!(
            options.named_cpu_expert_layers().unwrap_or(0) == 0,
            InvalidRequest[CpuExperts],
            "experts can stay on the CPU only beside a single GPU. Turn that off, or list `cpu` as a further device"
        );
        ensure!(
            split.is_empty()
                || split.iter().all(|share| (0.0..=1e9).contains(share)) && split.iter().sum::<f32>() > 0.0,
            InvalidRequest[TensorSplit],
            "the shares of the layers must be 0 or more, and not all 0. Write them as 3,1"
        );
        let capacity = options.capacity(model)?;
        let workers = Workers {
            names: &options.workers,
            key: options.cluster_key.as_ref(),
            skip_missing: options.skip_missing_workers,
            self_test,
        };
        let mut devices = runtime.connect(model.description(), &workers)?;
        let is_whole = devices.iter().all(Option::is_some);
        for (index, choice) in local_devices(options, devices.len()).await.into_iter().enumerate() {
            let mut device = runtime.open(choice, options.threads, &model.network().graph).await?;
            // Beside workers, a CPU that nobody asked for would only slow them down.
            let is_unasked = index == 0 && choice == DeviceChoice::Auto && !device.is_gpu();
            if is_unasked && devices.iter().any(Option::is_some) && split.len() <= devices.len() {
                continue;
            }
            if self_test {
                device = runtime.proven(device, &options.graph(model), capacity, options.threads).await;
            }
            devices.push(Some(device));
        }
        let count = devices.len();
        ensure!(
            !is_whole || split.len() <= count && options.main_device.is_none_or(|main| main < count),
            InvalidRequest[TensorSplit, MainDevice],
            "the split or the main device names more than the {count} devices that there are. Workers count first, then the local ones"
        );
        let mut devices: Vec<_> =
            devices.into_iter().zip(split.iter().copied().chain(std::iter::repeat(0.0))).collect();
        if let Some(rest) =
            options.main_device.and_then(|main| devices.get_mut(main..)).filter(|rest| !rest.is_empty())
        {
            rest.rotate_left(1);
        }
        let (devices, shares) =
            devices.into_iter().filter_map(|(device, share)| Some((Rc::from(device?), share))).unzip();
        // Shares were meant for all the devices together.
        Ok(Self {
            runtime,
            model,
            options,
            devices,
            shares: Some(shares).filter(|_| is_whole && !split.is_empty()),
        })
    }

    /// Gives up context if it must, unless the options name one.
    pub async fn place(&self) -> Result<Placement> {
        let graph = self.options.graph(self.model);
        let layers = self.model.network().layers;
        let first =
            graph.cut_before(layers - self.options.gpu_layers.map_or(layers, |count| count.min(layers)));
        let cuts: Vec<_> =
            (first..=layers).filter(|&layer| graph.cut_before(layer) == layer).chain([layers + 1]).collect();
        let wanted = self.options.usual_context(self.model);
        let mut context = wanted;
        let least = self.options.context.unwrap_or(self.options.least_context.clamp(1, wanted));
        let mut speeds = vec![];
        for device in self.devices.iter().filter(|_| self.shares.is_none()) {
            speeds.push(if self.devices.len() > 1 { device.bandwidth().await? } else { 1.0 });
        }
        let budgets: Vec<_> = self.devices.iter().map(|device| self.room(&**device)).collect();

        let ends = loop {
            if let Some(shares) = &self.shares {
                break cuts::by_shares(&cuts, shares);
            }
            let costs = Costs::new(&graph, self.capacity(context)?, &self.devices);
            let seconds = |device: usize, layers: Range<usize>| {
                (costs.memory(device, layers.clone()) <= budgets[device])
                    .then(|| costs.read(layers) as f64 / speeds[device])
            };
            match cuts::by_speed(&cuts, self.devices.len(), seconds) {
                Some(ends) => break ends,
                None if context > least => context = least.max(context / 4 * 3),
                None => {
                    return Err(self.too_little_memory(
                        &budgets,
                        costs.memory(0, first..layers + 1),
                        context,
                    ));
                }
            }
        };
        if context < wanted {
            tracing::warn!("the devices have room for a context of {context} tokens instead of {wanted}");
        }

        let on_host = (first > 0).then(|| (Rc::from(self.runtime.cpu(self.options.threads)), 0..first));
        let ranges =
            [first].into_iter().chain(ends.iter().copied()).zip(&ends).map(|(start, &end)| start..end);
        let stages = on_host
            .into_iter()
            .chain(self.devices.iter().cloned().zip(ranges))
            .filter(|(_, layers)| !layers.is_empty());
        let graphs: Vec<_> =
            stages.map(|(device, layers)| (device, graph.clone().layers(layers).fused())).collect();
        let place = |context| Ok(Placement::new(graphs.clone(), self.capacity(context)?, layers - first));
        if context == wanted {
            let is_roomy = |context| Ok(self.has_room(&place(context)?, SPARE_WHEN_FIXED));
            context = longest(context, self.options.context_for(self.model), is_roomy)?;
        }
        place(context)
    }

    /// A pool that was to grow is taken at once here, so sequences share one long context.
    fn capacity(&self, context: usize) -> Result<Capacity> {
        let shared = context.max(self.options.sequences.saturating_mul(DEFAULT_CONTEXT));
        let pool_tokens = self.options.pool_tokens.or(self.options.growing.then_some(shared));
        EngineOptions { context: Some(context), pool_tokens, ..self.options.clone() }.capacity(self.model)
    }

    fn room(&self, device: &dyn Device) -> u64 {
        let left = if device.router().is_some() { u64::MAX } else { self.runtime.left() };
        self.runtime.room(device, self.options.gpu_memory).min(left)
    }

    /// Whether every device can hold its part, with so many `eighths` of the cache to spare.
    pub(super) fn has_room(&self, placement: &Placement, eighths: u64) -> bool {
        let holds = |(device, plan): &(Rc<dyn Device>, Plan)| {
            // All that is known of a worker's limits.
            let binds = |id| {
                let head_bytes = plan.graph.cache(id).head_bytes();
                head_bytes
                    .iter()
                    .all(|&bytes| bytes as u64 * plan.cache_slots(id) as u64 <= device.value_limit())
            };
            with_spare(device.estimate(plan), eighths) <= self.room(&**device)
                && plan.graph.written_caches().all(binds)
        };
        placement.plans.iter().all(holds)
            && with_spare(placement.local_memory(), eighths) <= self.runtime.left()
    }

    fn too_little_memory(&self, budgets: &[u64], needed: u64, context: usize) -> crate::Error {
        let offers: Vec<_> = self
            .devices
            .iter()
            .zip(budgets)
            .map(|(device, &free)| format!("{} on {}", human_bytes(free), device.name()))
            .collect();
        if budgets.contains(&self.runtime.left()) {
            return error!(
                OutOfMemory[Memory, Context],
                "the model needs about {} with a context of {context}, and the limit on all models' memory leaves {} on \
                 this machine. Raise it, or lower the context",
                human_bytes(needed),
                human_bytes(self.runtime.left())
            );
        }
        error!(
            OutOfMemory[Context, CacheTypes],
            "the model needs about {} with a context of {context}, and its layers do not fit into {}. Add a device, lower the \
             context, or store the KV cache as q8_0",
            human_bytes(needed),
            offers.join(", ")
        )
    }
}

/// As in llama.cpp, where no device is named, the shares beyond those of the `workers` count this machine's GPUs.
async fn local_devices(options: &EngineOptions, workers: usize) -> Vec<DeviceChoice> {
    let shares = options.tensor_split.len().saturating_sub(workers);
    if options.devices().eq([DeviceChoice::Auto]) && shares > 1 {
        let gpus = Gpu::count().await.min(shares);
        if gpus > 1 {
            return (0..gpus).map(DeviceChoice::Gpu).collect();
        }
    }
    options.devices().collect()
}

/// What each layer takes, so that a range's needs are a sum.
struct Costs {
    /// Weights and cache, by device and then by layer.
    held: Vec<Vec<u64>>,
    /// By device. Layers share it, so any range may need the whole model's.
    scratch: Vec<u64>,
    read: Vec<u64>,
}

impl Costs {
    fn new(graph: &Graph, capacity: Capacity, devices: &[Rc<dyn Device>]) -> Self {
        let whole = graph.clone().fused();
        let mut this = Self { held: vec![vec![]; devices.len()], scratch: vec![], read: vec![] };
        let mut plan = Plan::new(whole.clone(), capacity);
        this.scratch = devices.iter().map(|device| device.estimate(&plan).scratch).collect();
        for layer in whole.layer_range() {
            plan.graph.nodes = whole.nodes.iter().filter(|node| node.layer == layer).cloned().collect();
            this.read.push(plan.bytes_a_step());
            for (held, device) in this.held.iter_mut().zip(devices) {
                let memory = device.estimate(&plan);
                held.push(memory.weights + memory.cache);
            }
        }
        this
    }

    fn memory(&self, device: usize, layers: Range<usize>) -> u64 {
        self.scratch[device] + self.held[device][layers].iter().sum::<u64>()
    }

    fn read(&self, layers: Range<usize>) -> u64 {
        self.read[layers].iter().sum()
    }
}
