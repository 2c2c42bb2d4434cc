// Motion from two grids of projector tokens, f16 [grid, grid, CHANNELS]. A cell is 2x2 tokens.
// Matches find a large step to the nearest token; deltas then find the rest of it.

static_assert(CHANNELS == WARP, "token_deltas gives each lane one channel");

constexpr int SPAN = 2 * RADIUS + 1;
constexpr int SHIFTS = SPAN * SPAN;

// Past an edge, the edge's token repeats.
__device__ inline const half_bits* token_at(const half_bits* tokens, int grid, int x, int y) {
    return tokens + (clamp_index(y, grid) * grid + clamp_index(x, grid)) * CHANNELS;
}

// One block a cell, one thread a displacement: the cell's mean squared delta there.
extern "C" __global__ void match_tokens(int grid, const half_bits* __restrict__ before,
                                        const half_bits* __restrict__ after, float* __restrict__ costs) {
    __shared__ float own[4 * CHANNELS];
    const int x = 2 * blockIdx.x, y = 2 * blockIdx.y;
    for (int i = threadIdx.x; i < 4 * CHANNELS; i += blockDim.x) {
        const int token = i / CHANNELS;
        own[i] = widen(token_at(before, grid, x + token % 2, y + token / 2)[i % CHANNELS]);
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
                    const float delta = widen(bits) - own[token * CHANNELS + 8 * part + k];
                    sum += delta * delta;
                }
            }
        }
        costs[(blockIdx.y * gridDim.x + blockIdx.x) * SHIFTS + shift] = sum / 4.0f;
    }
}

// One warp a cell: takes the best match, pooled with the neighbours', and refines it by
// Gauss-Newton steps on the deltas. Device::token_deltas in src/compute lists the outputs.
extern "C" __global__ void token_deltas(int grid, const half_bits* __restrict__ before,
                                        const half_bits* __restrict__ after, const float* __restrict__ costs,
                                        float* __restrict__ out) {
    const int side = gridDim.x, lane = threadIdx.x;
    const int column = blockIdx.x, row = blockIdx.y, cell = row * side + column;

    float least = 3.0e38f, total = 0.0f;
    int best = SHIFTS / 2;
    for (int shift = lane; shift < SHIFTS; shift += WARP) {
        float sum = 7.0f * costs[cell * SHIFTS + shift];
        for (int k = 0; k < 9; ++k) {
            const int near = clamp_index(row + k / 3 - 1, side) * side + clamp_index(column + k % 3 - 1, side);
            sum += costs[near * SHIFTS + shift];
        }
        const int dx = shift % SPAN - RADIUS, dy = shift / SPAN - RADIUS;
        const float pooled = sum / 16.0f + FAR_PENALTY * (dx * dx + dy * dy);
        total += pooled;
        if (pooled < least) least = pooled, best = shift;
    }
    for (int mask = WARP / 2; mask > 0; mask /= 2) {
        const float other = __shfl_xor_sync(WHOLE_WARP, least, mask);
        const int other_shift = __shfl_xor_sync(WHOLE_WARP, best, mask);
        if (other < least || (other == least && other_shift < best)) least = other, best = other_shift;
    }
    total = warp_sum(total);

    float own[4], gx[4], gy[4], xx = 0.0f, xy = 0.0f, yy = 0.0f;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
        const int x = 2 * column + k % 2, y = 2 * row + k / 2;
        own[k] = widen(token_at(before, grid, x, y)[lane]);
        gx[k] = 0.5f * (widen(token_at(before, grid, x + 1, y)[lane]) - widen(token_at(before, grid, x - 1, y)[lane]));
        gy[k] = 0.5f * (widen(token_at(before, grid, x, y + 1)[lane]) - widen(token_at(before, grid, x, y - 1)[lane]));
        xx += gx[k] * gx[k], xy += gx[k] * gy[k], yy += gy[k] * gy[k];
    }
    xx = warp_sum(xx) / 4.0f, xy = warp_sum(xy) / 4.0f, yy = warp_sum(yy) / 4.0f;
    const float determinant = (xx + DAMPING) * (yy + DAMPING) - xy * xy;

    const float start_u = best % SPAN - RADIUS, start_v = best / SPAN - RADIUS;
    float u = start_u, v = start_v, residual = 0.0f;
    for (int step = 0; step < STEPS; ++step) {
        const int left = 2 * column + (int)floorf(u), top = 2 * row + (int)floorf(v);
        const float fx = u - floorf(u), fy = v - floorf(v);
        float near[9];
#pragma unroll
        for (int k = 0; k < 9; ++k) near[k] = widen(token_at(after, grid, left + k % 3, top + k / 3)[lane]);
        float bx = 0.0f, by = 0.0f;
        residual = 0.0f;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const int corner = 3 * (k / 2) + k % 2;
            const float upper = near[corner] + (near[corner + 1] - near[corner]) * fx;
            const float lower = near[corner + 3] + (near[corner + 4] - near[corner + 3]) * fx;
            const float delta = upper + (lower - upper) * fy - own[k];
            bx += gx[k] * delta, by += gy[k] * delta, residual += delta * delta;
        }
        bx = warp_sum(bx) / 4.0f, by = warp_sum(by) / 4.0f;
        u = fminf(fmaxf(u - ((yy + DAMPING) * bx - xy * by) / determinant, start_u - 1.0f), start_u + 1.0f);
        v = fminf(fmaxf(v - ((xx + DAMPING) * by - xy * bx) / determinant, start_v - 1.0f), start_v + 1.0f);
    }
    residual = warp_sum(residual) / 4.0f;

    if (lane == 0) {
        const float unmoved = costs[cell * SHIFTS + SHIFTS / 2];
        const float evidence[EVIDENCE] = {u, v, xx, xy, yy, residual, unmoved, least, total / SHIFTS};
#pragma unroll
        for (int k = 0; k < EVIDENCE; ++k) out[k * side * side + cell] = evidence[k];
    }
}
