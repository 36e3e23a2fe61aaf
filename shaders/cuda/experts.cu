// Chooses experts, and groups a batch's choices by expert.
#include "common.cuh"

struct Route {
    const float* logits;
    const float* scales;
    float* output;
    Count tokens, experts, choices, among_chosen;
};

// A token for each warp.
KERNEL(route, Route, 1) {
    const int token = block_x() * WARPS + warp();
    if (token >= p.tokens) return;
    const float* logits = row_of(p.logits, token, p.experts);
    float* output = row_of(p.output, token, 2 * p.choices);
    u64 last = 0;
    float peak = 0.0f;
    for (int choice = 0; choice < p.choices; ++choice) {
        u64 best = 0;
        for (int expert = lane(); expert < p.experts; expert += WARP) {
            const u64 rank = rank_of(logits[expert], expert);
            if (choice == 0 || rank < last) best = Largest::of(best, rank);
        }
        last = across_lanes<Largest>(best);
        if (choice == 0) peak = logits[index_of(last)];
        if (choice % WARP == lane()) output[choice] = static_cast<float>(index_of(last));
    }
    float total = 0.0f;
    for (int expert = lane(); expert < p.experts; expert += WARP) {
        if (!p.among_chosen || rank_of(logits[expert], expert) >= last) total += expf(logits[expert] - peak);
    }
    total = across_lanes<Sum>(total);
    for (int choice = lane(); choice < p.choices; choice += WARP) {
        const int expert = __float2int_rn(output[choice]);
        output[p.choices + choice] = expf(logits[expert] - peak) / total * p.scales[expert];
    }
}

struct Sort {
    const float* route;
    int* lists;
    Count slots, choices, list_width;
};

// Lists the slots of an expert (x) as mat_tiled.cu reads them. No result depends on their order.
KERNEL(expert_sort, Sort, 1) {
    __shared__ int count;
    int* list = row_of(p.lists, block_x(), p.list_width);
    if (thread() == 0) count = 0;
    __syncthreads();
    for (int slot = thread(); slot < p.slots; slot += THREADS) {
        if (row_of(p.route, slot / p.choices, 2 * p.choices)[slot % p.choices] != static_cast<float>(block_x())) continue;
        const int place = 1 + atomicAdd(&count, 1);
        if (place < p.list_width) list[place] = slot;
    }
    __syncthreads();
    if (thread() == 0) list[0] = least(count, p.list_width - 1);
}
