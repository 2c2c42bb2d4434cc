// Colour conversion, anti-aliased resize and normalisation in one pass, from NV12, I420, YUYV or RGB.
// src/compute/resize.rs fills the structures and explains their fields.

struct Axis {
    int table, count;
};

struct Channel {
    int plane, stride, row_bytes, first, step;
    Axis x, y;
};

struct ResizeParams {
    Channel channels[3];
    float to_rgb[3][4];
    float scale[3], bias[3];
    int size, tile, round, picture_bytes, table_len;
};

// An output's first source sample, followed by its weights.
__device__ inline const float* taps_of(const float* table, Axis axis, int output) {
    return table + axis.table + output * (axis.count + 1);
}

// One block computes `tile` pixels of one output row. Its threads first filter vertically, side by side along the
// source row so that their reads coalesce. Each then filters one pixel horizontally from shared memory. The picture's
// address is read from memory, so one captured graph serves all of a camera's buffers.
extern "C" __global__ void resize(const ResizeParams params, const unsigned char* const* __restrict__ address,
                                  const float* __restrict__ table, float* __restrict__ out) {
    __shared__ float columns[3][TILE_SAMPLES];
    const unsigned char* __restrict__ picture = *address;
    const int y = blockIdx.y;
    const int left = blockIdx.x * params.tile;
    const int end = min(left + params.tile, params.size);

#pragma unroll
    for (int c = 0; c < 3; ++c) {
        const Channel channel = params.channels[c];
        const int first = (int)taps_of(table, channel.x, left)[0];
        const int samples = (int)taps_of(table, channel.x, end - 1)[0] + channel.x.count - first;
        const float* down = taps_of(table, channel.y, y);
        const unsigned char* top = picture + channel.plane + (int)down[0] * channel.stride + channel.first;
        for (int i = threadIdx.x; i < samples; i += blockDim.x) {
            const unsigned char* column = top + (first + i) * channel.step;
            float sum = 0.0f;
            for (int k = 0; k < channel.y.count; ++k) sum += down[1 + k] * column[k * channel.stride];
            columns[c][i] = sum;
        }
    }
    __syncthreads();

    for (int x = left + threadIdx.x; x < end; x += blockDim.x) {
        float sample[3];
#pragma unroll
        for (int c = 0; c < 3; ++c) {
            const Axis axis = params.channels[c].x;
            const float* across = taps_of(table, axis, x);
            const int start = (int)across[0] - (int)taps_of(table, axis, left)[0];
            sample[c] = 0.0f;
            for (int k = 0; k < axis.count; ++k) sample[c] += across[1 + k] * columns[c][start + k];
        }
#pragma unroll
        for (int c = 0; c < 3; ++c) {
            float value = params.to_rgb[c][3];
#pragma unroll
            for (int k = 0; k < 3; ++k) value += params.to_rgb[c][k] * sample[k];
            value = fminf(fmaxf(value, 0.0f), 255.0f);
            if (params.round) value = rintf(value);
            out[(c * params.size + y) * params.size + x] = value * params.scale[c] + params.bias[c];
        }
    }
}
