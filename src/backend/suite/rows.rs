//! Cases for the ops that work on each row by itself, where no fusion takes them over.

use super::Case;
use super::data;
use crate::graph::{Activation, AdapterColumns, Embeddings, Given, Pairing, Rotation, Unary};

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![extreme_gates(), far_positions(), three_axes(), adapters_and_clamps(), streams()];
    cases.extend([(1, 1), (3, 5), (1, 65), (2, 1027)].map(|(runs, size)| elementwise(runs, size)));
    cases.extend([(1, 1), (7, 7), (129, 128), (4097, 128), (9001, 5)].map(|(width, k)| top_k(width, k)));
    cases
}

pub(super) fn elementwise(runs: usize, size: usize) -> Case {
    let mut case = Case::new(format!("row ops on {runs} runs of {size}"));
    let Case { graph, random, .. } = &mut case;
    let width = runs * size;
    let left = graph.input(width);
    let right = graph.input(width);
    let normed = graph.rms_norm(right, random.norm(width));
    let single = graph.slice(left, width / 2, 1);
    let outputs = [
        graph.add(left, right),
        graph.glu(left, right, Activation::Silu),
        graph.rms_norm(left, random.norm(size)),
        graph.slice(right, width / 3, width - width / 2),
        graph.select_outputs(left),
        graph.add(left, normed),
        graph.glu(single, right, Activation::Sigmoid),
        graph.unary(left, Unary::Scale(-2.5)),
        graph.unary(left, Unary::SoftCap(0.3)),
    ];
    case.run(&outputs, &[1, 9])
}

pub(super) fn adapters_and_clamps() -> Case {
    const WIDTH: usize = 7;
    let mut case = Case::with_sequences("adapters' scales, additions and clamps", 2, 32);
    let graph = &mut case.graph;
    let input = graph.input(WIDTH);
    let adapters = [(1, 4), (0, 3)].map(|(adapter, rank)| AdapterColumns { adapter, rank, usual_scale: 0.5 });
    let mut outputs = vec![graph.unary(input, Unary::Clamp(-0.25, 0.5))];
    for (value, skips_embeddings) in [(input, true), (graph.select_outputs(input), false)] {
        let scales = graph
            .given(Given::AdapterScales { adapters: adapters.into(), skips_embeddings }, graph.shape(value));
        outputs.push(graph.glu(scales, value, Activation::Identity));
    }
    let addition = graph.given(Given::Addition { index: 1, count: 2 }, graph.shape(input));
    outputs.push(graph.add(input, addition));
    graph.outputs = outputs;
    let additions = case.random.floats(2 * 2 * WIDTH, 1.0);
    let batch = &mut case.batch(&[3, 6]).0;
    batch.spans[1].adapters = vec![-2.0, 0.0];
    batch.embeddings.push(Embeddings { rows: 4..6, values: vec![], additions });
    case
}

fn extreme_gates() -> Case {
    const GATES: [f32; 15] =
        [0.0, 0.3, 2.0, -2.0, 5.0, 1.0, -1.0, 20.0, -20.0, 89.0, -89.0, 1e3, -1e3, 1e5, -1e5];
    let mut case = Case::new("gates far from zero");
    let gate = case.graph.input(GATES.len());
    let up = case.graph.input(GATES.len());
    let clamped = Activation::ClampedSilu { alpha: 1.702, limit: 7.0 };
    let mut outputs = [Activation::Silu, Activation::Gelu, Activation::GeluErf, Activation::Sigmoid, clamped]
        .map(|activation| case.graph.glu(gate, up, activation))
        .to_vec();
    outputs.extend([30.0, 10_000.0].map(|cap| case.graph.unary(gate, Unary::SoftCap(cap))));
    outputs
        .extend([Unary::Tanh, Unary::Gelu, Unary::GeluErf].map(|function| case.graph.unary(gate, function)));
    case = case.run(&outputs, &[3]);
    let ups = [1.0, 9.0, -9.0].into_iter().flat_map(|up| [up; GATES.len()]);
    case.batches[0].1 = vec![GATES.repeat(3), ups.collect()];
    case
}

fn far_positions() -> Case {
    let mut case = Case::with_sequences("rotation far into a context", 1, 170_016);
    let input = case.graph.input(30);
    let input = case.graph.rms_norm(input, case.random.norm(10));
    let rotations =
        [(5, Pairing::Adjacent), (5, Pairing::Halves), (2, Pairing::Adjacent), (3, Pairing::Halves)];
    case.graph.outputs =
        rotations.map(|(pairs, pairing)| case.graph.rope(input, 10, &data::rotation(pairs, pairing))).into();
    for position in [0, 257, 15_962, 170_000] {
        case.seek(0, position).batch(&[3]);
    }
    case
}

fn three_axes() -> Case {
    let mut case = Case::new("rotation by three axes");
    let input = case.graph.input(20);
    let rotation = Rotation { axes: vec![0, 1, 2, 1, 0], ..data::rotation(5, Pairing::Halves) };
    case.graph.outputs = vec![case.graph.rope(input, 10, &rotation)];
    case.batch(&[3]).0.rotary = vec![[4, 4, 4], [5, 5, 9], [5, 11, 5]];
    case
}

pub(super) fn top_k(width: usize, k: usize) -> Case {
    let mut case = Case::new(format!("top {k} of {width}"));
    let input = case.graph.input(width);
    let ranked = case.graph.top_k(input, k);
    case.graph.named.push((crate::graph::Output::Ranked, ranked));
    // Apart, so that large indices do not widen the tolerance for the values.
    let outputs = [case.graph.slice(ranked, 0, 1 + k), ranked];
    // The usual inputs have many ties.
    case = case.run(&outputs, &[2, 1, 1, 4]);
    case.tolerance = 1e-5;
    case.batches[1].1[0] = case.random.floats(width, 100.0);
    case.batches[2].1[0].fill(-3.0);
    for (row, value) in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].into_iter().enumerate() {
        case.batches[3].1[0][row * width + (width - 1) / (row + 1)] = value;
    }
    case
}

/// The ops on rows that hold several streams or heads.
pub(super) fn streams() -> Case {
    let mut case = Case::new("three streams of 37");
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(111);
    let gates = graph.input(3);
    let outputs = [
        graph.grouped_rms_norm(input, random.norm(111), 37),
        graph.sum(input, 37, false, 0.3),
        graph.sum(input, 3, true, 0.3),
        graph.glu(gates, input, Activation::Sigmoid),
        graph.unary(input, Unary::SignedRoot),
        graph.unary(input, Unary::ReluSquared),
    ];
    case.run(&outputs, &[1, 9])
}
