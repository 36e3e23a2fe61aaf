//! The op suite: small graphs that every back end must run as the reference does.
//!
//! The reference runs each graph as it was built and the others run it fused, so fusion is checked too.

mod attention;
mod case;
mod experts;
mod products;
mod recurrent;
mod rows;

use pollster::block_on;

pub(crate) use self::case::Case;
use super::wgpu::{Gpu, Restrictions};
use super::{Device, cpu, reference};
use crate::testing;

/// Small enough to cut weights and caches into shards.
const TINY_BINDING: u64 = 160 << 10;

pub(crate) const TABLES: [fn() -> Vec<Case>; 6] =
    [products::formats, products::fused, rows::cases, attention::cases, experts::cases, recurrent::cases];

fn gpu(restrictions: Restrictions) -> Vec<Box<dyn Device>> {
    testing::adapter(block_on(Gpu::open(0, restrictions))).map(|gpu| Box::new(gpu) as _).into_iter().collect()
}

macro_rules! on_every_back_end {
    ($($back_end:ident: $devices:expr,)+) => {$(
        mod $back_end {
            use super::*;

            fn check(cases: Vec<Case>) {
                let devices: Vec<Box<dyn Device>> = $devices;
                let check = |case: &Case| devices.iter().filter_map(|device| case.check(&**device).err()).collect::<Vec<_>>();
                let faults: Vec<String> = cases.iter().flat_map(check).collect();
                assert!(faults.is_empty(), "\n{}", faults.join("\n"));
            }

            #[test]
            fn formats() {
                check(products::formats());
            }

            #[test]
            fn fused_products() {
                check(products::fused());
            }

            #[test]
            fn row_ops() {
                check(rows::cases());
            }

            #[test]
            fn attention() {
                check(attention::cases());
            }

            #[test]
            fn experts() {
                check(experts::cases());
            }

            #[test]
            fn recurrent() {
                check(recurrent::cases());
            }
        }
    )+};
}

on_every_back_end! {
    on_reference: vec![Box::new(reference::Reference)],
    on_cpu: cpu::variants(3),
    on_gpu: gpu(Restrictions::default()),
    on_gpu_with_hardware_tiles: gpu(Restrictions { hardware_tiles: true, ..Restrictions::default() }),
    on_gpu_baseline_with_tiny_bindings: gpu(Restrictions { hardware_tiles: true, baseline: true, binding_limit: Some(TINY_BINDING) }),
}
