//! The GPU back end: WGSL kernels through wgpu.

mod adapter;
mod bandwidth;
mod budget;
mod capabilities;
mod constants;
mod context;
mod dispatch;
mod experimental;
#[cfg(test)]
mod hostile;
mod lower;
mod memory;
mod picks;
mod pipeline_cache;
mod pipelines;
#[cfg(test)]
mod portability;
mod race;
mod readback;
mod receipt;
mod restrictions;
mod scopes;
mod shader;
mod stage;
mod step;
mod streaming;
mod templates;
#[cfg(test)]
mod tests;
mod timer;
mod tuning;
mod variant;
mod weights;
#[cfg(test)]
pub(crate) mod wide_subgroups;

use std::path::PathBuf;
use std::rc::Rc;

use self::context::Context;
pub(crate) use self::restrictions::{Kernels, Restrictions};
pub(crate) use self::step::MOST_KEYS_UNSPLIT;
pub(crate) use self::tuning::Tuning;
pub(crate) use self::variant::{Variant, Work};
use super::{Device, DeviceChoice, Pending, Stage, host};
use crate::error::{Result, error, human_bytes};
use crate::graph::{Graph, Memory, Plan};

/// The fewest tokens that get the largest tiles.
pub(crate) const LONG_PROMPT: usize = step::SHORT_PROMPT + 1;
/// Left free for pipelines, staging, the allocator's partly used blocks and the desktop.
const RESERVED_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub(crate) struct Gpu {
    context: Rc<Context>,
    /// Among the adapters, best first.
    rank: usize,
    tuning: Tuning,
    /// Whether the tuning is still only the defaults that a race may change.
    awaits_race: bool,
}

impl Gpu {
    /// Opens the adapter of `rank`, best first.
    pub async fn open(rank: usize, restrictions: Restrictions) -> Result<Self> {
        let kernels = restrictions.kernels.or(Kernels::from_environment()?);
        Self::on(&adapter::ranked(rank).await?, rank, Restrictions { kernels, ..restrictions }).await
    }

    async fn on(adapter: &wgpu::Adapter, rank: usize, mut restrictions: Restrictions) -> Result<Self> {
        if adapter::uses_fxc(adapter) {
            restrictions.kernels = Some(Kernels::Baseline);
        }
        Ok(Self::with_context(Rc::new(Context::open(adapter, restrictions).await?), rank))
    }

    /// With the kernels that were last measured on its adapter.
    fn with_context(context: Rc<Context>, rank: usize) -> Self {
        let restrictions = context.restrictions;
        // Unit tests name the kernels that they mean.
        let record = Tuning::record(&context.info).filter(|_| restrictions.kernels.is_none() && !cfg!(test));
        let measured =
            record.as_ref().and_then(|record| Tuning::parse(&record.read()?, context.capabilities));
        let tuning = measured.unwrap_or_else(|| Tuning::defaults(context.capabilities, restrictions.kernels));
        tracing::info!("{} kernels: {tuning}", if measured.is_some() { "tuned" } else { "default" });
        // Where no outcome can be kept, as in a browser, a race could give every load other kernels.
        let awaits_race = record.is_some() && measured.is_none() && !context.capabilities.is_software;
        Self { context, rank, tuning, awaits_race }
    }

    #[cfg(test)]
    pub fn allocated_bytes(&self) -> Option<u64> {
        self.context.device.generate_allocator_report().map(|report| report.total_allocated_bytes)
    }

    #[cfg(test)]
    pub fn dispatches(&self) -> u64 {
        self.context.counters().dispatches
    }

    /// Refuses one large buffer, after granting so many.
    #[cfg(test)]
    pub fn refuse_after(&self, grants: usize) {
        self.context.grants_left.set(Some(grants));
    }

    #[cfg(test)]
    pub fn without_integer_units(self) -> Self {
        let capabilities =
            capabilities::Capabilities { has_integer_units: false, ..self.context.capabilities };
        Self { tuning: Tuning::defaults(capabilities, None), ..self }
    }

    pub async fn count() -> usize {
        adapter::all().await.len()
    }

