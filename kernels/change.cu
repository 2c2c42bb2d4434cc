// Two measures of the difference between two f16 [tokens, width] tensors. Both run on either projector's output. Blocks
// are WARP_SIZE x BLOCK_WARPS threads.

// Each token's squared delta, divided by the sum of its two squared norms. One warp handles one token.
extern "C" __global__ void token_change(int tokens, int width, const half_bits* __restrict__ before,
                                        const half_bits* __restrict__ after, float* __restrict__ out) {
    const int token = blockIdx.x * BLOCK_WARPS + threadIdx.y;
    float change = 0.0f;
    float energy = 0.0f;
    for (int c = threadIdx.x; token < tokens && c < width; c += WARP_SIZE) {
        const float a = half_to_float(before[token * width + c]);
        const float b = half_to_float(after[token * width + c]);
        change += (b - a) * (b - a);
        energy += a * a + b * b;
    }
    change = warp_sum(change);
    energy = warp_sum(energy);
    if (token < tokens && threadIdx.x == 0) out[token] = change / (energy + CHANGE_FLOOR);
}

// DeltaDirect's delta: the mean over tokens of (after - before). One block handles WARP_SIZE channels, and sums in a
// fixed order, so the result is deterministic.
extern "C" __global__ void mean_delta(int tokens, int width, const half_bits* __restrict__ before,
                                      const half_bits* __restrict__ after, float* __restrict__ out) {
    __shared__ float partial[BLOCK_WARPS][WARP_SIZE];
    const int c = blockIdx.x * WARP_SIZE + threadIdx.x;
    float sum = 0.0f;
    for (int token = threadIdx.y; c < width && token < tokens; token += BLOCK_WARPS) {
        sum += half_to_float(after[token * width + c]) - half_to_float(before[token * width + c]);
    }
    partial[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (c < width && threadIdx.y == 0) {
        for (int row = 1; row < BLOCK_WARPS; ++row) sum += partial[row][threadIdx.x];
        out[c] = sum / tokens;
    }
}
