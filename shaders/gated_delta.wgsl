// The gated delta rule, a token at a time.

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) own: u32) {
    let column = workgroup.x * WORKGROUP + own;
    if column >= p.value_size {
        return;
    }
    let span = span_number(workgroup.y);
    for (var row = span.first_row; row < span.first_row + span.rows; row++) {
        advance(span, row, workgroup.z, column);
    }
}

fn advance(span: Span, row: u32, head: u32, column: u32) {
    let at = starts(row, head);
    let fading = exp(log_fading(row, head));
    let has_past = span.start > 0u || row > span.first_row;

    var entries: array<f32, KEY_SIZE>;
    // Each is a dot product, then the squared length that normalizes it.
    var recalled = vec2f();
    for (var index = 0u; index < KEY_SIZE; index++) { // unroll
        entries[index] = select(0.0, fading * state[state_index(span, head, index, column)], has_past);
        recalled += input[at.y + index] * vec2f(entries[index], input[at.y + index]);
    }
    let key_factor = inverseSqrt(recalled.y + EPSILON);
    let change = (input[at.z + column] - recalled.x * key_factor) * strength_of(row, head) * key_factor;
    var result = vec2f();
    for (var index = 0u; index < KEY_SIZE; index++) { // unroll
        let entry = entries[index] + input[at.y + index] * change;
        state[state_index(span, head, index, column)] = entry;
        result += input[at.x + index] * vec2f(entry, input[at.x + index]);
    }
    output[output_start(row, head) + column] = result.x * inverseSqrt((result.y + EPSILON) * f32(KEY_SIZE));
}
