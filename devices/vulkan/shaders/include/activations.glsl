// Activation functions. Both GELUs avoid `1 + erf` and `1 + tanh`, which cancel below zero.

#include "math.glsl"

const uint NO_ACTIVATION = 0, RELU = 1, GELU = 2, GELU_TANH = 3, SILU = 4, TANH = 5;

vec4 sigmoid(vec4 x) {
  vec4 decay = exponential(-abs(x));
  return where_less(x, 0.0, decay, vec4(1)) / (1.0 + decay);
}

vec4 activate(uint activation, vec4 x) {
  const float SQRT_8_OVER_PI = 1.59576912;
  switch (activation) {
    case RELU: return where_less(x, 0.0, vec4(0), x);
    case GELU: return 0.5 * x * erfc(-SQRT_HALF * x);
    case GELU_TANH: return x * sigmoid(SQRT_8_OVER_PI * x * (1.0 + 0.044715 * x * x));
    case SILU: return x * sigmoid(x);
    case TANH: return hyperbolic_tangent(x);
    default: return x;
  }
}
