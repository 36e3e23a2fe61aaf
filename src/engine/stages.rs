//! The list of stages that a batch passes through.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use super::pipeline::Flight;
use super::placement::{HostExperts, Placement, Placer, Spread};
use super::scheduler::Saved;
use super::{EngineOptions, KernelRun, Model};
use crate::backend::pause::pause;
use crate::backend::shuttle::{Shuttle, Stops};
use crate::backend::{Counters, Device, Stage};
use crate::error::{Result, ensure, human_bytes};
use crate::graph::{Batch, Capacity, Graph, Hosted, Memory, Place, Plan, Subgraph, ValueId};
use crate::runtime::{Reservation, Runtime};

pub(crate) struct Stages {
    pub capacity: Capacity,
    /// See [`Plan::set_pool`](crate::graph::Plan::set_pool). It is raised only on devices that can grow.
    pub pool_pages: usize,
    pub parts: Vec<Part>,
    /// While profiling, every kernel that has run.
    pub runs: Option<Vec<KernelRun>>,
    /// How many steps it takes to keep the devices busy. 1, unless the layers are spread over several.
    pub depth: usize,
    /// Oldest first.
    pub(super) flights: VecDeque<Flight>,
}

pub(crate) struct Part {
    pub device: Rc<dyn Device>,
    pub stage: Box<dyn Stage>,
    pub graph: Graph,
    pub memory: Memory,
    /// Of the weights that every step reads.
    pub bytes_a_step: u64,
    /// Whether it sends its outputs to the next stage itself.
    pub forwards: bool,
    /// By the values that they read.
    pub subgraphs: HashMap<Vec<ValueId>, Rc<Subgraph>>,
    /// `None` for a worker.
    pub(super) reservation: Option<Reservation>,
    experts: Option<Experts>,
}

/// What the CPU holds of a GPU's part.
struct Experts {
    device: Rc<dyn Device>,
    hosted: Hosted,
    memory: Memory,
    bytes_a_step: u64,
    _reservation: Option<Reservation>,
}

/// What one device holds of a part.
pub(crate) struct Share<'a> {
    pub device: &'a dyn Device,
    pub memory: Memory,
    /// See [`Part::bytes_a_step`].
    pub bytes_a_step: u64,
}

impl Stages {
    /// Fits the model to the device, and to less whenever the device runs out of memory all the same.
    pub async fn load(
        runtime: &Runtime,
        device: Box<dyn Device>,
        model: &Model,
        options: &EngineOptions,
    ) -> Result<Self> {
        let mut placer = Placer::new(runtime, device.into(), model, options);
        let mut room = placer.room();
        let mut placement = placer.fit(room)?;
        loop {
            let needs = placer.needs(&placement);
            let notice = placer.notice(&placement, room);
            let cap = runtime.allowance(&*placer.device, options.gpu_memory);
            ensure!(
                needs <= cap,
                OutOfMemory[GpuMemory, GpuLayers],
                "the layers on the GPU need {}, and the limit on its memory leaves {}. Raise it, or leave the number of layers open",
                human_bytes(needs),
                human_bytes(cap)
            );
            // Overlapping steps go first, and alone.
            let less = if placement.capacity.overlaps { needs - 1 } else { needs / 4 * 3 };
            let error = match Self::load_placed(runtime, placement).await {
                Ok(stages) => {
                    notice.inspect(|notice| tracing::warn!("{notice}"));
                    return Ok(stages);
                }
                Err(error) => error,
            };
            let Ok(Some(device)) = placer.device.after_running_out().await else { return Err(error) };
            tracing::info!("trying again with less: {error}");
            placer.device = device.into();
            room.device = less;
            room.total = runtime.left();
            placement = placer.fit(room)?;
            if placer.needs(&placement) >= needs {
                return Err(error);
            }
        }
    }

