// The product that one warp runs on tensor cores.
#pragma once

#include "elements.cuh"

// Adds a 16 x 16 matrix of `T` times a 16 x 8 one. Lane `l` has two neighbouring accumulators of
// row `l / 4` in `upper`, and those of eight rows further down in `lower`.
template <class T>
INLINE void multiply_add(float2& upper, float2& lower, uint4 a, u32 b0, u32 b1) {
#define MMA(type)                                                                     \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(upper.x), "+f"(upper.y), "+f"(lower.x), "+f"(lower.y)           \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (is_same<T, f16>) MMA("f16");
  else MMA("bf16");
#undef MMA
}
