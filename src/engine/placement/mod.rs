//! Decides what runs on which device, so that it fits the device's memory.

mod cuts;
mod experts;
mod growing;
mod room;
mod spread;
#[cfg(all(test, not(target_family = "wasm")))]
mod tests;

use std::cell::OnceCell;
use std::rc::Rc;

pub(super) use self::experts::HostExperts;
pub(super) use self::growing::with_fixed_context;
use self::room::Room;
pub(super) use self::spread::Spread;
use super::{EngineOptions, Model};
use crate::backend::Device;
use crate::error::{Result, human_bytes};
use crate::graph::{Capacity, Graph, Memory, PAGE, Plan, Shape};
use crate::{Purpose, Runtime};

/// What an engine would put where. See [`Model::fit`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fit {
    /// Tokens in one sequence.
    pub context: usize,
    /// The layers that run on a GPU; with several devices, on any of them.
    pub gpu_layers: usize,
    /// Those among the first so many layers leave their experts to the CPU, as with [`EngineOptions::cpu_expert_layers`].
    pub cpu_expert_layers: usize,
    /// The fewest tokens of a step that [streams](EngineOptions::stream_experts) those experts, if any does.
    pub streams_from: Option<usize>,
    /// Each device's name, and what it holds.
    pub devices: Vec<(String, Memory)>,
    /// What a tower adds at most, from the first image on: on the last local device if that has room, or else on the CPU.
    pub tower: Option<Memory>,
}

impl Model {
    /// Opens the device and fits the model to its free memory as an engine would, but loads nothing.
    pub async fn fit(&self, options: &EngineOptions) -> Result<Fit> {
        let runtime = &Runtime::new();
        let options = &with_fixed_context(runtime, self, options).await?;
        let placement = if options.is_spread() {
            Spread::open(runtime, self, options, false).await?.place().await?
        } else {
            let placer =
                Placer::new(runtime, options.open_device(runtime, self).await?.into(), self, options);
            placer.fit(placer.room())?
        };
        placement.check_limits()?;
        let mut devices: Vec<(String, Memory)> = vec![];
        for (device, memory) in placement.shares() {
            let name = device.name();
            match devices.iter_mut().find(|(known, _)| *known == name) {
                Some((_, sum)) => *sum = [*sum, memory].into_iter().sum(),
                None => devices.push((name, memory)),
            }
        }
        Ok(Fit {
            context: placement.capacity.context,
            gpu_layers: placement.gpu_layers,
            cpu_expert_layers: placement.cpu_expert_layers(),
            streams_from: placement.streams_from(),
            devices,
            tower: self.tower().map(|tower| tower.memory()),
        })
    }
}

pub(super) struct Placement {
    pub capacity: Capacity,
    /// See [`Plan::set_pool`].
    pub pool_pages: usize,
    pub gpu_layers: usize,
    /// In the order that they run.
    pub plans: Vec<(Rc<dyn Device>, Plan)>,
    pub experts: Option<HostExperts>,
}

/// How a model is divided between a GPU and the CPU.
#[derive(Clone, Copy)]
struct Split {
    /// The last so many.
    gpu_layers: usize,
    /// The first so many.
    cpu_expert_layers: usize,
    /// Whether the GPU has room to stream those experts, if a step could gain by it.
    streams: bool,
}

pub(super) struct Placer<'a> {
    /// The one that was chosen. What does not fit a GPU goes to `host`.
    pub device: Rc<dyn Device>,
    host: OnceCell<Rc<dyn Device>>,
    runtime: &'a Runtime,
    model: &'a Model,
    options: &'a EngineOptions,
}

impl<'a> Placer<'a> {
    pub fn new(
        runtime: &'a Runtime,
        device: Rc<dyn Device>,
        model: &'a Model,
        options: &'a EngineOptions,
    ) -> Self {
        Self { device, host: Default::default(), runtime, model, options }
    }

    /// The bytes that `placement` puts on the device.
    pub fn needs(&self, placement: &Placement) -> u64 {
        placement.memory(|device| Rc::ptr_eq(device, &self.device)).total()
    }

