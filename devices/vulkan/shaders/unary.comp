#version 460
// Functions of one float.

#include "include/prelude.glsl"

const uint X = 0, Y = 1, OPERANDS = 2;
struct Options {
  uint none;
};
layout(constant_id = 0) const uint ELEMENT = 0;
layout(constant_id = 1) const uint FUNCTION = 0;

#include "include/elementwise.glsl"
#include "include/math.glsl"
#include "include/sine.glsl"

const uint NEG = 0, ABS = 1, SQRT = 2, EXP = 3, LOG = 4, SIN = 5, COS = 6, TANH = 7, ERF = 8,
           ERFC = 9;

vec4 apply(vec4 x) {
  switch (FUNCTION) {
    case NEG: return uintBitsToFloat(floatBitsToUint(x) ^ SIGN_BIT);
    case ABS: return uintBitsToFloat(floatBitsToUint(x) & ~SIGN_BIT);
    // Vulkan leaves the root of a negative number undefined.
    case SQRT: return where_less(x, 0.0, vec4(NAN), sqrt(x));
    case EXP: return exponential(x);
    case LOG: return logarithm(x);
    case SIN: return sine(x);
    case COS: return cosine(x);
    case TANH: return hyperbolic_tangent(x);
    case ERF: return erf(x);
    default: return erfc(x);
  }
}

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  store_floats(Y, ELEMENT, chunk, apply(load_floats(X, ELEMENT, chunk)));
}
