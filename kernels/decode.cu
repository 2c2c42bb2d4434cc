// The kernels around a decoder's engine, which keep its KV cache and its logits on the GPU. Blocks are WARP_SIZE x
// BLOCK_WARPS threads. The Device trait in src/compute/device.rs describes the arguments.

// The exponent bits of an f16, which are all set in infinity and NaN.
constexpr int HALF_EXPONENT = 0x7c00;

// One block handles one token in one slot. The position is read from memory, so one captured graph serves every token.
// Infinity and NaN are stored as 0, because an engine also multiplies by the masked positions, where they would corrupt
// its output even after the KV cache is truncated.
extern "C" __global__ void append_kv(int heads, int capacity, int head_dim, const half_bits* __restrict__ new_kv,
                                     const int* __restrict__ start, half_bits* __restrict__ cache) {
    const int token = blockIdx.x;
    const int slot = blockIdx.y;
    const int position = *start + token;
    if (position < 0 || position >= capacity) return;
    const half_bits* from = new_kv + (token * gridDim.y + slot) * heads * head_dim;
    for (int i = threadIdx.y * WARP_SIZE + threadIdx.x; i < heads * head_dim; i += WARP_SIZE * BLOCK_WARPS) {
        const half_bits bits = from[i];
        const bool is_finite = (bits & HALF_EXPONENT) != HALF_EXPONENT;
        cache[((slot * heads + i / head_dim) * capacity + position) * head_dim + i % head_dim] = is_finite ? bits : 0;
    }
}

// One step of an argmax. The lower token wins a tie, so the result does not depend on the order of the comparisons.
__device__ inline void argmax_update(float& best, int& token, float other, int other_token) {
    if (other > best || (other == best && other_token < token)) {
        best = other;
        token = other_token;
    }
}

// Greedy decoding, in one block. The token is written as a float, which holds any token id exactly.
extern "C" __global__ void pick_token(int count, const float* __restrict__ log_probs,
                                      const unsigned char* __restrict__ banned, float* __restrict__ out) {
    __shared__ float warp_best[BLOCK_WARPS];
    __shared__ int tokens[BLOCK_WARPS];
    float best = LOWEST;
    int token = -1;
#pragma unroll 8
    for (int i = threadIdx.y * WARP_SIZE + threadIdx.x; i < count; i += WARP_SIZE * BLOCK_WARPS) {
        const float value = log_probs[i];
        argmax_update(best, token, banned[i] ? LOWEST : value, i);
    }
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2) {
        const float other = __shfl_xor_sync(FULL_MASK, best, mask);
        argmax_update(best, token, other, __shfl_xor_sync(FULL_MASK, token, mask));
    }
    if (threadIdx.x == 0) {
        warp_best[threadIdx.y] = best;
        tokens[threadIdx.y] = token;
    }
    __syncthreads();
    if (threadIdx.x == 0 && threadIdx.y == 0) {
        for (int row = 1; row < BLOCK_WARPS; ++row) argmax_update(best, token, warp_best[row], tokens[row]);
        out[0] = token;
        out[1] = best;
    }
}

// Gathers log-probabilities, with one thread for each index.
extern "C" __global__ void score_tokens(int count, int available, const float* __restrict__ log_probs,
                                        const int* __restrict__ indices, float* __restrict__ out) {
    const int i = (blockIdx.x * BLOCK_WARPS + threadIdx.y) * WARP_SIZE + threadIdx.x;
    if (i >= count) return;
    const int index = indices[i];
    out[i] = index >= 0 && index < available ? log_probs[index] : LOWEST;
}
