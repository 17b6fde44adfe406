// A lane's state across the tiles of keys: the online softmax of its rows, and their accumulators,
// which hold the weighted sums of the values.
#pragma once

#include "softmax.cuh"

template <int LINES, int HEAD>
struct RunningRows {
  Softmax softmax[LINES];
  Fragments<LINES, HEAD> sums = {};
  // What the sums have yet to be multiplied by, because a row's maximum rose.
  float fading[LINES];

  static INLINE int row_of(int line) { return (warp() * LINES + line) * 8 + lane_row(); }

  template <class Problem>
  static INLINE int visible_end(const Problem& problem, int line) {
    return problem.visible_end(problem.query(row_of(line)));
  }

  template <class Problem, int KEYS>
  static INLINE void hide_invisible(const Problem& problem, Fragments<LINES, KEYS>& scores,
                                    int first_key) {
    UNROLLED for (int line = 0; line < LINES; line++) {
      int visible = visible_end(problem, line) - first_key - lane_column();
      UNROLLED for (int n = 0; n < scores.COUNT; n++) {
        float2& pair = scores.pairs[line][n];
        pair.x = n * FRAGMENT_COLUMNS < visible ? pair.x : -infinity();
        pair.y = n * FRAGMENT_COLUMNS + 1 < visible ? pair.y : -infinity();
      }
    }
  }

  template <class Problem>
  static INLINE int visible_start(const Problem& problem, int line) {
    return problem.visible_start(problem.query(row_of(line)));
  }

  template <class Problem, int KEYS>
  static INLINE void hide_earlier(const Problem& problem, Fragments<LINES, KEYS>& scores,
                                  int first_key) {
    UNROLLED for (int line = 0; line < LINES; line++) {
      int hidden = visible_start(problem, line) - first_key;
      scores.for_each(
          line, [&](float& score, int column) { score = column < hidden ? -infinity() : score; });
    }
  }

  // Turns scores into weights. It leaves the sums alone, so a product may still be adding to them.
  template <int KEYS>
  INLINE void weigh(Fragments<LINES, KEYS>& scores, float rate) {
    // A weight's exponent is one fused multiply-add, `score * rate - offset`. The offset is
    // rounded, which beyond this size would show in the weights, and in the end overflow them.
    constexpr float LARGEST_OFFSET = 256.0f;
    float offsets[LINES];
    bool is_large = false;
    UNROLLED for (int line = 0; line < LINES; line++) {
      float peak = -infinity();
      scores.for_each(line, [&](float score, int) { peak = fmaxf(peak, score); });
      peak = row_max(peak);
      fading[line] = softmax[line].raise_peak(peak, rate);
      offsets[line] = softmax[line].finite_peak() * rate;
      is_large |= fabsf(offsets[line]) > LARGEST_OFFSET;
    }
    if (__any_sync(WHOLE_WARP, is_large)) {
      UNROLLED for (int line = 0; line < LINES; line++) {
        scores.for_each(line, [&](float& score, int) { score -= softmax[line].finite_peak(); });
        offsets[line] = 0.0f;
      }
    }
    UNROLLED for (int line = 0; line < LINES; line++) {
      scores.for_each(line, [&](float& score, int) {
        score = fast_exp2(fmaf(score, rate, -offsets[line]));
        softmax[line].sum += score;
      });
    }
  }

  // For any row of the warp. After the first few tiles, most raise no maximum.
  INLINE bool must_fade() const {
    bool has_risen = false;
    UNROLLED for (int line = 0; line < LINES; line++)
      has_risen |= fading[line] != 1.0f;
    return __any_sync(WHOLE_WARP, has_risen);
  }

  INLINE void fade_sums() {
    UNROLLED for (int line = 0; line < LINES; line++)
      sums.for_each(line, [&](float& sum, int) { sum *= fading[line]; });
  }

  // Turns the sums into results.
  INLINE void normalize(const Dropping& dropping) {
    UNROLLED for (int line = 0; line < LINES; line++) {
      softmax[line].sum = row_sum(softmax[line].sum);
      float share = softmax[line].share(dropping);
      sums.for_each(line, [&](float& sum, int) { sum = share == 0.0f ? 0.0f : sum * share; });
    }
  }

  // Leaves the rows for the merge, which joins them with those of the other splits.
  template <class Problem>
  INLINE void save_partials(const Problem& problem) {
    UNROLLED for (int line = 0; line < LINES; line++)
      softmax[line].sum = row_sum(softmax[line].sum);
    UNROLLED for (int line = 0; line < LINES; line++) {
      if (row_of(line) >= problem.row_count) continue;
      Partial partial(problem.call, problem.query(row_of(line)), problem.split);
      float2* pairs = reinterpret_cast<float2*>(partial.sums + lane_column());
      UNROLLED for (int n = 0; n < sums.COUNT; n++)
        pairs[n * FRAGMENT_COLUMNS / 2] = sums.pairs[line][n];
      if (lane_column() == 0) partial.save(softmax[line]);
    }
  }
};
