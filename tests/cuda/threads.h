// Runs a kernel's threads as fibers on one CPU thread.
#pragma once

#include <stddef.h>

namespace emulator {

struct Index {
    unsigned x, y, z;
};

struct Place {
    Index thread, block, grid;
};

struct Kernel {
    void (*run)(const void* arguments);
    size_t argument_bytes;
    unsigned threads;
};

constexpr size_t LANE_BYTES = 48;

// Of the fiber that is running.
extern Place place;

void wait_for_block();

// Waits for the warp, and gives what its 32 lanes brought, one after the other.
const void* exchange(const void* own, size_t bytes);

void run(const Kernel& kernel, Index grid, const void* arguments);

}  // namespace emulator
