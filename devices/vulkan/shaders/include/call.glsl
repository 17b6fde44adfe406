// The parameters of a dispatch, as `src/parameters.rs` writes them.
//
// A dispatch covers a space of rows and columns. Up to eight outer axes number its rows, and each
// operand has its own stride along each. Before including this, a shader numbers its operands, and
// defines `OPERANDS` and `struct Options`.

const uint F32 = 0, F16 = 1, BF16 = 2, I32 = 3, I64 = 4, BOOL = 5;
const uint Q8_0 = 6, Q4_0 = 7, Q4_1 = 8, Q5_0 = 9, Q5_1 = 10, Q4_K = 11, Q5_K = 12, Q6_K = 13;

// Strides count elements.
struct Operand {
  // Zero if the operand is absent.
  uint64_t address;
  uint element;
  // Whether each whole chunk is contiguous, and aligned to its size.
  bool is_wide;
  uint column_stride;
  // NZ cuts the columns into strips of `1 << strip_shift`. ND has one strip.
  uint strip_shift;
  uint strip_stride;
  // Along the axis that the shader steps through itself, or that an index picks from.
  uint row_stride;
  uint outer_strides[8];
};

layout(std430, binding = 0) uniform Call {
  Operand operands[10];
  uint outer_sizes[8];
  uint outer_rank;
  uint row_count;
  uint width;
  uint padding;
  Options options;
};

// A long step is cut into several dispatches.
layout(push_constant) uniform Dispatch { uint first_group; };

uint group_number() { return first_group + gl_WorkGroupID.x; }

uint divide_up(uint count, uint size) { return (count + size - 1) / size; }

bool is_present(uint operand) { return operands[operand].address != 0; }

// Where this thread's row begins in each operand.
uint row_offsets[OPERANDS];

void seek_row(uint row) {
  [[unroll]] for (uint operand = 0; operand < OPERANDS; operand++)
    row_offsets[operand] = 0;
  for (uint axis = outer_rank; axis-- > 0;) {
    uint index = row % outer_sizes[axis];
    row /= outer_sizes[axis];
    [[unroll]] for (uint operand = 0; operand < OPERANDS; operand++) {
      row_offsets[operand] += index * operands[operand].outer_strides[axis];
    }
  }
}

uint column_offset(uint operand, uint column) {
  uint strip = column >> operands[operand].strip_shift;
  uint within_strip = column - (strip << operands[operand].strip_shift);
  return strip * operands[operand].strip_stride + within_strip * operands[operand].column_stride;
}

// Up to four neighbouring columns, from a multiple of four, so that they lie in one strip.
struct Chunk {
  uint column;
  uint count;
};

// It is empty if `column` is not before `end`.
Chunk chunk_at(uint column, uint end) { return Chunk(column, min(end - min(column, end), 4)); }

bvec4 filled_lanes(Chunk chunk) { return lessThan(uvec4(0, 1, 2, 3), uvec4(chunk.count)); }
