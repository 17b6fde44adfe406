// A row that a block holds in registers, so that it is read from memory only once.
#pragma once

#include "rows.cuh"

// The block's row of operands that are ND, have `Vector` access and one stride between rows, and
// end in a whole chunk. So little is done with each value that finding it must be this cheap.
template <class T>
struct AlignedRow {
  static constexpr bool HAS_WHOLE_CHUNKS = true;
  using Loaded = Packed<T>;
  T* first;

  INLINE AlignedRow(const Operand& operand, const Space&)
      : first(global<T>(operand.address) + blockIdx.x * operand.row_strides[0]) {}
  INLINE Loaded load(Span span) const { return Packed<T>::load(first + span.column); }
  INLINE void store(Span span, const Chunk<float>& chunk) const {
    Packed<T>::store(first + span.column, chunk.narrowed<T>());
  }
  static INLINE Chunk<float> widened(const Loaded& loaded) { return loaded.unpacked().widened(); }
};

// The block's row of any operand.
struct AnyRow {
  static constexpr bool HAS_WHOLE_CHUNKS = false;
  using Loaded = Chunk<float>;
  Row row;

  INLINE AnyRow(const Operand& operand, const Space& space) : row(operand, space, blockIdx.x) {}
  INLINE Loaded load(Span span) const { return row.load<float>(span); }
  INLINE void store(Span span, const Chunk<float>& chunk) const { row.store(span, chunk); }
  static INLINE Chunk<float> widened(const Loaded& loaded) { return loaded; }
};

// A thread's `CHUNKS` chunks of the row.
template <class BlockRow, int CHUNKS>
struct HeldRow {
  using Loaded = typename BlockRow::Loaded[CHUNKS];

  const Space& space;
  Chunk<float> values[CHUNKS];

  template <class Use>
  INLINE void for_each_chunk(Use use) const {
    UNROLLED for (int n = 0; n < CHUNKS; n++) {
      int column = (n * blockDim.x + threadIdx.x) * CHUNK;
      if (column < int(space.width)) use(n, Span(column, space.width));
    }
  }

  // Only those within the row.
  template <class Use>
  INLINE void for_each_value(Use use) const {
    for_each_chunk([&](int n, Span span) {
      FOR_EACH_IN_CHUNK (i)
        if (BlockRow::HAS_WHOLE_CHUNKS || i < span.count) use(values[n][i]);
    });
  }

  template <class Function>
  INLINE void map(Function function) {
    UNROLLED for (Chunk<float>& chunk : values)
      chunk = chunk.map(function);
  }

  // Loads are separate from their uses, so that several loads can be in flight together.
  INLINE void load_if_present(const Operand& operand, Loaded& loaded) const {
    if (operand.address == 0) return;
    BlockRow row(operand, space);
    for_each_chunk([&](int n, Span span) { loaded[n] = row.load(span); });
  }

  INLINE void assign(const Loaded& loaded) {
    UNROLLED for (int n = 0; n < CHUNKS; n++)
      values[n] = BlockRow::widened(loaded[n]);
  }

  template <class Combine>
  INLINE void combine(const Loaded& loaded, Combine combine) {
    UNROLLED for (int n = 0; n < CHUNKS; n++) {
      Chunk<float> other = BlockRow::widened(loaded[n]);
      FOR_EACH_IN_CHUNK (i) values[n][i] = combine(values[n][i], other[i]);
    }
  }

  template <class Combine>
  INLINE void combine_if_present(const Operand& operand, Combine function) {
    Loaded loaded = {};
    load_if_present(operand, loaded);
    if (operand.address != 0) combine(loaded, function);
  }

  INLINE void store_if_present(const Operand& operand) const {
    if (operand.address == 0) return;
    BlockRow row(operand, space);
    for_each_chunk([&](int n, Span span) { row.store(span, values[n]); });
  }
};
