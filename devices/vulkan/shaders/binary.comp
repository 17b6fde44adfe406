#version 460
// Arithmetic and comparisons on two tensors.

#include "include/prelude.glsl"

const uint A = 0, B = 1, Y = 2, OPERANDS = 3;
struct Options {
  uint none;
};
layout(constant_id = 0) const uint ELEMENT = 0;
layout(constant_id = 1) const uint FUNCTION = 0;

#include "include/elementwise.glsl"
#include "include/math.glsl"

const uint ADD = 0, SUB = 1, MUL = 2, DIV = 3, MAX = 4, MIN = 5, EQUAL = 6, LESS = 7,
           LESS_EQUAL = 8;

vec4 combine(vec4 a, vec4 b) {
  switch (FUNCTION) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return quotient(a, b);
    case MAX: return maximum(a, b);
    default: return minimum(a, b);
  }
}

i64vec4 combine(i64vec4 a, i64vec4 b) {
  switch (FUNCTION) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case MAX: return max(a, b);
    default: return min(a, b);
  }
}

#define COMPARE(a, b) \
  (FUNCTION == EQUAL ? equal(a, b) : FUNCTION == LESS ? lessThan(a, b) : lessThanEqual(a, b))

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  bool is_comparison = FUNCTION >= EQUAL;
  if (is_float(ELEMENT)) {
    vec4 a = load_floats(A, ELEMENT, chunk);
    vec4 b = load_floats(B, ELEMENT, chunk);
    if (is_comparison) store_integers(Y, BOOL, chunk, i64vec4(COMPARE(a, b)));
    else store_floats(Y, ELEMENT, chunk, combine(a, b));
  } else {
    i64vec4 a = load_integers(A, ELEMENT, chunk);
    i64vec4 b = load_integers(B, ELEMENT, chunk);
    if (is_comparison) store_integers(Y, BOOL, chunk, i64vec4(COMPARE(a, b)));
    else store_integers(Y, ELEMENT, chunk, combine(a, b));
  }
}
