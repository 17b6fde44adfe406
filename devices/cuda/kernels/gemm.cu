// The matrix product for what cuBLASLt cannot do, or for when it is absent: any type and layout, in
// plain f32.

#include "activation.cuh"

// A block makes a TILE x TILE piece of the result, and a thread ROWS of its rows by one chunk.
constexpr int TILE = 64, DEPTH = 16, ROWS = 4, THREADS = TILE / ROWS * (TILE / CHUNK);

// DEPTH steps of TILE lines. The padding keeps a transposing store off one bank.
struct alignas(16) Panel {
  float values[DEPTH][TILE + 4];

  // A line is a row of the matrix if `is_by_row`, and otherwise a column. Neighbouring threads
  // read along a row either way.
  INLINE void fill(Row matrix, i64 row_stride, bool is_by_row, i64 first_line, i64 lines,
                   i64 first_step, i64 steps) {
    ROLLED for (int chunk = threadIdx.x; chunk < TILE * DEPTH / CHUNK; chunk += THREADS) {
      int per_row = (is_by_row ? DEPTH : TILE) / CHUNK, row = chunk / per_row,
          column = chunk % per_row * CHUNK;
      i64 first_row = is_by_row ? first_line : first_step, rows = is_by_row ? lines : steps;
      i64 first_column = is_by_row ? first_step : first_line, columns = is_by_row ? steps : lines;
      Span span(first_column + column, first_row + row < rows ? columns : 0);
      Chunk<float> loaded = matrix.moved((first_row + row) * row_stride).load<float>(span);
      FOR_EACH_IN_CHUNK (i)
        (is_by_row ? values[column + i][row] : values[row][column + i]) = loaded[i];
    }
  }

  template <int COUNT>
  INLINE void read(int step, int line, float (&into)[COUNT]) const {
    UNROLLED for (int i = 0; i < COUNT; i += 4) {
      float4 four = *reinterpret_cast<const float4*>(&values[step][line + i]);
      into[i] = four.x, into[i + 1] = four.y, into[i + 2] = four.z, into[i + 3] = four.w;
    }
  }
};

INLINE void multiply_tile(const GemmCall& call, i64 product, i64 first_row, i64 first_column) {
  __shared__ Panel left, right;
  Row a(call.a.operand, call.space, product), b(call.b.operand, call.space, product);
  int row = threadIdx.x / (TILE / CHUNK) * ROWS, column = threadIdx.x % (TILE / CHUNK) * CHUNK;
  bool has_work = first_row + row < call.rows;

  Chunk<float> sums[ROWS] = {};
  for (i64 first_step = 0; first_step < call.depth; first_step += DEPTH) {
    __syncthreads();
    left.fill(a, call.a.row_stride, true, first_row, call.rows, first_step, call.depth);
    right.fill(b, call.b.row_stride, call.is_b_transposed, first_column, call.space.width,
               first_step, call.depth);
    __syncthreads();
    if (!has_work) continue;
    _Pragma("unroll 4") for (int step = 0; step < DEPTH; step++) {
      float from_a[ROWS], from_b[CHUNK];
      left.read(step, row, from_a);
      right.read(step, column, from_b);
      UNROLLED for (int r = 0; r < ROWS; r++)
        FOR_EACH_IN_CHUNK (i) sums[r][i] += from_a[r] * from_b[i];
    }
  }

  Span span(first_column + column, call.space.width);
  Chunk<float> bias = call.bias.address ? Row(call.bias).load<float>(span) : repeated(0.0f);
  Row y(call.y.operand, call.space, product);
  // Passing the rows down keeps them in registers, with one copy of the activation's code.
  ROLLED for (i64 r = first_row + row; r < min(first_row + row + ROWS, call.rows); r++) {
    FOR_EACH_IN_CHUNK (i) sums[0][i] += bias[i];
    y.moved(r * call.y.row_stride).store(span, activated(call.function, sums[0]));
    UNROLLED for (int next = 1; next < ROWS; next++)
      sums[next - 1] = sums[next];
  }
}

KERNEL(gemm, GemmCall, THREADS) {
  u64 down = (call.rows + TILE - 1) / TILE, across = (call.space.width + TILE - 1) / TILE;
  for (u64 tile = blockIdx.x; tile < call.space.rows * down * across; tile += gridDim.x) {
    multiply_tile(call, tile / across / down, tile / across % down * TILE, tile % across * TILE);
  }
}
