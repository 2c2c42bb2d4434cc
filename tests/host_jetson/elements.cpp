// GStreamer elements that stand in for NVIDIA's. They print, fail and lay out their buffers as the
// real ones' source does, and log each session.
#include <gst/base/gstbasetransform.h>
#include <gst/base/gstpushsrc.h>
#include <gst/video/video.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>

#include "surface.hpp"

namespace {

#define IN_NVMM "video/x-raw(memory:NVMM),format=NV12"

void describe(gpointer type, const char* sink, const char* source) {
    GstElementClass* element = GST_ELEMENT_CLASS(type);
    gst_element_class_set_static_metadata(element, "Stand-in", "Video", "Stands in for NVIDIA's", "egosense");
    auto add = [&](const char* name, GstPadDirection direction, const char* caps) {
        GstPadTemplate* pad = gst_pad_template_new(name, direction, GST_PAD_ALWAYS, gst_caps_from_string(caps));
        gst_element_class_add_pad_template(element, pad);
    };
    if (sink) add("sink", GST_PAD_SINK, sink);
    add("src", GST_PAD_SRC, source);
}

// nvarguscamerasrc: sensor 0 shows reddish blocks, and has panned right by a pixel for each byte
// of the file STAND_IN_PAN. Only nvvidconv can read its buffers.

constexpr int MAX_FPS = 60;
constexpr uint8_t BLUE = 112, RED = 160;

struct Argus {
    GstPushSrc parent;
    GstVideoInfo info;
    int sensor, frames;
    bool has_session;
    GstFlowReturn flow;
};

struct ArgusClass {
    GstPushSrcClass parent;
};

G_DEFINE_TYPE(Argus, argus, GST_TYPE_PUSH_SRC)

Argus& as_argus(void* object) { return *static_cast<Argus*>(object); }

// The session starts here, not in `start`. A failure is printed, and the stream then just ends.
gboolean open_session(GstBaseSrc* source, GstCaps* caps) {
    Argus& self = as_argus(source);
    gst_video_info_from_caps(&self.info, caps);
    const char* error = has_fault("no daemon")   ? "Failed to create CameraProvider"
                            : has_fault("no camera") ? "No cameras available"
                            : self.sensor > 0    ? "Invalid camera device specified 1 specified, 0 max index"
                            : has_fault("busy")      ? "Failed to create CaptureSession"
                            : has_fault("unheard of") ? "Failed to create Event Provider"
                                                  : nullptr;
    if (error) {
        std::fprintf(stderr, "Error generated. gstnvarguscamerasrc.cpp, execute:751 %s\n", error);
        self.flow = GST_FLOW_EOS;
        return TRUE;
    }
    log_event("start");
    self.has_session = true;
    std::printf("GST_ARGUS: Creating output stream\nCONSUMER: Waiting until producer is connected...\n");
    std::fflush(stdout);
    if (self.info.fps_n > MAX_FPS) {
        std::printf("ARGUS_ERROR: Error generated. execute: 900 Frame Rate specified is greater than supported\n");
        self.flow = GST_FLOW_ERROR;
    }
    return TRUE;
}

// Closing takes a while, as it does for Argus, so that a test catches a process that does not wait for it.
gboolean close_session(GstBaseSrc* source) {
    if (!as_argus(source).has_session) return TRUE;
    g_usleep(200'000);
    std::printf("GST_ARGUS: Cleaning up\nGST_ARGUS: Done Success\n");
    log_event("stop");
    return TRUE;
}

GstFlowReturn create_frame(GstPushSrc* source, GstBuffer** buffer) {
    Argus& self = as_argus(source);
    if (self.flow != GST_FLOW_OK) return self.flow;
    const GstVideoInfo& info = self.info;
    g_usleep(G_USEC_PER_SEC / info.fps_n);
    auto* pixels = static_cast<uint8_t*>(g_malloc(info.size));
    const int left = std::filesystem::file_size(std::getenv("STAND_IN_PAN"));
    for (int y = 0; y < info.height; ++y) {
        for (int x = 0; x < info.width; ++x) {
            const uint32_t block = ((x + left) / 9 * 1000 + y / 9) * 2654435761u;
            pixels[y * info.stride[0] + x] = 64 + ((block ^ block >> 15) * 2246822519u >> 25);
        }
    }
    for (size_t at = info.offset[1]; at < info.size; ++at) pixels[at] = at % 2 ? RED : BLUE;
    *buffer = gst_buffer_new_wrapped(pixels, info.size);
    GST_BUFFER_PTS(*buffer) = self.frames++ * GST_SECOND / info.fps_n;
    return GST_FLOW_OK;
}

void argus_init(Argus* self) {
    gst_base_src_set_live(GST_BASE_SRC(self), TRUE);
    gst_base_src_set_format(GST_BASE_SRC(self), GST_FORMAT_TIME);
}

void argus_class_init(ArgusClass* type) {
    describe(type, nullptr, IN_NVMM ",width=[1,4096],height=[1,4096],framerate=[30/1,1000/1]");
    GObjectClass* object = G_OBJECT_CLASS(type);
    object->set_property = [](GObject* self, guint, const GValue* value, GParamSpec*) {
        as_argus(self).sensor = g_value_get_int(value);
    };
    g_object_class_install_property(object, 1, g_param_spec_int("sensor-id", "", "", 0, 255, 0, G_PARAM_WRITABLE));
    GST_BASE_SRC_CLASS(type)->set_caps = open_session;
    GST_BASE_SRC_CLASS(type)->stop = close_session;
    GST_PUSH_SRC_CLASS(type)->create = create_frame;
}

// A fixed number of surfaces, with padded rows and a gap between the planes.

struct Pool {
    GstBufferPool parent;
    uint32_t width, height, layout;
};

struct PoolClass {
    GstBufferPoolClass parent;
};

G_DEFINE_TYPE(Pool, pool, GST_TYPE_BUFFER_POOL)

void destroy_surface(gpointer data) {
    auto* surface = static_cast<Surface*>(data);
    Picture* picture = surface->list;
    if (picture->mapped.egl_image || picture->mapped.planes[0]) log_event("destroyed while mapped");
    munmap(picture->reserved[0], 2 * picture->size);
    close(picture->descriptor);
    delete picture;
    delete surface;
}

GstFlowReturn allocate_surface(GstBufferPool* base, GstBuffer** buffer, GstBufferPoolAcquireParams*) {
    const Pool& self = *reinterpret_cast<Pool*>(base);
    const uint32_t pitch = GST_ROUND_UP_N(self.width, 256);
    const uint32_t plane = GST_ROUND_UP_N(pitch * self.height, 128 << 10);
    auto* picture = new Picture{self.width, self.height, pitch, NV12, self.layout};
    picture->descriptor = memfd_create("surface", MFD_CLOEXEC);
    picture->size = 2 * plane;
    picture->planes = {.count = 2, .pitch = {pitch, pitch}, .offset = {0, plane}, .size = {plane, plane}};
    if (ftruncate(picture->descriptor, 2 * picture->size)) return GST_FLOW_ERROR;
    // The writable mapping that the stand-in for nvvidconv uses.
    picture->reserved[0] = map(*picture, 0, 2 * picture->size, PROT_READ | PROT_WRITE);
    auto* surface = new Surface{0, 1, 1, false, SURFACE_ARRAY, picture};
    *buffer = gst_buffer_new_wrapped_full(GST_MEMORY_FLAG_NO_SHARE, surface, sizeof(Surface), 0, sizeof(Surface),
                                          surface, destroy_surface);
    return GST_FLOW_OK;
}

void pool_init(Pool*) {}
void pool_class_init(PoolClass* type) { GST_BUFFER_POOL_CLASS(type)->alloc_buffer = allocate_surface; }

// nvvidconv: into NVMM and out of it, at one size.

struct Converter {
    GstBaseTransform parent;
    GstVideoInfo from, to;
    GstBufferPool* pool;
    guint buffers;
    bool block_linear;
};

struct ConverterClass {
    GstBaseTransformClass parent;
};

G_DEFINE_TYPE(Converter, converter, GST_TYPE_BASE_TRANSFORM)

Converter& as_converter(void* object) { return *static_cast<Converter*>(object); }

GstCaps* transform_caps(GstBaseTransform* base, GstPadDirection direction, GstCaps* caps, GstCaps* filter) {
    GstCaps* any_memory = gst_caps_copy(caps);
    for (guint index = 0; index < gst_caps_get_size(any_memory); ++index) {
        gst_structure_remove_field(gst_caps_get_structure(any_memory, index), "format");
        gst_caps_set_features(any_memory, index, gst_caps_features_new_any());
    }
    GstPad* other = direction == GST_PAD_SINK ? base->srcpad : base->sinkpad;
    GstCaps* possible = gst_caps_intersect(gst_pad_get_pad_template_caps(other), any_memory);
    return filter ? gst_caps_intersect(filter, possible) : possible;
}

gboolean configure(GstBaseTransform* base, GstCaps* from, GstCaps* to) {
    Converter& self = as_converter(base);
    gst_video_info_from_caps(&self.from, from);
    gst_video_info_from_caps(&self.to, to);
    if (!gst_caps_features_contains(gst_caps_get_features(to, 0), "memory:NVMM")) return TRUE;
    if (has_fault("no rows") && !self.block_linear) return FALSE;
    auto* pool = static_cast<Pool*>(g_object_new(pool_get_type(), nullptr));
    pool->width = self.to.width;
    pool->height = self.to.height;
    pool->layout = self.block_linear || has_fault("block linear") ? BLOCK_LINEAR : PITCH_LINEAR;
    self.pool = GST_BUFFER_POOL(pool);
    GstStructure* config = gst_buffer_pool_get_config(self.pool);
    gst_buffer_pool_config_set_params(config, to, sizeof(Surface), self.buffers, self.buffers);
    return gst_buffer_pool_set_config(self.pool, config) && gst_buffer_pool_set_active(self.pool, TRUE);
}

GstFlowReturn prepare_output(GstBaseTransform* base, GstBuffer* input, GstBuffer** output) {
    Converter& self = as_converter(base);
    GstBufferPoolAcquireParams at_once = {.flags = GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT};
    if (!self.pool) {
        *output = gst_buffer_new_allocate(nullptr, self.to.size, nullptr);
    } else if (gst_buffer_pool_acquire_buffer(self.pool, output, &at_once) != GST_FLOW_OK) {
        log_event("starved");
        return GST_FLOW_ERROR;
    }
    gst_buffer_copy_into(*output, input, GST_BUFFER_COPY_TIMESTAMPS, 0, -1);
    return GST_FLOW_OK;
}

struct Component {
    uint8_t* first;
    size_t across, down;
};

// These buffers stay where they are when they are unmapped.
uint8_t* contents(GstBuffer* buffer) {
    GstMapInfo mapped;
    gst_buffer_map(buffer, &mapped, GST_MAP_READ);
    uint8_t* data = mapped.data;
    gst_buffer_unmap(buffer, &mapped);
    return data;
}

// Fills the half of the memory file that CUDA is given; see egl.cpp.
void mirror_for_cuda(const Picture& picture) {
    auto* pixels = static_cast<uint8_t*>(picture.reserved[0]);
    std::copy_n(pixels, picture.size, pixels + picture.size);
    for (uint32_t y = 0; y < picture.height; ++y) {
        uint8_t* row = pixels + picture.size + y * picture.pitch;
        std::reverse(row, row + picture.width);
    }
}

// Y, U and V.
std::array<Component, 3> components(GstBuffer* buffer, const GstVideoInfo& info) {
    uint8_t* data = contents(buffer);
    if (gst_buffer_get_size(buffer) == sizeof(Surface)) {
        const Picture& picture = *reinterpret_cast<Surface*>(data)->list;
        auto* luma = static_cast<uint8_t*>(picture.reserved[0]);
        uint8_t* chroma = luma + picture.planes.offset[1];
        return {{{luma, 1, picture.pitch}, {chroma, 2, picture.pitch}, {chroma + 1, 2, picture.pitch}}};
    }
    const GstVideoMeta* meta = gst_buffer_get_video_meta(buffer);
    auto component = [&](int index) {
        const int plane = GST_VIDEO_INFO_COMP_PLANE(&info, index);
        return Component{data + (meta ? meta->offset : info.offset)[plane] + GST_VIDEO_INFO_COMP_POFFSET(&info, index),
                         size_t(GST_VIDEO_INFO_COMP_PSTRIDE(&info, index)),
                         size_t((meta ? meta->stride : info.stride)[plane])};
    };
    return {component(0), component(1), component(2)};
}

GstFlowReturn convert(GstBaseTransform* base, GstBuffer* input, GstBuffer* output) {
    const Converter& self = as_converter(base);
    if (has_fault("silent") && !self.block_linear) return GST_BASE_TRANSFORM_FLOW_DROPPED;
    const auto from = components(input, self.from);
    const auto to = components(output, self.to);
    for (int index : {0, 1, 2}) {
        for (int y = 0; y < GST_VIDEO_INFO_COMP_HEIGHT(&self.to, index); ++y) {
            for (int x = 0; x < GST_VIDEO_INFO_COMP_WIDTH(&self.to, index); ++x) {
                auto at = [&](const Component& one) { return one.first + y * one.down + x * one.across; };
                *at(to[index]) = *at(from[index]);
            }
        }
    }
    if (self.pool) mirror_for_cuda(*reinterpret_cast<Surface*>(contents(output))->list);
    log_event(self.pool ? "into NVMM" : "out of NVMM");
    return GST_FLOW_OK;
}

gboolean drop_pool(GstBaseTransform* base) {
    GstBufferPool*& pool = as_converter(base).pool;
    if (pool) gst_buffer_pool_set_active(pool, FALSE);
    gst_clear_object(&pool);
    return TRUE;
}

void converter_init(Converter* self) {
    self->buffers = 4;
    self->block_linear = true;
}

void converter_class_init(ConverterClass* type) {
    describe(type, IN_NVMM ";video/x-raw,format={I420,NV12}", IN_NVMM ";video/x-raw,format=NV12");
    GObjectClass* object = G_OBJECT_CLASS(type);
    object->set_property = [](GObject* self, guint id, const GValue* value, GParamSpec*) {
        if (id == 1) as_converter(self).block_linear = g_value_get_boolean(value);
        if (id == 2) as_converter(self).buffers = g_value_get_uint(value);
    };
    g_object_class_install_property(object, 1, g_param_spec_boolean("bl-output", "", "", TRUE, G_PARAM_WRITABLE));
    g_object_class_install_property(object, 2, g_param_spec_uint("output-buffers", "", "", 1, 99, 4, G_PARAM_WRITABLE));
    GstBaseTransformClass* transform = GST_BASE_TRANSFORM_CLASS(type);
    transform->transform_caps = transform_caps;
    transform->set_caps = configure;
    transform->prepare_output_buffer = prepare_output;
    transform->transform = convert;
    transform->stop = drop_pool;
}

// The decoder is registered only so that it is found. It has no rank and is never chosen, so a software decoder feeds
// nvvidconv.
gboolean register_elements(GstPlugin* plugin) {
    return gst_element_register(plugin, "nvarguscamerasrc", GST_RANK_NONE, argus_get_type()) &&
           gst_element_register(plugin, "nvvidconv", GST_RANK_NONE, converter_get_type()) &&
           gst_element_register(plugin, "nvv4l2decoder", GST_RANK_NONE, converter_get_type());
}

}  // namespace

#define PACKAGE "egosense"
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, standins, "Stand-ins for NVIDIA's elements", register_elements,
                  "1", "MIT/X11", PACKAGE, PACKAGE)
