// A paged KV cache. A page holds one head's 32 positions after the other's.
#pragma once

#include "heads.cuh"
#include "step.cuh"

constexpr int PAGE = 32;

// The keys or the values. A head is f16, filled up to a multiple of 8; or groups of 32 bytes, then their f32 scales.
struct Store {
    u8* bytes;
    Count head_bytes, is_q8;

    DEVICE u8* head(int place) const { return row_of(bytes, place, head_bytes); }
    DEVICE float* scales(int place) const { return reinterpret_cast<float*>(head(place) + head_bytes / 36 * 32); }

    DEVICE Eight eight(int place, int index) const {
        if (!is_q8) return from_halves(reinterpret_cast<const uint4*>(head(place))[index]);
        const u32* words = reinterpret_cast<const u32*>(head(place)) + 2 * index;
        return from_bytes(words[0], words[1], scales(place)[index / 4], 0.0f);
    }
};

struct Cache {
    Store keys, values;
    Count heads;
    // Without a window, any context's length.
    Count window;
    const Row* rows;
    const Span* spans;
    // For each span, where in `step` its page table starts.
    const int* tables;
    const int* step;

    DEVICE const int* table(int token) const { return step + tables[rows[token].span]; }

    // The first and the last position that a token attends to.
    DEVICE int2 attended(int token) const {
        const int position = rows[token].position;
        const Span& span = spans[rows[token].span];
        const bool sees_ahead = window <= span.widest_window_ahead;
        const int last = sees_ahead ? least(position + window, span.start + span.count) - 1 : position;
        return {most(position + 1 - window, 0), last};
    }

    DEVICE int place(const int* pages, int head, u32 position) const {
        return (pages[position / PAGE] * heads + head) * PAGE + position % PAGE;
    }
};

struct Attention {
    Heads query;
    Cache cache;
    Real scale;
    const float* sinks;
    float* output;

    // What a sum of values is multiplied by, given the largest score and the sum of the weights.
    DEVICE float normalizer(int head, float peak, float total) const {
        return 1.0f / (sinks ? total + expf(sinks[head] - peak) : total);
    }
};