    /// Gives up overlapping steps or streaming if that is enough, then context, and otherwise experts and layers, but none
    /// of those where the options name it. The result may then exceed the `room`.
    pub fn fit(&self, room: Room) -> Result<Placement> {
        if self.options.growing {
            return self.fit_growing(room);
        }
        let place = |context, split| self.place(context, self.options.pool_tokens, split);
        let (context, split) = self.wanted();
        let wanted = place(context, split)?;
        if let Some(overlapping) = self.overlapping(&wanted).filter(|placement| self.fits(placement, room)) {
            return Ok(overlapping);
        }
        if self.fits(&wanted, room) {
            let streaming = wanted.experts.as_ref().map(|_| place(context, Split { streams: true, ..split }));
            return Ok(streaming
                .transpose()?
                .filter(|placement| self.fits(placement, room))
                .unwrap_or(wanted));
        }
        let fits = |context| Ok(self.fits(&place(context, split)?, room));
        let least = self.least_context();
        if least < context && fits(least)? {
            return place(longest(least, context, fits)?, split);
        }
        if !self.may_move_layers() {
            return Ok(wanted);
        }
        let fits_the_gpu = |split| Ok(self.needs(&place(context, split)?) <= room.device);
        place(context, self.shed(fits_the_gpu, |split| Ok(self.fits(&place(context, split)?, room)))?)
    }

    fn least_context(&self) -> usize {
        self.options.context.unwrap_or(self.options.least_context.clamp(1, self.wanted().0))
    }

    fn may_move_layers(&self) -> bool {
        self.options.gpu_layers.is_none() && self.device.is_gpu()
    }

    /// The same with room for a step ahead, if it could use that.
    fn overlapping(&self, placement: &Placement) -> Option<Placement> {
        let [(device, plan)] = &placement.plans[..] else { return None };
        let capacity = Capacity { rolls_back: true, overlaps: true, ..plan.capacity };
        let plan = Plan::new(plan.graph.clone(), capacity);
        let is_possible = self.options.overlap
            && placement.experts.is_none()
            && self.options.drafted_tokens() == 0
            && self.model.purpose() == Purpose::Generation
            && device.overlaps(&plan.graph)
            && device.check_limits(&plan).is_ok();
        is_possible.then(|| Placement {
            capacity,
            pool_pages: usize::MAX,
            gpu_layers: placement.gpu_layers,
            plans: vec![(device.clone(), plan)],
            experts: None,
        })
    }

    /// What `placement` gave up, in one line.
    pub fn notice(&self, placement: &Placement, room: Room) -> Option<String> {
        let (context, Split { gpu_layers: layers, cpu_expert_layers, .. }) = self.wanted();
        let hosted = placement.cpu_expert_layers();
        let change = if placement.capacity.context < context {
            format!("the context is {} tokens instead of {context}", placement.capacity.context)
        } else if placement.gpu_layers < layers {
            let without = if hosted > cpu_expert_layers { " without their experts" } else { "" };
            format!("it runs {} of {layers} layers{without}, and the CPU the rest", placement.gpu_layers)
        } else if hosted > cpu_expert_layers {
            format!("the experts of the first {hosted} of {layers} layers stay on the CPU")
        } else {
            return None;
        };
        Some(match room.total < room.device {
            true => {
                format!("the limit on all models' memory leaves {}, so {change}", human_bytes(room.total))
            }
            false => format!("{} has room for {}, so {change}", self.device.name(), human_bytes(room.device)),
        })
    }

    /// The usual context and the split, were memory no limit. Streaming is a further wish.
    fn wanted(&self) -> (usize, Split) {
        let layers = if self.device.is_gpu() { self.model.network().layers } else { 0 };
        let split = Split {
            gpu_layers: self.options.gpu_layers.map_or(layers, |count| count.min(layers)),
            cpu_expert_layers: self.options.named_cpu_expert_layers().unwrap_or(0),
            streams: false,
        };
        (self.options.usual_context(self.model), split)
    }

