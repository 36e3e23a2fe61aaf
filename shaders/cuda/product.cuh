// What both kernels for products share. A slot is a row of the result: a token, or one of its choices of experts.
#pragma once

#include "formats.cuh"

struct Product {
    const uint4* quads;
    const u8* narrow;
    // Of 32 weights, in a row.
    Count groups;
    // Of one expert. Gates and ups take turns among them.
    Count rows;
    // The stored row of the first up; 0 without an activation.
    Count ups;
    Activation activation;
    const float* bias;
    const float* residual;
    float* output;
    Count width, slots;
    // As prepare.cu wrote them, in rows of `padded` values. `fanout` slots share each row.
    const uint4* inputs;
    const float* scales;
    Count padded, fanout;

    DEVICE int stored(int expert, int row) const {
        row = least(row, rows - 1);
        return ups ? expert * (rows / 2) + row / 2 + row % 2 * ups : expert * rows + row;
    }

#if DENSE
    DEVICE const uint4* eight(int stored_row, int index) const {
        return row_of(quads, stored_row, groups * 4 * FORMAT::QUADS) + index * FORMAT::QUADS;
    }
#else
    DEVICE Group group(int stored_row, u32 index) const {
        const u64 block = static_cast<u64>(stored_row) * (groups / FORMAT::GROUPS) + index / FORMAT::GROUPS;
        return FORMAT::unpack(quads + block * FORMAT::QUADS, narrow + block * FORMAT::NARROW, index % FORMAT::GROUPS);
    }
#endif

    DEVICE void put(int slot, int column, float value) const {
        row_of(output, slot, width)[column] = residual ? value + row_of(residual, slot, width)[column] : value;
    }

    // The sums of an even row and of the next.
    DEVICE void store(int expert, int slot, int row, float even, float odd) const {
        if (row >= rows) return;
        if (bias) {
            even += bias[stored(expert, row)];
            odd += bias[stored(expert, row + 1)];
        }
        if (ups) return put(slot, row / 2, activation.apply(even, odd));
        put(slot, row, even);
        if (row + 1 < rows) put(slot, row + 1, odd);
    }
};
