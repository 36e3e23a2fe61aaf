// Normalizes a product's input, and writes it as the product reads it. x is the row; several y may share one.
#include "common.cuh"

struct Prepare {
    const float* input;
    // The output's rows are filled up with zeros to `padded`, a multiple of 64.
    Count columns, padded;
    Norm norm;
    u32* output;
    float* scales;
};

struct NormedRow {
    const Prepare& p;
    const float* values;
    float factor;

    DEVICE explicit NormedRow(const Prepare& arguments)
        : p(arguments), values(row_of(p.input, block_x(), p.columns)), factor(p.norm.factor_of(values, p.columns)) {}

    DEVICE float at(int column) const { return column < p.columns ? p.norm.apply(values, column, factor) : 0.0f; }
};

KERNEL(to_floats, Prepare, 1) {
    const NormedRow row(p);
    for (int column = block_y() * THREADS + thread(); column < p.padded; column += gridDim.y * THREADS) {
        row_of(p.output, block_x(), p.padded)[column] = __float_as_uint(row.at(column));
    }
}

// Each group of 32 has four floats: its scale, and the sums of its rounded halves.
KERNEL(to_bytes, Prepare, 1) {
    const NormedRow row(p);
    const int word = block_y() * THREADS + thread();
    float values[4];
    u32 peak = 0;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
        values[index] = row.at(4 * word + index);
        peak = Largest::of(peak, magnitude(values[index]));
    }
    const float scale = __uint_as_float(across_lanes<Largest, 8>(peak)) / 127.0f;
    const float inverse = scale > 1e-37f ? 1.0f / scale : 0.0f;
    u32 bytes = 0;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
        bytes |= static_cast<u32>(__float2int_rn(values[index] * inverse) & 255) << 8 * index;
    }
    const int sum = across_lanes<Sum, 4>(__dp4a(static_cast<int>(bytes), 0x01010101, 0));
    const int other = __shfl_xor_sync(ALL_LANES, sum, 4);
    if (4 * word >= p.padded) return;
    row_of(p.output, block_x(), p.padded / 4)[word] = bytes;
    if (word % 8 == 0) {
        row_of(reinterpret_cast<float4*>(p.scales), block_x(), p.padded / 32)[word / 8] = {scale, scale * sum,
                                                                                           scale * other, 0.0f};
    }
}

// A power of two brings the row's peak to 2^14, so that no residual is too large for f16. A second plane holds what
// rounding lost.
template <int PLANES>
DEVICE void write_halves(const Prepare& p) {
    const NormedRow row(p);
    u32 peak = 0;
    for (int column = thread(); column < p.columns; column += THREADS) peak = Largest::of(peak, magnitude(row.at(column)));
    const int exponent = least(most(static_cast<int>(across_block<Largest>(peak) >> 23), 20), 254);
    const float gain = __uint_as_float((268 - exponent) << 23);
    if (thread() == 0) p.scales[block_x()] = __uint_as_float((exponent - 14) << 23);
    u32* output = row_of(p.output, block_x(), PLANES * p.padded / 2);
    for (int pair = thread(); pair < p.padded / 2; pair += THREADS) {
        const float first = row.at(2 * pair) * gain, last = row.at(2 * pair + 1) * gain;
        const u32 rounded = output[pair] = pack_halves(first, last);
        if (PLANES == 2) output[p.padded / 2 + pair] = pack_halves(first - low_half(rounded), last - high_half(rounded));
    }
}

KERNEL(to_halves_once, Prepare, 1) { write_halves<1>(p); }
KERNEL(to_halves_twice, Prepare, 1) { write_halves<2>(p); }
