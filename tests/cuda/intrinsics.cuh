// Stands in for shaders/cuda/intrinsics.cuh and for CUDA's own names, so that a C++ compiler builds the kernels.
// The meaning of each follows NVIDIA's PTX manual.
#pragma once

#include <math.h>
#include <string.h>

#include "threads.h"

#define DEVICE inline
// One block runs at a time.
#define __shared__ static
#define KERNEL(name, Arguments, blocks)                                                                          \
    static void name##_body(const Arguments& p);                                                                 \
    extern "C" const emulator::Kernel name##_kernel = {                                                          \
        [](const void* arguments) { name##_body(*static_cast<const Arguments*>(arguments)); }, sizeof(Arguments), \
        THREADS};                                                                                                \
    static void name##_body(const Arguments& p)

#define threadIdx emulator::place.thread
#define blockIdx emulator::place.block
#define gridDim emulator::place.grid

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(8) int2 {
    int x, y;
};

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float2int_rn(float value) { return value != value ? 0 : static_cast<int>(rintf(fminf(fmaxf(value, -2e9f), 2e9f))); }
#define __expf expf

inline int atomicAdd(int* target, int value) { return (*target += value) - value; }
inline void __syncthreads() { emulator::wait_for_block(); }

inline int __dp4a(int left, int right, int sum) {
    for (int shift = 0; shift < 32; shift += 8) {
        sum += static_cast<signed char>(left >> shift) * static_cast<signed char>(right >> shift);
    }
    return sum;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
    unsigned result = 0;
    for (int index = 0; index < 4; ++index) result |= (bytes >> 8 * (selectors >> 4 * index & 7) & 255) << 8 * index;
    return result;
}

inline float low_half(unsigned word) { return __builtin_bit_cast(_Float16, static_cast<unsigned short>(word)); }

inline unsigned pack_halves(float low, float high) {
    const auto bits = [](float value) -> unsigned { return __builtin_bit_cast(unsigned short, static_cast<_Float16>(value)); };
    return bits(low) | bits(high) << 16;
}

// What each lane of the warp gave.
template <typename T>
const T* from_all_lanes(const T& own) {
    static_assert(sizeof(T) <= emulator::LANE_BYTES);
    return static_cast<const T*>(emulator::exchange(&own, sizeof(T)));
}

template <typename T>
T __shfl_xor_sync(unsigned, T value, int distance) {
    return from_all_lanes(value)[threadIdx.x % 32 ^ distance];
}

inline uint4 gather_tiles(const uint4* row, bool transposed) {
    struct Row {
        unsigned short halves[8];
    };
    const Row* rows = from_all_lanes(__builtin_bit_cast(Row, *row));
    const int line = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    const auto half = [&](int tile, int at) -> unsigned {
        return transposed ? rows[8 * tile + at].halves[line] : rows[8 * tile + line].halves[at];
    };
    const auto word = [&](int tile) { return half(tile, column) | half(tile, column + 1) << 16; };
    return {word(0), word(1), word(2), word(3)};
}

inline uint4 load_tiles(const uint4* row) { return gather_tiles(row, false); }
inline uint4 load_tiles_transposed(const uint4* row) { return gather_tiles(row, true); }

inline void multiply_tiles(float4& sums, uint4 left, unsigned right_first, unsigned right_last) {
    // A lane's columns 2t, 2t + 1, 2t + 8 and 2t + 9, of an upper row, a lower row and a row of the right.
    struct Parts {
        float4 upper, lower, right;
    };
    const auto widen = [](unsigned first, unsigned last) {
        return float4{low_half(first), low_half(first >> 16), low_half(last), low_half(last >> 16)};
    };
    const Parts* parts = from_all_lanes(Parts{widen(left.x, left.z), widen(left.y, left.w), widen(right_first, right_last)});
    const auto dot = [](float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; };
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    for (int part = 0; part < 4; ++part) {
        const Parts& own = parts[4 * row + part];
        const float4 even = parts[4 * column + part].right, odd = parts[4 * column + 4 + part].right;
        sums = {sums.x + dot(own.upper, even), sums.y + dot(own.upper, odd), sums.z + dot(own.lower, even),
                sums.w + dot(own.lower, odd)};
    }
}
