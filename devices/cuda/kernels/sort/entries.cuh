// What is sorted: an element's key together with its position. No two are equal, so any sort of
// them is stable. Keys are unsigned, and compare as the elements are to be ordered.
#pragma once

#include "../rows.cuh"

// For floats, and for integers that fit in 32 bits.
struct NarrowEntry {
  static constexpr u32 SIGN = 1u << 31;
  u64 bits;

  static INLINE NarrowEntry last() { return {~0ull}; }

  template <class Value>
  static INLINE NarrowEntry of(Value value, int position, bool is_descending) {
    u32 key = key_of(value);
    return {u64(is_descending ? ~key : key) << 32 | u32(position)};
  }

  // Calls `use` with a value of the type of `element`.
  template <class Use>
  static INLINE void with_element(Element element, Use use) {
    if (is_float(element)) with_type<float>(element, use);
    else if (element == Element::I32) use(int{});
    else use(i64{});
  }

  INLINE int position() const { return int(bits); }
  // The integer that an ascending entry was made of.
  INLINE int integer() const { return u32(bits >> 32) ^ SIGN; }
  INLINE bool operator<(NarrowEntry other) const { return bits < other.bits; }

 private:
  static INLINE u32 key_of(i64 value) { return u32(value) ^ SIGN; }
  static INLINE u32 key_of(float value) {
    u32 bits = value == 0.0f ? 0 : __float_as_uint(value);
    return value != value ? ~0u : bits & SIGN ? ~bits : bits | SIGN;
  }
};

// For `i64`.
struct alignas(16) WideEntry {
  u64 key, place;

  static INLINE WideEntry last() { return {~0ull, ~0ull}; }

  static INLINE WideEntry of(i64 value, int position, bool is_descending) {
    u64 key = u64(value) ^ 1ull << 63;
    return {is_descending ? ~key : key, u64(position)};
  }

  template <class Use>
  static INLINE void with_element(Element, Use use) {
    use(i64{});
  }

  INLINE int position() const { return place; }
  INLINE bool operator<(WideEntry other) const {
    return key == other.key ? place < other.place : key < other.key;
  }
};