    /// Enters what [`Self::load`] would take in the ledger, for the time of a GPU's self-test.
    pub fn announce(
        runtime: &Runtime,
        device: &dyn Device,
        model: &Model,
        options: &EngineOptions,
    ) -> Result<Vec<Reservation>> {
        let Some(gpu) = device.share().filter(|device| device.is_gpu()) else { return Ok(vec![]) };
        let placer = Placer::new(runtime, gpu.into(), model, options);
        let placement = placer.fit(placer.room())?;
        // One that is about to be refused must not take the ledger over its limit.
        if placement.local_memory().total() > runtime.left() {
            return Ok(vec![]);
        }
        Ok(placement.shares().filter_map(|(device, memory)| runtime.reserve(&**device, memory)).collect())
    }

    /// Shares the layers among the options' devices and workers.
    pub async fn spread(
        runtime: &Runtime,
        model: &Model,
        options: &EngineOptions,
        self_test: bool,
    ) -> Result<Self> {
        let mut this = Self::load_placed(
            runtime,
            Spread::open(runtime, model, options, self_test).await?.place().await?,
        )
        .await?;
        this.depth = this.parts.len();
        for index in 1..this.parts.len() {
            let [Some(own), Some(next)] = [index - 1, index].map(|index| this.parts[index].device.router())
            else {
                continue;
            };
            let name = next.address().name;
            let next = next.address();
            let linked = own.forward_to(next);
            if let Err(error) = &linked {
                tracing::warn!("activations for worker {name} go through this machine: {error}");
            }
            this.parts[index - 1].forwards = linked.is_ok();
        }
        Ok(this)
    }

    async fn load_placed(runtime: &Runtime, placement: Placement) -> Result<Self> {
        let needed = placement.local_memory();
        placement.check_limits()?;
        ensure!(
            needed.total() <= runtime.left(),
            OutOfMemory[Memory, Context],
            "the model needs {needed}, and the limit on all models' memory leaves {} of {}. Raise it, or use a smaller \
             context or model",
            human_bytes(runtime.left()),
            human_bytes(runtime.limit())
        );
        // All is entered before the first pause, in which other engines may load or grow.
        let mut reservations: VecDeque<_> =
            placement.shares().map(|(device, memory)| runtime.reserve(&**device, memory)).collect();
        pause().await;
        let Placement { capacity, pool_pages, plans, experts, .. } = placement;
        let stops = plans.last().map(|(_, plan)| Stops::of(plan));
        let mut parts = vec![];
        for (device, plan) in plans {
            parts.push(Part::load(device, plan, reservations.pop_front().flatten()).await?);
        }
        if let Some((experts, stops)) = experts.zip(stops) {
            let last = parts.pop().expect("it has stops");
            parts.push(last.with_experts(experts, stops, reservations.pop_front().flatten()).await?);
        }
        Ok(Self { capacity, pool_pages, parts, runs: None, depth: 1, flights: VecDeque::new() })
    }

    /// The devices in use, for people to read.
    pub fn name(&self) -> String {
        let describe = |part: &Part| {
            let name = part.device.name();
            let layers = part.graph.layer_range();
            let has_head = std::ptr::eq(part, &self.parts[self.parts.len() - 1]);
            match (layers.start, layers.end - usize::from(has_head)) {
                _ if self.depth == 1 => name,
                (first, end) if first == end => format!("{name} for the head"),
                (first, end) => format!("{name} for layers {first} to {}", end - 1),
            }
        };
        self.parts
            .iter()
            .filter(|part| self.is_first_on_its_device(part))
            .map(describe)
            .chain(self.device_for_experts_alone().map(|device| device.name()))
            .collect::<Vec<_>>()
            .join(" + ")
    }

    /// Each device once.
    pub fn devices(&self) -> impl Iterator<Item = &dyn Device> {
        let first = self.parts.iter().filter(|part| self.is_first_on_its_device(part));
        first.map(|part| &*part.device).chain(self.device_for_experts_alone())
    }

    fn device_for_experts_alone(&self) -> Option<&dyn Device> {
        let device = &self.parts.last()?.experts.as_ref()?.device;
        self.parts.iter().all(|part| !Rc::ptr_eq(&part.device, device)).then_some(&**device)
    }

