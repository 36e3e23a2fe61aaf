// The gated delta rule, a token at a time.
{% include "parts/delta.wgsl" %}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let span = span_number(workgroup.y);
    for (var row = span.first_row; row < span.first_row + span.rows; row++) {
        advance(span, row, workgroup.z, 32u * workgroup.x + own % 32u, own);
        workgroupBarrier();
    }
}

fn advance(span: Span, row: u32, head: u32, column: u32, own: u32) {
    let at = starts(row, head);
    let fading = exp(log_fading(row, head));
    let has_past = span.start > 0u || row > span.first_row;
    let source = select(span.source, span.slot, row > span.first_row);
    let is_active = column < p.value_size;

    var entries: array<f32, OWN_ENTRIES>;
    // The key's and the query's dot products: with the column and with themselves, then with each other.
    var dots = array(vec4f(), vec4f());
    {% filter unroll("entry", OWN_ENTRIES) %}
        if is_active && has_entry(entry, own) {
            let index = entry_index(entry, own);
            let pair = vec2f(input[at.y + index], input[at.x + index]);
            entries[entry] = select(0.0, fading * state[state_index(source, head, index, column)], has_past);
            dots[0] += vec4f(pair * entries[entry], pair * pair);
            dots[1].x += pair.x * pair.y;
        }
    {% endfilter %}
    dots = sum_of_parts(dots, own);
    if !is_active {
        return;
    }
    let key_factor = inverseSqrt(dots[0].z + EPSILON);
    let change = (input[at.z + column] - dots[0].x * key_factor) * strength_of(row, head) * key_factor;
    {% filter unroll("entry", OWN_ENTRIES) %}
        if has_entry(entry, own) {
            let index = entry_index(entry, own);
            state[state_index(span.slot, head, index, column)] = entries[entry] + input[at.y + index] * change;
        }
    {% endfilter %}
    if own < 32u {
        let result = dots[0].y + dots[1].x * change;
        output[output_start(row, head) + column] = result * inverseSqrt((dots[0].w + EPSILON) * f32(KEY_SIZE));
    }
}
