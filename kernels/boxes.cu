// Scores the stored boxes against a query's names. Blocks are WARP_SIZE x BLOCK_WARPS threads, with one warp for each
// box. `terms` holds each box's logit shift and scale.

extern "C" __global__ void score_boxes(int width, int box_count, int name_count, const half_bits* __restrict__ boxes,
                                       const float* __restrict__ terms, const half_bits* __restrict__ names,
                                       const float* __restrict__ offsets, float* __restrict__ out) {
    // A warp past the end repeats the last box, and writes nothing.
    const int warp_index = blockIdx.x * BLOCK_WARPS + threadIdx.y;
    const int box = min(warp_index, box_count - 1);
    float best = LOWEST;
    for (int name = 0; name < name_count; ++name) {
        float sum = 0.0f;
        for (int c = threadIdx.x; c < width; c += WARP_SIZE) {
            sum += half_to_float(boxes[box * width + c]) * half_to_float(names[name * width + c]);
        }
        best = fmaxf(best, (warp_sum(sum) + terms[2 * box]) * terms[2 * box + 1] + offsets[name]);
    }
    if (warp_index < box_count && threadIdx.x == 0) out[box] = best;
}
