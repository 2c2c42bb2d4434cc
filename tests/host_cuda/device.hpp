// Enough of CUDA C++ for the kernels to run unchanged on the host: a thread for each CUDA thread,
// and one block at a time. The sanitizers then see a missing barrier or an overrun.
#pragma once

#include <algorithm>
#include <barrier>
#include <bit>
#include <cmath>
#include <cstdint>
#include <deque>

#define __global__
#define __device__
#define __shared__ static

using std::max;
using std::min;

struct dim3 {
    unsigned x, y, z;
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

struct Warp {
    std::barrier<> barrier{32};
    uint32_t slots[2][32];
};

struct Block {
    explicit Block(unsigned threads) : barrier(threads), warps(threads / 32) {}
    std::barrier<> barrier;
    std::deque<Warp> warps;
};

inline thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;
inline thread_local Block* this_block;
// A warp's slots are double-buffered, so that a shuffle needs only one barrier. This is the buffer in use.
inline thread_local int slot_buffer;

inline void __syncthreads() { this_block->barrier.arrive_and_wait(); }

template <typename T>
T __shfl_xor_sync(unsigned, T value, int mask) {
    slot_buffer ^= 1;
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    Warp& warp = this_block->warps[thread / 32];
    warp.slots[slot_buffer][thread % 32] = std::bit_cast<uint32_t>(value);
    warp.barrier.arrive_and_wait();
    return std::bit_cast<T>(warp.slots[slot_buffer][(thread % 32) ^ mask]);
}

inline float half_to_float(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 0    ? std::ldexp(float(fraction), -24)
                       : exponent == 31 ? (fraction ? NAN : INFINITY)
                                        : std::bit_cast<float>((exponent + 112) << 23 | fraction << 13);
    return bits >> 15 ? -size : size;
}
