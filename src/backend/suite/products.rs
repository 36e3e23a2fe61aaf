//! Cases for weights: every format through every kernel, and every fused step.

use super::Case;
use super::data;
use crate::graph::{Activation, Matrix};
use crate::quant::{F8_NAN, Format};

/// One for each kernel.
const TOKEN_COUNTS: [usize; 4] = [1, 5, 9, 65];

pub(super) fn formats() -> Vec<Case> {
    Format::ALL.iter().copied().map(in_format).chain(Format::ALL.iter().copied().map(lookup)).collect()
}

pub(super) fn in_format(format: Format) -> Case {
    let mut case = Case::new(format!("product in {}", format.name()));
    let columns = if format.has_blocks() { 256 + format.block_values() } else { 515 };
    // Over 160 KiB, and a row over a tile.
    let rows = ((170 << 10) / format.row_bytes(columns)).next_multiple_of(64).min(577) + 1;
    let input = case.graph.input(columns);
    let weight = case.random.matrix(format, rows, columns);
    let output = case.graph.mat_mul(input, weight, None);
    case.run(&[output], &TOKEN_COUNTS)
}

/// Kernels must decode to the very values that `Format::decode` gives.
fn lookup(format: Format) -> Case {
    let mut case = Case::new(format!("lookup in {}", format.name()));
    let mut table = case.random.matrix(format, 9, if format.has_blocks() { 2304 } else { 2051 });
    // A compiler may multiply by it in another order.
    table.scales = None;
    case.graph.outputs = vec![case.graph.embed(table, 1.0)];
    case.tolerance = 0.0;
    case.batch(&[4]).0.tokens = vec![8, 0, 3, 3];
    case
}

pub(super) fn fused() -> Vec<Case> {
    vec![
        feed_forward([Format::F16; 2], 37, 1301, 19),
        feed_forward([Format::F16; 2], 37, 901, 41),
        feed_forward([Format::Q4_0, Format::Q4_0], 96, 33, 41),
        feed_forward([Format::F32, Format::F16], 1, 1, 41),
        wide_gate(Format::Q4_K, 256),
        wide_gate(Format::F16, 75),
        stacked(&[(Format::F32, 49, true), (Format::F16, 16, false), (Format::BF16, 35, true)]),
        several_chunks(),
        stacked(&[(Format::Q8_0, 17, true), (Format::Q8_0, 1, false), (Format::BF16, 35, true)]),
        stacked(&[(Format::Q4_K, 65, false), (Format::IQ4_NL, 3, false), (Format::Q6_K, 130, false)]),
        stacked(&[(Format::F8_SCALED, 19, true), (Format::F8_E4M3, 5, true), (Format::NVFP4, 33, false)]),
        tied(),
        large_table(),
        sums_past_f16(),
        inputs_beyond_f16(1e7),
        inputs_beyond_f16(1e-9),
        weights_beyond_f16(1e7),
        weights_beyond_f16(1e-9),
        smallest_scales(),
        smallest_normal_scales(),
        every_e4m3(),
    ]
}

fn feed_forward([gate, up]: [Format; 2], width: usize, inner: usize, most_tokens: usize) -> Case {
    let mut case = Case::new(format!("feed-forward of {width} by {inner} in {gate:?} and {up:?}"));
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(width);
    let normed = graph.rms_norm(input, random.norm(width));
    let [gates, ups] = [gate, up].map(|format| {
        graph.mat_mul(normed, random.matrix(format, inner, width), Some(random.floats(inner, 1.0).into()))
    });
    let gated = graph.glu(gates, ups, Activation::Silu);
    let down = graph.mat_mul(gated, random.matrix(Format::F16, width, inner), None);
    let output = graph.add(input, down);
    case.inexact_in_8_bits = !gate.is_dense();
    case.run(&[output], &[1, 2, 8, most_tokens])
}

/// With every fused step before its result, over more than one of the largest tiles each way.
pub(super) fn wide_gate(format: Format, columns: usize) -> Case {
    let mut case = Case::with_sequences(format!("a gate of {columns} columns in {format:?}"), 1, 160);
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(columns);
    let normed = graph.rms_norm(input, random.norm(columns));
    let [gates, ups] = [(); 2].map(|()| {
        graph.mat_mul(normed, random.matrix(format, 67, columns), Some(random.floats(67, 1.0).into()))
    });
    let output = graph.glu(gates, ups, Activation::Silu);
    case.inexact_in_8_bits = !format.is_dense();
    case.run(&[output], &[1, 7, 33, 130])
}

/// More columns than a workgroup stages at once, with a last chunk that is not full.
fn several_chunks() -> Case {
    const COLUMNS: usize = 2 * 4096 + 96;
    let mut case = Case::new("rows of several chunks");
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(COLUMNS);
    let normed = graph.rms_norm(input, random.exact_norm(COLUMNS));
    let output = graph.mat_mul(normed, random.matrix(Format::Q8_0, 19, COLUMNS), None);
    case.run(&[output], &[1, 3])
}

