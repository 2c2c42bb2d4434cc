// A libnvbufsurface whose DMA-BUFs are memfd files. Like the real library, it maps each plane separately.
#include "surface.hpp"

extern "C" {

int NvBufSurfaceMap(Surface* surface, int, int, int) {
    Picture& picture = *surface->list;
    for (int plane : {0, 1}) {
        picture.mapped.planes[plane] = map(picture, picture.planes.offset[plane], picture.planes.size[plane]);
    }
    return 0;
}

int NvBufSurfaceUnMap(Surface* surface, int, int) {
    Picture& picture = *surface->list;
    for (int plane : {0, 1}) {
        munmap(picture.mapped.planes[plane], picture.planes.size[plane]);
        picture.mapped.planes[plane] = nullptr;
    }
    return 0;
}

int NvBufSurfaceSyncForCpu(Surface* surface, int, int) {
    log_event("sync");
    return surface->list->mapped.planes[0] ? 0 : -1;
}

int NvBufSurfaceMapEglImage(Surface* surface, int) {
    if (has_fault("no display")) return -1;
    surface->list->mapped.egl_image = surface->list;
    return 0;
}

int NvBufSurfaceUnMapEglImage(Surface* surface, int) {
    surface->list->mapped.egl_image = nullptr;
    return 0;
}
}
