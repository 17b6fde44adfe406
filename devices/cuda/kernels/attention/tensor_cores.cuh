// Attention's two products for 16-bit floats, on tensor cores that each warp drives by itself.
#pragma once

#include "../mma.cuh"
#include "tile.cuh"

template <class T, int HEAD_, int LINES_, int KEYS_>
struct TensorCores {
  static constexpr int HEAD = HEAD_, LINES = LINES_, KEYS = KEYS_, ROWS = WARPS * LINES * 8;

  Tile<T, ROWS, HEAD, THREADS> queries;
  Tile<T, KEYS, HEAD, THREADS> keys, values;

  template <class Problem>
  INLINE void start_loading_queries(const Problem& problem) {
    queries.start_loading_queries(problem);
  }

  template <class Problem>
  static INLINE void start_loading_keys(Tile<T, KEYS, HEAD, THREADS>& tile, const Problem& problem,
                                        const Operand& operand, int size, int first_key) {
    tile.start_loading_keys(problem, operand, size, first_key);
  }

  static INLINE void finish_loading() { finish_loading_tiles(); }

  INLINE void score(Fragments<LINES, KEYS>& scores, int) const {
    UNROLLED for (int step = 0; step < HEAD; step += PRODUCT_STEP) {
      uint4 q[LINES / 2];
      UNROLLED for (int m = 0; m < LINES / 2; m++) {
        q[m] = queries.template load_matrices<false>(
            m * FRAGMENT_ROWS, step, warp() * LINES * 8 + lane() % 16, lane() / 16 * 8);
      }
      UNROLLED for (int n = 0; n < scores.COUNT; n += 2) {
        accumulate(scores, n, q,
                   keys.template load_matrices<false>(n * 8, step, lane() / 16 * 8 + lane() % 8,
                                                      lane() / 8 % 2 * 8));
      }
    }
  }

  INLINE void mix(Fragments<LINES, HEAD>& sums, const Fragments<LINES, KEYS>& weights, int) const {
    UNROLLED for (int step = 0; step < KEYS; step += PRODUCT_STEP) {
      uint4 p[LINES / 2];
      UNROLLED for (int m = 0; m < LINES / 2; m++)
        p[m] = left_operand<T>(weights.pairs[2 * m], weights.pairs[2 * m + 1], step / 8);
      UNROLLED for (int n = 0; n < sums.COUNT; n += 2) {
        accumulate(sums, n, p,
                   values.template load_matrices<true>(step, n * 8, lane() % 16, lane() / 16 * 8));
      }
    }
  }

  template <class Problem>
  INLINE void store(const Problem& problem, const Fragments<LINES, HEAD>& results) {
    queries.store_results(problem, results);
  }

 private:
  // Adds `left` times the two 16 x 8 matrices in `right` to fragments `n` and `n + 1` of each row.
  template <int COLUMNS>
  static INLINE void accumulate(Fragments<LINES, COLUMNS>& into, int n,
                                const uint4 (&left)[LINES / 2], uint4 right) {
    UNROLLED for (int m = 0; m < LINES / 2; m++) {
      multiply_add<T>(into.pairs[2 * m][n], into.pairs[2 * m + 1][n], left[m], right.x, right.y);
      multiply_add<T>(into.pairs[2 * m][n + 1], into.pairs[2 * m + 1][n + 1], left[m], right.z,
                      right.w);
    }
  }
};