/// Each part is a format, its rows and whether it has a bias.
fn stacked(parts: &[(Format, usize, bool)]) -> Case {
    let mut case = Case::new(format!("products of one input in {parts:?}"));
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(256);
    let normed = graph.rms_norm(input, random.exact_norm(256));
    let product = |&(format, rows, biased): &(Format, usize, bool)| {
        graph.mat_mul(
            normed,
            random.matrix(format, rows, 256),
            biased.then(|| random.floats(rows, 1.0).into()),
        )
    };
    let outputs: Vec<_> = parts.iter().map(product).collect();
    case.run(&outputs, &[1, 37])
}

fn tied() -> Case {
    let mut case = Case::new("an embedding tied to a head");
    let table = case.random.matrix(Format::F16, 2101, 45);
    let embedded = case.graph.embed(table.clone(), 1.0);
    let wanted = case.graph.select_outputs(embedded);
    let logits = case.graph.mat_mul(wanted, table, None);
    case.graph.outputs = vec![embedded, logits];
    case.batch(&[5]).0.tokens = vec![2100, 0, 1279, 1280, 7];
    // Within a long prompt, no logits are wanted.
    case.batch(&[2]).0.outputs.clear();
    case
}

fn large_table() -> Case {
    let mut case = Case::new("a table that tiny bindings leave on the host");
    let input = case.graph.input(33);
    let table = case.random.matrix(Format::F32, 1500, 33);
    let doubled = case.graph.add(input, input);
    let tripled = case.graph.add(doubled, input);
    let embedded = case.graph.embed(table, 1.0);
    case.graph.outputs = vec![case.graph.add(tripled, embedded)];
    case.batch(&[3]).0.tokens = vec![1499, 0, 700];
    case
}

fn sums_past_f16() -> Case {
    let mut case = Case::new("512 products of 16 by 16");
    let input = case.graph.input(512);
    let output = case.graph.mat_mul(input, data::matrix(Format::F16, 512, &[16.0; 1024]), None);
    case = case.run(&[output], &[1, 9]);
    case.batches.iter_mut().for_each(|(_, inputs)| inputs[0].fill(16.0));
    case
}

/// A residual reaches a product before its norm is applied, and Gemma's grows past 65,504.
fn inputs_beyond_f16(scale: f32) -> Case {
    let mut case = Case::new(format!("inputs of about {scale:e}"));
    let input = case.graph.input(256);
    let weight = case.random.matrix(Format::Q8_0, 5, 256);
    let output = case.graph.mat_mul(input, weight, None);
    case = case.run(&[output], &[1, 9]);
    case.batches.iter_mut().flat_map(|(_, inputs)| &mut inputs[0]).for_each(|value| *value *= scale);
    case
}

fn weights_beyond_f16(scale: f32) -> Case {
    let mut case = Case::new(format!("weights of about {scale:e}"));
    let input = case.graph.input(64);
    let weights = case.random.floats(5 * 64, scale);
    let output = case.graph.mat_mul(input, data::matrix(Format::BF16, 64, &weights), None);
    case.run(&[output], &[1, 9])
}

/// Rows of MXFP4 with these exponents, a block for each.
fn microscaled(case: &mut Case, exponents: &[[u8; 4]]) -> Matrix {
    let block = |&exponent: &u8| {
        Vec::from_iter([exponent].into_iter().chain((0..16).map(|_| case.random.below(256) as u8)))
    };
    data::stored_matrix(Format::MXFP4, 128, exponents.as_flattened().iter().flat_map(block).collect())
}

/// The two smallest are subnormal. A GPU may take them as zero, but as nothing else.
fn smallest_scales() -> Case {
    let mut case = Case::new("MXFP4's smallest scales beside usual ones");
    let rows = [[0, 123, 123, 123], [123, 1, 123, 123], [123, 123, 2, 3], [123; 4], [122; 4], [0; 4], [1; 4]];
    let input = case.graph.input(128);
    let weight = microscaled(&mut case, &rows);
    let output = case.graph.mat_mul(input, weight, None);
    case.run(&[output], &[1, 9])
}

/// As weights, and as NVFP4's scales. Inputs of 127 are exact in 8 bits, and so are the sums.
fn every_e4m3() -> Case {
    let mut case = Case::new("every E4M3 code");
    let codes = (0..=255).map(|code: u8| if code & 0x7f == F8_NAN { 0 } else { code });
    let floats = data::stored_matrix(Format::F8_E4M3, 1, codes.collect());
    // Ones, under each scale in each of a block's four places.
    let blocks = (0..=255).flat_map(|scale: u8| [scale; 4].into_iter().chain([0x22; 32]));
    let scaled = data::stored_matrix(Format::NVFP4, 64, blocks.collect());
    let inputs = [1, 64].map(|width| case.graph.input(width));
    let outputs = [case.graph.mat_mul(inputs[0], floats, None), case.graph.mat_mul(inputs[1], scaled, None)];
    case = case.run(&outputs, &[1]);
    case.batches.iter_mut().flat_map(|(_, inputs)| inputs).for_each(|input| input.fill(127.0));
    // Far below a code's step. A GPU's division need not be exact.
    case.tolerance = 1e-6;
    case
}

fn smallest_normal_scales() -> Case {
    let mut case = Case::new("a lookup of MXFP4's smallest normal scales");
    let table = microscaled(&mut case, &[[2, 3, 4, 2]]);
    case.graph.outputs = vec![case.graph.embed(table, 1.0)];
    case.tolerance = 0.0;
    case.batch(&[1]);
    case
}
