//! What a plan will take of a GPU's memory.

use super::{Tuning, lower, step};
use crate::graph::{Memory, Plan, ValueId};

pub(super) fn estimate(plan: &Plan, tuning: Tuning, binding_limit: u64) -> Memory {
    let graph = &plan.graph;
    let mut memory = plan.memory();
    memory.weights += lower::own_tables(graph, binding_limit).map(|table| table.size()).sum::<u64>();

    let on_host = graph.gathers().filter(|(op, _)| !lower::holds_table(graph, &op.table, binding_limit));
    let copied = graph.inputs.iter().chain(&graph.outputs).copied().chain(on_host.map(|(_, output)| output));
    let bytes = |value: ValueId| {
        let shape = graph.shape(value);
        4 * plan.capacity.count(shape.rows) as u64 * shape.width.next_multiple_of(4) as u64
    };
    // What goes to or from the host has a second buffer, and so has the step's description.
    memory.scratch += copied.map(bytes).sum::<u64>() + 2 * 4 * step::most_words(plan) as u64;
    memory.scratch += lower::partials(plan, binding_limit).1 + lower::prepared_bytes(plan, tuning);
    memory.scratch += lower::cacheless_bytes(plan);
    memory
}
