//! The CPU back end: SIMD kernels on a pool of threads. Results do not depend on the thread count.

mod aligned;
mod arena;
mod attention;
mod byte_panels;
mod cache;
mod cacheless;
mod delta;
mod inputs;
mod kernels;
mod mat_mul;
mod packing;
mod panels;
mod passes;
mod pool;
mod recurrent;
mod residence;
mod route;
mod rows;
mod scores;
mod sparse;
mod stage;
mod state_space;
#[cfg(test)]
mod tests;

use std::hint::black_box;
use std::rc::Rc;

use web_time::Instant;

use self::arena::Arena;
use self::pool::Pool;
use super::{Device, DeviceChoice, Pending, Stage, host};
use crate::error::human_bytes;
use crate::graph::{Memory, Plan};
use crate::simd::{self, Extension, Simd};

#[derive(Clone)]
struct Cpu<S: Simd> {
    simd: S,
    dots: Option<S::Dots>,
    bf16: Option<S::Bf16>,
    pool: Rc<Pool>,
}

/// The back end on the widest instruction set that this processor has, or on the one that `SCONCE_SIMD` names.
pub(crate) fn open(threads: Option<usize>) -> Box<dyn Device> {
    let mut variants = variants(threads);
    let named = std::env::var("SCONCE_SIMD").ok().filter(|name| !name.is_empty()).and_then(|wanted| {
        let opening = format!("({},", wanted.to_lowercase());
        let found = variants.iter().position(|device| device.name().to_lowercase().contains(&opening));
        if found.is_none() {
            tracing::warn!("this processor has no `{wanted}`, so SCONCE_SIMD is ignored. `sconce doctor` lists what it has");
        }
        found
    });
    variants.swap_remove(named.unwrap_or(0))
}

/// The back end on each instruction set that this processor has, widest first.
pub(crate) fn variants(threads: Option<usize>) -> Vec<Box<dyn Device>> {
    variants_on(&Rc::new(Pool::new(threads.unwrap_or_else(host::default_threads))))
}

fn variants_on(pool: &Rc<Pool>) -> Vec<Box<dyn Device>> {
    /// BF16 is less accurate, so it comes last and is never the default.
    fn devices<S: Simd>(simd: S, pool: &Rc<Pool>) -> Vec<Box<dyn Device>> {
        let device = |dots, bf16| Box::new(Cpu { simd, dots, bf16, pool: pool.clone() }) as _;
        let dots = S::Dots::detect();
        let all = [
            dots.map(|_| device(dots, None)),
            Some(device(None, None)),
            S::Bf16::detect().map(|bf16| device(dots, Some(bf16))),
        ];
        all.into_iter().flatten().collect()
    }
    let detected = [
        #[cfg(target_arch = "x86_64")]
        simd::Avx512::detect().map(|simd| devices(simd, pool)),
        #[cfg(target_arch = "x86_64")]
        simd::Avx2::detect().map(|simd| devices(simd, pool)),
        #[cfg(target_arch = "aarch64")]
        simd::Neon::detect().map(|simd| devices(simd, pool)),
        #[cfg(target_feature = "simd128")]
        Some(devices(simd::Simd128, pool)),
        #[cfg(not(target_feature = "simd128"))]
        Some(devices(simd::Portable, pool)),
    ];
    detected.into_iter().flatten().flatten().collect()
}

impl<S: Simd> Cpu<S> {
    fn instruction_set(&self) -> &'static str {
        match (self.bf16, self.dots) {
            (Some(_), _) => S::Bf16::NAME,
            (_, Some(_)) => S::Dots::NAME,
            _ => S::NAME,
        }
    }

    /// For each node, whether there is memory to keep its weights.
    fn resident(&self, plan: &Plan) -> crate::Result<Vec<bool>> {
        let needed = self.estimate(plan);
        let available = host::available_memory().unwrap_or(u64::MAX);
        let Some(resident) = residence::choose(plan, needed, available) else {
            return Err(host::too_little_host_memory(needed, available));
        };
        if resident.contains(&false) {
            tracing::warn!(
                "only {} of memory is available, so some weights are read from the model's file for every token, which is \
                 slow. A smaller model, or fewer bits a weight, is much faster",
                human_bytes(available)
            );
        }
        Ok(resident)
    }
}

impl<S: Simd> Device for Cpu<S> {
    fn name(&self) -> String {
        let threads = self.pool.threads();
        format!("cpu ({}, {threads} thread{})", self.instruction_set(), if threads == 1 { "" } else { "s" })
    }

    fn choice(&self) -> Option<DeviceChoice> {
        Some(DeviceChoice::Cpu)
    }

    fn share(&self) -> Option<Box<dyn Device>> {
        Some(Box::new(self.clone()))
    }

    #[cfg(feature = "cluster")]
    fn rest(&self) {
        self.pool.rest();
    }

    fn grows(&self) -> bool {
        true
    }

    fn free_memory(&self) -> Option<u64> {
        host::available_memory()
    }

    fn estimate(&self, plan: &Plan) -> Memory {
        let mut memory = plan.memory();
        memory.scratch += inputs::most_bytes(plan);
        memory
    }

    fn rounds_inputs(&self) -> bool {
        true
    }

    fn rounds_to_halves(&self) -> bool {
        self.bf16.is_some()
    }

    #[cfg(target_family = "wasm")]
    fn check_limits(&self, plan: &Plan) -> crate::Result<()> {
        host::ensure_fits(self.estimate(plan))
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        Box::pin(async move {
            let resident = self.resident(&plan)?;
            Ok(Box::new(stage::CpuStage::load(self.clone(), plan, &resident).await?) as Box<dyn Stage>)
        })
    }

    fn bandwidth(&self) -> Pending<'_, f64> {
        // Larger than any last-level cache.
        const BYTES: usize = 512 << 20;
        const PARTS: usize = 256;
        let simd = self.simd;
        Box::pin(async move {
            let mut arena = Arena::new(BYTES)?;
            arena.fill(1);
            let read_once = |_| {
                let started = Instant::now();
                self.pool.run(PARTS, &|part| {
                    let lines = arena[part * (BYTES / PARTS)..][..BYTES / PARTS].chunks_exact(4 * S::LANES);
                    simd.vectorize(
                        #[inline(always)]
                        || {
                            let mut mixed = simd.splat_word(0);
                            for line in lines {
                                simd.prefetch_soon_after(line);
                                mixed = simd.xor(mixed, simd.load_words(line));
                            }
                            black_box(mixed);
                        },
                    );
                });
                BYTES as f64 / started.elapsed().as_secs_f64()
            };
            Ok((0..5).map(read_once).fold(0.0, f64::max))
        })
    }
}
