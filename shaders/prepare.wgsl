{% if HALF %}
enable f16;
{% endif %}
// A workgroup normalizes one row of a prompt's inputs, and rounds it as the product wants, once for all of its tiles.
{% include "parts/step.wgsl" %}
{% include "parts/scalars.wgsl" %}
{% include "parts/peaks.wgsl" %}
{% include "parts/inputs.wgsl" %}
{% include "parts/prepared.wgsl" %}
{% if INTEGER %}
{% include "parts/bytes.wgsl" %}
{% endif %}

struct Parameters {
    columns: u32,
    symbol: u32,
    choices: u32,
    epsilon: f32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding({{ slot.prepared }}) var<storage, read_write> prepared: array<vec4u>;
{% if NORM %}
@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<vec4f>;
{% endif %}

const WORKGROUP = 64u;
// A row's largest value is scaled to between this and twice this, near the top of f16's range.
const SCALED_PEAK = 16384.0;

var<workgroup> own_squares: array<f32, WORKGROUP>;
var<workgroup> own_peaks: array<u32, WORKGROUP>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let row = workgroup.x;
    let rows = batch.rows[p.symbol] * p.choices;
    let groups = (p.columns + 31u) / 32u;
    var squares = 0.0;
    var peak = 0u;
    {% if NORM or HALF %}
    for (var quad = own; quad < 8u * groups; quad += WORKGROUP) {
        let values = load_input(row, quad, &squares);
        {% if HALF %}
        peak = higher_peak(peak, values);
        {% endif %}
    }
    {% if NORM %}
    own_squares[own] = squares;
    squares = 0.0;
    {% endif %}
    {% if HALF %}
    own_peaks[own] = peak;
    {% endif %}
    workgroupBarrier();
    for (var other = 0u; other < WORKGROUP; other++) {
        {% if NORM %}
        squares += own_squares[other];
        {% endif %}
        {% if HALF %}
        peak = max(peak, own_peaks[other]);
        {% endif %}
    }
    {% endif %}
    let factor = norm_factor(squares);
    {% if HALF %}
    let scale = binade_of(bitcast<u32>(bitcast<f32>(peak) * factor)) / SCALED_PEAK;
    if own == 0u {
        prepared[row] = vec4u(bitcast<u32>(scale));
    }
    {% endif %}

    for (var group = own; group < groups; group += WORKGROUP) {
        let at = prepared_index(rows, row, group, 0u);
        var values: array<vec4f, 8>;
        {% filter unroll("quad", 8) %}
            values[quad] = load_input(row, 8u * group + quad, &squares) * factor;
        {% endfilter %}
        {% if INTEGER %}
        peak = SMALLEST_PEAK;
        {% filter unroll("quad", 8) %}
            peak = higher_peak(peak, values[quad]);
        {% endfilter %}
        let scale = bitcast<f32>(peak) / 127.0;
        var sums = vec2i();
        {% filter unroll("half", 2) %}
            var words: vec4u;
            {% filter unroll("quad", 4) %}
                words[quad] = to_bytes(values[4u * half + quad] * (1.0 / scale));
                sums[half] += sum_of_bytes(words[quad]);
            {% endfilter %}
            prepared[at + half] = words;
        {% endfilter %}
        prepared[at + 2u] = bitcast<vec4u>(factors_of(scale, sums.x, sums.y));
        {% elif HALF %}
        {% filter unroll("piece", 4) %}
            let first = bitcast<vec2u>(vec4h(values[2u * piece] * (1.0 / scale)));
            prepared[at + piece] = vec4u(first, bitcast<vec2u>(vec4h(values[2u * piece + 1u] * (1.0 / scale))));
        {% endfilter %}
        {% else %}
        {% filter unroll("piece", 8) %}
            prepared[at + piece] = bitcast<vec4u>(values[piece]);
        {% endfilter %}
        {% endif %}
    }
}
