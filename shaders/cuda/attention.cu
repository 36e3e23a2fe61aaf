// Attention for one token (x) and up to QUERIES heads of SIZE that share their keys (y), over one split of the keys (z).
// Each team of lanes keeps a running softmax over some of them.
#include "cache.cuh"

struct Split {
    Attention attention;
    // With several splits: for each token, head and split, the sum of values, the largest score and the total weight.
    float* partials;
    Count splits;
};

constexpr int EIGHTS = (SIZE + 7) / 8;
constexpr int TEAM = EIGHTS > 16 ? 32 : EIGHTS > 8 ? 16 : EIGHTS > 4 ? 8 : EIGHTS > 2 ? 4 : EIGHTS;
constexpr int TEAMS = THREADS / TEAM;
// A lane's eights.
constexpr int OWN = (EIGHTS + TEAM - 1) / TEAM;
constexpr int PARTIAL = SIZE + 2;

struct Running {
    Eight query[OWN], sum[OWN] = {};
    float peak = LOWEST, total = 0.0f;

    DEVICE void add(const Eight (&key)[OWN], const Eight (&value)[OWN], bool is_visible) {
        float score = 0.0f;
#pragma unroll
        for (int at = 0; at < 8 * OWN; ++at) score = fmaf(query[at / 8].values[at % 8], key[at / 8].values[at % 8], score);
        score = across_lanes<Sum, TEAM>(score);
        if (!is_visible) return;
        const float highest = fmaxf(peak, score), fading = __expf(peak - highest), weight = __expf(score - highest);
        peak = highest;
        total = fmaf(total, fading, weight);
#pragma unroll
        for (int at = 0; at < 8 * OWN; ++at) {
            float& own = sum[at / 8].values[at % 8];
            own = fmaf(own, fading, weight * value[at / 8].values[at % 8]);
        }
    }
};

struct Merged {
    float sum, peak, total;
};

// One column of `count` partial results.
DEVICE Merged merged(const float* partials, int count, int column) {
    Merged all = {0.0f, LOWEST, 0.0f};
    for (int part = 0; part < count; ++part) all.peak = fmaxf(all.peak, partials[part * PARTIAL + SIZE]);
    for (int part = 0; part < count; ++part) {
        const float* partial = partials + part * PARTIAL;
        const float weight = __expf(partial[SIZE] - all.peak);
        all.sum = fmaf(weight, partial[column], all.sum);
        all.total = fmaf(weight, partial[SIZE + 1], all.total);
    }
    return all;
}

DEVICE void finish(const Attention& a, int token, int head, int column, Merged all) {
    row_of(a.output, token * a.query.count + head, SIZE)[column] = all.sum * a.normalizer(head, all.peak, all.total);
}

KERNEL(attention, Split, 2) {
    __shared__ float of_teams[QUERIES][TEAMS][PARTIAL];
    const Attention& a = p.attention;
    const int sharing = a.query.count / a.cache.heads, runs = (sharing + QUERIES - 1) / QUERIES;
    const int token = block_x(), cache_head = block_y() / runs, skipped = block_y() % runs * QUERIES;
    const int first_head = cache_head * sharing + skipped, heads = least(QUERIES, sharing - skipped);
    const int team = thread() / TEAM, member = thread() % TEAM;

    Running running[QUERIES];
#pragma unroll
    for (int index = 0; index < QUERIES; ++index) {
        const Head head = head_of<TEAM>(a.query, token, first_head + least(index, heads - 1));
#pragma unroll
        for (int at = 0; at < 8 * OWN; ++at) {
            running[index].query[at / 8].values[at % 8] = a.scale * head.at(8 * (at / 8 * TEAM + member) + at % 8);
        }
    }

    const int2 seen = a.cache.attended(token);
    const int share = (seen.y - seen.x) / p.splits + 1;
    const int start = seen.x + block_z() * share, end = least(start + share, seen.y + 1);
    const int* pages = a.cache.table(token);
#pragma unroll 2
    for (int base = start; base < end; base += TEAMS) {
        const int place = a.cache.place(pages, cache_head, least(base + team, end - 1));
        Eight key[OWN] = {}, value[OWN] = {};
#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            if (own * TEAM + member >= EIGHTS) continue;
            key[own] = a.cache.keys.eight(place, own * TEAM + member);
            value[own] = a.cache.values.eight(place, own * TEAM + member);
        }
#pragma unroll
        for (int index = 0; index < QUERIES; ++index) running[index].add(key, value, base + team < end);
    }

#pragma unroll
    for (int index = 0; index < QUERIES; ++index) {
        float* partial = of_teams[index][team];
#pragma unroll
        for (int at = 0; at < 8 * OWN; ++at) {
            const int column = 8 * (at / 8 * TEAM + member) + at % 8;
            if (column < SIZE) partial[column] = running[index].sum[at / 8].values[at % 8];
        }
        if (member == 0) {
            partial[SIZE] = running[index].peak;
            partial[SIZE + 1] = running[index].total;
        }
    }
    __syncthreads();
    for (int at = thread(); at < heads * SIZE; at += THREADS) {
        const int head = first_head + at / SIZE, column = at % SIZE;
        const Merged all = merged(&of_teams[at / SIZE][0][0], TEAMS, column);
        if (p.splits == 1) {
            finish(a, token, head, column, all);
            continue;
        }
        float* partial = row_of(p.partials, (token * a.query.count + head) * p.splits + block_z(), PARTIAL);
        partial[column] = all.sum;
        if (column == 0) {
            partial[SIZE] = all.peak;
            partial[SIZE + 1] = all.total;
        }
    }
}

// Joins the splits of a token (x) and a head (y).
KERNEL(attention_merge, Split, 1) {
    const float* partials = row_of(p.partials, (block_x() * p.attention.query.count + block_y()) * p.splits, PARTIAL);
    for (int column = thread(); column < SIZE; column += THREADS) {
        finish(p.attention, block_x(), block_y(), column, merged(partials, p.splits, column));
    }
}
