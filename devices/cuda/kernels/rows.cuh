// Reads and writes operands of any type and layout, a chunk of a row at a time.
//
// Every choice made here depends on the operand alone or on the end of a row, so warps stay
// together. All offsets are 64-bit.
#pragma once

#include "elements.cuh"

#define FOR_EACH_IN_CHUNK(i) UNROLLED for (int i = 0; i < CHUNK; i++)

// The threads in a block of every kernel that calls `for_each_chunk`.
constexpr int CHUNK_THREADS = 256;

template <class T>
struct Chunk {
  T elements[CHUNK];

  INLINE T& operator[](int i) { return elements[i]; }
  INLINE const T& operator[](int i) const { return elements[i]; }

  template <class Function>
  INLINE auto map(Function function) const {
    Chunk<decltype(function(elements[0]))> mapped;
    FOR_EACH_IN_CHUNK (i) mapped[i] = function(elements[i]);
    return mapped;
  }

  INLINE auto widened() const {
    return map([](T x) { return widen(x); });
  }

  template <class To>
  INLINE Chunk<To> narrowed() const {
    return map([](T x) { return narrow<To>(x); });
  }
};

template <class T>
INLINE Chunk<T> repeated(T value) {
  Chunk<T> chunk;
  FOR_EACH_IN_CHUNK (i) chunk[i] = value;
  return chunk;
}

// `count` columns from `column`, which is a multiple of CHUNK. There may be none.
struct Span {
  i64 column;
  int count;

  INLINE Span(i64 column, i64 width)
      : column(column), count(max(min(width - column, i64(CHUNK)), i64(0))) {}
};

template <class T>
struct VectorOf {
  using Type = uint4;
};

template <>
struct VectorOf<u8> {
  using Type = uint2;
};

// The compiler may split a plain assignment into stores of four bytes.
INLINE void store_vector(uint4* destination, uint4 value) {
  asm volatile(
      "st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(destination)),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
      : "memory");
}
INLINE void store_vector(uint2* destination, uint2 value) { *destination = value; }

// A chunk as it lies in memory that is aligned for vectors. Nothing waits for a load of one until
// it is unpacked.
template <class T>
struct Packed {
  typename VectorOf<T>::Type vectors[sizeof(Chunk<T>) / sizeof(typename VectorOf<T>::Type)];

  static INLINE Packed load(const T* source) { return *reinterpret_cast<const Packed*>(source); }

  static INLINE void store(T* destination, const Chunk<T>& chunk) {
    Packed packed;
    memcpy(&packed, &chunk, sizeof chunk);
    auto* vector = reinterpret_cast<Packed*>(destination)->vectors;
    UNROLLED for (auto value : packed.vectors)
      store_vector(vector++, value);
  }

  INLINE Chunk<T> unpacked() const {
    Chunk<T> chunk;
    memcpy(&chunk, this, sizeof chunk);
    return chunk;
  }
};

