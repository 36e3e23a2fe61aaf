// An invocation convolves one column of one sequence, with its latest `TAPS` inputs in registers.

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.width {
        return;
    }
    let span = span_number(id.y);
    let kept = span.seat * (TAPS - 1u) * p.width + id.x;
    var window: array<f32, TAPS>;
    var factors: array<f32, TAPS>;
    for (var tap = 0u; tap < TAPS; tap++) { // unroll
        factors[tap] = vectors[id.x * TAPS + tap];
        if tap + 1u < TAPS && span.start > 0u {
            window[tap] = state[kept + tap * p.width];
        }
    }
    for (var row = span.first_row; row < span.first_row + span.rows; row++) {
        window[TAPS - 1u] = input[row * stride_of(p.width) + id.x];
        var sum = 0.0;
        for (var tap = 0u; tap < TAPS; tap++) { // unroll
            sum += factors[tap] * window[tap];
            window[tap] = window[min(tap + 1u, TAPS - 1u)];
        }
        output[row * stride_of(p.width) + id.x] = sum * sigmoid(sum);
    }
    for (var tap = 0u; tap < TAPS; tap++) { // unroll
        if tap + 1u < TAPS {
            state[kept + tap * p.width] = window[tap];
        }
    }
}
