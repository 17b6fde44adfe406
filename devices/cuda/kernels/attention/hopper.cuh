// Flash attention on Hopper's warpgroup products, for many rows with no mask but a causal one.
//
// A warpgroup does its two products and its softmax one after another. The tensor cores are kept
// busy by the other three warpgroups on the multiprocessor, which is faster than overlapping the
// steps within one: that takes so many registers that only two warpgroups fit.
#pragma once

#include "running_rows.cuh"
#include "warpgroup.cuh"

constexpr int HOPPER_WARPGROUPS = 2, HOPPER_THREADS = HOPPER_WARPGROUPS * WARPGROUP;

template <class T, int HEAD, int KEYS>
struct HopperFlash {
  static constexpr int ROWS = HOPPER_WARPGROUPS * WARPGROUP_ROWS;

  // One tile of keys and values is loaded while the other is used.
  struct Shared {
    Tile<T, ROWS, HEAD, HOPPER_THREADS> queries;
    Tile<T, KEYS, HEAD, HOPPER_THREADS> keys[2], values[2];
  };

  const AttentionCall& call;
  Shared& shared;
  Problem<ROWS, KEYS> problem;
  RunningRows<2, HEAD> rows;
  // Of the block's first row, which sees the fewest keys.
  int least_end;
  int warpgroup;
  Fragments<2, KEYS> scores;
  uint4 weights[KEYS / PRODUCT_STEP];

  // The shuffle shows the compiler that a warp agrees, so descriptors stay in uniform registers.
  INLINE HopperFlash(const AttentionCall& call, Shared& shared)
      : call(call),
        shared(shared),
        problem(call),
        least_end(problem.visible_end(problem.query(0))),
        warpgroup(__shfl_sync(WHOLE_WARP, threadIdx.x / WARPGROUP, 0)) {}

  INLINE void run() {
    if (problem.end_key > 0) attend_to((problem.end_key + KEYS - 1) / KEYS);
    rows.normalize(call.dropping);
    shared.queries.store_results(problem, rows.sums);
  }

  // Each barrier publishes one tile and frees the other.
  INLINE void attend_to(int tiles) {
    shared.queries.start_loading_queries(problem);
    start_loading(0);
    ROLLED for (int tile = 0; tile < tiles; tile++) {
      publish_tiles();
      start_scoring(tile);
      if (tile + 1 < tiles) start_loading(tile + 1);
      await_products(scores);
      weigh(tile);
      start_mixing(tile);
      await_products(rows.sums);
    }
  }

  INLINE void start_loading(int tile) {
    const AttentionSizes& sizes = call.sizes;
    if (tile * KEYS < problem.end_key)
      shared.keys[tile & 1].start_loading_keys(problem, call.k, sizes.head_size, tile * KEYS);
    shared.values[tile & 1].start_loading_keys(problem, call.v, sizes.value_size, tile * KEYS);
  }

  INLINE void start_scoring(int tile) {
    auto queries = [&](int step) {
      return descriptor(shared.queries, warpgroup * WARPGROUP_ROWS, step);
    };
    auto keys = [&](int step) { return descriptor(shared.keys[tile & 1], 0, step); };
    begin_products();
    start_product_by_rows<T, false>(scores, queries(0), keys(0));
    UNROLLED for (int step = PRODUCT_STEP; step < HEAD; step += PRODUCT_STEP)
      start_product_by_rows<T, true>(scores, queries(step), keys(step));
    commit_products();
  }

  INLINE void weigh(int tile) {
    if ((tile + 1) * KEYS > least_end) rows.hide_invisible(problem, scores, tile * KEYS);
    rows.weigh(scores, rate_of(call));
    if (rows.must_fade()) rows.fade_sums();
    UNROLLED for (int n = 0; n < scores.COUNT; n += 2) {
      weights[n / 2] = left_operand<T>(scores.pairs[0], scores.pairs[1], n);
      pin(weights[n / 2]);
    }
  }

  INLINE void start_mixing(int tile) {
    pin(rows.sums);
    begin_products();
    UNROLLED for (int step = 0; step < KEYS; step += PRODUCT_STEP) {
      start_adding_product<T>(rows.sums, weights[step / PRODUCT_STEP],
                              descriptor(shared.values[tile & 1], step, 0));
    }
    commit_products();
  }
};
