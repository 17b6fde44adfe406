// Block-wide reductions, of one value from each thread.
#pragma once

#include "elements.cuh"

// The most threads that work on one row. Blocks are whole warps.
constexpr int MAX_ROW_THREADS = 512;

template <class T>
INLINE T exchanged(T value, int lane_mask) {
  u32 words[sizeof(T) / sizeof(u32)];
  memcpy(words, &value, sizeof value);
  UNROLLED for (u32& word : words)
    word = __shfl_xor_sync(WHOLE_WARP, word, lane_mask);
  memcpy(&value, words, sizeof value);
  return value;
}

// Every thread must call it, and all get the same result if `combine` is commutative.
template <class T, class Combine>
INLINE T across_block(T value, Combine combine) {
  UNROLLED for (int lane_mask = WARP / 2; lane_mask > 0; lane_mask /= 2)
    value = combine(value, exchanged(value, lane_mask));
  if (blockDim.x == WARP) return value;

  __shared__ T of_warp[MAX_ROW_THREADS / WARP];
  // An earlier call may still be reading.
  __syncthreads();
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  ROLLED for (int warp = 1; warp < blockDim.x / WARP; warp++)
    value = combine(value, of_warp[warp]);
  return value;
}

// It ignores NaN.
struct Max {
  INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Add {
  INLINE float operator()(float a, float b) const { return a + b; }
  INLINE float2 operator()(float2 a, float2 b) const { return make_float2(a.x + b.x, a.y + b.y); }
  INLINE i64 operator()(i64 a, i64 b) const { return u64(a) + u64(b); }
};
