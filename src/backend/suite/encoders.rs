//! Cases for what encoders need: lookups by any input, attention without a cache, layer norms and pooling.

use super::Case;
use super::attention::{Layer, SMALL};
use crate::graph::{Activation, Embeddings, Input, Mask, Pairing, Unary};
use crate::quant::Format;

const CACHELESS: Layer = Layer { types: None, ..SMALL };

pub(super) fn cases() -> Vec<Case> {
    small_cases().into_iter().chain(large_cases()).collect()
}

/// Those whose activations fit a tiny binding.
pub(super) fn small_cases() -> Vec<Case> {
    let layers = [
        Layer { queries: 6, keys: 2, size: 10, window: Some(2), norms: true, ..CACHELESS },
        // One head, since sinks that silence some heads would make the others' rounding look large.
        Layer { size: 10, window: Some(2), norms: true, sinks: true, ..CACHELESS },
        Layer { queries: 2, size: 24, value_size: Some(9), pairing: Some(Pairing::Adjacent), ..CACHELESS },
    ];
    let mut cases = Vec::from(layers.map(whole_texts));
    cases.extend([lookups(Format::F16, 37), lookups(Format::Q8_0, 2048), row_ops(1), row_ops(65)]);
    cases.extend([Format::F32, Format::F16, Format::Q8_0].map(activated_products));
    cases
}

fn large_cases() -> Vec<Case> {
    let layers = [
        Layer { queries: 3, keys: 3, size: 32, ..CACHELESS },
        Layer {
            queries: 2,
            keys: 2,
            size: 64,
            window: Some(33),
            pairing: Some(Pairing::Halves),
            ..CACHELESS
        },
    ];
    layers.map(whole_texts).into_iter().chain([many_texts(), a_long_text(), row_ops(1027)]).collect()
}

fn whole_texts(layer: Layer) -> Case {
    let mut case = Case::with_sequences(format!("whole texts of {layer:?}"), 4, 320);
    layer.add_to(&mut case);
    // No later text may see what this one leaves behind.
    case.texts(&[70, 33]).1[0].fill(f32::NAN);
    for lengths in [[1, 0, 0, 0], [3, 8, 1, 2], [32, 1, 33, 17], [5, 300, 0, 65]] {
        case.texts(&lengths);
    }
    case.texts(&[40, 7, 150, 9]).0.spans[1..3].iter_mut().for_each(|span| span.mask = Mask::Causal);
    case
}

/// In layers that differ, so that each finds what another wrote.
fn many_texts() -> Case {
    let mut case = Case::with_sequences("hundreds of short texts", 300, 32);
    for window in [None, Some(3), None] {
        Layer { window, ..CACHELESS }.add_to(&mut case);
    }
    case.texts(&Vec::from_iter((0..300).map(|text| 1 + text * 7 % 9)));
    case
}

/// Beyond one dispatch's keys, also under a window.
fn a_long_text() -> Case {
    let mut case = Case::with_sequences("a long text", 2, 2304);
    for window in [None, Some(1100)] {
        Layer { window, ..CACHELESS }.add_to(&mut case);
    }
    case.texts(&[3, 2300]);
    case
}

/// A wide table stays on the host where bindings are tiny.
pub(super) fn lookups(format: Format, width: usize) -> Case {
    let mut case = Case::with_sequences(format!("lookups by every input in {}", format.name()), 2, 32);
    let Case { graph, random, .. } = &mut case;
    let mut table = |rows| random.matrix(format, rows, width);
    graph.outputs = vec![
        graph.embed(table(90), 2.5),
        graph.gather(table(90), Input::Token, 0.3),
        graph.gather(table(20), Input::Position, 1.0),
        graph.gather(table(2), Input::TokenType, 1.0),
    ];
    let given = [1..3, 6..7].map(|rows| Embeddings {
        values: case.random.floats(rows.len() * width, 1.0),
        rows,
        additions: vec![],
    });
    let batch = &mut case.batch(&[4, 3]).0;
    batch.tokens = vec![89, 0, 3, 3, 17, 1, 40];
    batch.token_types = vec![0, 0, 1, 1, 0, 1, 1];
    batch.embeddings = given.into();
    case.batch(&[2, 1]).0.tokens = vec![5, 6, 7];
    case
}

pub(super) fn row_ops(width: usize) -> Case {
    let mut case = Case::with_sequences(format!("an encoder's row ops on {width} columns"), 3, 128);
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(width);
    let other = graph.input(width);
    let shifted = graph.input(width);
    let wide = graph.unary(input, Unary::Scale(5.0));
    graph.outputs = vec![
        graph.layer_norm(input, random.norm(width), Some(random.floats(width, 1.0).into())),
        graph.layer_norm(shifted, random.norm(width), None),
        graph.pool(input),
        graph.unary(wide, Unary::Tanh),
        graph.unary(wide, Unary::Gelu),
        graph.unary(wide, Unary::GeluErf),
        graph.glu(wide, other, Activation::GeluErf),
    ];
    let (batch, inputs) = case.batch(&[1, 70, 5]);
    batch.outputs = vec![0, 70, 75, 30, 1];
    batch.pooled = vec![1, 70, 5, 11, 1];
    // A variance taken as a difference of squares would lose too much here.
    inputs[2].iter_mut().for_each(|value| *value += 30.0);
    case.batch(&[2, 0, 1]);
    case
}

fn activated_products(format: Format) -> Case {
    let mut case = Case::new(format!("products with an activation in {}", format.name()));
    let Case { graph, random, .. } = &mut case;
    let input = graph.input(96);
    let mut product = |function| {
        let output = graph.mat_mul(input, random.matrix(format, 67, 96), Some(random.floats(67, 1.0).into()));
        graph.unary(output, function)
    };
    let outputs = [product(Unary::GeluErf), product(Unary::Gelu)];
    case.run(&outputs, &[1, 5, 9, 65])
}
