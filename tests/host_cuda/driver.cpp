// A libcuda.so that runs the kernels on the host, so that tests drive them through the product's own launch code. It
// refuses what the real driver refuses: a call with no current context, an empty or oversized launch, and a wait or a
// pageable copy while a graph is being captured.
//
// If HOST_CUDA_LOG names a file, it appends a line for each call that costs time on a GPU. The line holds the runtime
// lane that the stream serves ("motion" or "query"), the call, and its size in bytes. Work inside a graph has no line
// of its own. The kernels that HOST_CUDA_SKIP names do nothing.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "device.hpp"
// clang-format off
#include "common.cuh"
#include "resize.cu"
#include "deltas.cu"
#include "change.cu"
#include "decode.cu"
#include "boxes.cu"
// clang-format on

namespace {

constexpr int OK = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900;

struct Kernel {
    // Takes a copy of the arguments, as a launch does.
    std::function<std::function<void()>(void**)> bind;
    // Shared memory is a static variable here, so such a kernel needs a barrier between its blocks.
    bool has_shared_memory;
    bool is_skipped = false;
};
using Work = std::function<int()>;
using Graph = std::vector<Work>;
using Event = std::chrono::steady_clock::time_point;

struct Stream {
    const char* name;
    std::unique_ptr<Graph> capture;
};

template <typename... Args>
Kernel unpack(void (*kernel)(Args...), bool has_shared_memory = false) {
    auto bind = [kernel](void** args) {
        return [&]<size_t... I>(std::index_sequence<I...>) -> std::function<void()> {
            return [kernel, values = std::tuple(*static_cast<Args*>(args[I])...)] { std::apply(kernel, values); };
        }(std::index_sequence_for<Args...>{});
    };
    return {bind, has_shared_memory};
}

std::map<std::string, Kernel> kernels = {
    {"resize", unpack(resize, true)},
    {"match_tokens", unpack(match_tokens, true)},
    {"token_deltas", unpack(token_deltas)},
    {"token_change", unpack(token_change)},
    {"mean_delta", unpack(mean_delta, true)},
    {"append_kv", unpack(append_kv)},
    {"pick_token", unpack(pick_token, true)},
    {"score_tokens", unpack(score_tokens)},
    {"score_boxes", unpack(score_boxes)},
};

int handle;
thread_local void* current_context;
// The name of the stream that this thread last used, for logging the calls that take no stream.
thread_local const char* last_stream_name = "none";

void log_call(const char* call, size_t bytes = 0) {
    static FILE* const log = std::getenv("HOST_CUDA_LOG") ? std::fopen(std::getenv("HOST_CUDA_LOG"), "a") : nullptr;
    if (!log) return;
    std::fprintf(log, "%s %s %zu\n", last_stream_name, call, bytes);
    std::fflush(log);
}

// Does the work if this thread has a current context.
int in_context(const std::function<void()>& work = [] {}) {
    if (!current_context) return INVALID_CONTEXT;
    work();
    return OK;
}

int give_handle(void** out) { return in_context([&] { *out = &handle; }); }

// Does the work now, or adds it to the graph that is being captured.
int queue(Stream* stream, const char* call, size_t bytes, Work work) {
    if (!current_context) return INVALID_CONTEXT;
    last_stream_name = stream->name;
    if (stream->capture) {
        stream->capture->push_back(work);
        return OK;
    }
    if (call) log_call(call, bytes);
    return work();
}

int copy(const char* call, void* to, const void* from, size_t bytes, Stream* stream) {
    return queue(stream, call, bytes, [=] { return std::memcpy(to, from, bytes), OK; });
}

int allocate(const char* call, void** memory, size_t bytes) {
    // Exactly the size asked for, so that the address sanitizer catches one byte too many.
    return bytes ? in_context([&] { log_call(call, bytes), *memory = std::malloc(bytes); }) : INVALID_VALUE;
}

int env_int(const char* variable, int fallback) { return std::getenv(variable) ? std::atoi(std::getenv(variable)) : fallback; }

}  // namespace

