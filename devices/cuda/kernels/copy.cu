// Kernels that move elements: copies, casts, fills, selects, gathers and scatters. All but the
// cast keep every bit.

#include "rows.cuh"

KERNEL(copy, CopyCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    Row x = piece.row(call.x), y = piece.row(call.y);
    with_bits_type(call.y.element, [&](auto bits) {
      y.store_as(piece.span, x.load_as<decltype(bits)>(piece.span));
    });
  });
}

// A copy from column-major `x` to row-major `y`. A block passes one tile through shared memory, so
// that both the loads and the stores are coalesced.
KERNEL(transpose, TransposeCall, CHUNK_THREADS) {
  constexpr int TILE = TRANSPOSE_TILE, LINES_PER_PASS = CHUNK_THREADS / TILE;
  // The padding spreads a column over all the banks.
  __shared__ u32 tile[TILE][TILE + 1];
  u32 down = (call.rows + TILE - 1) / TILE, across = (call.space.width + TILE - 1) / TILE;
  i64 matrix = blockIdx.x / across / down;
  i64 first_row = i64(blockIdx.x / across % down) * TILE;
  i64 first_column = i64(blockIdx.x % across) * TILE;
  int rows = min(call.rows - first_row, i64(TILE));
  int columns = min(call.space.width - first_column, i64(TILE));
  int along = threadIdx.x % TILE, first_line = threadIdx.x / TILE;

  with_bits_type(call.y.operand.element, [&](auto bits) {
    using Bits = decltype(bits);
    if constexpr (sizeof(Bits) <= sizeof(u32)) {
      i64 x_step = call.x.operand.column_stride, y_step = call.y.row_stride;
      const Bits* x = Row(call.x.operand, call.space, matrix).first<Bits>() + first_row + along +
                      (first_column + first_line) * x_step;
      Bits loaded[TILE / LINES_PER_PASS] = {};
      UNROLLED for (int line = 0; line < TILE; line += LINES_PER_PASS) {
        if (along < rows && first_line + line < columns) loaded[line / LINES_PER_PASS] = *x;
        x += LINES_PER_PASS * x_step;
      }
      UNROLLED for (int line = 0; line < TILE; line += LINES_PER_PASS)
        tile[along][first_line + line] = loaded[line / LINES_PER_PASS];
      __syncthreads();
      Bits* y = Row(call.y.operand, call.space, matrix).first<Bits>() + first_column + along +
                (first_row + first_line) * y_step;
      UNROLLED for (int line = 0; line < TILE; line += LINES_PER_PASS) {
        if (along < columns && first_line + line < rows) *y = tile[first_line + line][along];
        y += LINES_PER_PASS * y_step;
      }
    }
  });
}

KERNEL(cast, CopyCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    Row x = piece.row(call.x), y = piece.row(call.y);
    with_value_type(call.x.element, [&](auto from) {
      auto values = x.load<decltype(from)>(piece.span);
      with_value_type(call.y.element,
                      [&](auto to) { y.store_converted<decltype(to)>(piece.span, values); });
    });
  });
}

KERNEL(fill, FillCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    Row y = piece.row(call.y);
    with_bits_type(call.y.element,
                   [&](auto bits) { y.store_as(piece.span, repeated(decltype(bits)(call.bits))); });
  });
}

KERNEL(arange, FillCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    Chunk<i64> numbers;
    FOR_EACH_IN_CHUNK (i) numbers[i] = piece.span.column + i;
    piece.store(call.y, numbers);
  });
}

KERNEL(select, SelectCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    Chunk<u8> condition = piece.row(call.condition).load_as<u8>(piece.span);
    Row if_true = piece.row(call.if_true), if_false = piece.row(call.if_false),
        y = piece.row(call.y);
    with_bits_type(call.y.element, [&](auto bits) {
      using Bits = decltype(bits);
      Chunk<Bits> chosen = if_true.load_as<Bits>(piece.span),
                  other = if_false.load_as<Bits>(piece.span);
      FOR_EACH_IN_CHUNK (i) chosen[i] = condition[i] ? chosen[i] : other[i];
      y.store_as(piece.span, chosen);
    });
  });
}

// The runtime has checked the indices, and the host has made each the same along its row.
KERNEL(indexed_copy, IndexedCopyCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    i64 index = piece.row(call.indices).load_one<i64>(0);
    Row x = piece.row(call.x).moved(index * call.x_step),
        y = piece.row(call.y).moved(index * call.y_step);
    with_bits_type(call.y.element, [&](auto bits) {
      y.store_as(piece.span, x.load_as<decltype(bits)>(piece.span));
    });
  });
}
