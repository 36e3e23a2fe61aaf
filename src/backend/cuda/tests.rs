//! Tests of the compiler's output, and of what the op suite does not reach.

use pollster::block_on;
use rayon::prelude::*;

use super::compiler::Compiler;
use super::kernel::{FORMATS, Source};
use super::*;
use crate::backend::suite::tests::unless_missing;
use crate::backend::suite::{Case, TABLES};
use crate::quant::Format;

/// Words of the error that a machine without the driver, a card or NVRTC gives.
const MISSING: &str = "CUDA is missing";

pub(crate) fn devices() -> Vec<Box<dyn Device>> {
    unless_missing(MISSING, Cuda::open(0)).map(|cuda| Box::new(cuda) as _).into_iter().collect()
}

/// Attention has those of the families' sizes of head.
fn every_source() -> Vec<Source> {
    use Source::*;
    let mut sources = vec![Prepare, KvWrite, Rows, Experts, TopK, Recurrent, Bandwidth];
    for format in FORMATS {
        sources.extend([1, 4, 8].map(|tokens| MatVec { format, tokens }));
        sources.extend(
            [32, 128].map(|tokens| MatTiled { format, tokens }).into_iter().filter(|_| format != Format::F32),
        );
    }
    sources.extend(
        [(64, 3), (64, 4), (128, 1), (128, 4), (256, 2), (256, 4), (512, 2)]
            .map(|(size, queries)| Attention { size, queries }),
    );
    sources.extend([64, 128, 256].map(|size| AttentionTiled { size }));
    sources
}

/// The number before each mention of `unit` in the assembler's log.
fn figures(log: &str, unit: &str) -> Vec<usize> {
    log.match_indices(unit)
        .map(|(at, _)| log[..at].split_whitespace().last().unwrap().parse().unwrap())
        .collect()
}

/// Of 65,536, so that 16 warps share a multiprocessor; fewer for kernels that keep large tiles.
fn most_registers(source: Source, architecture: i32) -> usize {
    match source {
        Source::MatVec { tokens: 4, .. } | Source::Attention { .. } => 168,
        Source::MatVec { tokens: 8, .. } | Source::AttentionTiled { .. } => 255,
        Source::MatTiled { .. } if architecture < 80 => 255,
        _ => 128,
    }
}

fn compiles_without_spills(architecture: i32) {
    let Some(compiler) = unless_missing(MISSING, Compiler::open(architecture)) else { return };
    let fault = |source: Source| {
        let log = compiler.compile(source).unwrap_or_else(|error| panic!("{error}")).log;
        let registers = figures(&log, " registers");
        let stacks = figures(&log, " bytes stack frame");
        assert!(!registers.is_empty() && stacks.len() == registers.len(), "{source:?}: {log}");
        println!("sm_{architecture} {source:?}: {registers:?} registers, {stacks:?} bytes of stack");
        // Spilled registers go to the stack, as do arrays that are not kept in registers.
        let is_sound = !log.contains("warning")
            && stacks.iter().all(|&bytes| bytes == 0)
            && registers.iter().all(|&count| count <= most_registers(source, architecture));
        (!is_sound).then(|| format!("{source:?}: {log}"))
    };
    let faults: Vec<_> = every_source().into_par_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

mod nvrtc {
    #[test]
    fn sm_75() {
        super::compiles_without_spills(75);
    }

    #[test]
    fn sm_80() {
        super::compiles_without_spills(80);
    }

    #[test]
    fn sm_90() {
        super::compiles_without_spills(90);
    }
}

#[test]
fn the_op_suite_leaves_out_only_what_is_known_to_have_no_kernel() {
    /// Beside those with other formats, or with keys and values of different sizes: words of the cases' names, and how
    /// many have them.
    const LEFT_OUT: [(&str, usize); 7] = [
        ("three streams of", 1),
        ("is_capped: true", 1),
        ("sparse: Some", 2),
        ("with sigmoid groups Some", 3),
        ("heads with a matrix of", 2),
        ("convolution of (columns, tokens, bias, SiLU)", 2),
        ("scan of ScanShape", 4),
    ];
    for device in devices() {
        let mut left_out = vec![];
        for case in TABLES.iter().flat_map(|table| table()) {
            let has_other = case.graph.multiplied().any(|matrix| !FORMATS.contains(&matrix.format));
            let is_unequal =
                case.graph.attentions().any(|op| case.graph.attended(op).sizes[1] != op.query.size);
            let is_left_out = device.lacks(&case.graph).is_some();
            if has_other || is_unequal {
                assert!(is_left_out, "{}", case.name);
            } else if is_left_out {
                left_out.push(case.name);
            }
        }
        for (words, count) in LEFT_OUT {
            assert_eq!(left_out.extract_if(.., |name| name.contains(words)).count(), count, "{words}");
        }
        assert!(left_out.is_empty(), "{left_out:?}");
    }
}

#[test]
fn a_graph_with_another_format_goes_to_wgpu() {
    for (format, name) in [(Format::Q4_K, "cuda ("), (Format::Q3_K, "gpu (")] {
        let mut case = Case::new("a product");
        let input = case.graph.input(256);
        let output = case.graph.mat_mul(input, case.random.matrix(format, 3, 256), None);
        let case = case.run(&[output], &[1]);
        for device in devices() {
            let device = block_on(crate::backend::or_fallback(device, &case.graph, None));
            assert!(device.name().starts_with(name), "{}", device.name());
            block_on(case.check(&*device)).unwrap();
        }
    }
}

#[test]
fn a_plan_beyond_the_memory_is_an_error_that_leaves_the_device_usable() {
    let mut case = Case::new("a sum");
    let input = case.graph.input(7);
    let output = case.graph.add(input, input);
    let case = case.run(&[output], &[2]);
    for device in devices() {
        let mut plan = case.plan(case.graph.clone());
        plan.buffers[1] = 1 << 40;
        let error = block_on(device.load(plan)).err().unwrap();
        assert!(
            error.kind() == ErrorKind::OutOfMemory && error.remedies()[0] == crate::Remedy::GpuLayers,
            "{error}"
        );
        block_on(case.check(&*block_on(device.after_running_out()).unwrap().unwrap())).unwrap();
    }
}

#[test]
fn the_self_test_turns_away_each_faulty_product() {
    let mut case = Case::new("a product");
    let input = case.graph.input(256);
    let output = case.graph.mat_mul(input, case.random.matrix(Format::Q4_K, 3, 256), None);
    let case = case.run(&[output], &[100]);
    let faults = [
        None,
        Some(("scales.y, fmaf", "scales.z, fmaf")),
        Some(("if (lane() == token) own", "if (lane() % 4 == token) own")),
        Some(("warp() % 2 * 16 * SLOT_TILES", "warp() % 2 * 16")),
        Some(("__syncthreads();\n        decode", "decode")),
    ];
    for planted in faults {
        let Some(mut cuda) = unless_missing(MISSING, Cuda::open(0)) else { return };
        // Only the emulator is sure to lose a race.
        if planted == faults[4] && !cuda.name().contains("emulated") {
            continue;
        }
        Rc::get_mut(&mut cuda.0).unwrap().compiler.planted = planted;
        let capacity = case.plan(case.graph.clone()).capacity;
        let device = block_on(crate::backend::self_test::proven(Box::new(cuda), &case.graph, capacity, None));
        assert!(device.name().starts_with(if planted.is_some() { "gpu (" } else { "cuda (" }), "{planted:?}");
    }
}
