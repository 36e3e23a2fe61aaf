// Weight formats, in the two planes of src/backend/planes.rs. The host names one as FORMAT.
#pragma once

#include "common.cuh"

// A dense format gives eight values from so many quads.
struct F32 {
    static constexpr int QUADS = 2;
    static DEVICE Eight decode(const uint4* quads) {
        const float4 a = reinterpret_cast<const float4*>(quads)[0], b = reinterpret_cast<const float4*>(quads)[1];
        return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
};

struct F16 {
    static constexpr int QUADS = 1;
    static DEVICE Eight decode(const uint4* quads) { return from_halves(*quads); }
    static DEVICE uint4 halves(uint4 quad) { return quad; }
};

struct BF16 {
    static constexpr int QUADS = 1;
    static DEVICE float low(u32 word) { return __uint_as_float(word << 16); }
    static DEVICE float high(u32 word) { return __uint_as_float(word & 0xffff0000); }
    static DEVICE Eight decode(const uint4* quads) {
        const uint4 q = *quads;
        return {{low(q.x), high(q.x), low(q.y), high(q.y), low(q.z), high(q.z), low(q.w), high(q.w)}};
    }
    static DEVICE uint4 halves(uint4 quad) { return to_halves(decode(&quad)); }
};

// 16 weights: `scale * quant + offset`, with a signed byte for each quant.
struct Sixteen {
    uint4 quants;
    float scale, offset;
};

struct Group {
    Sixteen first, last;
};

// In each byte, the bits of `mask` after a shift.
DEVICE uint4 plane(uint4 bytes, int shift, u32 mask) {
    mask *= 0x01010101;
    return {bytes.x >> shift & mask, bytes.y >> shift & mask, bytes.z >> shift & mask, bytes.w >> shift & mask};
}

DEVICE uint4 with_high_bits(uint4 low, uint4 high) {
    return {low.x | high.x << 4, low.y | high.y << 4, low.z | high.z << 4, low.w | high.w << 4};
}

DEVICE float half_at(const u8* narrow) { return low_half(*reinterpret_cast<const unsigned short*>(narrow)); }

// A quantized format's block has GROUPS groups, in QUADS quads and NARROW bytes of the second plane.
struct Q8_0 {
    static constexpr int GROUPS = 1, QUADS = 2, NARROW = 2;
    static constexpr bool HAS_OFFSETS = false;
    static DEVICE Group unpack(const uint4* quads, const u8* narrow, int) {
        const float scale = half_at(narrow);
        return {{quads[0], scale, 0.0f}, {quads[1], scale, 0.0f}};
    }
};

struct Q4_0 {
    static constexpr int GROUPS = 1, QUADS = 1, NARROW = 2;
    static constexpr bool HAS_OFFSETS = true;
    static DEVICE Group unpack(const uint4* quads, const u8* narrow, int) {
        const float scale = half_at(narrow);
        const uint4 nibbles = *quads;
        return {{plane(nibbles, 0, 15), scale, -8.0f * scale}, {plane(nibbles, 4, 15), scale, -8.0f * scale}};
    }
};

// The head has two f16 units, and six bits of scale and of minimum for each group.
DEVICE Group with_k_scales(uint4 head, int group, uint4 first, uint4 last) {
    const int shift = group % 4 * 8;
    const u32 scales = head.y >> shift, minimums = head.z >> shift, both = head.w >> shift;
    const float scale = low_half(head.x) * (group < 4 ? scales & 63 : (both & 15) | (scales >> 2 & 48));
    const float offset = -high_half(head.x) * (group < 4 ? minimums & 63 : (both >> 4 & 15) | (minimums >> 2 & 48));
    return {{first, scale, offset}, {last, scale, offset}};
}

struct Q4_K {
    static constexpr int GROUPS = 8, QUADS = 9, NARROW = 0;
    static constexpr bool HAS_OFFSETS = true;
    static DEVICE Group unpack(const uint4* quads, const u8*, int group) {
        const uint4* nibbles = quads + 1 + group / 2 * 2;
        const int shift = group % 2 * 4;
        return with_k_scales(quads[0], group, plane(nibbles[0], shift, 15), plane(nibbles[1], shift, 15));
    }
};

struct Q5_K {
    static constexpr int GROUPS = 8, QUADS = 11, NARROW = 0;
    static constexpr bool HAS_OFFSETS = true;
    static DEVICE uint4 quants(const uint4* quads, int group) {
        return with_high_bits(plane(quads[3 + group / 2 * 2], group % 2 * 4, 15), plane(quads[1], group, 1));
    }
    static DEVICE Group unpack(const uint4* quads, const u8*, int group) {
        return with_k_scales(quads[0], group, quants(quads, group), quants(quads + 1, group));
    }
};

struct Q6_K {
    static constexpr int GROUPS = 8, QUADS = 13, NARROW = 2;
    static constexpr bool HAS_OFFSETS = true;
    static DEVICE Sixteen part(const uint4* quads, int group, float scale) {
        const uint4 low = plane(quads[group / 4 * 4 + group % 2 * 2], group % 4 / 2 * 4, 15);
        return {with_high_bits(low, plane(quads[8 + group / 4 * 2], group % 4 * 2, 3)), scale, -32.0f * scale};
    }
    static DEVICE Group unpack(const uint4* quads, const u8* narrow, int group) {
        const u32 steps = reinterpret_cast<const unsigned short*>(quads + 12)[group];
        const float unit = half_at(narrow);
        return {part(quads, group, unit * static_cast<signed char>(steps)),
                part(quads + 1, group, unit * static_cast<signed char>(steps >> 8))};
    }
};

struct MXFP4 {
    static constexpr int GROUPS = 1, QUADS = 1, NARROW = 1;
    static constexpr bool HAS_OFFSETS = false;
    // Twice the values of the four lowest codes, as bytes.
    static DEVICE u32 doubled(u32 codes) {
        const u32 positive = __byte_perm(0x03020100, 0x0c080604, codes & 0x7777);
        const u32 negative = __byte_perm(0xfdfeff00, 0xf4f8fafc, codes & 0x7777);
        return __byte_perm(positive, negative, 0x3210 | (codes & 0x8888) >> 1);
    }
    static DEVICE void split(u32 codes, u32& low, u32& high) {
        const u32 first = doubled(codes), last = doubled(codes >> 16);
        low = __byte_perm(first, last, 0x6420);
        high = __byte_perm(first, last, 0x7531);
    }
    static DEVICE Group unpack(const uint4* quads, const u8* narrow, int) {
        const u32 exponent = *narrow;
        const float scale = __uint_as_float(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
        const uint4 codes = *quads;
        uint4 low, high;
        split(codes.x, low.x, high.x);
        split(codes.y, low.y, high.y);
        split(codes.z, low.z, high.z);
        split(codes.w, low.w, high.w);
        return {{low, scale, 0.0f}, {high, scale, 0.0f}};
    }
};
