// What both kinds of product share: their operands, and what becomes of a finished sum.

// The outer axes are the batch, and the width is that of `y`. `EARLIER` has the sums over the
// depths that other dispatches took.
const uint A = 0, B = 1, BIAS = 2, EARLIER = 3, Y = 4, OPERANDS = 5;
struct Options {
  uint rows;
  uint first_depth;
  uint end_depth;
  // Whether the factor's columns run along the depth, rather than its rows.
  bool a_has_depth_across;
  bool b_has_depth_across;
  uint activation;
};
layout(constant_id = 0) const uint ELEMENT = 0;
layout(constant_id = 1) const uint B_ELEMENT = 0;

#include "call.glsl"
#include "values.glsl"
#include "activations.glsl"

void finish(uint row, uint column, vec4 sums) {
  Chunk chunk = chunk_at(column, width);
  if (row >= options.rows || chunk.count == 0) return;
  if (is_present(EARLIER)) {
    sums +=
        load_floats(EARLIER, F32, row_offsets[EARLIER] + row * operands[EARLIER].row_stride, chunk);
  }
  vec4 y = activate(options.activation, sums + load_addend(BIAS, ELEMENT, chunk));
  store_own_or_f32(Y, ELEMENT, row_offsets[Y] + row * operands[Y].row_stride, chunk, y);
}
