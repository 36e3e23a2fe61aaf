// Each warp runs as far as it can before the next one starts, so a missing barrier gives wrong numbers. Lanes that
// part ways around a shuffle or a barrier end the process.
#include "threads.h"

#include <boost/context/fiber.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>

namespace emulator {

Place place;

namespace {

using boost::context::fiber;

enum class Wait { WARP, BLOCK, END };

struct Thread {
    fiber own, scheduler;
    Wait wait = Wait::END;
    unsigned exchanges = 0;
};

constexpr unsigned WARP = 32;
// Fibers are never unwound, so they outlive the process's destructors.
Thread* const threads = new Thread[1024];
std::function<void()> body;

void pause(Wait wait) {
    Thread& thread = threads[place.thread.x];
    thread.wait = wait;
    thread.scheduler = std::move(thread.scheduler).resume();
}

void require(bool holds, const char* fault) {
    if (holds) return;
    std::fprintf(stderr, "emulated CUDA: %s, at thread %u of block %u\n", fault, place.thread.x, place.block.x);
    std::abort();
}

Wait resume(unsigned index) {
    Thread& thread = threads[index];
    if (!thread.own) {
        thread.own = fiber([&thread](fiber&& scheduler) -> fiber {
            for (thread.scheduler = std::move(scheduler);; pause(Wait::END)) body();
        });
    }
    place.thread.x = index;
    thread.own = std::move(thread.own).resume();
    return thread.wait;
}

// Up to its next barrier, or to its end.
Wait run_warp(unsigned first) {
    for (;;) {
        const Wait wait = resume(first);
        for (unsigned lane = 1; lane < WARP; ++lane) require(resume(first + lane) == wait, "a warp's lanes diverge");
        if (wait != Wait::WARP) return wait;
    }
}

// Odd blocks take their warps backwards, so that no order is relied on.
void run_block(unsigned count) {
    const auto warp = [&](unsigned at) { return run_warp(place.block.x % 2 ? count - WARP - at : at); };
    for (unsigned index = 0; index < count; ++index) threads[index].exchanges = 0;
    for (Wait wait = Wait::BLOCK; wait == Wait::BLOCK;) {
        wait = warp(0);
        for (unsigned at = WARP; at < count; at += WARP) require(warp(at) == wait, "a warp misses a barrier");
    }
}

}  // namespace

void wait_for_block() { pause(Wait::BLOCK); }

const void* exchange(const void* own, size_t bytes) {
    // Two, because the first lane brings its next value before the last has read this one.
    alignas(16) static char rounds[2][WARP * LANE_BYTES];
    char* round = rounds[threads[place.thread.x].exchanges++ % 2];
    std::memcpy(round + place.thread.x % WARP * bytes, own, bytes);
    pause(Wait::WARP);
    return round;
}

void run(const Kernel& kernel, Index grid, const void* arguments) {
    body = [&kernel, arguments] { kernel.run(arguments); };
    place.grid = grid;
    for (Index& block = place.block = {}; block.z < grid.z; ++block.z) {
        for (block.y = 0; block.y < grid.y; ++block.y) {
            for (block.x = 0; block.x < grid.x; ++block.x) run_block(kernel.threads);
        }
    }
}

}  // namespace emulator