extern "C" {

int cuInit(unsigned) { return OK; }
int cuDeviceGet(int* device, int) { return *device = 0, OK; }
int cuDeviceGetName(char* name, int size, int) { return std::strncpy(name, "host emulation", size), OK; }
// It describes an Orin Nano.
int cuDeviceGetAttribute(int* value, int attribute, int) {
    constexpr int MULTIPROCESSOR_COUNT = 16, INTEGRATED = 18, COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76,
                  MEMORY_POOLS_SUPPORTED = 115;
    const std::map<int, int> known = {
        {MULTIPROCESSOR_COUNT, env_int("HOST_CUDA_SMS", 8)},
        {INTEGRATED, 1},
        {COMPUTE_CAPABILITY_MAJOR, 8},
        {COMPUTE_CAPABILITY_MINOR, 7},
        {MEMORY_POOLS_SUPPORTED, 1},
    };
    return known.contains(attribute) ? (*value = known.at(attribute), OK) : INVALID_VALUE;
}
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = size_t(env_int("HOST_CUDA_MIB", 7620)) << 20, OK; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &handle, OK; }
int cuDevicePrimaryCtxRelease_v2(int) { return OK; }
int cuCtxGetCurrent(void** context) { return *context = current_context, OK; }
int cuCtxSetCurrent(void* context) { return current_context = context, OK; }
int cuCtxGetStreamPriorityRange(int* least, int* greatest) { return in_context([&] { *least = 0, *greatest = -5; }); }
int cuStreamCreateWithPriority(Stream** stream, unsigned, int priority) {
    return in_context([&] { *stream = new Stream{priority < 0 ? "motion" : "query"}; });
}
int cuStreamDestroy_v2(Stream* stream) { return in_context([&] { delete stream; }); }
int cuEventCreate(Event** event, unsigned) { return in_context([&] { *event = new Event; }); }
int cuEventRecordWithFlags(Event* event, Stream* stream, unsigned is_external) {
    if (bool(is_external) != bool(stream->capture)) return INVALID_VALUE;
    return queue(stream, nullptr, 0, [=] { return *event = Event::clock::now(), OK; });
}
int cuEventRecord(Event* event, Stream* stream) { return cuEventRecordWithFlags(event, stream, 0); }
int cuEventSynchronize(Event*) { return in_context([] { log_call("wait"); }); }
int cuEventElapsedTime(float* milliseconds, Event* from, Event* to) {
    return in_context([&] { *milliseconds = std::chrono::duration<float, std::milli>(*to - *from).count(); });
}
int cuEventDestroy_v2(Event* event) { return in_context([&] { delete event; }); }

int cuStreamBeginCapture_v2(Stream* stream, int) {
    if (stream->capture || env_int("HOST_CUDA_NO_GRAPHS", 0)) return CAPTURE_UNSUPPORTED;
    return in_context([&] { log_call("capture"), stream->capture = std::make_unique<Graph>(); });
}
int cuStreamEndCapture(Stream* stream, Graph** graph) { return in_context([&] { *graph = stream->capture.release(); }); }
int cuGraphInstantiateWithFlags(Graph** out, Graph* graph, unsigned long long) { return in_context([&] { *out = new Graph(*graph); }); }
int cuGraphDestroy(Graph* graph) { return in_context([&] { delete graph; }); }
int cuGraphExecDestroy(Graph* graph) { return cuGraphDestroy(graph); }
int cuGraphLaunch(Graph* graph, Stream* stream) {
    return queue(stream, "graph", 0, [=] {
        for (const Work& work : *graph) {
            if (const int status = work()) return status;
        }
        return OK;
    });
}

// For tests/tools/stand_in.rs.
int hostQueueEngine(Stream* stream, int (*run)(void*), void (*free_data)(void*), void* data) {
    return queue(stream, "engine", 0, [run, kept = std::shared_ptr<void>(data, free_data)] { return run(kept.get()); });
}

int cuModuleLoadData(void** module, const void* image) {
    return std::memcmp(image, "\177ELF", 4) ? INVALID_VALUE : give_handle(module);
}
int cuModuleUnload(void*) { return in_context(); }
int cuModuleGetFunction(Kernel** function, void*, const char* name) {
    if (!kernels.contains(name)) return NOT_FOUND;
    const char* skipped = std::getenv("HOST_CUDA_SKIP");
    return in_context([&] {
        *function = &kernels.at(name);
        (*function)->is_skipped = skipped && std::strstr(skipped, name);
    });
}

int cuMemAlloc_v2(void** memory, size_t bytes) { return allocate("alloc", memory, bytes); }
int cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return allocate("alloc", memory, bytes); }
int cuMemHostGetDevicePointer_v2(void** on_device, void* on_host, unsigned) { return in_context([&] { *on_device = on_host; }); }
int cuMemFree_v2(void* memory) { return in_context([&] { log_call("free"), std::free(memory); }); }
int cuMemFreeHost(void* memory) { return cuMemFree_v2(memory); }
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Stream* stream) {
    return queue(stream, "clear", bytes, [=] { return std::memset(to, value, bytes), OK; });
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    return stream->capture ? CAPTURE_UNSUPPORTED : copy("upload", to, from, bytes, stream);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    return stream->capture ? CAPTURE_UNSUPPORTED : copy("download", to, from, bytes, stream);
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) { return copy("copy", to, from, bytes, stream); }

int cuLaunchKernel(Kernel* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned, Stream* stream, void** args, void**) {
    const unsigned threads = bx * by;
    if (!gx || !gy || gy > 65535 || gz != 1 || bz != 1 || !threads || threads > 1024 || threads % 32) return INVALID_VALUE;
    return queue(stream, "launch", 0, [=, call = kernel->bind(args)] {
        if (kernel->is_skipped) return OK;
        // Kernels from different streams share those static variables too, so only one runs at a time.
        static std::mutex one_at_a_time;
        std::lock_guard lock(one_at_a_time);
        Block block(threads);
        std::vector<std::jthread> running;
        for (unsigned thread = 0; thread < threads; ++thread) {
            running.emplace_back([&, thread] {
                threadIdx = {thread % bx, thread / bx, 0};
                blockDim = {bx, by, 1};
                gridDim = {gx, gy, 1};
                this_block = &block;
                for (unsigned index = 0; index < gx * gy; ++index) {
                    blockIdx = {index % gx, index / gx, 0};
                    call();
                    if (kernel->has_shared_memory) block.barrier.arrive_and_wait();
                }
            });
        }
        return OK;
    });
}
}
