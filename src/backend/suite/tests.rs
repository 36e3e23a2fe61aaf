//! The op suite on every back end.

#[path = "../../../tests/common/skip.rs"]
pub(crate) mod skip;

use pollster::block_on;

use super::*;
use crate::backend::wgpu::wide_subgroups::Widths;
use crate::backend::wgpu::{Gpu, Kernels, Restrictions};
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

fn boxed(gpu: Option<Gpu>) -> Vec<Box<dyn Device>> {
    gpu.map(|gpu| Box::new(gpu) as _).into_iter().collect()
}

fn gpu(restrictions: Restrictions) -> Vec<Box<dyn Device>> {
    boxed(adapter(block_on(Gpu::open(0, restrictions))))
}

/// Without clamps on indices, even for the baseline, so that none hides a fault.
fn hostile(kernels: Kernels) -> Restrictions {
    Restrictions { hostile: true, checked: Some(false), ..Restrictions::to(kernels) }
}

pub(crate) fn gpu_with_matrices() -> Vec<Box<dyn Device>> {
    with_matrices(hostile(Kernels::Matrix))
}

/// An adapter that lacks them skips the test.
fn with_matrices(restrictions: Restrictions) -> Vec<Box<dyn Device>> {
    let mut devices = gpu(restrictions);
    if devices.pop_if(|device| !device.rounds_to_halves()).is_some() {
        skip::skip("the adapter has no cooperative matrices");
    }
    devices
}

pub(crate) fn gpu_with_integers() -> Vec<Box<dyn Device>> {
    gpu(hostile(Kernels::Integer))
}

/// As an adapter without integer units has them.
fn with_staged_floats(restrictions: Restrictions) -> Vec<Box<dyn Device>> {
    boxed(adapter(block_on(Gpu::open(0, restrictions))).map(|gpu| gpu.without_integer_units()))
}

fn check_on(devices: &[Box<dyn Device>], cases: Vec<Case>) {
    let check = |case: &Case| {
        devices
            .iter()
            .filter(|device| device.lacks(&case.graph).is_none())
            .filter_map(|device| block_on(case.check(&**device)).err())
            .collect::<Vec<_>>()
    };
    let faults: Vec<String> = cases.iter().flat_map(check).map(|fault| fault.to_string()).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// Every default variant of a real GPU, on a few cases. The adapter's own subgroups have 8 lanes in CI.
mod at_any_width {
    use super::*;

    /// One format stands for all, whose decoding does not depend on subgroups. Its rows give 32 lanes work.
    fn product_cases() -> Vec<Case> {
        vec![products::wide_gate(Format::Q4_K, 1024), experts::uneven_groups()]
    }

    pub(super) fn all_cases() -> Vec<Case> {
        product_cases().into_iter().chain([attention::in_usual_steps(), attention::rising_scores()]).collect()
    }

    fn check_every_variant(emulated_widths: Option<Widths>, sides: &[usize]) {
        let with = |kernels| Restrictions { emulated_widths, ..hostile(kernels) };
        for &side in sides {
            let restrictions = Restrictions { emulated_side: Some(side), ..with(Kernels::Matrix) };
            check_on(&with_matrices(restrictions), all_cases());
        }
        check_on(&gpu(with(Kernels::Integer)), all_cases());
        check_on(&with_staged_floats(with(Kernels::Integer)), product_cases());
        check_on(&gpu(with(Kernels::Float)), vec![products::wide_gate(Format::BF16, 256)]);
    }

    /// Lavapipe's own matrices, which the whole suite runs on, are 8 by 8.
    #[test]
    fn the_adapters_own() {
        check_every_variant(None, &[16]);
    }

    #[test]
    fn always_32() {
        check_every_variant(Some(Widths { narrowest: 32, widest: 32, chosen: 32 }), &[16, 8]);
    }

    #[test]
    fn up_to_64_with_32_chosen() {
        check_every_variant(Some(Widths { narrowest: 32, widest: 64, chosen: 32 }), &[16]);
    }

    #[test]
    fn up_to_64_with_64_chosen() {
        check_every_variant(Some(Widths { narrowest: 32, widest: 64, chosen: 64 }), &[16, 8]);
    }
}

#[test]
fn with_every_index_checked() {
    for kernels in [Kernels::Matrix, Kernels::Integer] {
        check_on(&gpu(Restrictions { checked: Some(true), ..hostile(kernels) }), at_any_width::all_cases());
    }
}

/// A real GPU has a kernel for each of the batches, and they are slow to compile in software. Most formats keep one
/// for decoding and one for prompts: the others differ only in sizes, which no format depends on.
fn formats_for_a_real_gpu() -> Vec<Case> {
    let mut cases = products::formats();
    for (case, format) in cases.iter_mut().zip(Format::ALL) {
        if ![Format::F16, Format::Q8_0, Format::Q6_K].contains(format) {
            case.batches.retain(|(batch, _)| [1, 9].contains(&batch.tokens.len()));
        }
    }
    cases
}

#[test]
fn every_format_with_staged_floats() {
    let mut cases: Vec<_> = formats_for_a_real_gpu().into_iter().chain(products::fused()).collect();
    // Prompts have the baseline's kernels.
    cases.iter_mut().for_each(|case| case.batches.retain(|(batch, _)| batch.tokens.len() < 9));
    check_on(&with_staged_floats(hostile(Kernels::Integer)), cases);
}

macro_rules! on_every_back_end {
    ($($back_end:ident: $devices:expr, $formats:expr, $cases:ident;)+) => {$(
        mod $back_end {
            use super::*;

            fn check(cases: Vec<Case>) {
                let devices: Vec<Box<dyn Device>> = $devices;
                check_on(&devices, cases);
            }

            #[test]
            fn formats() {
                check($formats);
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
                check(attention::$cases());
            }

            #[test]
            fn experts() {
                check(experts::cases());
            }

            #[test]
            fn recurrent() {
                check(recurrent::cases());
            }

            #[test]
            fn encoders() {
                check(encoders::$cases());
            }
        }
    )+};
}

on_every_back_end! {
    on_reference: vec![Box::new(reference::Reference::default())], products::formats(), cases;
    on_cpu: cpu::variants(Some(3)), products::formats(), cases;
    on_gpu: gpu(Restrictions::default()), products::formats(), cases;
    on_gpu_with_matrices: gpu_with_matrices(), formats_for_a_real_gpu(), cases;
    on_gpu_with_integers: gpu_with_integers(), formats_for_a_real_gpu(), cases;
    on_gpu_baseline_with_tiny_bindings: gpu(Restrictions { binding_limit: Some(TINY_BINDING), ..hostile(Kernels::Baseline) }), formats_for_a_real_gpu(), small_cases;
}

#[cfg(feature = "cuda")]
on_every_back_end! {
    on_cuda: crate::backend::cuda::tests::devices(), products::formats(), cases;
}
