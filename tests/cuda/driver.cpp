// Stands in for libcuda, with one card whose memory is the host's. Work is done when it is queued.
// Memory starts as NaN and ends at a page that cannot be touched.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "threads.h"

namespace {

enum Status { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900 };

struct Launch {
    const emulator::Kernel* kernel;
    emulator::Index grid;
    std::vector<unsigned long long> arguments;
};

using Graph = std::vector<Launch>;
using Moment = std::chrono::steady_clock::time_point;

constexpr size_t MEMORY = size_t{4} << 30, PAGE = 4096;
std::mutex card;
std::map<char*, size_t> allocations;
size_t allocated = 0;
thread_local void* current = nullptr;
thread_local Graph* capture = nullptr;

size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// The first refusal that the real driver has for a call that cannot be captured.
Status refusal() { return !current ? INVALID_CONTEXT : capture ? CAPTURE_UNSUPPORTED : SUCCESS; }

Status run(const Graph& graph) {
    const std::lock_guard lock(card);
    for (const Launch& launch : graph) emulator::run(*launch.kernel, launch.grid, launch.arguments.data());
    return SUCCESS;
}

template <typename T>
Status give(T* target, T value) {
    *target = value;
    return SUCCESS;
}

Status copy(void* target, const void* source, size_t bytes) {
    if (!refusal()) std::memcpy(target, source, bytes);
    return refusal();
}

}  // namespace

extern "C" {

Status cuInit(unsigned) { return SUCCESS; }
Status cuDriverGetVersion(int* version) { return give(version, 12000); }
Status cuDeviceGetCount(int* count) { return give(count, 1); }
Status cuDeviceGet(int* device, int number) { return give(device, number); }

Status cuDeviceGetName(char* name, int room, int) {
    std::snprintf(name, room, "emulated, software");
    return SUCCESS;
}

// It is an sm_80 with one multiprocessor.
Status cuDeviceGetAttribute(int* value, int attribute, int) { return give(value, attribute == 75 ? 8 : attribute == 16 ? 1 : 0); }

Status cuDevicePrimaryCtxRetain(void** context, int) { return give<void*>(context, &card); }
Status cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
Status cuCtxGetCurrent(void** context) { return give(context, current); }
Status cuCtxSetCurrent(void* context) { return give(&current, context); }
Status cuCtxSynchronize() { return refusal(); }
Status cuStreamCreate(void** stream, unsigned) { return give<void*>(stream, &card); }
Status cuStreamDestroy_v2(void*) { return SUCCESS; }
Status cuStreamSynchronize(void*) { return refusal(); }

Status cuMemGetInfo_v2(size_t* unused, size_t* total) {
    const std::lock_guard lock(card);
    *total = MEMORY;
    return give(unused, MEMORY - allocated);
}

Status cuMemAlloc_v2(char** address, size_t bytes) {
    if (refusal() || bytes == 0) return refusal() ? refusal() : INVALID_VALUE;
    const std::lock_guard lock(card);
    bytes = rounded(bytes, 16);
    if (bytes > MEMORY - allocated) return OUT_OF_MEMORY;
    const size_t usable = rounded(bytes, PAGE);
    char* start = static_cast<char*>(mmap(nullptr, usable + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    std::memset(start, 0xff, usable);
    allocated += allocations[start + usable - bytes] = bytes;
    return give(address, start + usable - bytes);
}

Status cuMemFree_v2(char* address) {
    const std::lock_guard lock(card);
    const size_t bytes = allocations.at(address), usable = rounded(bytes, PAGE);
    allocations.erase(address);
    allocated -= bytes;
    munmap(address + bytes - usable, usable + PAGE);
    return SUCCESS;
}

Status cuMemcpyHtoDAsync_v2(void* target, const void* source, size_t bytes, void*) { return copy(target, source, bytes); }
Status cuMemcpyDtoHAsync_v2(void* target, const void* source, size_t bytes, void*) { return copy(target, source, bytes); }

// The image is a shared library, which ends with its section headers. Each is loaded once and kept.
Status cuModuleLoadData(void** module, const Elf64_Ehdr* image) {
    static std::map<std::string, void*> loaded;
    if (refusal()) return refusal();
    const std::lock_guard lock(card);
    const std::string bytes(reinterpret_cast<const char*>(image), image->e_shoff + image->e_shnum * image->e_shentsize);
    void*& library = loaded[bytes];
    if (!library) {
        const int file = memfd_create("kernels", MFD_CLOEXEC);
        if (write(file, bytes.data(), bytes.size()) != static_cast<ssize_t>(bytes.size())) return INVALID_IMAGE;
        library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    }
    return library ? give(module, library) : INVALID_IMAGE;
}

Status cuModuleUnload(void*) { return SUCCESS; }

Status cuModuleGetFunction(void** function, void* module, const char* name) {
    return (*function = dlsym(module, (name + std::string("_kernel")).c_str())) ? SUCCESS : NOT_FOUND;
}

Status cuLaunchKernel(const emulator::Kernel* kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned, unsigned,
                      unsigned, void*, void**, void** extra) {
    const auto* fields = static_cast<const unsigned long long*>(extra[1]);
    const size_t bytes = *static_cast<const size_t*>(extra[3]);
    const bool fits = x > 0 && x < 1u << 31 && y > 0 && y < 1 << 16 && z > 0 && z < 1 << 16;
    if (!current) return INVALID_CONTEXT;
    if (!fits || threads != kernel->threads || bytes != kernel->argument_bytes) return INVALID_VALUE;
    const Launch launch{kernel, {x, y, z}, {fields, fields + bytes / 8}};
    if (!capture) return run({launch});
    capture->push_back(launch);
    return SUCCESS;
}

Status cuStreamBeginCapture_v2(void*, int) { return refusal() ? refusal() : give(&capture, new Graph); }

Status cuStreamEndCapture(void*, Graph** graph) {
    *graph = capture;
    return give<Graph*>(&capture, nullptr);
}

Status cuGraphInstantiateWithFlags(Graph** executable, const Graph* graph, unsigned long long) { return give(executable, new Graph(*graph)); }
Status cuGraphLaunch(const Graph* graph, void*) { return refusal() ? refusal() : run(*graph); }

Status cuGraphDestroy(const Graph* graph) {
    delete graph;
    return SUCCESS;
}

Status cuGraphExecDestroy(const Graph* graph) { return cuGraphDestroy(graph); }

Status cuEventCreate(Moment** event, unsigned) { return give(event, new Moment); }
Status cuEventRecord(Moment* event, void*) { return give(event, std::chrono::steady_clock::now()); }
Status cuEventSynchronize(Moment*) { return refusal(); }

Status cuEventElapsedTime(float* milliseconds, const Moment* start, const Moment* end) {
    return give(milliseconds, std::chrono::duration<float, std::milli>(*end - *start).count());
}

Status cuEventDestroy_v2(const Moment* event) {
    delete event;
    return SUCCESS;
}

}  // extern "C"
