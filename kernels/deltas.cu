// Optical flow from two grids of projector tokens, f16 [grid, grid, CHANNELS], for each cell of 2x2 tokens. Block
// matching finds the displacement to the nearest token, and Gauss-Newton (Lucas-Kanade) steps refine it.

static_assert(CHANNELS == WARP_SIZE, "token_deltas gives each warp lane one channel");

constexpr int SPAN = 2 * RADIUS + 1;
constexpr int SHIFTS = SPAN * SPAN;

// Coordinates outside the grid are clamped to its edge.
__device__ inline const half_bits* token_at(const half_bits* tokens, int grid, int x, int y) {
    return tokens + (clamp_index(y, grid) * grid + clamp_index(x, grid)) * CHANNELS;
}

__device__ inline float channel_at(const half_bits* tokens, int grid, int x, int y, int channel) {
    return half_to_float(token_at(tokens, grid, x, y)[channel]);
}

// Computes the cost volume: each cell's mean squared delta at each displacement. One block handles one cell, and one
// thread one displacement.
extern "C" __global__ void match_tokens(int grid, const half_bits* __restrict__ before,
                                        const half_bits* __restrict__ after, float* __restrict__ costs) {
    __shared__ float own[4 * CHANNELS];
    const int x = 2 * blockIdx.x, y = 2 * blockIdx.y;
    for (int i = threadIdx.x; i < 4 * CHANNELS; i += blockDim.x) {
        const int token = i / CHANNELS;
        own[i] = half_to_float(token_at(before, grid, x + token % 2, y + token / 2)[i % CHANNELS]);
    }
    __syncthreads();

    for (int shift = threadIdx.x; shift < SHIFTS; shift += blockDim.x) {
        const int dx = shift % SPAN - RADIUS, dy = shift / SPAN - RADIUS;
        float sum = 0.0f;
#pragma unroll
        for (int token = 0; token < 4; ++token) {
            const uint4* other = (const uint4*)token_at(after, grid, x + dx + token % 2, y + dy + token / 2);
#pragma unroll
            for (int part = 0; part < CHANNELS / 8; ++part) {
                const uint4 eight = other[part];
                const unsigned pairs[4] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
                for (int k = 0; k < 8; ++k) {
                    const half_bits bits = (half_bits)(pairs[k / 2] >> (16 * (k % 2)));
                    const float delta = half_to_float(bits) - own[token * CHANNELS + 8 * part + k];
                    sum += delta * delta;
                }
            }
        }
        costs[(blockIdx.y * gridDim.x + blockIdx.x) * SHIFTS + shift] = sum / 4.0f;
    }
}

// Pools each cell's costs with its neighbours', takes the best match, and refines it by Gauss-Newton steps. One warp
// handles one cell. Device::token_deltas in src/compute/device.rs lists the outputs.
extern "C" __global__ void token_deltas(int grid, const half_bits* __restrict__ before,
                                        const half_bits* __restrict__ after, const float* __restrict__ costs,
                                        float* __restrict__ out) {
    const int side = gridDim.x;
    const int warp_lane = threadIdx.x;
    const int column = blockIdx.x, row = blockIdx.y;
    const int cell = row * side + column;

    // The best match is the argmin of the pooled costs.
    float min_cost = 3.0e38f;
    float total = 0.0f;
    int best = SHIFTS / 2;
    for (int shift = warp_lane; shift < SHIFTS; shift += WARP_SIZE) {
        float sum = 7.0f * costs[cell * SHIFTS + shift];
        for (int k = 0; k < 9; ++k) {
            const int near = clamp_index(row + k / 3 - 1, side) * side + clamp_index(column + k % 3 - 1, side);
            sum += costs[near * SHIFTS + shift];
        }
        const int dx = shift % SPAN - RADIUS, dy = shift / SPAN - RADIUS;
        const float pooled = sum / 16.0f + FAR_PENALTY * (dx * dx + dy * dy);
        total += pooled;
        if (pooled < min_cost) {
            min_cost = pooled;
            best = shift;
        }
    }
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2) {
        const float other = __shfl_xor_sync(FULL_MASK, min_cost, mask);
        const int other_shift = __shfl_xor_sync(FULL_MASK, best, mask);
        if (other < min_cost || (other == min_cost && other_shift < best)) {
            min_cost = other;
            best = other_shift;
        }
    }
    total = warp_sum(total);

    // The gradients of the cell's four tokens, and their structure tensor, which is the flow's information matrix.
    float own[4], gx[4], gy[4];
    float xx = 0.0f, xy = 0.0f, yy = 0.0f;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
        const int x = 2 * column + k % 2, y = 2 * row + k / 2;
        own[k] = channel_at(before, grid, x, y, warp_lane);
        gx[k] = 0.5f * (channel_at(before, grid, x + 1, y, warp_lane) - channel_at(before, grid, x - 1, y, warp_lane));
        gy[k] = 0.5f * (channel_at(before, grid, x, y + 1, warp_lane) - channel_at(before, grid, x, y - 1, warp_lane));
        xx += gx[k] * gx[k];
        xy += gx[k] * gy[k];
        yy += gy[k] * gy[k];
    }
    xx = warp_sum(xx) / 4.0f;
    xy = warp_sum(xy) / 4.0f;
    yy = warp_sum(yy) / 4.0f;
    const float determinant = (xx + DAMPING) * (yy + DAMPING) - xy * xy;

    // Each step warps the later tokens by the flow with bilinear interpolation, and solves the 2x2 normal equations.
    const float start_u = best % SPAN - RADIUS, start_v = best / SPAN - RADIUS;
    float u = start_u, v = start_v;
    float residual = 0.0f;
    for (int step = 0; step < STEPS; ++step) {
        const int left = 2 * column + (int)floorf(u), top = 2 * row + (int)floorf(v);
        const float fx = u - floorf(u), fy = v - floorf(v);
        float near[9];
#pragma unroll
        for (int k = 0; k < 9; ++k) near[k] = channel_at(after, grid, left + k % 3, top + k / 3, warp_lane);
        float bx = 0.0f, by = 0.0f;
        residual = 0.0f;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const int corner = 3 * (k / 2) + k % 2;
            const float upper = near[corner] + (near[corner + 1] - near[corner]) * fx;
            const float lower = near[corner + 3] + (near[corner + 4] - near[corner + 3]) * fx;
            const float delta = upper + (lower - upper) * fy - own[k];
            bx += gx[k] * delta;
            by += gy[k] * delta;
            residual += delta * delta;
        }
        bx = warp_sum(bx) / 4.0f;
        by = warp_sum(by) / 4.0f;
        u = fminf(fmaxf(u - ((yy + DAMPING) * bx - xy * by) / determinant, start_u - 1.0f), start_u + 1.0f);
        v = fminf(fmaxf(v - ((xx + DAMPING) * by - xy * bx) / determinant, start_v - 1.0f), start_v + 1.0f);
    }
    residual = warp_sum(residual) / 4.0f;

    if (warp_lane == 0) {
        // The order is that of CellFeatures::write in src/compute/reference.rs.
        const float zero_shift_cost = costs[cell * SHIFTS + SHIFTS / 2];
        const float mean_cost = total / SHIFTS;
        const float features[EVIDENCE] = {u, v, xx, xy, yy, residual, zero_shift_cost, min_cost, mean_cost};
#pragma unroll
        for (int k = 0; k < EVIDENCE; ++k) out[k * side * side + cell] = features[k];
    }
}
