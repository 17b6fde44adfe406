// Hopper's `wgmma` products, which four warps start together and which then run asynchronously.
// A product makes 64 rows, of which each warp has 16, in the same fragments as `mma.sync`.
#pragma once

#include "tile.cuh"

constexpr int WARPGROUP = 4 * WARP, WARPGROUP_ROWS = 4 * FRAGMENT_ROWS;

// Tensor cores read shared memory by another path than the one that wrote it.
INLINE void publish_tiles() {
  finish_loading_tiles();
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

// The shared-memory descriptor of a part of a tile. `LEADING` is the distance between panels, which
// counts only when the common axis runs down the tile, and `STRIDE` that between groups of eight
// rows.
template <class Tile>
INLINE u64 descriptor(const Tile& tile, int row, int column) {
  constexpr u64 LEADING = Tile::PANEL_BYTES, STRIDE = Tile::SWIZZLED_ROWS * Tile::ROW_BYTES;
  constexpr u64 SWIZZLE_128_BYTES = 1;
  u32 corner = tile.address(0, 0);
  u32 start = corner / 16 % (1 << 14) + (tile.address(row, column) - corner) / 16;
  return u64(start + u32(LEADING / 16 << 16)) | STRIDE / 16 << 32 | SWIZZLE_128_BYTES << 62;
}

// Keeps the compiler from moving work on these registers to where a product is using them.
template <int COLUMNS>
INLINE void pin(Fragments<2, COLUMNS>& fragments) {
  UNROLLED for (int line = 0; line < 2; line++)
    fragments.for_each(line, [](float& value, int) { asm volatile("" : "+f"(value)::"memory"); });
}

INLINE void pin(uint4& left) {
  asm volatile("" : "+r"(left.x), "+r"(left.y), "+r"(left.z), "+r"(left.w)::"memory");
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int COLUMNS>
INLINE void await_products(Fragments<2, COLUMNS>& results) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(results);
}

#define FRAGMENT(n)                                                             \
  "+f"(into.pairs[0][n].x), "+f"(into.pairs[0][n].y), "+f"(into.pairs[1][n].x), \
      "+f"(into.pairs[1][n].y)
#define FRAGMENTS_64(n)                                                            \
  FRAGMENT(n), FRAGMENT(n + 1), FRAGMENT(n + 2), FRAGMENT(n + 3), FRAGMENT(n + 4), \
      FRAGMENT(n + 5), FRAGMENT(n + 6), FRAGMENT(n + 7)
#define REGISTERS_64                                                                           \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_128                                                                       \
  REGISTERS_64                                                                              \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
  "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA(columns, type)                                                                     \
  "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type " {" REGISTERS_##columns \
      "}, "

// The instruction for `into`, with the text that follows its registers when it has 64 columns and
// when it has 128, and then its inputs.
#define START_IN(type, after_64, after_128, ...)                            \
  if constexpr (COLUMNS == 64)                                              \
    asm volatile(WGMMA(64, type) after_64 : FRAGMENTS_64(0) : __VA_ARGS__); \
  else asm volatile(WGMMA(128, type) after_128 : FRAGMENTS_64(0), FRAGMENTS_64(8) : __VA_ARGS__)
#define START(...)                 \
  if constexpr (is_same<T, f16>) { \
    START_IN("f16", __VA_ARGS__);  \
  } else {                         \
    START_IN("bf16", __VA_ARGS__); \
  }

// Starts `into = left * right^T`, or `+=`, for one step of the common axis. Both are in tiles.
template <class T, bool ADDS, int COLUMNS>
INLINE void start_product_by_rows(Fragments<2, COLUMNS>& into, u64 left, u64 right) {
  START("%32, %33, %34, 1, 1, 0, 0;", "%64, %65, %66, 1, 1, 0, 0;", "l"(left), "l"(right),
        "n"(int(ADDS)))
}

// Starts `into += left * right` for one step of the common axis, with `left` in registers.
template <class T, int COLUMNS>
INLINE void start_adding_product(Fragments<2, COLUMNS>& into, uint4 left, u64 right) {
  START("{%32, %33, %34, %35}, %36, 1, 1, 1, 1;", "{%64, %65, %66, %67}, %68, 1, 1, 1, 1;",
        "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "l"(right))
}

#undef START
#undef START_IN
#undef WGMMA
#undef REGISTERS_128
#undef REGISTERS_64
#undef FRAGMENTS_64
#undef FRAGMENT
