#version 460
// The tiled matrix product. A workgroup makes a 64 x 64 tile of the result, from slices of both
// factors, 16 deep, in shared memory. Each thread keeps 8 x 8 sums in registers, as four blocks of
// 4 x 4 that are half a tile apart, so that neighbouring threads read neighbouring vectors.

#include "include/prelude.glsl"

#include "include/epilogue.glsl"
#include "include/blocks.glsl"

layout(local_size_x = 64) in;

const uint TILE = 64, DEPTH = 16, HALF_TILE = TILE / 2;

// By factor and depth. The spare vector spreads the stores of neighbouring threads over the banks.
shared vec4 slices[2][DEPTH][TILE / 4 + 1];

// Each thread brings one block. A line is a row of `a`, or a column of `b`.
void load_slice(uint factor, uint element, bool has_depth_across, uint first_line, uint end_line,
                uint first_depth) {
  uint thread = gl_LocalInvocationID.x;
  uint depth = 4 * (has_depth_across ? thread % (DEPTH / 4) : thread / (TILE / 4));
  uint line = 4 * (has_depth_across ? thread / (DEPTH / 4) : thread % (TILE / 4));
  Chunk depths = chunk_at(first_depth + depth, options.end_depth);
  Chunk lines = chunk_at(first_line + line, end_line);
  Chunk down = has_depth_across ? lines : depths;
  Chunk across = has_depth_across ? depths : lines;

  uvec4 offsets =
      row_offsets[factor] + (down.column + uvec4(0, 1, 2, 3)) * operands[factor].row_stride;
  mat4 block = load_block(factor, element, offsets, down.count, across);
  if (has_depth_across) block = transpose(block);
  [[unroll]] for (uint step = 0; step < 4; step++)
    slices[factor][depth + step][line / 4] = block[step];
}

void main() {
  uint tiles_across = divide_up(width, TILE);
  uint tiles_down = divide_up(options.rows, TILE);
  uint first_column = group_number() % tiles_across * TILE;
  uint first_row = group_number() / tiles_across % tiles_down * TILE;
  seek_row(group_number() / tiles_across / tiles_down);
  uint own_row = gl_LocalInvocationID.x / 8 * 4;
  uint own_column = gl_LocalInvocationID.x % 8 * 4;

  mat4 sums[4] = {mat4(0), mat4(0), mat4(0), mat4(0)};
  for (uint first_depth = options.first_depth; first_depth < options.end_depth;
       first_depth += DEPTH) {
    load_slice(A, ELEMENT, options.a_has_depth_across, first_row, options.rows, first_depth);
    load_slice(B, B_ELEMENT, options.b_has_depth_across, first_column, width, first_depth);
    barrier();
    if (first_row + own_row < options.rows) {
      for (uint depth = 0; depth < DEPTH; depth++) {
        vec4 upper = slices[A][depth][own_row / 4];
        vec4 lower = slices[A][depth][(own_row + HALF_TILE) / 4];
        vec4 left = slices[B][depth][own_column / 4];
        vec4 right = slices[B][depth][(own_column + HALF_TILE) / 4];
        add_outer_product(sums[0], upper, left);
        add_outer_product(sums[1], upper, right);
        add_outer_product(sums[2], lower, left);
        add_outer_product(sums[3], lower, right);
      }
    }
    barrier();
  }

  // The epilogue is too long to unroll. It indexes a copy, so that the sums can stay in registers.
  vec4 results[16];
  [[unroll]] for (uint at = 0; at < 16; at++)
    results[at] = sums[at / 4][at % 4];
  [[dont_unroll]] for (uint at = 0; at < 16; at++) {
    uint row = first_row + at / 8 * HALF_TILE + own_row + at % 4;
    finish(row, first_column + at / 4 % 2 * HALF_TILE + own_column, results[at]);
  }
}
