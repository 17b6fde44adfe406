// Element types, and the conversions between them. Arithmetic is done on `float` or `i64`.
#pragma once

#include "parameters.h"

// Parameters are read where they lie, even when a helper takes a part of them by reference.
#define KERNEL(name, Call, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Call call)
#define INLINE __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = uint64_t;
using i64 = int64_t;

struct f16 {
  u16 bits;
};

struct bf16 {
  u16 bits;
};

constexpr int WARP = 32;
constexpr u32 WHOLE_WARP = 0xffffffff;

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

INLINE float infinity() { return __int_as_float(0x7f800000); }

constexpr float LOG2_E = 1.44269504f;
constexpr float LOWEST_FLOAT = -0x1.fffffep127f;

// These are one instruction each, good to two units in the last place, and flush subnormals.
INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// For a dividend below 2^63.
INLINE u64 operator/(u64 dividend, const Divisor& divisor) {
  return __umul64hi(2 * dividend, divisor.multiplier) >> divisor.shift;
}

INLINE float widen(float x) { return x; }
INLINE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
INLINE i64 widen(i64 x) { return x; }
INLINE i64 widen(int x) { return x; }
INLINE i64 widen(u8 x) { return x; }

// Rounds to nearest even, or to an integer truncates and saturates. Bools are `u8`.
template <class T>
INLINE T narrow(float x) {
  T y;
  if constexpr (is_same<T, f16>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  else if constexpr (is_same<T, bf16>) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  else if constexpr (is_same<T, int>) y = __float2int_rz(x);
  // Unlike the 32-bit conversion, this one does not make NaN zero.
  else if constexpr (is_same<T, i64>) y = x != x ? 0 : __float2ll_rz(x);
  else if constexpr (is_same<T, u8>) y = x != 0.0f;
  else y = x;
  return y;
}

template <class T>
INLINE T narrow(i64 x) {
  if constexpr (is_same<T, i64>) return x;
  else if constexpr (is_same<T, int>) return int(max(min(x, i64(0x7fffffff)), -i64(0x80000000)));
  else if constexpr (is_same<T, u8>) return x != 0;
  else return narrow<T>(float(x));
}

INLINE bool is_float(Element element) { return element <= Element::Bf16; }

// Calls `use` with a value of the type of `element`, which widens to `Value`.
template <class Value, class Use>
INLINE void with_type(Element element, Use use) {
  if constexpr (is_same<Value, float>) {
    if (element == Element::F32) use(float{});
    else if (element == Element::F16) use(f16{});
    else use(bf16{});
  } else {
    if (element == Element::I32) use(int{});
    else if (element == Element::I64) use(i64{});
    else use(u8{});
  }
}

// Calls `use` with a value of the type that `element` is computed in.
template <class Use>
INLINE void with_value_type(Element element, Use use) {
  if (is_float(element)) use(float{});
  else use(i64{});
}

// Calls `use` with an unsigned integer as wide as `element`, for moving bits unchanged.
template <class Use>
INLINE void with_bits_type(Element element, Use use) {
  if (element == Element::F32 || element == Element::I32) use(u32{});
  else if (element == Element::I64) use(u64{});
  else if (element == Element::Bool) use(u8{});
  else use(u16{});
}