    fn host(&self) -> Rc<dyn Device> {
        self.host.get_or_init(|| self.runtime.cpu(self.options.threads).into()).clone()
    }

    fn place(&self, context: usize, pool_tokens: Option<usize>, split: Split) -> Result<Placement> {
        let capacity = EngineOptions { context: Some(context), pool_tokens, ..self.options.clone() }
            .capacity(self.model)?;
        let graph = self.options.graph(self.model);
        let layers = self.model.network().layers;
        let mut graphs = vec![];
        let mut last = self.device.clone();
        let rest = match split.gpu_layers {
            0 if self.device.is_gpu() => {
                last = self.host();
                graph
            }
            count if 0 < count && count < layers => {
                let (first, rest) = graph.split(layers - count);
                graphs.push((self.host(), first.fused()));
                rest
            }
            _ => graph,
        };
        graphs.push((last, rest.fused()));
        let mut placement = Placement::new(graphs, capacity, split.gpu_layers);
        self.host_experts(&mut placement, split);
        Ok(placement)
    }
}

impl Placement {
    /// Of fused graphs. A step shrinks until its values fit every device.
    fn new(graphs: Vec<(Rc<dyn Device>, Graph)>, mut capacity: Capacity, gpu_layers: usize) -> Self {
        for (device, graph) in &graphs {
            let shapes = graph.nodes.iter().map(|node| graph.shape(node.output));
            let token_bytes = |shape: Shape| 4 * shape.rows.count(1, 0) * shape.width.next_multiple_of(4);
            let fitting = device.value_limit() / shapes.map(token_bytes).fold(4, usize::max) as u64;
            capacity.tokens = (capacity.tokens as u64).min(fitting).max(1) as usize;
        }
        let plans = graphs.into_iter().map(|(device, graph)| (device, Plan::new(graph, capacity))).collect();
        Self { capacity, pool_pages: usize::MAX, gpu_layers, plans, experts: None }
    }

    /// With a pool that has yet to grow beyond so many tokens.
    fn starting_with(mut self, tokens: usize) -> Self {
        self.pool_pages = tokens.div_ceil(PAGE);
        self.plans.iter_mut().for_each(|(_, plan)| plan.set_pool(self.pool_pages));
        self
    }

    /// What each plan takes of its device, and then the experts of theirs.
    pub fn shares(&self) -> impl Iterator<Item = (&Rc<dyn Device>, Memory)> {
        let plans = self.plans.iter().map(|(device, plan)| (device, device.estimate(plan)));
        plans.chain(self.experts.iter().map(|experts| (&experts.device, experts.memory())))
    }

    pub fn check_limits(&self) -> Result<()> {
        self.plans.iter().try_for_each(|(device, plan)| device.check_limits(plan))?;
        self.experts.iter().try_for_each(|experts| experts.device.check_limits(&experts.plan))
    }

    /// What it puts on the devices that are `counted`.
    fn memory(&self, counted: impl Fn(&Rc<dyn Device>) -> bool) -> Memory {
        self.shares().filter(|(device, _)| counted(device)).map(|(_, memory)| memory).sum()
    }

    /// What it puts on this machine.
    pub fn local_memory(&self) -> Memory {
        self.memory(|device| device.router().is_none())
    }
}

/// The most tokens up to `most` that `fits`, or else `least`. Short of `most`, it is whole pages beyond `least`.
fn longest(least: usize, most: usize, fits: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    if least < most && fits(most)? {
        return Ok(most);
    }
    Ok(least + PAGE * largest(most.saturating_sub(least) / PAGE, |pages| fits(least + pages * PAGE))?)
}

/// The largest number up to `most` that `fits`, or else 0.
fn largest(mut most: usize, fits: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    let mut best = 0;
    while best < most {
        let middle = (best + most).div_ceil(2);
        if fits(middle)? { best = middle } else { most = middle - 1 }
    }
    Ok(best)
}
