//! What a plan will take of a GPU's memory.

use super::{Tuning, lower, picks, step, streaming};
use crate::graph::{Memory, Plan, ValueId};

pub(super) fn estimate(plan: &Plan, tuning: Tuning, binding_limit: u64) -> Memory {
    let mut memory = plan.memory();
    memory.weights += lower::own_tables(plan, binding_limit).map(|table| table.size()).sum::<u64>();

    memory.scratch += frame_bytes(plan, binding_limit).iter().flatten().sum::<u64>();
    memory.scratch += 4 * (step::most_words(plan) + picks::most_words(plan)) as u64;
    memory.scratch += lower::partials(plan, binding_limit).1 + lower::prepared_bytes(plan, tuning);
    memory.scratch += lower::cacheless_bytes(plan);
    [memory, streaming::memory(plan)].into_iter().sum()
}

pub(super) fn padded_bytes(rows: usize, width: usize) -> u64 {
    4 * (rows * width.next_multiple_of(4)) as u64
}

/// For each frame of the ring, the most bytes that go to the device and that come back.
pub(super) fn frame_bytes(plan: &Plan, binding_limit: u64) -> Vec<[u64; 2]> {
    let graph = &plan.graph;
    let capacity = plan.capacity;
    let bytes = |value: ValueId, tokens: usize, outputs: usize| {
        padded_bytes(graph.shape(value).rows.count(tokens, outputs), graph.width(value))
    };
    let described = 4 * (step::most_words(plan) + picks::most_words(plan)) as u64;
    let on_host = graph.gathers().filter(|(op, _)| !lower::holds_table(plan, &op.table, binding_limit));
    let given = graph.inputs.iter().copied().chain(on_host.map(|(_, output)| output));
    let given: u64 = given.map(|value| bytes(value, capacity.tokens, capacity.outputs)).sum();
    let results = |tokens, outputs| graph.outputs.iter().map(|&value| bytes(value, tokens, outputs)).sum();
    let sent = |tokens, outputs| {
        described + graph.givens().map(|(_, value)| bytes(value, tokens, outputs)).sum::<u64>()
    };
    let mut frames =
        vec![[sent(capacity.tokens, capacity.outputs) + given, results(capacity.tokens, capacity.outputs)]];
    for block in &plan.hosted.blocks {
        let full = |&value: &ValueId| bytes(value, capacity.tokens, capacity.outputs);
        let [upload, results] = &mut frames[0];
        *upload = full(&block.output).max(*upload);
        *results = block.inputs.iter().map(full).sum::<u64>().max(*results);
    }
    // The second only ever has a token of each sequence.
    let few = capacity.sequences;
    frames.extend(capacity.overlaps.then(|| [sent(few, few), results(few, few)]));
    frames
}
