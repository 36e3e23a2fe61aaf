// Stores the keys (z = 0) and the values of a token (x), a head for each warp.
#include "cache.cuh"

struct KvWrite {
    Heads key, value;
    Cache cache;
};

DEVICE void write(const Heads& heads, const Store& store, int index, int place) {
    const Head head = head_of<WARP>(heads, block_x(), index);
    if (!store.is_q8) {
        for (int pair = lane(); pair < store.head_bytes / 4; pair += WARP) {
            reinterpret_cast<u32*>(store.head(place))[pair] = pack_halves(head.at(2 * pair), head.at(2 * pair + 1));
        }
        return;
    }
    for (int group = 0; group < store.head_bytes / 36; ++group) {
        const float value = head.at(32 * group + lane());
        const float scale = __uint_as_float(across_lanes<Largest>(Largest::of(magnitude(value), 0x00800000u))) / 127.0f;
        store.head(place)[32 * group + lane()] = static_cast<u8>(__float2int_rn(value / scale));
        if (lane() == 0) store.scales(place)[group] = scale;
    }
}

KERNEL(kv_write, KvWrite, 1) {
    const int head = block_y() * WARPS + warp();
    if (head >= p.cache.heads) return;
    const int place = p.cache.place(p.cache.table(block_x()), head, p.cache.rows[block_x()].position);
    if (block_z() == 0) {
        write(p.key, p.cache.keys, head, place);
    } else {
        write(p.value, p.cache.values, head, place);
    }
}
