// All that only NVIDIA's compiler understands. NVRTC has no headers, so f16 and tensor cores are inline PTX.
// tests/cuda/intrinsics.cuh gives the same names a meaning on a CPU.
#pragma once

#define DEVICE __device__ __forceinline__
// At least `blocks` blocks fit on a multiprocessor, which bounds the registers.
#define KERNEL(name, Arguments, blocks) \
    extern "C" __global__ void __launch_bounds__(THREADS, blocks) name(const Arguments p)

DEVICE float low_half(unsigned word) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(word)));
    return value;
}

// To the nearest, and to infinity beyond f16's range.
DEVICE unsigned pack_halves(float low, float high) {
    unsigned word;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
    asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(word)
        : "f"(low), "f"(high));
#endif
    return word;
}

DEVICE unsigned shared_address(const uint4* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Four 8x8 tiles of f16 from shared memory. Lanes 8n to 8n + 7 point at the rows of tile n. Of each tile, a lane gets
// the two values from column 2 * (lane % 4) of row lane / 4.
DEVICE uint4 load_tiles(const uint4* row) {
    uint4 tiles;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tiles.x), "=r"(tiles.y), "=r"(tiles.z), "=r"(tiles.w)
                 : "r"(shared_address(row))
                 : "memory");
    return tiles;
}

DEVICE uint4 load_tiles_transposed(const uint4* row) {
    uint4 tiles;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tiles.x), "=r"(tiles.y), "=r"(tiles.z), "=r"(tiles.w)
                 : "r"(shared_address(row))
                 : "memory");
    return tiles;
}

// sums[16x8] += left[16x16] * right[8x16] transposed, by a whole warp. The tiles of `left` are upper left, lower left,
// upper right and lower right. A lane's sums are laid out as two tiles are.
DEVICE void multiply_tiles(float4& sums, uint4 left, unsigned right_first, unsigned right_last) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
                 : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right_first), "r"(right_last));
#else
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
                 "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
                 : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
                 : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right_first), "r"(right_last));
#endif
}