    /// The best adapter, unless it is software or does not open.
    pub async fn open_hardware() -> Result<Option<Self>> {
        let restrictions = Restrictions { kernels: Kernels::from_environment()?, ..Restrictions::default() };
        let Ok(adapter) = adapter::ranked(0).await.inspect_err(|error| tracing::info!("{error}")) else {
            return Ok(None);
        };
        if adapter.get_info().device_type == wgpu::DeviceType::Cpu {
            tracing::info!(
                "{} is a software adapter, so the CPU back end is faster",
                adapter.get_info().name
            );
            return Ok(None);
        }
        Ok(Self::on(&adapter, 0, restrictions)
            .await
            .inspect_err(|error| tracing::warn!("running on the CPU: {error}"))
            .ok())
    }

    pub fn is_software(&self) -> bool {
        self.context.info.device_type == wgpu::DeviceType::Cpu
    }

    /// What it uses until something is measured.
    pub fn defaults(&self) -> Tuning {
        Tuning::defaults(self.context.capabilities, self.context.restrictions.kernels)
    }

    /// Those that this adapter has the features for.
    pub fn candidates(&self, work: Work) -> Vec<Variant> {
        work.candidates(self.context.capabilities)
    }

    /// The same adapter with other kernels. It is opened again if an earlier kernel has made it fail.
    pub async fn with_tuning(&self, tuning: Tuning) -> Result<Self> {
        let context = match self.context.check() {
            Ok(()) => self.context.clone(),
            Err(_) => self.reopened(self.context.restrictions).await?.context,
        };
        Ok(Self { context, rank: self.rank, tuning, awaits_race: false })
    }

    async fn reopened(&self, restrictions: Restrictions) -> Result<Self> {
        Self::on(&adapter::again(&self.context.adapter).await?, self.rank, restrictions).await
    }

    /// Makes later loads on this adapter and driver use `tuning`. Gives the file that says so.
    pub fn remember(&self, tuning: Tuning) -> Result<PathBuf> {
        let record = Tuning::record(&self.context.info)
            .ok_or_else(|| error!(Io, "there is no cache folder to keep the choice in. Set HOME"))?;
        record.write(tuning.to_string().as_bytes()).map_err(|cause| {
            error!(Io, "{} cannot be written: {cause}. Make its folder writable", record.path.display())
        })?;
        Ok(record.path)
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        let info = &self.context.info;
        let software = if info.device_type == wgpu::DeviceType::Cpu { ", software" } else { "" };
        let baseline = if self.context.restrictions.is_baseline() { ", baseline kernels" } else { "" };
        format!("gpu ({}, {:?}{software}{baseline})", info.name, info.backend)
    }

    fn details(&self) -> String {
        let Context { info, adapter, binding_limit, capabilities, .. } = &*self.context;
        let limits = adapter.limits();
        let features: Vec<_> = adapter
            .features()
            .iter_names()
            .map(|(name, _)| name)
            .filter(|name| {
                ["SUBGROUP", "SHADER_F16", "COOPERATIVE"].iter().any(|wanted| name.contains(wanted))
            })
            .collect();
        let lines = [
            self.name(),
            format!("adapter:  {:04x}:{:04x}, {:?}", info.vendor, info.device, info.device_type),
            format!("driver:   {} {}", info.driver, info.driver_info),
            format!(
                "features: {}; subgroups of {} to {}",
                features.join(", "),
                info.subgroup_min_size,
                info.subgroup_max_size
            ),
            format!(
                "limits:   {} a binding, {} a buffer, {} of workgroup memory, {} invocations",
                human_bytes(*binding_limit),
                human_bytes(limits.max_buffer_size),
                human_bytes(limits.max_compute_workgroup_storage_size.into()),
                limits.max_compute_invocations_per_workgroup
            ),
            format!("kernels:  {}; shuffles across {}", self.tuning, capabilities.narrowest),
            #[cfg(test)]
            format!("tested:   {:?}", self.context.restrictions),
        ];
        lines.join("\n  ")
    }

    fn choice(&self) -> Option<DeviceChoice> {
        Some(DeviceChoice::Gpu(self.rank))
    }

    fn share(&self) -> Option<Box<dyn Device>> {
        Some(Box::new(Self::with_context(self.context.clone(), self.rank)))
    }

    fn has_failed(&self) -> bool {
        self.context.check().is_err()
    }

    fn overlaps(&self, graph: &Graph) -> bool {
        lower::can_hold_all_tables(graph)
    }

