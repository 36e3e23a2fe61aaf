// Copies one part of a join. Positions count through all of a token's rows, as if those had no padding.
{% include "parts/step.wgsl" %}

struct Parameters {
    start: u32,
    length: u32,
    step: u32,
    rounds: u32,
    // Where in a round of the result the part lies, and that round's length.
    offset: u32,
    round_length: u32,
    // The rows of a token, and their width.
    input_rows: u32,
    input_width: u32,
    rows: u32,
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

fn index_of(token: u32, position: u32, rows: u32, width: u32) -> u32 {
    return (token * rows + position / width) * stride_of(width) + position % width;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let turn = id.x / p.length;
    let column = id.x % p.length;
    if turn < p.rounds {
        let value = input[index_of(id.y, p.start + turn * p.step + column, p.input_rows, p.input_width)];
        output[index_of(id.y, turn * p.round_length + p.offset + column, p.rows, p.width)] = value;
    }
}
