// Products with TOKENS slots at a time. A warp takes two rows, and its lanes take neighbouring parts of them.
// A slot's sums have one order whatever TOKENS is.
#include "product.cuh"

struct MatVec {
    Product product;
    // With experts, TOKENS is 1.
    const float* route;
    Count choices, experts;
};

#if DENSE
DEVICE void accumulate(const Product& p, int2 rows, const int (&inputs)[TOKENS], float2 (&sums)[TOKENS]) {
#pragma unroll(TOKENS == 1 ? 4 : 1)
    for (int index = lane(); index < 4 * p.groups; index += WARP) {
        const Eight even = FORMAT::decode(p.eight(rows.x, index)), odd = FORMAT::decode(p.eight(rows.y, index));
#pragma unroll
        for (int token = 0; token < TOKENS; ++token) {
            const Eight input = F32::decode(row_of(p.inputs, inputs[token], p.padded / 4) + 2 * index);
#pragma unroll
            for (int column = 0; column < 8; ++column) {
                sums[token].x = fmaf(even.values[column], input.values[column], sums[token].x);
                sums[token].y = fmaf(odd.values[column], input.values[column], sums[token].y);
            }
        }
    }
}
#else
DEVICE float scaled_dot(const Sixteen& weights, uint4 input) {
    int dot = __dp4a(static_cast<int>(weights.quants.x), static_cast<int>(input.x), 0);
    dot = __dp4a(static_cast<int>(weights.quants.y), static_cast<int>(input.y), dot);
    dot = __dp4a(static_cast<int>(weights.quants.z), static_cast<int>(input.z), dot);
    return weights.scale * __dp4a(static_cast<int>(weights.quants.w), static_cast<int>(input.w), dot);
}

DEVICE float add_group(float sum, const Group& weights, uint4 first, uint4 last, float4 scales) {
    sum = fmaf(scaled_dot(weights.first, first) + scaled_dot(weights.last, last), scales.x, sum);
    return FORMAT::HAS_OFFSETS ? fmaf(weights.first.offset, scales.y, fmaf(weights.last.offset, scales.z, sum)) : sum;
}

DEVICE void accumulate(const Product& p, int2 rows, const int (&inputs)[TOKENS], float2 (&sums)[TOKENS]) {
    // Two steps keep more loads in flight, but Q5_K and Q6_K have no registers for that.
#pragma unroll(TOKENS == 1 && FORMAT::QUADS < 10 ? 2 : 1)
    for (int index = lane(); index < p.groups; index += WARP) {
        const Group even = p.group(rows.x, index), odd = p.group(rows.y, index);
#pragma unroll
        for (int token = 0; token < TOKENS; ++token) {
            const int group = inputs[token] * (p.padded / 32) + index;
            const uint4 first = p.inputs[2 * group], last = p.inputs[2 * group + 1];
            const float4 scales = reinterpret_cast<const float4*>(p.scales)[group];
            sums[token] = {add_group(sums[token].x, even, first, last, scales),
                           add_group(sums[token].y, odd, first, last, scales)};
        }
    }
}
#endif

KERNEL(mat_vec, MatVec, TOKENS == 1 ? 4 : TOKENS == 4 ? 3 : 2) {
    const Product& product = p.product;
    // Neighbouring blocks read the same weights, which the cache then still has.
    const int runs = (product.slots + TOKENS - 1) / TOKENS;
    const int first = block_x() % runs * TOKENS, row = 2 * (block_x() / runs * WARPS + warp());
    int expert = 0;
    if (p.route) {
        const float chosen = row_of(p.route, first / p.choices, 2 * p.choices)[first % p.choices];
        expert = least(most(__float2int_rn(chosen), 0), p.experts - 1);
    }
    int inputs[TOKENS];
    float2 sums[TOKENS] = {};
#pragma unroll
    for (int token = 0; token < TOKENS; ++token) inputs[token] = least(first + token, product.slots - 1) / product.fanout;
    accumulate(product, {product.stored(expert, row), product.stored(expert, row + 1)}, inputs, sums);

    float2 own = {};
#pragma unroll
    for (int token = 0; token < TOKENS; ++token) {
        const float2 total = {across_lanes<Sum>(sums[token].x), across_lanes<Sum>(sums[token].y)};
        if (lane() == token) own = total;
    }
    if (lane() < TOKENS && first + lane() < product.slots) product.store(expert, first + lane(), row, own.x, own.y);
}
