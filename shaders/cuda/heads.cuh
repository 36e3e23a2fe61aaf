// An operand that is read as attention heads, with its norm and rotation.
#pragma once

#include "common.cuh"

struct Heads {
    const float* input;
    Count width, count, size;
    Norm norm;
    // For each token, a cosine and a sine for each pair.
    const float* angles;
    Count pairs, is_adjacent;
};

struct Head {
    const Heads& heads;
    const float* values;
    const float* angles;
    float factor;

    DEVICE float at(int index) const {
        if (index >= heads.size) return 0.0f;
        const float own = heads.norm.apply(values, index, factor);
        const int pairs = heads.pairs;
        if (index >= 2 * pairs) return own;
        const bool is_second = heads.is_adjacent ? index % 2 : index >= pairs;
        const int pair = heads.is_adjacent ? index / 2 : index - (is_second ? pairs : 0);
        const int distance = heads.is_adjacent ? 1 : pairs;
        const float other = heads.norm.apply(values, is_second ? index - distance : index + distance, factor);
        return own * angles[2 * pair] + (is_second ? other : -other) * angles[2 * pair + 1];
    }
};

// The whole warp must call it, and each run of LANES lanes for one head.
template <int LANES>
DEVICE Head head_of(const Heads& heads, int token, int head) {
    const float* values = row_of(heads.input, token, heads.width) + head * heads.size;
    float squares = 0.0f;
    if (heads.norm.weights) {
        for (int index = lane() % LANES; index < heads.size; index += LANES) {
            squares = fmaf(values[index], values[index], squares);
        }
        squares = across_lanes<Sum, LANES>(squares);
    }
    return {heads, values, row_of(heads.angles, token, 2 * heads.pairs), heads.norm.factor(squares, heads.size)};
}
