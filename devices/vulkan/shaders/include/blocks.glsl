// Four chunks from four rows: what one thread brings to a tile in shared memory.

// Column `i` of the result is the chunk of row `i`. Rows from `count` on are zero, and not read.
mat4 load_block(uint operand, uint element, uvec4 row_offsets, uint count, Chunk chunk) {
  mat4 block;
  [[unroll]] for (uint row = 0; row < 4; row++) {
    block[row] = load_floats(operand, element, row_offsets[row],
                             Chunk(chunk.column, row < count ? chunk.count : 0));
  }
  return block;
}

// Adds `down[i] * across` to column `i`.
void add_outer_product(inout mat4 sums, vec4 down, vec4 across) {
  [[unroll]] for (uint row = 0; row < 4; row++)
    sums[row] = fma(vec4(down[row]), across, sums[row]);
}
