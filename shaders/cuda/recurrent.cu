// The ops that carry a state through the tokens of a sequence (x).
#include "common.cuh"
#include "step.cuh"

struct Convolution {
    const Span* spans;
    const float* input;
    const float* weights;
    float* states;
    float* output;
    Count width, taps;
};

// A column for each thread.
KERNEL(causal_conv, Convolution, 1) {
    const Span span = p.spans[block_x()];
    const int column = block_y() * THREADS + thread(), kept = p.taps - 1;
    if (column >= p.width) return;
    float* state = row_of(p.states, span.slot * kept, p.width) + column;
    const float* before = row_of(p.states, span.source * kept, p.width) + column;
    // The state, and then the batch.
    const auto history = [&](int at) {
        if (at >= kept) return row_of(p.input, span.first + at - kept, p.width)[column];
        return span.start == 0 ? 0.0f : before[at * p.width];
    };
    for (int token = 0; token < span.count; ++token) {
        float sum = 0.0f;
        for (int tap = 0; tap < p.taps; ++tap) sum = fmaf(p.weights[column * p.taps + tap], history(token + tap), sum);
        row_of(p.output, span.first + token, p.width)[column] = sum * sigmoid(sum);
    }
    for (int at = 0; at < kept; ++at) state[at * p.width] = history(span.count + at);
}

struct Delta {
    const Span* spans;
    const float *input, *decay, *strength, *rates, *decay_bias;
    float* states;
    float* output;
    Count key_heads, value_heads, key_size, value_size, in_turn;
    Real epsilon;
};

// So keys have at most 256 values.
constexpr int OWN = 8;

// Each warp keeps one column of a head's (z) matrix in registers.
KERNEL(gated_delta, Delta, 1) {
    const Span span = p.spans[block_x()];
    const int column = block_y() * WARPS + warp(), head = block_z();
    if (column >= p.value_size) return;
    const int key_head = p.in_turn ? head % p.key_heads : head / (p.value_heads / p.key_heads);
    const int keys = p.key_heads * p.key_size, values = p.value_heads * p.value_size, own = head * p.value_size + column;
    float* stored = row_of(p.states, span.slot * values + own, p.key_size);
    const float* before = row_of(p.states, span.source * values + own, p.key_size);
    const auto load = [&](const float* from, int at) { return at * WARP + lane() < p.key_size ? from[at * WARP + lane()] : 0.0f; };
    float state[OWN];
#pragma unroll
    for (int at = 0; at < OWN; ++at) state[at] = span.start == 0 ? 0.0f : load(before, at);

    for (int token = span.first; token < span.first + span.count; ++token) {
        const float* input = row_of(p.input, token, 2 * keys + values);
        const float time = row_of(p.decay, token, p.value_heads)[head] + p.decay_bias[head];
        const float fading = expf(p.rates[head] * (fmaxf(time, 0.0f) + log1pf(expf(-fabsf(time)))));
        float query[OWN], key[OWN], query_squares = 0.0f, key_squares = 0.0f, recalled = 0.0f, result = 0.0f;
#pragma unroll
        for (int at = 0; at < OWN; ++at) {
            query[at] = load(input + key_head * p.key_size, at);
            key[at] = load(input + keys + key_head * p.key_size, at);
            state[at] *= fading;
            query_squares = fmaf(query[at], query[at], query_squares);
            key_squares = fmaf(key[at], key[at], key_squares);
            recalled = fmaf(key[at], state[at], recalled);
        }
        const float key_factor = 1.0f / sqrtf(across_lanes<Sum>(key_squares) + p.epsilon);
        const float strength = sigmoid(row_of(p.strength, token, p.value_heads)[head]);
        const float change = (input[2 * keys + own] - across_lanes<Sum>(recalled) * key_factor) * strength * key_factor;
#pragma unroll
        for (int at = 0; at < OWN; ++at) {
            state[at] = fmaf(key[at], change, state[at]);
            result = fmaf(query[at], state[at], result);
        }
        result = across_lanes<Sum>(result);
        result /= sqrtf((across_lanes<Sum>(query_squares) + p.epsilon) * p.key_size);
        if (lane() == 0) row_of(p.output, token, values)[own] = result;
    }
#pragma unroll
    for (int at = 0; at < OWN; ++at) {
        if (at * WARP + lane() < p.key_size) stored[at * WARP + lane()] = state[at];
    }
}
