//! Decides what runs on which device, so that it fits the device's memory.

mod cuts;
mod growing;
mod room;
mod spread;
#[cfg(all(test, not(target_family = "wasm")))]
mod tests;

use std::cell::OnceCell;
use std::rc::Rc;

pub(super) use self::growing::with_fixed_context;
use self::room::Room;
pub(super) use self::spread::Spread;
use super::{EngineOptions, Model};
use crate::backend::Device;
use crate::error::{Result, human_bytes};
use crate::graph::{Capacity, Graph, Memory, PAGE, Plan, Shape};
use crate::{Purpose, Runtime};

/// Experts on the host make two stages a layer, and each has activations of its own for a whole batch.
const TOKENS_WITH_HOST_EXPERTS: usize = 128;

/// What an engine would put where. See [`Model::fit`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Fit {
    /// Tokens in one sequence.
    pub context: usize,
    /// The layers that run on a GPU; with several devices, on any of them.
    pub gpu_layers: usize,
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
        let Placement { capacity, gpu_layers, plans, .. } = if options.is_spread() {
            Spread::open(runtime, self, options, false).await?.place().await?
        } else {
            let placer =
                Placer::new(runtime, options.open_device(runtime, self).await?.into(), self, options);
            placer.fit(placer.room())?
        };
        let mut devices: Vec<(String, Memory)> = vec![];
        for (device, plan) in plans {
            device.check_limits(&plan)?;
            let name = device.name();
            let memory = device.estimate(&plan);
            match devices.iter_mut().find(|(known, _)| *known == name) {
                Some((_, sum)) => *sum = [*sum, memory].into_iter().sum(),
                None => devices.push((name, memory)),
            }
        }
        Ok(Fit {
            context: capacity.context,
            gpu_layers,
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

    /// Gives up overlapping steps if that is enough, then context, and otherwise layers, but neither of those where the
    /// options name it. The result may then exceed the `room`.
    pub fn fit(&self, room: Room) -> Result<Placement> {
        if self.options.growing {
            return self.fit_growing(room);
        }
        let place = |context, layers| self.place(context, self.options.pool_tokens, layers);
        let (context, layers) = self.wanted();
        let wanted = place(context, layers)?;
        if let Some(overlapping) = self.overlapping(&wanted).filter(|placement| self.fits(placement, room)) {
            return Ok(overlapping);
        }
        if self.fits(&wanted, room) {
            return Ok(wanted);
        }
        let fits = |context| Ok(self.fits(&place(context, layers)?, room));
        let least = self.least_context();
        if least < context && fits(least)? {
            return place(longest(least, context, fits)?, layers);
        }
        if !self.may_move_layers() {
            return Ok(wanted);
        }
        place(context, largest(layers, |layers| Ok(self.needs(&place(context, layers)?) <= room.device))?)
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
            && self.options.drafted_tokens() == 0
            && self.model.purpose() == Purpose::Generation
            && device.overlaps(&plan.graph)
            && device.check_limits(&plan).is_ok();
        is_possible.then(|| Placement {
            capacity,
            pool_pages: usize::MAX,
            gpu_layers: placement.gpu_layers,
            plans: vec![(device.clone(), plan)],
        })
    }

    /// What `placement` gave up, in one line.
    pub fn notice(&self, placement: &Placement, room: Room) -> Option<String> {
        let (context, layers) = self.wanted();
        let change = if placement.capacity.context < context {
            format!("the context is {} tokens instead of {context}", placement.capacity.context)
        } else if placement.gpu_layers < layers {
            format!("it runs {} of {layers} layers, and the CPU the rest", placement.gpu_layers)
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

    /// The usual context and the layers on the GPU, were memory no limit.
    fn wanted(&self) -> (usize, usize) {
        let layers = if self.device.is_gpu() { self.model.network().layers } else { 0 };
        (
            self.options.usual_context(self.model),
            self.options.gpu_layers.map_or(layers, |count| count.min(layers)),
        )
    }

    fn host(&self) -> Rc<dyn Device> {
        self.host.get_or_init(|| self.runtime.cpu(self.options.threads).into()).clone()
    }

    fn place(&self, context: usize, pool_tokens: Option<usize>, gpu_layers: usize) -> Result<Placement> {
        let mut capacity = EngineOptions { context: Some(context), pool_tokens, ..self.options.clone() }
            .capacity(self.model)?;
        let graph = self.options.graph(self.model);
        let layers = self.model.network().layers;
        let mut graphs = vec![];
        let mut last = self.device.clone();
        let rest = match gpu_layers {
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
        if self.options.cpu_experts && last.is_gpu() {
            for (has_experts, graph) in rest.fused().split_around_experts() {
                if has_experts {
                    capacity.tokens =
                        capacity.tokens.min(TOKENS_WITH_HOST_EXPERTS.max(self.model.longest_image_block()));
                }
                graphs.push((if has_experts { self.host() } else { last.clone() }, graph));
            }
        } else {
            graphs.push((last, rest.fused()));
        }
        Ok(Placement::new(graphs, capacity, gpu_layers))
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
        Self { capacity, pool_pages: usize::MAX, gpu_layers, plans }
    }

    /// With a pool that has yet to grow beyond so many tokens.
    fn starting_with(mut self, tokens: usize) -> Self {
        self.pool_pages = tokens.div_ceil(PAGE);
        self.plans.iter_mut().for_each(|(_, plan)| plan.set_pool(self.pool_pages));
        self
    }

    /// What it puts on the devices that are `counted`.
    fn memory(&self, counted: impl Fn(&Rc<dyn Device>) -> bool) -> Memory {
        let own = self.plans.iter().filter(|(device, _)| counted(device));
        own.map(|(device, plan)| device.estimate(plan)).sum()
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
