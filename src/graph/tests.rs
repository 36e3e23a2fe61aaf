use super::*;
use crate::backend::suite::data::{self, Random};
use crate::quant::Format;

const CAPACITY: Capacity = Capacity {
    tokens: 16,
    outputs: 1,
    sequences: 1,
    context: 64,
    pool: 64,
    rolls_back: true,
    overlaps: false,
};

fn decoder(layers: usize) -> Graph {
    let mut graph = Graph::default();
    let mut random = Random::new(3);
    let mut hidden = graph.embed(random.matrix(Format::F16, 10, 32), 1.0);
    for layer in 0..layers {
        graph.layer = layer;
        let mut linear =
            |graph: &mut Graph, input| graph.mat_mul(input, random.matrix(Format::Q8_0, 32, 32), None);
        let norm = Random::new(4).norm(32);
        let normed = graph.rms_norm(hidden, norm.clone());
        let [query, key, value] = [(); 3].map(|()| linear(&mut graph, normed));
        let [query, key] =
            [query, key].map(|heads| graph.rope(heads, 8, &data::rotation(4, Pairing::Halves)));
        let cache = graph.kv_write(key, value, 8, None);
        let attended = graph.attention(query, cache, Scores::scaled(1.0));
        let update = linear(&mut graph, attended);
        hidden = graph.add(hidden, update);
        let normed = graph.rms_norm(hidden, norm);
        let [gate, up] = [(); 2].map(|()| linear(&mut graph, normed));
        let gated = graph.glu(gate, up, Activation::Silu);
        let update = linear(&mut graph, gated);
        hidden = graph.add(hidden, update);
    }
    graph.outputs = vec![hidden];
    graph
}

#[test]
fn a_layer_fuses_into_six_ops() {
    assert_eq!(decoder(3).fused().nodes.len(), 1 + 3 * 6);
}

/// BERT's layers.
fn encoder(layers: usize) -> Graph {
    let mut graph = Graph::default();
    let mut random = Random::new(3);
    let mut hidden = graph.embed(random.matrix(Format::F16, 10, 32), 1.0);
    let norm = random.norm(32);
    let mut linear =
        |graph: &mut Graph, input| graph.mat_mul(input, random.matrix(Format::F16, 32, 32), None);
    for _ in 0..layers {
        let projections = [(); 3].map(|()| linear(&mut graph, hidden));
        let attended = graph.cacheless_attention(projections, 8, None, Scores::scaled(1.0));
        let update = linear(&mut graph, attended);
        hidden = graph.add(hidden, update);
        hidden = graph.layer_norm(hidden, norm.clone(), None);
        let inner = linear(&mut graph, hidden);
        let inner = graph.unary(inner, Unary::GeluErf);
        let update = linear(&mut graph, inner);
        hidden = graph.add(hidden, update);
        hidden = graph.layer_norm(hidden, norm.clone(), None);
    }
    graph.outputs = vec![graph.pool(hidden)];
    graph
}

#[test]
fn an_encoder_layer_fuses_into_seven_ops() {
    assert_eq!(encoder(3).fused().nodes.len(), 2 + 3 * 7);
}

#[test]
fn an_encoder_keeps_nothing_and_its_memory_is_linear_in_the_tokens() {
    let memory =
        |layers, tokens| Plan::new(encoder(layers).fused(), Capacity { tokens, ..CAPACITY }).memory();
    assert_eq!((memory(9, 8192).cache, encoder(9).windows.len()), (0, 0));
    assert_eq!(memory(9, 8192).scratch, 8 * memory(2, 1024).scratch);
}

#[test]
fn a_bidirectional_window_reaches_as_far_ahead_as_back() {
    let span = Span { rows: 0..20, start: 5, mask: Mask::Bidirectional, ..Span::default() };
    assert_eq!([5, 12, 23].map(|position| span.attended(position, Some(4))), [2..9, 9..16, 20..25]);
    assert_eq!(span.attended(5, None), 0..25);
    assert_eq!(Span { mask: Mask::Causal, ..span }.attended(12, Some(4)), 9..13);
}

#[test]
fn buffers_do_not_grow_with_depth() {
    let buffers = |layers| Plan::new(decoder(layers).fused(), CAPACITY).buffers.len();
    assert_eq!(buffers(2), buffers(20));
}

#[test]
fn no_value_is_overwritten_before_its_last_use() {
    for graph in [decoder(3), decoder(3).fused(), decoder(3).split(1).1] {
        let plan = Plan::new(graph, CAPACITY);
        let mut holders = vec![None; plan.buffers.len()];
        plan.graph.inputs.iter().for_each(|&input| holders[plan.buffer(input)] = Some(input));
        for node in &plan.graph.nodes {
            // First, as an op may write any part of its output before it reads.
            holders[plan.buffer(node.output)] = Some(node.output);
            assert!(node.op.inputs().into_iter().all(|input| holders[plan.buffer(input)] == Some(input)));
            assert!(
                plan.buffers[plan.buffer(node.output)] >= CAPACITY.tokens * plan.graph.width(node.output)
            );
        }
    }
}

#[test]
fn only_the_residual_crosses_between_stages() {
    let (first, second) = decoder(3).split(2);
    assert_eq!(first.outputs, [first.nodes.last().unwrap().output]);
    assert_eq!(second.inputs, first.outputs);
    assert_eq!((first.written_caches().count(), second.written_caches().count()), (2, 1));
}

#[test]
fn angles_hold_deep_in_a_context() {
    // cos and sin of 170,000 radians, from Python's math module.
    let [cos, sin] = data::rotation(1, Pairing::Halves).angles([170_000; 3], false).next().unwrap();
    let magnitude = data::rotation(1, Pairing::Halves).magnitude as f32;
    assert!(
        (cos / magnitude + 0.537553).abs() < 1e-6 && (sin / magnitude - 0.843230).abs() < 1e-6,
        "{cos} {sin}"
    );
}
