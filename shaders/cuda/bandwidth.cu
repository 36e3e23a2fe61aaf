// Reads 16 quads a thread, as fast as the memory gives them.
#include "common.cuh"

struct Read {
    const uint4* input;
    u32* output;
};

KERNEL(bandwidth, Read, 1) {
    u32 mixed = 0;
#pragma unroll
    for (int round = 0; round < 16; ++round) {
        const uint4 quad = row_of(p.input, block_x() * 16 + round, THREADS)[thread()];
        mixed ^= quad.x + quad.y + quad.z + quad.w;
    }
    // Rarely true, but the compiler cannot drop the loads.
    if (mixed == 0x12345678) *p.output = mixed;
}
