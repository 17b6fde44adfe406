#version 460
// An activation, plain or gated.

#include "include/prelude.glsl"

const uint X = 0, UP = 1, Y = 2, OPERANDS = 3;
struct Options {
  uint none;
};
layout(constant_id = 0) const uint ELEMENT = 0;
layout(constant_id = 1) const uint ACTIVATION = 0;

#include "include/elementwise.glsl"
#include "include/activations.glsl"

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  vec4 y = activate(ACTIVATION, load_floats(X, ELEMENT, chunk));
  if (is_present(UP)) y *= load_floats(UP, ELEMENT, chunk);
  store_floats(Y, ELEMENT, chunk, y);
}
