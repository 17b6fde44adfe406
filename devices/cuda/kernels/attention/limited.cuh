// A block's work under a window or a soft cap. Only the kernels of `attention_limited.cu` have it,
// so that the others pay nothing for either.
#pragma once

#include "problem.cuh"

INLINE const AttentionCall& attention_of(const AttentionCall& call) { return call; }
INLINE const AttentionCall& attention_of(const LimitedAttentionCall& call) {
  return call.attention;
}

template <int ROWS, int KEYS>
struct LimitedProblem : Problem<ROWS, KEYS> {
  using Unlimited = Problem<ROWS, KEYS>;
  using Call = LimitedAttentionCall;
  enum { IS_LIMITED = true };

  const Call& limits;

  // The splits divide only the keys that some row's window holds.
  INLINE explicit LimitedProblem(const Call& limits) : Unlimited(limits.attention), limits(limits) {
    // Masks are read in aligned chunks.
    int start = visible_start(this->query(0)) / CHUNK * CHUNK;
    int end = visible_end(this->query(ROWS - 1));
    int tiles = (max(end, start) - start + KEYS - 1) / KEYS, splits = this->call.sizes.splits;
    int span = (tiles + splits - 1) / splits * KEYS;
    this->first_key = start + this->split * span;
    this->end_key = min(this->first_key + span, end);
  }

  INLINE int visible_start(Query query) const {
    bool is_from_end = this->call.causality == Causality::BottomRight;
    int lead = is_from_end ? this->key_length - this->call.sizes.queries : 0;
    return max(query.position + lead + 1 - limits.window, 0);
  }

  INLINE int visible_end(Query query) const {
    int end = Unlimited::visible_end(query);
    return this->call.causality == Causality::None ? min(end, query.position + limits.window) : end;
  }

  // The card's own tanh is good to only 11 bits, and the cap would multiply its error.
  template <int LINES>
  INLINE void cap(Fragments<LINES, KEYS>& scores) const {
    if (!limits.is_capped) return;
    UNROLLED for (int line = 0; line < LINES; line++)
      scores.for_each(line,
                      [&](float& score, int) { score = tanhf(score * limits.scale_over_cap); });
  }
};

// The same cores, for a `LimitedProblem`.
template <class Cores>
struct Limited : Cores {};

template <class Cores>
struct ProblemFor {
  using Type = Problem<Cores::ROWS, Cores::KEYS>;
};

template <class Cores>
struct ProblemFor<Limited<Cores>> {
  using Type = LimitedProblem<Cores::ROWS, Cores::KEYS>;
};
