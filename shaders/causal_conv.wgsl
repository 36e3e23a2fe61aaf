// An invocation convolves one column of one sequence, with its latest `TAPS` inputs in registers.
{% include "parts/step.wgsl" %}
{% include "parts/scalars.wgsl" %}

struct Parameters {
    width: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.input }}) var<storage, read> input: array<f32>;
// The weights, then the bias.
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<f32>;
@group(0) @binding({{ slot.state }}) var<storage, read_write> state: array<f32>;
@group(0) @binding({{ slot.output }}) var<storage, read_write> output: array<f32>;

const TAPS = {{ TAPS }}u;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    let span = span_number(id.y);
    let before = span.source * (TAPS - 1u) * p.width + id.x;
    let kept = span.slot * (TAPS - 1u) * p.width + id.x;
    var window: array<f32, TAPS>;
    var factors: array<f32, TAPS>;
    {% filter unroll("tap", TAPS) %}
        factors[tap] = vectors[id.x * TAPS + tap];
        if tap + 1u < TAPS && span.start > 0u {
            window[tap] = state[before + tap * p.width];
        }
    {% endfilter %}
    let bias = vectors[p.width * TAPS + id.x];
    for (var row = span.first_row; row < span.first_row + span.rows; row++) {
        window[TAPS - 1u] = input[row * stride_of(p.width) + id.x];
        var sum = bias;
        {% filter unroll("tap", TAPS) %}
            sum += factors[tap] * window[tap];
            window[tap] = window[min(tap + 1u, TAPS - 1u)];
        {% endfilter %}
        output[row * stride_of(p.width) + id.x] = sum{{ " * sigmoid(sum)" if ACTIVATED else "" }};
    }
    {% filter unroll("tap", TAPS) %}
        if tap + 1u < TAPS {
            state[kept + tap * p.width] = window[tap];
        }
    {% endfilter %}
}
