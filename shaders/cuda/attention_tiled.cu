// Flash attention on tensor cores, for an f16 cache and heads of SIZE. A block takes a run of one sequence's tokens
// (x), 16 for each warp, and one head (y). It goes through the cache a page at a time.
#include "cache.cuh"

struct Tiled {
    Attention attention;
    // The first token and the count of each run.
    const int* runs;
};

constexpr int QUADS = SIZE / 8, PITCH = QUADS + 1;
// The sums of a larger head would not fit the registers, so two blocks (z) each take half its values.
constexpr int OWN_QUADS = SIZE > 128 ? QUADS / 2 : QUADS;

// The running softmax of one query. Four lanes each have a quarter of its scores.
struct Softmax {
    // The first and the last position that it attends to.
    int2 seen;
    float peak = LOWEST, total = 0.0f;

    // Turns scores into weights, and gives what earlier sums fade by.
    DEVICE float weigh(const Attention& a, int page_start, float (&scores)[8]) {
        float highest = peak;
#pragma unroll
        for (int index = 0; index < 8; ++index) {
            const int key = page_start + index / 2 * 8 + lane() % 4 * 2 + index % 2;
            scores[index] = seen.x <= key && key <= seen.y ? scores[index] * a.scale : __uint_as_float(0xff800000);
            highest = fmaxf(highest, scores[index]);
        }
        highest = across_lanes<Largest, 4>(highest);
        const float fading = __expf(peak - highest);
        peak = highest;
        total *= fading;
#pragma unroll
        for (int index = 0; index < 8; ++index) total += scores[index] = __expf(scores[index] - highest);
        return fading;
    }
};

KERNEL(attention_tiled, Tiled, 1) {
    __shared__ uint4 keys[PAGE][PITCH], values[PAGE][PITCH];
    const Attention& a = p.attention;
    // Later tokens have more keys, so they start first.
    const int* run = p.runs + 2 * (gridDim.x - 1 - block_x());
    const int first = run[0], count = run[1], head = block_y(), cache_head = head / (a.query.count / a.cache.heads);
    const int oldest = a.cache.attended(first).x, end = a.cache.attended(first + count - 1).y + 1;
    const int upper_row = 16 * warp() + lane() / 4, lower_row = upper_row + 8, column = lane() % 4 * 2;

    const int upper_token = first + least(upper_row, count - 1), lower_token = first + least(lower_row, count - 1);
    Softmax upper{a.cache.attended(upper_token)}, lower{a.cache.attended(lower_token)};
    const Head upper_query = head_of<4>(a.query, upper_token, head);
    const Head lower_query = head_of<4>(a.query, lower_token, head);
    const auto pair = [&](const Head& query, int quad) {
        return pack_halves(query.at(8 * quad + column), query.at(8 * quad + column + 1));
    };
    uint4 queries[QUADS / 2];
#pragma unroll
    for (int quad = 0; quad < QUADS; quad += 2) {
        queries[quad / 2] = {pair(upper_query, quad), pair(lower_query, quad), pair(upper_query, quad + 1),
                             pair(lower_query, quad + 1)};
    }

    const int* pages = a.cache.table(first);
    const int line = lane() % 16, side = lane() / 16, first_quad = block_z() * OWN_QUADS;
    float4 sums[OWN_QUADS] = {};
    for (int page_start = oldest / PAGE * PAGE; page_start < end; page_start += PAGE) {
        const int place = a.cache.place(pages, cache_head, page_start);
        __syncthreads();
#pragma unroll
        for (int round = 0; round < PAGE * QUADS / THREADS; ++round) {
            // The rest of a page may hold NaN, which a weight of 0 would not hide.
            const int at = round * THREADS + thread(), key = at / QUADS;
            const bool is_written = oldest <= page_start + key && page_start + key < end;
            keys[key][at % QUADS] = is_written ? reinterpret_cast<const uint4*>(a.cache.keys.head(place))[at] : uint4{};
            values[key][at % QUADS] = is_written ? reinterpret_cast<const uint4*>(a.cache.values.head(place))[at] : uint4{};
        }
        __syncthreads();

        float4 s[4] = {};
#pragma unroll
        for (int quad = 0; quad < QUADS; quad += 2) {
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const uint4 tiles = load_tiles(&keys[16 * half + line][quad + side]);
                multiply_tiles(s[2 * half], queries[quad / 2], tiles.x, tiles.z);
                multiply_tiles(s[2 * half + 1], queries[quad / 2], tiles.y, tiles.w);
            }
        }
        float upper_weights[8] = {s[0].x, s[0].y, s[1].x, s[1].y, s[2].x, s[2].y, s[3].x, s[3].y};
        float lower_weights[8] = {s[0].z, s[0].w, s[1].z, s[1].w, s[2].z, s[2].w, s[3].z, s[3].w};
        const float upper_fading = upper.weigh(a, page_start, upper_weights);
        const float lower_fading = lower.weigh(a, page_start, lower_weights);
#pragma unroll
        for (float4& sum : sums) sum = {sum.x * upper_fading, sum.y * upper_fading, sum.z * lower_fading, sum.w * lower_fading};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const float *u = upper_weights + 4 * half, *l = lower_weights + 4 * half;
            const uint4 weights = {pack_halves(u[0], u[1]), pack_halves(l[0], l[1]), pack_halves(u[2], u[3]),
                                   pack_halves(l[2], l[3])};
#pragma unroll
            for (int quad = 0; quad < OWN_QUADS; quad += 2) {
                const uint4 tiles = load_tiles_transposed(&values[16 * half + line][first_quad + quad + side]);
                multiply_tiles(sums[quad], weights, tiles.x, tiles.y);
                multiply_tiles(sums[quad + 1], weights, tiles.z, tiles.w);
            }
        }
    }

    const float upper_factor = a.normalizer(head, upper.peak, across_lanes<Sum, 4>(upper.total));
    const float lower_factor = a.normalizer(head, lower.peak, across_lanes<Sum, 4>(lower.total));
    const auto store = [&](int row, int quad, float2 two) {
        if (row >= count) return;
        float* output = row_of(a.output, (first + row) * a.query.count + head, SIZE);
        *reinterpret_cast<float2*>(output + 8 * (first_quad + quad) + column) = two;
    };
#pragma unroll
    for (int quad = 0; quad < OWN_QUADS; ++quad) {
        store(upper_row, quad, {sums[quad].x * upper_factor, sums[quad].y * upper_factor});
        store(lower_row, quad, {sums[quad].z * lower_factor, sums[quad].w * lower_factor});
    }
}
