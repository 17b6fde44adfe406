#version 460
// Chooses each element from one of two tensors.

#include "include/prelude.glsl"

const uint CONDITION = 0, IF_TRUE = 1, IF_FALSE = 2, Y = 3, OPERANDS = 4;
struct Options {
  uint none;
};
layout(constant_id = 0) const uint ELEMENT = 0;

#include "include/elementwise.glsl"

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  bvec4 condition = bvec4(load_bits(CONDITION, BOOL, row_offsets[CONDITION], chunk).low);
  Bits if_true = load_bits(IF_TRUE, ELEMENT, row_offsets[IF_TRUE], chunk);
  Bits if_false = load_bits(IF_FALSE, ELEMENT, row_offsets[IF_FALSE], chunk);
  Bits chosen =
      Bits(mix(if_false.low, if_true.low, condition), mix(if_false.high, if_true.high, condition));
  store_bits(Y, ELEMENT, row_offsets[Y], chunk, chosen);
}
