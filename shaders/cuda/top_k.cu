// The k largest of a row (x). Each pass sorts parts (y) of what the one before kept, until one part is left.
#include "common.cuh"

constexpr int PART = 4 * THREADS;

struct Pass {
    const float* logits;
    Count width, k;
    // `count` ranks for each row, or none in the first pass.
    const u64* earlier;
    Count count;
    u64* kept;
    // For each part of the first pass: its largest value, and the sum of exponentials below that.
    float2* sums;
    float* output;
};

DEVICE void sort_descending(u64* ranks) {
    for (int run = 2; run <= PART; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) {
            __syncthreads();
            for (int pair = thread(); pair < PART / 2; pair += THREADS) {
                const int at = 2 * pair - (pair & (distance - 1));
                const u64 first = ranks[at], second = ranks[at + distance];
                if ((first < second) != ((at & run) == 0)) continue;
                ranks[at] = second;
                ranks[at + distance] = first;
            }
        }
    }
    __syncthreads();
}

KERNEL(top_k, Pass, 1) {
    __shared__ u64 ranks[PART];
    const float* logits = row_of(p.logits, block_x(), p.width);
    const int start = block_y() * PART, end = least(start + PART, p.count), first_parts = (p.width + PART - 1) / PART;
    for (int at = start + thread(); at < start + PART; at += THREADS) {
        ranks[at - start] = at >= end ? 0 : p.earlier ? row_of(p.earlier, block_x(), p.count)[at] : rank_of(logits[at], at);
    }
    sort_descending(ranks);

    // A later pass may have a part of padding alone.
    const float peak = ranks[0] ? logits[index_of(ranks[0])] : LOWEST;
    float2* sums = row_of(p.sums, block_x(), first_parts);
    float total = 0.0f;
    if (!p.earlier) {
        // The last term is NaN for a value that is not finite.
        for (int at = start + thread(); at < end; at += THREADS) total += expf(logits[at] - peak) + 0.0f * logits[at];
    } else if (gridDim.y == 1) {
        for (int part = thread(); part < first_parts; part += THREADS) total += sums[part].y * expf(sums[part].x - peak);
    }
    total = across_block<Sum>(total);

    if (gridDim.y > 1) {
        if (!p.earlier && thread() == 0) sums[block_y()] = {peak, total};
        u64* kept = row_of(p.kept, block_x() * gridDim.y + block_y(), p.k);
        for (int at = thread(); at < p.k; at += THREADS) kept[at] = ranks[at];
        return;
    }
    float* output = row_of(p.output, block_x(), 1 + 2 * p.k);
    if (thread() == 0) output[0] = peak + logf(total);
    for (int at = thread(); at < p.k; at += THREADS) {
        output[1 + at] = logits[index_of(ranks[at])];
        output[1 + p.k + at] = static_cast<float>(index_of(ranks[at]));
    }
}