    fn grows(&self) -> bool {
        true
    }

    /// Neither a browser nor a GPU that shares the host's memory can spare any for a second copy of the weights.
    fn streams(&self) -> bool {
        !cfg!(target_family = "wasm") && self.context.info.device_type != wgpu::DeviceType::IntegratedGpu
    }

    fn kernels_version(&self) -> Option<u64> {
        Some(templates::fingerprint())
    }

    fn raced(&self) -> Pending<'_, Option<Box<dyn Device>>> {
        Box::pin(async {
            if !self.awaits_race {
                return Ok(None);
            }
            let chosen = race::race(self).await;
            if let Some(Err(error)) = chosen.map(|tuning| self.remember(tuning)) {
                tracing::info!("{error}");
            }
            Ok(Some(Box::new(self.with_tuning(chosen.unwrap_or(self.tuning)).await?) as Box<dyn Device>))
        })
    }

    fn without<'a>(&'a self, kernels: &'a [String]) -> Pending<'a, Option<Box<dyn Device>>> {
        Box::pin(async {
            let shaders = self.context.pipelines.shaders().into_iter();
            let faulty = shaders.filter(|shader| kernels.contains(&shader.to_string()));
            let Some(tuning) =
                self.tuning.without(&Vec::from_iter(faulty.filter_map(|shader| shader.variant)))
            else {
                return Ok(None);
            };
            Ok(Some(Box::new(self.with_tuning(tuning).await?) as Box<dyn Device>))
        })
    }

    fn trust(&self) {
        self.context.is_trusted.set(true);
    }

    fn further_token_counts(&self) -> Vec<usize> {
        if self.tuning.of(Work::ShortPrompt) == self.tuning.of(Work::Prompt) {
            vec![]
        } else {
            vec![LONG_PROMPT]
        }
    }

    fn baseline(&self) -> Pending<'_, Box<dyn Device>> {
        Box::pin(async {
            let restrictions = Restrictions { kernels: Some(Kernels::Baseline), ..self.context.restrictions };
            Ok(Box::new(self.reopened(restrictions).await?) as Box<dyn Device>)
        })
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn rounds_inputs(&self) -> bool {
        self.tuning.uses(Variant::uses_integers)
    }

    fn rounds_to_halves(&self) -> bool {
        self.tuning.uses(Variant::uses_matrices)
    }

    fn value_limit(&self) -> u64 {
        self.context.binding_limit
    }

    fn free_memory(&self) -> Option<u64> {
        budget::free_bytes(&self.context.adapter).map(|free| free.saturating_sub(RESERVED_BYTES))
    }

    fn after_running_out(&self) -> Pending<'_, Option<Box<dyn Device>>> {
        Box::pin(async {
            if !self.context.ran_out_of_memory() {
                return Ok(None);
            }
            self.context.was_refused.set(false);
            Ok(Some(Box::new(self.with_tuning(self.tuning).await?) as Box<dyn Device>))
        })
    }

    fn estimate(&self, plan: &Plan) -> Memory {
        memory::estimate(plan, self.tuning, self.context.binding_limit)
    }

    fn check_limits(&self, plan: &Plan) -> Result<()> {
        plan.graph
            .used_states()
            .try_for_each(|state| lower::state_bytes(&self.context, plan, state).map(drop))?;
        let mut caches = plan.graph.attentions().map(|op| plan.graph.attended(op));
        caches.try_for_each(|cache| lower::heads_a_shard(&self.context, plan, cache).map(drop))
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        Box::pin(async move {
            let needed = self.estimate(&plan);
            self.context.was_refused.set(false);
            // A browser runs even a software adapter in another process.
            if self.is_software() && !cfg!(target_family = "wasm") {
                host::ensure_fits(needed)?;
            }
            match stage::GpuStage::load(self.context.clone(), self.tuning, plan).await {
                Ok(stage) => Ok(Box::new(stage) as Box<dyn Stage>),
                Err(_) if self.context.ran_out_of_memory() => Err(host::too_little_gpu_memory(
                    needed,
                    &format!("{} has less free", self.context.info.name),
                )),
                Err(error) => Err(error),
            }
        })
    }

    fn bandwidth(&self) -> Pending<'_, f64> {
        Box::pin(bandwidth::measure(&self.context))
    }
}
