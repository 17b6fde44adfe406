#version 460
// Fills a tensor with one value, or a vector of integers with a count.

#include "include/prelude.glsl"

const uint Y = 0, OPERANDS = 1;
struct Options {
  // The bits of the first element.
  uint low;
  uint high;
  // What each column adds to them.
  uint step;
};
layout(constant_id = 0) const uint ELEMENT = 0;

#include "include/elementwise.glsl"

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  uvec4 low = options.low + (chunk.column + uvec4(0, 1, 2, 3)) * options.step;
  store_bits(Y, ELEMENT, row_offsets[Y], chunk, Bits(low, uvec4(options.high)));
}
