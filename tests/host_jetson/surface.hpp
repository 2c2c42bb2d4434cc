// What the stand-ins for a Jetson's libraries share: the layout of an NvBufSurface, a log, and faults.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>

constexpr uint32_t PITCH_LINEAR = 0, BLOCK_LINEAR = 1, SURFACE_ARRAY = 4, NV12 = 6;

struct Planes {
    uint32_t count, width[4], height[4], pitch[4], offset[4], size[4], pixel_bytes[4];
    void* reserved[16];
};

struct Mappings {
    void *planes[4], *egl_image, *reserved[4];
};

struct Picture {
    uint32_t width, height, pitch, format, layout;
    uint64_t descriptor;
    uint32_t size;
    void* data;
    Planes planes;
    Mappings mapped;
    void* reserved[4];
};

struct Surface {
    uint32_t gpu, batch, filled;
    bool contiguous;
    uint32_t memory;
    Picture* list;
    void* reserved[4];
};

// Adds a line to the file that STAND_IN_LOG names.
inline void log_event(const std::string& event) {
    const std::string line = event + "\n";
    const int log = open(std::getenv("STAND_IN_LOG"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (write(log, line.data(), line.size()) < 0) std::abort();
    close(log);
}

// Whether STAND_IN_JETSON names this fault.
inline bool has_fault(const std::string& name) {
    const char* chosen = std::getenv("STAND_IN_JETSON");
    return chosen && name == chosen;
}

// Part of a picture's DMA-BUF, at an address of its own.
inline uint8_t* map(const Picture& picture, size_t offset, size_t bytes, int access = PROT_READ) {
    return static_cast<uint8_t*>(mmap(nullptr, bytes, access, MAP_SHARED, picture.descriptor, offset));
}
