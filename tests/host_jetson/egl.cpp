// A libcuda.so that adds EGL images to the one of tests/host_cuda, to which it is linked. CUDA sees an
// image's luma mirrored, so a test can tell whether a kernel read it in place or a copy of it.
#include <dlfcn.h>
#include <pthread.h>

#include "surface.hpp"

namespace {

constexpr int OK = 0, INVALID_VALUE = 1;
constexpr unsigned PITCHED = 1;

struct EglFrame {
    void* planes[3];
    unsigned width, height, depth, pitch, plane_count, channels, type, colour, element;
};

struct Resource {
    const Picture* picture;
    uint8_t* pixels;
};

template <typename... Args>
int call_next(const char* name, Args... args) {
    return reinterpret_cast<int (*)(Args...)>(dlsym(RTLD_NEXT, name))(args...);
}

}  // namespace

extern "C" {

int cuGraphicsEGLRegisterImage(Resource** resource, const Picture* image, unsigned) {
    if (!image) return INVALID_VALUE;
    log_event("register");
    *resource = new Resource{image, map(*image, image->size, image->size)};
    return OK;
}

int cuGraphicsResourceGetMappedEglFrame(EglFrame* frame, const Resource* resource, unsigned, unsigned) {
    const Picture& picture = *resource->picture;
    uint8_t* chroma = resource->pixels + (has_fault("planes apart") ? picture.size : picture.planes.offset[1]);
    *frame = {{resource->pixels, chroma}, picture.width, picture.height, 1, picture.pitch, 2, 1, PITCHED, 1, 1};
    return OK;
}

int cuGraphicsUnregisterResource(Resource* resource) {
    log_event("unregister");
    munmap(resource->pixels, resource->picture->size);
    delete resource;
    return OK;
}

int cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
    log_event("pin " + std::to_string(bytes));
    return call_next(__func__, memory, bytes, flags);
}

// Blocks the query lane for ever as it creates its stream, so that it builds no large engine and releases no keyframe.
int cuStreamCreateWithPriority(void** stream, unsigned flags, int priority) {
    char thread[16];
    pthread_getname_np(pthread_self(), thread, sizeof thread);
    while (std::string(thread) == "query") pause();
    return call_next(__func__, stream, flags, priority);
}

// Kernels take seconds on the host, so they run only with STAND_IN_KERNELS.
int cuLaunchKernel(void* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void* stream, void** args, void** extra) {
    if (!std::getenv("STAND_IN_KERNELS")) return OK;
    return call_next(__func__, kernel, gx, gy, gz, bx, by, bz, shared, stream, args, extra);
}
}
