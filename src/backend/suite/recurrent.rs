//! Cases for the ops that carry a state.

use super::Case;
use crate::graph::DeltaShape;

pub(super) fn cases() -> Vec<Case> {
    let shape = |key_heads, value_heads, key_size, value_size, in_turn| DeltaShape {
        key_heads,
        value_heads,
        key_size,
        value_size,
        in_turn,
    };
    let shapes = [
        shape(1, 1, 1, 1, false),
        shape(2, 6, 5, 7, false),
        shape(2, 6, 5, 7, true),
        shape(1, 1, 128, 65, true),
    ];
    [(1, 1), (5, 2), (257, 4)].map(convolution).into_iter().chain(shapes.map(delta)).collect()
}

/// Ragged batches, some that can be taken back, and then a new sequence in a slot that another left full of NaN.
fn with_batches(mut case: Case) -> Case {
    for counts in [[1, 0], [2, 19], [1, 1], [0, 65]] {
        case.batch(&counts);
    }
    // Into the second slots, which the batch after must not see. The one after that reads them.
    for (counts, slots) in
        [([1, 1], Some([0, 2])), ([5, 1], Some([0, 2])), ([1, 2], None), ([1, 1], Some([2, 0]))]
    {
        for span in &mut case.batch(&counts).0.spans {
            span.source = slots.map(|[from, _]| span.slot + from);
            span.slot += slots.map_or(0, |[_, to]| to);
        }
    }
    case.batch(&[1, 0]).1[0].fill(f32::NAN);
    case.seek(0, 0).batch(&[3, 1]);
    case
}

pub(super) fn convolution((width, taps): (usize, usize)) -> Case {
    let mut case = Case::with_sequences(format!("convolution of {width} columns over {taps} tokens"), 2, 128);
    let input = case.graph.input(width);
    case.graph.outputs = vec![case.graph.causal_conv(input, case.random.floats(width * taps, 1.0).into())];
    with_batches(case)
}

pub(super) fn delta(shape: DeltaShape) -> Case {
    let mut case = Case::with_sequences(format!("delta rule of {shape:?}"), 2, 128);
    let Case { graph, random, .. } = &mut case;
    let heads = shape.value_heads;
    let input = graph.input(2 * shape.key_heads * shape.key_size + heads * shape.value_size);
    let gates = [graph.input(heads), graph.input(heads)];
    let rates = random.floats(heads, 2.0).iter().map(|rate| -rate.abs()).collect();
    graph.outputs = vec![graph.gated_delta(input, gates, [rates, random.floats(heads, 6.0).into()], shape)];
    with_batches(case)
}