    pub fn shares(&self) -> impl Iterator<Item = Share<'_>> {
        self.parts.iter().flat_map(|part| {
            let own = Share { device: &*part.device, memory: part.memory, bytes_a_step: part.bytes_a_step };
            let hosted = part.experts.iter().map(|&Experts { ref device, memory, bytes_a_step, .. }| Share {
                device: &**device,
                memory,
                bytes_a_step,
            });
            [own].into_iter().chain(hosted)
        })
    }

    /// See [`Hosted::streams_from`].
    pub fn streams_from(&self) -> Option<usize> {
        self.parts.last()?.experts.as_ref()?.hosted.streams_from
    }

    pub(super) fn is_first_on_its_device(&self, part: &Part) -> bool {
        let first = self.parts.iter().find(|other| Rc::ptr_eq(&other.device, &part.device));
        first.is_some_and(|first| std::ptr::eq(first, part))
    }

    pub async fn save(&mut self, place: Place) -> Result<Saved> {
        let mut saved = vec![];
        for part in &mut self.parts {
            saved.push(part.stage.save(place).await?);
        }
        Ok(saved.into())
    }

    pub async fn restore(&mut self, place: Place, saved: &Saved) -> Result<()> {
        for (part, bytes) in self.parts.iter_mut().zip(saved.iter()) {
            part.stage.restore(place, bytes).await?;
        }
        Ok(())
    }

    pub fn counters(&self) -> Counters {
        // A GPU counts for all its stages together.
        let counting =
            self.parts.iter().filter(|part| !part.device.is_gpu() || self.is_first_on_its_device(part));
        counting.fold(Counters::default(), |sum, part| sum + part.stage.counters())
    }
}

impl Part {
    pub(super) async fn load(
        device: Rc<dyn Device>,
        plan: Plan,
        mut reservation: Option<Reservation>,
    ) -> Result<Self> {
        let graph = plan.graph.clone();
        let memory = device.estimate(&plan);
        let bytes_a_step = plan.bytes_a_step();
        tracing::info!("{}: {} ops, {memory}", device.name(), graph.nodes.len());
        let stage = device.load(plan).await?;
        reservation.iter_mut().for_each(|reservation| reservation.settle(memory));
        Ok(Self {
            reservation,
            subgraphs: HashMap::new(),
            stage,
            device,
            memory,
            bytes_a_step,
            graph,
            forwards: false,
            experts: None,
        })
    }

    async fn with_experts(
        self,
        experts: HostExperts,
        stops: Stops,
        mut reservation: Option<Reservation>,
    ) -> Result<Self> {
        let memory = experts.memory();
        let HostExperts { device, plan, .. } = experts;
        let bytes_a_step = plan.bytes_a_step();
        tracing::info!("{}: {} ops of experts, {memory}", device.name(), plan.graph.nodes.len());
        let cpu = device.load(plan).await?;
        reservation.iter_mut().for_each(|reservation| reservation.settle(memory));
        let hosted = stops.hosted.clone();
        let experts = Experts { device, hosted, memory, bytes_a_step, _reservation: reservation };
        Ok(Self { stage: Box::new(Shuttle::new(self.stage, cpu, stops)), experts: Some(experts), ..self })
    }

    /// The one that runs a node of a batch.
    pub fn device_for(&self, node: usize, batch: &Batch) -> &dyn Device {
        let experts = self.experts.as_ref().filter(|experts| experts.hosted.runs_on_host(node, batch));
        &**experts.map_or(&self.device, |experts| &experts.device)
    }

    /// Steps lie end to end, without the host's time between them.
    pub async fn add_runs(&mut self, batch: &Batch, runs: &mut Vec<KernelRun>) -> Result<()> {
        let origin = runs.last().map(|run| run.start + run.duration).unwrap_or_default();
        for timings in self.stage.timings().await?.chunk_by(|a, b| a.node == b.node) {
            let node = &self.graph.nodes[timings[0].node];
            let layer = format!(".{}.", node.layer);
            let bytes = self.graph.bytes_touched(node, batch) / timings.len() as u64;
            runs.extend(timings.iter().map(|timing| KernelRun {
                prefill: false,
                device: self.device_for(timing.node, batch).name(),
                op: node.op.to_string().replace(&layer, ".*."),
                layer: node.layer,
                kernel: timing.kernel.clone(),
                start: origin + timing.start,
                duration: timing.duration,
                bytes,
            }));
        }
        Ok(())
    }
}
