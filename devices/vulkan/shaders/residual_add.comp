#version 460
// The residual add. A thread reads its chunk before it writes it, so this works in place.

#include "include/prelude.glsl"

const uint HIDDEN = 0, WHOLE = 1, RESIDUAL = 2, SHARED = 3, ATTN_BIAS = 4, FINAL_BIAS = 5, Y = 6,
           OPERANDS = 7;
struct Options {
  float ranks;
};
layout(constant_id = 0) const uint ELEMENT = 0;

#include "include/elementwise.glsl"

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  precise vec4 undivided = load_floats(HIDDEN, ELEMENT, chunk) + load_addend(WHOLE, ELEMENT, chunk);
  precise vec4 divided =
      load_floats(RESIDUAL, ELEMENT, chunk) + load_addend(SHARED, ELEMENT, chunk) +
      load_addend(ATTN_BIAS, ELEMENT, chunk) + load_addend(FINAL_BIAS, ELEMENT, chunk);
  store_floats(Y, ELEMENT, chunk, undivided + divided / options.ranks);
}
