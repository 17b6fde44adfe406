// Activation functions. Both GELUs avoid `1 + erf` and `1 + tanh`, which cancel below zero.
//
// At memory's full speed there is time for under thirty instructions on each 16-bit value, which
// the library's `erfcf`, or its `expf` with a division, would exceed.
#pragma once

#include "rows.cuh"

INLINE float times_sigmoid(float x, float z) {
  return x * fast_reciprocal(1.0f + fast_exp2(-LOG2_E * z));
}

INLINE float gelu(float x) {
  // The CPU's fit of erfc(z) * exp(z^2) / t in t = 1 / (1 + 0.4 z), highest power first.
  constexpr float FIT[] = {0.042133074f, -0.14452042f, 0.092486046f, 0.078477584f, 0.08612751f,
                           0.19076546f,  0.20253582f,  0.22635585f,  0.22563913f};
  constexpr float SQRT_HALF = 0.70710678f;
  float t = fast_reciprocal(1.0f + 0.4f * SQRT_HALF * fabsf(x)), half_fit = 0.5f * FIT[0];
  UNROLLED for (int i = 1; i < sizeof FIT / sizeof(float); i++)
    half_fit = half_fit * t + 0.5f * FIT[i];
  float tail = half_fit * t * fast_exp2(-0.5f * LOG2_E * x * x);
  return x * (x < 0.0f ? tail : 1.0f - tail);
}

INLINE Chunk<float> activated(ActivationFunction function, const Chunk<float>& chunk) {
  constexpr float SQRT_8_OVER_PI = 1.59576912f;
  switch (function) {
    case ActivationFunction::Relu: return chunk.map([](float x) { return x < 0.0f ? 0.0f : x; });
    case ActivationFunction::Gelu: return chunk.map([](float x) { return gelu(x); });
    case ActivationFunction::GeluTanh:
      return chunk.map([](float x) {
        return times_sigmoid(x, SQRT_8_OVER_PI * x * (1.0f + 0.044715f * x * x));
      });
    case ActivationFunction::Silu: return chunk.map([](float x) { return times_sigmoid(x, x); });
    case ActivationFunction::Tanh: return chunk.map([](float x) { return tanhf(x); });
    default: return chunk;
  }
}