template <class T>
INLINE T* global(u64 address) {
  T* pointer = reinterpret_cast<T*>(address);
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

class Row {
 public:
  // The row that starts `start` elements into the operand.
  INLINE Row(const Operand& operand, i64 start = 0) : operand(operand), start(start) {}

  // Row number `row` of `space`.
  INLINE Row(const Operand& operand, const Space& space, i64 row) : Row(operand) {
    ROLLED for (int axis = space.rank - 1; axis > 0; axis--) {
      i64 outer = u64(row) / space.sizes[axis];
      start += (row - outer * space.sizes[axis].value) * operand.row_strides[axis];
      row = outer;
    }
    start += row * operand.row_strides[0];
  }

  INLINE Row moved(i64 elements) const { return Row(operand, start + elements); }

  template <class T>
  INLINE T* at(i64 column) const {
    i64 strip = column >> operand.strip_shift, within = column - (strip << operand.strip_shift);
    return global<T>(operand.address) + start + strip * operand.strip_stride +
           within * operand.column_stride;
  }

  // Column 0, which takes no arithmetic to find.
  template <class T>
  INLINE T* first() const {
    return global<T>(operand.address) + start;
  }

  // The elements as they are stored, with zeros beyond the span.
  template <class T>
  INLINE Chunk<T> load_as(Span span) const {
    if (span.count == CHUNK && operand.access == Access::Vector)
      return Packed<T>::load(at<T>(span.column)).unpacked();
    if (span.count == CHUNK && operand.access == Access::Repeated) return repeated(*at<T>(0));
    Chunk<T> chunk = repeated(T{});
    for_each_element<T>(span, [&](int i, const T* element) { chunk[i] = *element; });
    return chunk;
  }

  template <class T>
  INLINE void store_as(Span span, const Chunk<T>& chunk) const {
    if (span.count == CHUNK && operand.access == Access::Vector)
      Packed<T>::store(at<T>(span.column), chunk);
    else for_each_element<T>(span, [&](int i, T* element) { *element = chunk[i]; });
  }

  // The elements widened to `Value`, which is `float` for floats and otherwise `i64`.
  template <class Value>
  INLINE Chunk<Value> load(Span span) const {
    Chunk<Value> chunk;
    with_type<Value>(operand.element,
                     [&](auto type) { chunk = load_as<decltype(type)>(span).widened(); });
    return chunk;
  }

  template <class Value>
  INLINE Value load_one(i64 column) const {
    Value value;
    with_type<Value>(operand.element,
                     [&](auto type) { value = widen(*at<decltype(type)>(column)); });
    return value;
  }

  // Narrows to the operand's type, which is one of those that widen to `Kind`.
  template <class Kind, class Value>
  INLINE void store_converted(Span span, const Chunk<Value>& chunk) const {
    with_type<Kind>(operand.element,
                    [&](auto type) { store_as(span, chunk.template narrowed<decltype(type)>()); });
  }

  template <class Value>
  INLINE void store(Span span, const Chunk<Value>& chunk) const {
    store_converted<Value>(span, chunk);
  }

  template <class Value>
  INLINE void store_one(i64 column, Value value) const {
    with_type<Value>(operand.element, [&](auto type) {
      *at<decltype(type)>(column) = narrow<decltype(type)>(value);
    });
  }

 private:
  template <class T, class Use>
  INLINE void for_each_element(Span span, Use use) const {
    // A chunk lies within one NZ strip, unless its elements take 8 bytes.
    T* element = at<T>(span.column);
    FOR_EACH_IN_CHUNK (i) {
      if (sizeof(T) == 8 && i == CHUNK / 2) element = at<T>(span.column + i);
      if (i < span.count) use(i, element);
      element += operand.column_stride;
    }
  }

  const Operand& operand;
  i64 start;
};

// One thread's piece of a space.
struct Piece {
  const Space& space;
  i64 row_number;
  Span span;

  // Chunks are numbered in row-major order.
  static INLINE Piece numbered(const Space& space, u64 number) {
    u64 row = number / space.chunks_per_row;
    return {space, i64(row),
            Span((number - row * space.chunks_per_row.value) * CHUNK, space.width)};
  }

  INLINE Row row(const Operand& operand) const { return Row(operand, space, row_number); }
  template <class T>
  INLINE T* aligned_in(const Operand& operand) const {
    return row(operand).first<T>() + span.column;
  }
  template <class Value>
  INLINE Chunk<Value> load(const Operand& operand) const {
    return row(operand).load<Value>(span);
  }
  template <class Value>
  INLINE void store(const Operand& operand, const Chunk<Value>& chunk) const {
    row(operand).store(span, chunk);
  }
};

// Shares the chunks of `space` among a grid of any size.
template <class Use>
INLINE void for_each_chunk(const Space& space, Use use) {
  u64 end = space.rows * space.chunks_per_row.value, step = u64(gridDim.x) * blockDim.x;
  for (u64 number = u64(blockIdx.x) * blockDim.x + threadIdx.x; number < end; number += step)
    use(Piece::numbered(space, number));
}
