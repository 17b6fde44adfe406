// Arithmetic and comparisons on two chunks.
#pragma once

#include "rows.cuh"

template <class Value>
struct Pairs {
  Chunk<Value> a, b;

  template <class Function>
  INLINE auto map(Function function) const {
    Chunk<decltype(function(a[0], b[0]))> mapped;
    FOR_EACH_IN_CHUNK (i) mapped[i] = function(a[i], b[i]);
    return mapped;
  }
};

// Only unsigned arithmetic is sure to wrap.
INLINE u64 wrapping(i64 x) { return x; }
INLINE float wrapping(float x) { return x; }

template <class V>
INLINE Chunk<V> combine(BinaryFunction function, const Pairs<V>& pairs) {
  switch (function) {
    case BinaryFunction::Add:
      return pairs.map([](V a, V b) { return V(wrapping(a) + wrapping(b)); });
    case BinaryFunction::Sub:
      return pairs.map([](V a, V b) { return V(wrapping(a) - wrapping(b)); });
    case BinaryFunction::Mul:
      return pairs.map([](V a, V b) { return V(wrapping(a) * wrapping(b)); });
    // A NaN in `a` loses no comparison, so it stays too.
    case BinaryFunction::Max: return pairs.map([](V a, V b) { return b > a || b != b ? b : a; });
    case BinaryFunction::Min: return pairs.map([](V a, V b) { return b < a || b != b ? b : a; });
    default:
      if constexpr (is_same<V, float>) return pairs.map([](V a, V b) { return a / b; });
      else __builtin_unreachable();
  }
}

template <class V>
INLINE Chunk<u8> compare(BinaryFunction function, const Pairs<V>& pairs) {
  switch (function) {
    case BinaryFunction::Equal: return pairs.map([](V a, V b) { return u8(a == b); });
    case BinaryFunction::Less: return pairs.map([](V a, V b) { return u8(a < b); });
    default: return pairs.map([](V a, V b) { return u8(a <= b); });
  }
}
