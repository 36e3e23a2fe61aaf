//! Cases for the ops that carry a state.

use super::Case;
use crate::graph::{DeltaShape, ScanShape};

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
    let scan = |heads, head_size, groups, state_size| ScanShape { heads, head_size, groups, state_size };
    let scans =
        [scan(1, 1, 1, 1), scan(6, 7, 2, 5), scan(2, 33, 1, 70), scan(2, 16, 2, 128)].map(state_space);
    let convolutions = [
        (1, 1, false, true),
        (5, 2, false, true),
        (257, 4, false, true),
        (257, 4, true, true),
        (9, 10, true, false),
    ];
    convolutions.map(convolution).into_iter().chain(shapes.map(delta)).chain(scans).collect()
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

pub(super) fn convolution(kind @ (width, taps, has_bias, is_activated): (usize, usize, bool, bool)) -> Case {
    let mut case =
        Case::with_sequences(format!("convolution of (columns, tokens, bias, SiLU) {kind:?}"), 2, 128);
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(width);
    let bias = has_bias.then(|| random.floats(width, 1.0).into());
    graph.outputs =
        vec![graph.causal_conv(input, random.floats(width * taps, 1.0).into(), bias, is_activated)];
    with_batches(case)
}

pub(super) fn state_space(shape: ScanShape) -> Case {
    let mut case = Case::with_sequences(format!("scan of {shape:?}"), 2, 128);
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(shape.input_width());
    let time = graph.input(shape.heads);
    let rates = random.floats(shape.heads, 2.0).iter().map(|rate| -rate.abs()).collect();
    let constants = [rates, random.floats(shape.heads, 3.0).into(), random.floats(shape.heads, 1.0).into()];
    graph.outputs = vec![graph.state_space(input, time, constants, shape)];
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
