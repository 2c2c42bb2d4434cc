// Definitions that every kernel file shares. NVRTC compiles the files concatenated and with no include path, so this
// stands in for cuda_fp16.h. CHANNELS, RADIUS and the other constants that are not defined here come from
// src/compute/constants.rs as -D options.

typedef unsigned short half_bits;

constexpr int WARP_SIZE = 32;
constexpr unsigned FULL_MASK = 0xffffffffu;
constexpr float LOWEST = -3.402823466e38f;

#ifdef __CUDA_ARCH__
__device__ inline float half_to_float(half_bits bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
#endif

__device__ inline int clamp_index(int index, int count) { return min(max(index, 0), count - 1); }

// A butterfly reduction. Every warp lane gets a bit-identical sum.
__device__ inline float warp_sum(float value) {
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2) value += __shfl_xor_sync(FULL_MASK, value, mask);
    return value;
}
