// What every kernel uses. THREADS, the size of a block, comes from the host.
#pragma once

#include "intrinsics.cuh"

using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;

// A kernel takes one struct, whose fields all have 8 bytes. The host can then write it as a list.
template <typename T>
struct alignas(8) Field {
    T value;
    DEVICE operator T() const { return value; }
};
using Count = Field<int>;
using Real = Field<float>;

constexpr int WARP = 32;
constexpr int WARPS = THREADS / WARP;
constexpr u32 ALL_LANES = 0xffffffff;
constexpr float LOWEST = -3.4028234e38f;

DEVICE int thread() { return static_cast<int>(threadIdx.x); }
DEVICE int lane() { return thread() % WARP; }
DEVICE int warp() { return thread() / WARP; }
DEVICE int block_x() { return static_cast<int>(blockIdx.x); }
DEVICE int block_y() { return static_cast<int>(blockIdx.y); }
DEVICE int block_z() { return static_cast<int>(blockIdx.z); }

DEVICE int least(int a, int b) { return a < b ? a : b; }
DEVICE int most(int a, int b) { return a > b ? a : b; }
DEVICE float high_half(u32 word) { return low_half(word >> 16); }
DEVICE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

template <typename T>
DEVICE T* row_of(T* rows, int row, int width) {
    return rows + static_cast<u64>(row) * width;
}

// Magnitudes are compared as bits. NaN is then the largest, where fmaxf would drop it.
DEVICE u32 magnitude(float value) { return __float_as_uint(value) & 0x7fffffff; }

// A number that orders values as f32::total_cmp does. Of equal values, the lower index ranks higher.
DEVICE u64 rank_of(float value, int index) {
    const u32 bits = __float_as_uint(value);
    return static_cast<u64>(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~static_cast<u32>(index);
}

DEVICE int index_of(u64 rank) { return static_cast<int>(~static_cast<u32>(rank)); }

struct Sum {
    template <typename T>
    static DEVICE T of(T a, T b) { return a + b; }
};

struct Largest {
    template <typename T>
    static DEVICE T of(T a, T b) { return a > b ? a : b; }
};

// Over each run of LANES lanes. The whole warp must call it.
template <typename Op, int LANES = WARP, typename T>
DEVICE T across_lanes(T value) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        value = Op::of(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

template <typename Op, typename T>
DEVICE T across_block(T value) {
    __shared__ T of_warps[WARPS];
    value = across_lanes<Op>(value);
    __syncthreads();
    if (lane() == 0) of_warps[warp()] = value;
    __syncthreads();
    return across_lanes<Op, WARPS>(of_warps[lane() % WARPS]);
}

// No norm, if there are no weights.
struct Norm {
    const float* weights;
    Real epsilon;

    DEVICE float factor(float squares, int size) const { return 1.0f / sqrtf(squares / size + epsilon); }

    // The whole block must call it.
    DEVICE float factor_of(const float* values, int size) const {
        if (!weights) return 1.0f;
        float squares = 0.0f;
        for (int index = thread(); index < size; index += THREADS) squares = fmaf(values[index], values[index], squares);
        return factor(across_block<Sum>(squares), size);
    }

    DEVICE float apply(const float* values, int index, float by) const {
        return weights ? values[index] * by * weights[index] : values[index];
    }
};

struct Activation {
    enum { SILU, GELU, SIGMOID, CLAMPED_SILU, GELU_ERF, IDENTITY };
    Count kind;
    Real alpha, limit;

    DEVICE float apply(float gate, float up) const {
        if (kind == SILU) return gate * sigmoid(gate) * up;
        if (kind == GELU) return gate * sigmoid(1.5957691f * (gate + 0.044715f * gate * gate * gate)) * up;
        if (kind == IDENTITY) return gate * up;
        if (kind == SIGMOID) return sigmoid(gate) * up;
        if (kind == GELU_ERF) return 0.5f * gate * (1.0f + erff(0.70710678f * gate)) * up;
        // Comparisons keep NaN.
        const float bound = limit;
        gate = gate > bound ? bound : gate;
        up = up > bound ? bound : up < -bound ? -bound : up;
        return gate * sigmoid(alpha * gate) * (up + 1.0f);
    }
};

struct Eight {
    float values[8];
};

DEVICE Eight from_halves(uint4 words) {
    return {{low_half(words.x), high_half(words.x), low_half(words.y), high_half(words.y), low_half(words.z),
             high_half(words.z), low_half(words.w), high_half(words.w)}};
}

// `scale * byte + offset` for signed bytes. Placing a byte in 2^23 is quicker than the GPU's own conversion.
DEVICE Eight from_bytes(u32 first, u32 last, float scale, float offset) {
    Eight eight;
#pragma unroll
    for (int index = 0; index < 8; ++index) {
        const u32 placed = __byte_perm((index < 4 ? first : last) ^ 0x80808080, 0x4b000000, 0x7650 + index % 4);
        eight.values[index] = fmaf(scale, __uint_as_float(placed) - 8388736.0f, offset);
    }
    return eight;
}

DEVICE uint4 to_halves(const Eight& eight) {
    const float* values = eight.values;
    return {pack_halves(values[0], values[1]), pack_halves(values[2], values[3]), pack_halves(values[4], values[5]),
            pack_halves(values[6], values[7])};
}
