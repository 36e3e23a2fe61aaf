//! The op suite on every back end.

#[path = "../../../tests/common/skip.rs"]
mod skip;

use pollster::block_on;

use super::*;
use crate::backend::wgpu::{Gpu, Restrictions, Tiles};
use crate::backend::{Device, cpu, reference};

/// Small enough to cut weights and caches into shards.
const TINY_BINDING: u64 = 160 << 10;

/// What opening a GPU gave. Without one the test is skipped, by name, except in CI.
pub(crate) fn adapter<T>(opened: crate::Result<T>) -> Option<T> {
    match opened {
        Err(error) if error.to_string().contains(skip::NO_ADAPTER) => {
            skip::skip(skip::NO_ADAPTER);
            None
        }
        opened => Some(opened.unwrap()),
    }
}

fn gpu(restrictions: Restrictions) -> Vec<Box<dyn Device>> {
    adapter(block_on(Gpu::open(0, restrictions))).map(|gpu| Box::new(gpu) as _).into_iter().collect()
}

macro_rules! on_every_back_end {
    ($($back_end:ident: $devices:expr,)+) => {$(
        mod $back_end {
            use super::*;

            fn check(cases: Vec<Case>) {
                let devices: Vec<Box<dyn Device>> = $devices;
                let check = |case: &Case| devices.iter().filter_map(|device| block_on(case.check(&**device)).err()).collect::<Vec<_>>();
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
    on_cpu: cpu::variants(Some(3)),
    on_gpu: gpu(Restrictions::default()),
    on_gpu_with_hardware_tiles: gpu(Restrictions { hardware_tiles: true, ..Restrictions::default() }),
    on_gpu_with_integers: gpu(Restrictions { tiles: Some(Tiles::defaults(false).with_integers()), ..Restrictions::default() }),
    on_gpu_baseline_with_tiny_bindings: gpu(Restrictions { hardware_tiles: true, baseline: true, binding_limit: Some(TINY_BINDING), ..Restrictions::default() }),
}
