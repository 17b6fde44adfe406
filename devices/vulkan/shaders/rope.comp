#version 460
// Rotary position embedding. The two members of each pair come as separate views.

#include "include/prelude.glsl"

const uint FIRST = 0, SECOND = 1, COS = 2, SIN = 3, Y_FIRST = 4, Y_SECOND = 5;
// It picks a row of the tables or of a cache, whichever has a row stride.
const uint INDICES = 6, OPERANDS = 7;
struct Options {
  uint none;
};
layout(constant_id = 0) const uint ELEMENT = 0;

#include "include/elementwise.glsl"

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  uint index = is_present(INDICES) ? load_index(INDICES, row_offsets[INDICES]) : 0;
  [[unroll]] for (uint operand = COS; operand <= Y_SECOND; operand++) {
    row_offsets[operand] += index * operands[operand].row_stride;
  }
  vec4 first = load_floats(FIRST, ELEMENT, chunk);
  vec4 second = load_floats(SECOND, ELEMENT, chunk);
  vec4 cosines = load_own_or_f32(COS, ELEMENT, row_offsets[COS], chunk);
  vec4 sines = load_own_or_f32(SIN, ELEMENT, row_offsets[SIN], chunk);
  store_floats(Y_FIRST, ELEMENT, chunk, first * cosines - second * sines);
  store_floats(Y_SECOND, ELEMENT, chunk, second * cosines + first * sines);
}
