// Partial softmaxes: the largest score, the sum of weights, then the weighted sum of values.

@group(0) @binding({{ slot.partials }}) var<storage, read_write> partials: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

// Stands for no score at all. Infinities are avoided, as drivers may assume that there are none.
const LOWEST = -1e30;

// `head` counts the query heads of this shard.
fn partial_index(split: u32, row: u32, head: u32) -> u32 {
    return ((split * batch.rows[0] + row) * p.heads + head) * (2u + VALUE_SIZE);
}

fn output_index(row: u32, head: u32) -> u32 {
    return row * stride_of(p.width) + (p.first_query_head + head) * VALUE_SIZE;
}
