// Products on tensor cores, with sums in f32. A block takes TOKENS slots (x) and 128 rows (y) of one expert (z). It
// decodes weights to f16 in shared memory, and fetches the next ones while it multiplies.
#include "product.cuh"

struct MatTiled {
    Product product;
    // With experts: for each, a count and then its slots, in rows of `list_width`.
    const int* lists;
    Count list_width;
};

constexpr int ROWS = THREADS / 2;
// A step has 64 columns. The ninth quad keeps rows out of each other's banks.
constexpr int QUADS = 8, PITCH = QUADS + 1;
constexpr int INPUT_QUADS = TOKENS * QUADS / THREADS;
// A warp's part, in tiles of 16 slots and of 8 rows.
constexpr int SLOT_TILES = TOKENS / 32, ROW_TILES = 4;
// Dense weights meet each input twice: rounded, and then what the rounding lost.
constexpr int PLANES = DENSE ? 2 : 1;

#if DENSE
struct Fetched {
    uint4 quads[4];
};

DEVICE Fetched fetch(const Product& p, int row, int group) {
    const uint4* quads = p.eight(row, 4 * group);
    return {{quads[0], quads[1], quads[2], quads[3]}};
}

DEVICE void decode(const Fetched& fetched, uint4* halves) {
#pragma unroll
    for (int index = 0; index < 4; ++index) halves[index] = FORMAT::halves(fetched.quads[index]);
}
#else
using Fetched = Group;

DEVICE Fetched fetch(const Product& p, int row, int group) { return p.group(row, group); }

DEVICE void decode(const Sixteen& part, uint4* halves) {
    halves[0] = to_halves(from_bytes(part.quants.x, part.quants.y, part.scale, part.offset));
    halves[1] = to_halves(from_bytes(part.quants.z, part.quants.w, part.scale, part.offset));
}

DEVICE void decode(const Fetched& fetched, uint4* halves) {
    decode(fetched.first, halves);
    decode(fetched.last, halves + 2);
}
#endif

// Turing's shared memory holds one block anyway.
KERNEL(mat_tiled, MatTiled, __CUDA_ARCH__ >= 800 ? 2 : 1) {
    __shared__ uint4 weights[ROWS][PITCH], inputs[TOKENS][PITCH];
    const Product& product = p.product;
    const int expert = block_z(), first = block_x() * TOKENS;
    const int* list = p.lists ? row_of(p.lists, expert, p.list_width) : nullptr;
    const int count = list ? list[0] : static_cast<int>(product.slots);
    if (first >= count) return;
    const auto slot_at = [&](int index) { return list ? list[1 + index] : index; };

    // What this thread brings in. Beyond the edges it repeats the last row, slot or group; inputs there are zeros.
    const int own_row = thread() / 2, own_group = thread() % 2, stored = product.stored(expert, block_y() * ROWS + own_row);
    const int own_slot = thread() * INPUT_QUADS / QUADS, own_quad = thread() * INPUT_QUADS % QUADS;
    const int input_row = slot_at(least(first + own_slot, count - 1)) / product.fanout, steps = product.padded / 64;
    const uint4* source = row_of(product.inputs, input_row, PLANES * steps * QUADS) + own_quad;
    Fetched fetched;
    uint4 fetched_inputs[INPUT_QUADS];
    const auto fetch_step = [&](int step) {
        fetched = fetch(product, stored, least(2 * (step < steps ? step : step - steps) + own_group, product.groups - 1));
#pragma unroll
        for (int index = 0; index < INPUT_QUADS; ++index) fetched_inputs[index] = source[step * QUADS + index];
    };

    const int warp_slot = warp() % 2 * 16 * SLOT_TILES, warp_row = warp() / 2 * 8 * ROW_TILES;
    float4 sums[SLOT_TILES][ROW_TILES] = {};
    fetch_step(0);
    for (int step = 0; step < PLANES * steps; ++step) {
        __syncthreads();
        decode(fetched, &weights[own_row][4 * own_group]);
#pragma unroll
        for (int index = 0; index < INPUT_QUADS; ++index) inputs[own_slot][own_quad + index] = fetched_inputs[index];
        __syncthreads();
        fetch_step(least(step + 1, PLANES * steps - 1));
#pragma unroll
        for (int pair = 0; pair < QUADS / 2; ++pair) {
            const int line = lane() % 16, quad = 2 * pair + lane() / 16;
            const uint4 upper = load_tiles(&weights[warp_row + line][quad]);
            const uint4 lower = load_tiles(&weights[warp_row + 16 + line][quad]);
#pragma unroll
            for (int tile = 0; tile < SLOT_TILES; ++tile) {
                const uint4 left = load_tiles(&inputs[warp_slot + 16 * tile + line][quad]);
                multiply_tiles(sums[tile][0], left, upper.x, upper.z);
                multiply_tiles(sums[tile][1], left, upper.y, upper.w);
                multiply_tiles(sums[tile][2], left, lower.x, lower.z);
                multiply_tiles(sums[tile][3], left, lower.y, lower.w);
            }
        }
    }

#pragma unroll
    for (int eighth = 0; eighth < 2 * SLOT_TILES; ++eighth) {
        const int index = first + warp_slot + 8 * eighth + lane() / 4;
        if (index >= count) continue;
        const int slot = slot_at(index);
        const float scale = product.scales[slot / product.fanout];
#pragma unroll
        for (int tile = 0; tile < ROW_TILES; ++tile) {
            const float4 four = sums[eighth / 2][tile];
            product.store(expert, slot, block_y() * ROWS + warp_row + 8 * tile + lane() % 4 * 2,
                          scale * (eighth % 2 ? four.z : four.x), scale * (eighth % 2 ? four.w : four.y));
        }
    }
}
