// How two sets of tokens, f16 [tokens, width], differ. Both run on either projector's output.
// Blocks are WARP x ROWS threads.

// One warp a token: its squared delta over its energy.
extern "C" __global__ void token_change(int tokens, int width, const half_bits* __restrict__ before,
                                        const half_bits* __restrict__ after, float* __restrict__ out) {
    const int token = blockIdx.x * ROWS + threadIdx.y;
    float change = 0.0f, energy = 0.0f;
    for (int c = threadIdx.x; token < tokens && c < width; c += WARP) {
        const float a = widen(before[token * width + c]), b = widen(after[token * width + c]);
        change += (b - a) * (b - a);
        energy += a * a + b * b;
    }
    change = warp_sum(change), energy = warp_sum(energy);
    if (token < tokens && threadIdx.x == 0) out[token] = change / (energy + CHANGE_FLOOR);
}

// DeltaDirect's delta: the mean over tokens of (after - before). One block takes WARP channels,
// and sums in a fixed order, so the result is the same on every run.
extern "C" __global__ void mean_delta(int tokens, int width, const half_bits* __restrict__ before,
                                      const half_bits* __restrict__ after, float* __restrict__ out) {
    __shared__ float partial[ROWS][WARP];
    const int c = blockIdx.x * WARP + threadIdx.x;
    float sum = 0.0f;
    for (int token = threadIdx.y; c < width && token < tokens; token += ROWS) {
        sum += widen(after[token * width + c]) - widen(before[token * width + c]);
    }
    partial[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (c < width && threadIdx.y == 0) {
        for (int row = 1; row < ROWS; ++row) sum += partial[row][threadIdx.x];
        out[c] = sum / tokens;
    }
}
