// Flash attention: a block keeps the accumulators of its rows in registers while tiles of keys and
// values pass through shared memory, so no score is ever stored. `Cores` does the two products.
#pragma once

#include "limited.cuh"
#include "masks.cuh"
#include "running_rows.cuh"

template <class Cores>
struct Flash {
  using OwnProblem = typename ProblemFor<Cores>::Type;
  static constexpr int LINES = Cores::LINES, KEYS = Cores::KEYS, WARP_ROWS = LINES * 8;
  // A kernel with more rows to a warp has no registers left for masks or for splitting keys.
  static constexpr bool IS_GENERAL = WARP_ROWS == FRAGMENT_ROWS;

  // The host sizes shared memory for the masks only if they are staged.
  struct Shared {
    Cores cores;
    StagedMasks<KEYS> masks[WARPS];
  };

  const AttentionCall& call;
  Shared& shared;
  OwnProblem problem;
  RunningRows<LINES, Cores::HEAD> rows;
  // Of this lane's first row, which sees the fewest keys.
  int least_end;

  INLINE Flash(const typename OwnProblem::Call& call, Shared& shared)
      : call(attention_of(call)),
        shared(shared),
        problem(call),
        least_end(rows.visible_end(problem, 0)) {}

  INLINE bool is_staged() const { return IS_GENERAL && call.is_staged; }

  // Values arrive while scores are computed, and the next keys while values are accumulated. Each
  // barrier publishes one tile and frees the other.
  INLINE void run() {
    Cores& cores = shared.cores;
    // Long sequences leave few warps idle, and gain more from a loop without this branch.
    bool has_rows = !IS_GENERAL || warp() * WARP_ROWS < problem.row_count;
    if (problem.first_key < problem.end_key) {
      cores.start_loading_queries(problem);
      cores.start_loading_keys(cores.keys, problem, call.k, call.sizes.head_size,
                               problem.first_key);
    }
    ROLLED for (int key = problem.first_key; key < problem.end_key; key += KEYS) {
      if (has_rows && is_staged()) shared.masks[warp()].fill(problem, key);
      cores.finish_loading();
      __syncthreads();
      cores.start_loading_keys(cores.values, problem, call.v, call.sizes.value_size, key);
      Fragments<LINES, KEYS> scores = {};
      if (has_rows) cores.score(scores, call.sizes.head_size);
      cores.finish_loading();
      __syncthreads();
      if (key + KEYS < problem.end_key)
        cores.start_loading_keys(cores.keys, problem, call.k, call.sizes.head_size, key + KEYS);
      if (has_rows) {
        mask(scores, key);
        rows.weigh(scores, rate_of(call));
        if (rows.must_fade()) rows.fade_sums();
        drop(scores);
        cores.mix(rows.sums, scores, call.sizes.value_size);
      }
    }
    if (!has_rows) return;
    if (IS_GENERAL && call.sizes.splits > 1) return rows.save_partials(problem);
    rows.normalize(call.dropping);
    cores.store(problem, rows.sums);
  }

  INLINE void mask(Fragments<LINES, KEYS>& scores, int key) {
    if constexpr (OwnProblem::IS_LIMITED) problem.cap(scores);
    if constexpr (IS_GENERAL) {
      if (call.is_staged) {
        UNROLLED for (int line = 0; line < LINES; line++)
          shared.masks[warp()].apply(scores, line, rows.softmax[line], call.scale);
        return;
      }
    }
    if (key + KEYS > least_end) rows.hide_invisible(problem, scores, key);
    if constexpr (OwnProblem::IS_LIMITED) {
      if (key < rows.visible_start(problem, LINES - 1)) rows.hide_earlier(problem, scores, key);
    }
  }

  INLINE void drop(Fragments<LINES, KEYS>& weights) const {
    if constexpr (IS_GENERAL) {
      if (call.dropping.seed.address == 0) return;
      UNROLLED for (int line = 0; line < LINES; line++)
        shared.masks[warp()].drop(weights, line);
    }
  }
};
