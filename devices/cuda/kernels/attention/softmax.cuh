// The online softmax of one row, taken a tile of keys at a time. A "peak" is a running maximum.
#pragma once

#include "problem.cuh"

// The most that is subtracted from a mask, as in `hal`. Adding a larger mask rounds the scores
// away.
constexpr float MAX_MASK_SHIFT = 0x1p32f;

// The four lanes that share a row.
INLINE float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, 1));
  return fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, 2));
}

INLINE float row_sum(float x) {
  x += __shfl_xor_sync(WHOLE_WARP, x, 1);
  return x + __shfl_xor_sync(WHOLE_WARP, x, 2);
}

struct Softmax {
  // The mask's maximum so far, which is subtracted from it. Softmax ignores such a shift, and
  // without it a mask near 65504 would round the scores to 1/256.
  float shift = -MAX_MASK_SHIFT;
  // The largest score so far, and the sum of the weights relative to it.
  float peak = -infinity(), sum = 0.0f;

  INLINE void raise_shift(float mask_peak) {
    float raised = fminf(fmaxf(shift, mask_peak), MAX_MASK_SHIFT);
    peak += shift - raised;
    shift = raised;
  }

  // Returns what earlier weights must be multiplied by.
  INLINE float raise_peak(float score, float rate) {
    float earlier = peak;
    peak = fmaxf(peak, score);
    float fading = weight_of(earlier, rate);
    sum *= fading;
    return fading;
  }

  // While every key so far is masked, this avoids -inf minus -inf.
  INLINE float finite_peak() const { return fmaxf(peak, LOWEST_FLOAT); }

  // Subtracting before multiplying keeps a huge score from overflowing.
  INLINE float weight_of(float score, float rate) const {
    return fast_exp2((score - finite_peak()) * rate);
  }

  // What the sums of the values are multiplied by in the end. It is 0 for a fully masked row.
  INLINE float share(const Dropping& dropping) const {
    float whole = sum * dropping.kept_share;
    return whole == 0.0f ? 0.0f : 1.0f / whole;
  }
};

// Weights are 2 to the power of this times a score. Staged scores have been scaled already.
INLINE float rate_of(const AttentionCall& call) {
  return LOG2_E * (call.is_staged ? 1.0f : call.scale);
}

// One split's part of a row.
struct Partial {
  float* sums;
  float4* state;

  INLINE Partial(const AttentionCall& call, Query query, int split) {
    sums = global<float>(call.partials) +
           (query.number(call.sizes) * call.sizes.splits + split) * call.partial_width;
    state = reinterpret_cast<float4*>(sums + call.partial_width - PARTIAL_TAIL);
  }

  INLINE void save(const Softmax& softmax) const {
    *state = make_float4(softmax.shift, softmax.peak, softmax.sum, 0.0f);
  }
  INLINE Softmax softmax() const { return {state->x, state->y, state->z}; }
};
