// Rows of 16-bit queries, keys or values in shared memory, which are loaded asynchronously
// (`cp.async`).
//
// Every operand is ND with `Vector` access, and head sizes are multiples of CHUNK.
#pragma once

#include "problem.cuh"

INLINE void finish_loading_tiles() { asm volatile("cp.async.wait_all;" ::: "memory"); }

template <class T>
INLINE u32 packed(float2 pair) {
  u32 bits;
  if constexpr (is_same<T, f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(pair.y), "f"(pair.x));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(pair.y), "f"(pair.x));
  return bits;
}

// Fragments `n` and `n + 1` of two lines, as a left operand. Results have that layout already, so
// attention's weights never leave registers.
template <class T>
INLINE uint4 left_operand(const float2* upper, const float2* lower, int n) {
  return make_uint4(packed<T>(upper[n]), packed<T>(lower[n]), packed<T>(upper[n + 1]),
                    packed<T>(lower[n + 1]));
}

// Columns lie in panels of 64. Chunk `c` of row `r` of a panel is kept at `c ^ r % 8`, so the same
// chunk of eight rows covers all the banks with no padding. This is `wgmma`'s 128-byte swizzle.
template <class T, int ROWS, int HEAD, int BLOCK_THREADS>
struct Tile {
  static constexpr int PANEL_COLUMNS = 64, ROW_BYTES = 128, PANEL_BYTES = ROWS * ROW_BYTES;
  static constexpr int SWIZZLED_ROWS = 8;

  alignas(SWIZZLED_ROWS* ROW_BYTES) u8 bytes[HEAD / PANEL_COLUMNS * PANEL_BYTES];

  // The shared address of the chunk that holds `column`.
  INLINE u32 address(u32 row, u32 column) const {
    return u32(__cvta_generic_to_shared(bytes)) + offset(row, column);
  }

  template <class Problem>
  INLINE void start_loading_queries(const Problem& problem) {
    const AttentionCall& call = problem.call;
    _Pragma("unroll 4") for (int pass = 0; pass < ROWS; pass += ROWS_PER_PASS) {
      int row = pass + first_copied_row();
      const T* source = problem.query(row).in(call.q).template first<T>() + copied_column();
      start_copying(address(row, copied_column()), source, copied_column() < call.sizes.head_size);
    }
  }

  // Rows from the block's last key on become zero, whatever their slots hold.
  template <class Problem>
  INLINE void start_loading_keys(const Problem& problem, const Operand& operand, int size,
                                 int first_key) {
    int key = first_key + first_copied_row();
    int rows_left = copied_column() < size ? problem.end_key - key : 0;
    const T* source = problem.key_row(operand, key).template first<T>() + copied_column();
    UNROLLED for (int row = 0; row < ROWS; row += ROWS_PER_PASS) {
      u32 destination = address(first_copied_row() + row % SWIZZLED_ROWS, copied_column());
      start_copying(destination + row / SWIZZLED_ROWS * SWIZZLED_ROWS * ROW_BYTES, source,
                    row < rows_left);
      source += ROWS_PER_PASS * operand.row_strides[2];
    }
  }

  // Four 8 x 8 matrices, to whose rows lanes 0 to 7, 8 to 15 and so on point. The corner is the
  // same for every lane, in multiples of 16, so that it costs no arithmetic once unrolled.
  template <bool IS_TRANSPOSED>
  INLINE uint4 load_matrices(int corner_row, int corner_column, int row, int column) const {
    u32 source = address(corner_row, corner_column / PANEL_COLUMNS * PANEL_COLUMNS) +
                 (offset(row, column) ^ corner_column % PANEL_COLUMNS * sizeof(T));
    uint4 m;
#define LDMATRIX(modifier)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)                                   \
               : "r"(source)                                                                  \
               : "memory")
    if constexpr (IS_TRANSPOSED) LDMATRIX(".trans");
    else LDMATRIX("");
#undef LDMATRIX
    return m;
  }

  // Writes a warp's results. They pass through its own rows of the queries, which are no longer
  // needed, so that they leave in whole chunks rather than in a fragment's pairs.
  template <class Problem, int LINES>
  INLINE void store_results(const Problem& problem, const Fragments<LINES, HEAD>& results) {
    int first_row = warp() * LINES * 8;
    __syncwarp();
    UNROLLED for (int line = 0; line < LINES; line++) {
      UNROLLED for (int n = 0; n < results.COUNT; n++) {
        u8* chunk = bytes + offset(first_row + line * 8 + lane_row(), n * CHUNK);
        reinterpret_cast<u32*>(chunk)[lane_column() / 2] = packed<T>(results.pairs[line][n]);
      }
    }
    __syncwarp();
    int end_row = copied_column() < problem.call.sizes.value_size ? problem.row_count : 0;
    _Pragma("unroll 4") for (int pass = 0; pass < LINES * 8; pass += WARP / PER_ROW) {
      int row = first_row + pass + lane() / PER_ROW;
      T* y = problem.query(row).in(problem.call.y).template first<T>() + copied_column();
      uint4 chunk = *reinterpret_cast<uint4*>(bytes + offset(row, copied_column()));
      if (row < end_row) *reinterpret_cast<uint4*>(y) = chunk;
    }
  }

 private:
  // Each thread copies one chunk in every pass over a tile.
  static constexpr int PER_ROW = HEAD / CHUNK, ROWS_PER_PASS = BLOCK_THREADS / PER_ROW;
  static INLINE int first_copied_row() { return threadIdx.x / PER_ROW; }
  static INLINE int copied_column() { return threadIdx.x % PER_ROW * CHUNK; }

  static INLINE u32 offset(u32 row, u32 column) {
    u32 chunk = column % PANEL_COLUMNS / CHUNK ^ row % SWIZZLED_ROWS;
    return column / PANEL_COLUMNS * PANEL_BYTES + row * ROW_BYTES + chunk * CHUNK * sizeof(T);
  }

  // With a source size of 0 the copy reads nothing and writes zeros.
  static INLINE void start_copying(u32 destination, const T* source, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination),
                 "l"(__cvta_generic_to_global(source)), "r"(exists ? 16 : 0)
                 : "memory");
  }
};
