// Kernels that move elements: copies, casts, fills, choices, gathers and scatters. All but the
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
