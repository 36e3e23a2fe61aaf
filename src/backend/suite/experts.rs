//! Cases for routing and the products of experts.

use super::Case;
use crate::graph::{Activation, Part, Route, SigmoidRouting, Vector};
use crate::quant::Format;

pub(super) fn cases() -> Vec<Case> {
    let clamped = Activation::ClampedSilu { alpha: 1.702, limit: 0.7 };
    vec![
        routing(1, 1, true, None),
        routing(7, 3, false, None),
        routing(257, 8, true, None),
        routing(7, 3, false, Some([1, 1])),
        routing(5, 2, true, Some([5, 3])),
        routing(264, 8, true, Some([8, 3])),
        heads(3, 5, 7),
        heads(4, 64, 33),
        // Tiny bindings cut these experts' rows in the middle.
        block([Format::F32, Format::F32], 37, 211, Activation::Gelu),
        block([Format::MXFP4, Format::MXFP4], 64, 32, clamped),
        block([Format::F16, Format::BF16], 1, 3, Activation::Silu),
        block([Format::F8_E4M3, Format::F8_E4M3], 33, 19, Activation::Silu),
        uneven_groups(),
    ]
}

pub(super) fn routing(
    experts: usize,
    choices: usize,
    among_chosen: bool,
    groups: Option<[usize; 2]>,
) -> Case {
    let mut case = Case::new(format!("{choices} of {experts} experts, with sigmoid groups {groups:?}"));
    let logits = case.graph.input(experts);
    let scales = case.random.norm(experts).weight;
    let sigmoid =
        groups.map(|groups| SigmoidRouting { bias: case.random.floats(experts, 0.2).into(), groups });
    let route = case.graph.route(Route { logits, choices, among_chosen, scales, sigmoid });
    // Apart, so that large indices do not widen the tolerance for the weights.
    let weights = case.graph.slice(route, choices, choices);
    case.run(&[route, weights], &[1, 9])
}

/// A matrix for each head, between two joins.
pub(super) fn heads(count: usize, columns: usize, rows: usize) -> Case {
    let mut case = Case::new(format!("{count} heads with a matrix of {rows} by {columns} each"));
    let Case { graph, random, .. } = &mut case;
    let step = columns + 2;
    let input = graph.input(count * step);
    let weight = random.matrix(Format::F32, count * rows, columns);
    let products = graph.head_mat_mul(Part { input, start: 2, length: columns, step }, count, weight);
    let joined = graph.join(&[Part { input, start: 0, length: 2, step }, graph.whole_rows(products)], count);
    case.run(&[joined], &[1, 3, 41])
}

fn block([gate, up]: [Format; 2], width: usize, inner: usize, activation: Activation) -> Case {
    const EXPERTS: usize = 5;
    let mut case = Case::new(format!("experts of {width} by {inner} in {gate:?} and {up:?}"));
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(width);
    let logits = graph.input(EXPERTS);
    let route = graph.route(Route::new(logits, 3, [1.0; EXPERTS].into()));
    let normed = graph.rms_norm(input, random.norm(width));
    let mut product = |graph: &mut crate::graph::Graph, input, format, rows| {
        let mut weight = random.matrix(format, EXPERTS * rows, graph.width(input));
        let for_each_expert =
            |scale: Vector| random.norm(EXPERTS).weight.iter().map(|own| own * scale[0]).collect();
        weight.scales = weight.scales.take().map(for_each_expert);
        graph.expert_mat_mul(input, route, EXPERTS, weight, Some(random.floats(EXPERTS * rows, 1.0).into()))
    };
    let [gates, ups] = [gate, up].map(|format| product(graph, normed, format, inner));
    let gated = graph.glu(gates, ups, activation);
    let down = product(graph, gated, gate, width);
    let output = graph.expert_combine(down, route);
    case.inexact_in_8_bits = !gate.is_dense();
    case.run(&[output], &[1, 2, 25])
}

/// The first expert fills several tiles, most have a few tokens, and the last has none.
pub(super) fn uneven_groups() -> Case {
    const EXPERTS: usize = 7;
    let mut case = Case::new("experts with uneven groups of tokens");
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(64);
    let logits = graph.input(EXPERTS);
    let route = graph.route(Route::new(logits, 2, [1.0; EXPERTS].into()));
    let rows =
        graph.expert_mat_mul(input, route, EXPERTS, random.matrix(Format::Q8_0, EXPERTS * 70, 64), None);
    let output = graph.expert_combine(rows, route);
    // A smaller batch meets the tiles that a larger one left.
    case = case.run(&[output], &[131, 64, 9]);
    for (_, inputs) in &mut case.batches {
        inputs[1].chunks_mut(EXPERTS).for_each(|logits| logits[EXPERTS - 1] = -2.0);
    }
    case
}
