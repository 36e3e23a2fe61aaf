//! The GPU back end: WGSL kernels through wgpu.

mod adapter;
mod bandwidth;
mod budget;
mod constants;
mod context;
mod dispatch;
mod expand;
mod experimental;
#[cfg(test)]
mod hostile;
mod lower;
mod memory;
mod pipeline_cache;
mod pipelines;
#[cfg(test)]
mod portability;
mod restrictions;
mod scopes;
mod shader;
mod stage;
mod step;
#[cfg(test)]
mod tests;
mod timer;
mod tuning;
mod weights;

use std::path::PathBuf;
use std::rc::Rc;

use self::context::Context;
pub(crate) use self::restrictions::Restrictions;
use self::tuning::Arithmetic;
pub(crate) use self::tuning::{Tile, Tiles, Work};
use super::{Device, Pending, Stage, host};
use crate::error::{Result, error, human_bytes};
use crate::graph::{Memory, Plan};

/// Left free for pipelines, staging, the allocator's partly used blocks and the desktop.
const RESERVED_BYTES: u64 = 256 << 20;

#[cfg_attr(test, derive(Clone))]
pub(crate) struct Gpu(Rc<Context>);

impl Gpu {
    /// Opens the adapter of `rank`, best first.
    pub async fn open(rank: usize, restrictions: Restrictions) -> Result<Self> {
        Ok(Self(Rc::new(Context::open(&adapter::ranked(rank).await?, restrictions).await?)))
    }

    #[cfg(test)]
    pub fn allocated_bytes(&self) -> Option<u64> {
        self.0.device.generate_allocator_report().map(|report| report.total_allocated_bytes)
    }

    pub async fn count() -> usize {
        adapter::all().await.len()
    }

    /// The best adapter, unless it is software or does not open.
    pub async fn open_hardware() -> Option<Self> {
        let adapter = adapter::ranked(0).await.inspect_err(|error| tracing::info!("{error}")).ok()?;
        if adapter.get_info().device_type == wgpu::DeviceType::Cpu {
            tracing::info!(
                "{} is a software adapter, so the CPU back end is faster",
                adapter.get_info().name
            );
            return None;
        }
        let context = Context::open(&adapter, Restrictions::default()).await;
        context
            .inspect_err(|error| tracing::warn!("running on the CPU: {error}"))
            .ok()
            .map(|context| Self(Rc::new(context)))
    }

    pub fn is_software(&self) -> bool {
        self.0.info.device_type == wgpu::DeviceType::Cpu
    }

    /// Those that this adapter has the features for.
    pub fn candidates(&self, work: Work) -> Vec<Tile> {
        work.candidates().into_iter().filter(|tile| tile.runs_on(&self.0.adapter)).collect()
    }

    /// The adapter opened again, so that a tile which fails takes no other with it.
    pub async fn with_tiles(&self, tiles: Tiles) -> Result<Self> {
        let restrictions = Restrictions { tiles: Some(tiles), ..self.0.restrictions };
        self.reopened(restrictions).await
    }

    async fn reopened(&self, restrictions: Restrictions) -> Result<Self> {
        Ok(Self(Rc::new(Context::open(&adapter::again(&self.0.adapter).await?, restrictions).await?)))
    }

    /// Makes later loads on this adapter and driver use `tiles`. Gives the file that says so.
    pub fn remember(&self, tiles: Tiles) -> Result<PathBuf> {
        let record = Tiles::record(&self.0.info)
            .ok_or_else(|| error!(Io, "there is no cache folder to keep the choice in. Set HOME"))?;
        record.write(tiles.to_string().as_bytes()).map_err(|cause| {
            error!(Io, "{} cannot be written: {cause}. Make its folder writable", record.path.display())
        })?;
        Ok(record.path)
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        let info = &self.0.info;
        let software = if info.device_type == wgpu::DeviceType::Cpu { ", software" } else { "" };
        let baseline = if self.0.restrictions.baseline { ", baseline kernels" } else { "" };
        format!("gpu ({}, {:?}{software}{baseline})", info.name, info.backend)
    }

    fn details(&self) -> String {
        let Context { info, adapter, binding_limit, tuning, .. } = &*self.0;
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
            format!("kernels:  {}; shuffles across {}", tuning.tiles, tuning.subgroup),
            #[cfg(test)]
            format!("planted:  {:?}", self.0.restrictions.planted),
        ];
        lines.join("\n  ")
    }

    fn baseline(&self) -> Pending<'_, Box<dyn Device>> {
        Box::pin(async {
            let restrictions = Restrictions { baseline: true, hardware_tiles: true, ..self.0.restrictions };
            Ok(Box::new(self.reopened(restrictions).await?) as Box<dyn Device>)
        })
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn rounds_inputs(&self) -> bool {
        self.0.tuning.tiles.uses(Arithmetic::Integer)
    }

    fn rounds_to_halves(&self) -> bool {
        self.0.tuning.tiles.uses(Arithmetic::Half)
    }

    fn value_limit(&self) -> u64 {
        self.0.binding_limit
    }

    fn free_memory(&self) -> Option<u64> {
        budget::free_bytes(&self.0.adapter).map(|free| free.saturating_sub(RESERVED_BYTES))
    }

    fn after_running_out(&self) -> Pending<'_, Option<Box<dyn Device>>> {
        Box::pin(async {
            if !self.0.ran_out_of_memory() {
                return Ok(None);
            }
            Ok(Some(Box::new(self.reopened(self.0.restrictions).await?) as Box<dyn Device>))
        })
    }

    fn estimate(&self, plan: &Plan) -> Memory {
        memory::estimate(plan, self.0.binding_limit)
    }

    fn check_limits(&self, plan: &Plan) -> Result<()> {
        plan.graph.written_caches().try_for_each(|cache| lower::heads_a_shard(&self.0, plan, cache).map(drop))
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        Box::pin(async move {
            let needed = self.estimate(&plan);
            // A browser runs even a software adapter in another process.
            if self.is_software() && !cfg!(target_family = "wasm") {
                host::ensure_fits(needed)?;
            }
            match stage::GpuStage::load(self.0.clone(), plan).await {
                Ok(stage) => Ok(Box::new(stage) as Box<dyn Stage>),
                Err(_) if self.0.ran_out_of_memory() => Err(host::too_little_memory(
                    needed,
                    &format!("{} has less free (-ngl N keeps all but N layers on the CPU)", self.0.info.name),
                )),
                Err(error) => Err(error),
            }
        })
    }

    fn bandwidth(&self) -> Pending<'_, f64> {
        Box::pin(bandwidth::measure(&self.0))
    }
}
