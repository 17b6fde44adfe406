#version 460
// The product of a few rows with a float or quantised weight, which is bound by reading the weight.
//
// A team of threads streams four rows of the weight, and uses each value for up to four rows of
// `a`. A row's sums are made in the same order whichever rows are beside it, so it gets the bits
// that it would get alone.

#include "include/prelude.glsl"

#include "include/epilogue.glsl"

layout(local_size_x = 64) in;

const uint TEAM = 32, TEAMS = gl_WorkGroupSize.x / TEAM, ROWS = 4;

shared vec4 partial_sums[ROWS][gl_WorkGroupSize.x];

// Eight neighbours, which are 16 bytes of a 16-bit type, and share their scale in any scheme.
mat2x4 load_eight(uint factor, uint element, uint row, uint depth) {
  uint offset = row_offsets[factor] + row * operands[factor].row_stride;
  if (is_quantized(element)) {
    QuantizedRun run = run_at(factor, element, offset + depth);
    return mat2x4(decode(element, run, offset + depth), decode(element, run, offset + depth + 4));
  }
  return mat2x4(load_floats(factor, element, offset, chunk_at(depth, options.end_depth)),
                load_floats(factor, element, offset, chunk_at(depth + 4, options.end_depth)));
}

float dot_of_eight(mat2x4 a, mat2x4 b) {
  precise vec4 products = fma(a[1], b[1], a[0] * b[0]);
  precise float sum = (products.x + products.y) + (products.z + products.w);
  return sum;
}

void main() {
  // Workgroups that read the same weights run together, and share them in the cache.
  uint groups_down = divide_up(options.rows, ROWS);
  uint groups_across = divide_up(width, 4 * TEAMS);
  uint first_row = group_number() % groups_down * ROWS;
  uint thread = gl_LocalInvocationID.x;
  uint member = thread % TEAM;
  uint first_column = (group_number() / groups_down % groups_across * TEAMS + thread / TEAM) * 4;
  seek_row(group_number() / groups_down / groups_across);

  mat4 sums = mat4(0);
  for (uint depth = member * 8; depth < options.end_depth; depth += TEAM * 8) {
    mat2x4 weights[4];
    [[unroll]] for (uint column = 0; column < 4; column++) {
      weights[column] = load_eight(B, B_ELEMENT, min(first_column + column, width - 1), depth);
    }
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
      if (first_row + row >= options.rows) continue;
      mat2x4 x = load_eight(A, ELEMENT, first_row + row, depth);
      [[unroll]] for (uint column = 0; column < 4; column++)
        sums[row][column] += dot_of_eight(x, weights[column]);
    }
  }

  [[unroll]] for (uint row = 0; row < ROWS; row++)
    partial_sums[row][thread] = sums[row];
  barrier();
  if (member < ROWS) {
    vec4 total = vec4(0);
    for (uint other = 0; other < TEAM; other++)
      total += partial_sums[member][thread - member + other];
    finish(first_row + member, first_column, total);
  }
}
