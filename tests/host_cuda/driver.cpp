// A libcuda.so that runs the kernels on the host, so that tests drive them through the product's
// own launch code. It refuses what the real driver refuses: a call with no current context, an
// empty or oversized launch.
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "device.hpp"
// clang-format off
#include "common.cuh"
#include "resize.cu"
#include "deltas.cu"
#include "change.cu"
// clang-format on

namespace {

constexpr int OK = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500;

using Kernel = std::function<void(void**)>;

template <typename... Args>
Kernel unpack(void (*kernel)(Args...)) {
    return [kernel](void** args) {
        [&]<size_t... I>(std::index_sequence<I...>) {
            kernel(*static_cast<Args*>(args[I])...);
        }(std::index_sequence_for<Args...>{});
    };
}

std::map<std::string, Kernel> kernels = {
    {"resize", unpack(resize)},
    {"match_tokens", unpack(match_tokens)},
    {"token_deltas", unpack(token_deltas)},
    {"token_change", unpack(token_change)},
    {"mean_delta", unpack(mean_delta)},
};

int handle;
thread_local void* current;

int in_context(const std::function<void()>& work = [] {}) { return current ? (work(), OK) : INVALID_CONTEXT; }
int give_handle(void** out) { return in_context([&] { *out = &handle; }); }
int copy(void* to, const void* from, size_t bytes) { return in_context([&] { std::memcpy(to, from, bytes); }); }

}  // namespace

extern "C" {

int cuInit(unsigned) { return OK; }
int cuDeviceGet(int* device, int) { return *device = 0, OK; }
int cuDeviceGetName(char* name, int size, int) { return std::strncpy(name, "host emulation", size), OK; }
int cuDeviceGetAttribute(int* value, int attribute, int) { return *value = attribute == 75 ? 8 : 7, OK; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &handle, OK; }
int cuDevicePrimaryCtxRelease_v2(int) { return OK; }
int cuCtxSetCurrent(void* context) { return current = context, OK; }
int cuCtxGetStreamPriorityRange(int* least, int* greatest) { return in_context([&] { *least = 0, *greatest = -5; }); }
int cuStreamCreateWithPriority(void** stream, unsigned, int) { return give_handle(stream); }
int cuStreamDestroy_v2(void*) { return in_context(); }
int cuEventCreate(void** event, unsigned) { return give_handle(event); }
int cuEventRecord(void*, void*) { return in_context(); }
int cuEventSynchronize(void*) { return in_context(); }
int cuEventDestroy_v2(void*) { return in_context(); }
int cuModuleLoadData(void** module, const void* image) {
    return std::memcmp(image, "\177ELF", 4) ? INVALID_VALUE : give_handle(module);
}
int cuModuleUnload(void*) { return in_context(); }
int cuModuleGetFunction(Kernel** function, void*, const char* name) {
    return kernels.contains(name) ? in_context([&] { *function = &kernels.at(name); }) : NOT_FOUND;
}

// Exactly the size asked for, so that the address sanitizer catches one byte too many.
int cuMemAlloc_v2(void** memory, size_t bytes) {
    return bytes ? in_context([&] { *memory = std::malloc(bytes); }) : INVALID_VALUE;
}
int cuMemFree_v2(void* memory) { return in_context([&] { std::free(memory); }); }
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void*) {
    return in_context([&] { std::memset(to, value, bytes); });
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void*) { return copy(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void*) { return copy(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void*) { return copy(to, from, bytes); }

int cuLaunchKernel(Kernel* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned, void*, void** args, void**) {
    const unsigned threads = bx * by;
    if (!gx || !gy || gy > 65535 || gz != 1 || bz != 1 || !threads || threads > 1024 || threads % 32) return INVALID_VALUE;
    return in_context([&] {
        // Shared memory is static, so the two lanes' kernels take turns.
        static std::mutex one_at_a_time;
        std::lock_guard lock(one_at_a_time);
        Block block(threads);
        std::vector<std::jthread> running;
        for (unsigned thread = 0; thread < threads; ++thread) {
            running.emplace_back([&, thread] {
                threadIdx = {thread % bx, thread / bx, 0}, blockDim = {bx, by, 1}, gridDim = {gx, gy, 1};
                this_block = &block;
                for (unsigned index = 0; index < gx * gy; ++index) {
                    blockIdx = {index % gx, index / gx, 0};
                    (*kernel)(args);
                    block.barrier.arrive_and_wait();
                }
            });
        }
    });
}
}
