//! The op suite on every back end.

#[path = "../../../tests/common/skip.rs"]
pub(crate) mod skip;

use pollster::block_on;

use super::*;
use crate::backend::wgpu::{Gpu, Restrictions, Tiles, Work};
use crate::backend::{Device, cpu, reference};
use crate::quant::Format;

/// Small enough to cut weights and caches into shards.
const TINY_BINDING: u64 = 160 << 10;

/// What opening a GPU gave. Without one the test is skipped, by name, except in CI.
pub(crate) fn adapter<T>(opened: crate::Result<T>) -> Option<T> {
    unless_missing(skip::NO_ADAPTER, opened)
}

pub(crate) fn unless_missing<T>(words: &str, opened: crate::Result<T>) -> Option<T> {
    match opened {
        Err(error) if error.to_string().contains(words) => {
            skip::skip(words);
            None
        }
        opened => Some(opened.unwrap()),
    }
}

fn gpu(restrictions: Restrictions) -> Vec<Box<dyn Device>> {
    adapter(block_on(Gpu::open(0, restrictions))).map(|gpu| Box::new(gpu) as _).into_iter().collect()
}

/// With the kernels whose names have all the `words`. An adapter that lacks their features skips the test.
pub(crate) fn gpu_with(words: &[&str]) -> Vec<Box<dyn Device>> {
    let mut devices =
        gpu(Restrictions { tiles: Some(Tiles::named(words)), hostile: true, ..Restrictions::default() });
    if devices.pop_if(|device| !device.details().contains(&Tiles::named(words).to_string())).is_some() {
        skip::skip(&format!("the adapter cannot run {words:?}"));
    }
    devices
}

fn check_on(devices: &[Box<dyn Device>], cases: Vec<Case>) {
    let check = |case: &Case| {
        devices
            .iter()
            .filter(|device| device.lacks(&case.graph).is_none())
            .filter_map(|device| block_on(case.check(&**device)).err())
            .collect::<Vec<_>>()
    };
    let faults: Vec<String> = cases.iter().flat_map(check).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// These kernels serve only quantized products. Three formats stand for all, whose decoding they share.
fn check_halves(words: &[&str]) {
    let formats = [Format::Q8_0, Format::Q4_K, Format::MXFP4].map(products::in_format);
    let cases = formats.into_iter().chain(products::fused()).chain(experts::cases());
    let is_quantized = |case: &Case| case.graph.multiplied().any(|matrix| !matrix.format.is_dense());
    check_on(&gpu_with(words), cases.filter(is_quantized).collect());
}

#[test]
fn f16_tiles() {
    check_halves(&["mat_tiled", "f16"]);
}

#[test]
fn cooperative_matrices() {
    let Some(gpu) = adapter(block_on(Gpu::open(0, Restrictions::default()))) else { return };
    let offered = gpu
        .candidates(Work::Prompt)
        .into_iter()
        .map(|tile| tile.to_string())
        .find(|name| name.contains("cooperative"));
    check_halves(&[offered.as_deref().unwrap_or("cooperative")]);
}

macro_rules! on_every_back_end {
    ($($back_end:ident: $devices:expr,)+) => {$(
        mod $back_end {
            use super::*;

            fn check(cases: Vec<Case>) {
                let devices: Vec<Box<dyn Device>> = $devices;
                check_on(&devices, cases);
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
    on_gpu_with_hardware_tiles: gpu(Restrictions { hardware_tiles: true, hostile: true, ..Restrictions::default() }),
    on_gpu_with_integers: gpu_with(&["int8"]),
    on_gpu_baseline_with_tiny_bindings: gpu(Restrictions { hardware_tiles: true, baseline: true, binding_limit: Some(TINY_BINDING), ..Restrictions::default() }),
}

#[cfg(feature = "cuda")]
on_every_back_end! {
    on_cuda: crate::backend::cuda::tests::devices(),
}
