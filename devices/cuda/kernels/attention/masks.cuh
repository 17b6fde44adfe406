// One warp's masks and dropout for a tile of keys.
//
// They pass through shared memory so that they can be read, and drawn, in whole chunks of a row
// rather than in the pairs of a fragment.
#pragma once

#include "../philox.cuh"
#include "softmax.cuh"

template <int KEYS>
struct StagedMasks {
  static constexpr int PER_ROW = KEYS / CHUNK, HALF = CHUNK / 2;

  // What is added to each score, with -inf for a hidden key. The first halves of a row's chunks lie
  // together, and then the second halves, so that neighbouring lanes write neighbouring vectors.
  alignas(16) float bias[FRAGMENT_ROWS][2][KEYS / 2 + HALF];
  // A bit for each key that dropout keeps.
  u8 kept[FRAGMENT_ROWS][PER_ROW];

  template <class Problem>
  INLINE void fill(const Problem& problem, int first_key) {
    const AttentionCall& call = problem.call;
    // Other lanes may still be reading the last tile's.
    __syncwarp();
    ROLLED for (int chunk = lane(); chunk < FRAGMENT_ROWS * PER_ROW; chunk += WARP) {
      int row = chunk / PER_ROW, column = chunk % PER_ROW * CHUNK;
      Query query = problem.query(warp() * FRAGMENT_ROWS + row);
      Span span(first_key + column, problem.visible_end(query));
      Chunk<float> added =
          call.mask.address ? query.in(call.mask).load<float>(span) : repeated(0.0f);
      Chunk<u8> keep = call.keep.address ? query.in(call.keep).load_as<u8>(span) : repeated(u8(1));
      FOR_EACH_IN_CHUNK (i) added[i] = i < span.count && keep[i] ? added[i] : -infinity();
      if constexpr (Problem::IS_LIMITED) {
        int hidden = problem.visible_start(query) - first_key - column;
        FOR_EACH_IN_CHUNK (i) added[i] = i < hidden ? -infinity() : added[i];
      }
      UNROLLED for (int half = 0; half < 2; half++) {
        const float* four = &added[half * HALF];
        *reinterpret_cast<float4*>(&bias[row][half][column / 2]) =
            make_float4(four[0], four[1], four[2], four[3]);
      }

      if (call.dropping.seed.address) {
        Chunk<u32> words =
            RandomWords(call.dropping.seed)
                .chunk_from(query.number(call.sizes) * call.sizes.keys + span.column);
        u32 bits = 0;
        FOR_EACH_IN_CHUNK (i) bits |= u32(words[i] >= call.dropping.threshold) << i;
        kept[row][column / CHUNK] = bits;
      }
    }
  }

  // Scales and masks one of this lane's rows.
  INLINE void apply(Fragments<2, KEYS>& scores, int line, Softmax& softmax, float scale) const {
    const float* first = &bias[line * 8 + lane_row()][lane_column() / HALF][lane_column() % HALF];
    float2 added[PER_ROW];
    float mask_peak = -infinity();
    UNROLLED for (int n = 0; n < PER_ROW; n++) {
      added[n] = *reinterpret_cast<const float2*>(first + n * HALF);
      mask_peak = fmaxf(mask_peak, fmaxf(added[n].x, added[n].y));
    }
    softmax.raise_shift(row_max(mask_peak));
    auto masked = [&](float score, float added) {
      return added == -infinity() ? -infinity() : score * scale + (added - softmax.shift);
    };
    UNROLLED for (int n = 0; n < PER_ROW; n++) {
      float2& pair = scores.pairs[line][n];
      pair = make_float2(masked(pair.x, added[n].x), masked(pair.y, added[n].y));
    }
  }

  INLINE void drop(Fragments<2, KEYS>& weights, int line) const {
    const u8* bits = kept[line * 8 + lane_row()];
    weights.for_each(line, [&](float& weight, int column) {
      weight = bits[column / CHUNK] >> column % CHUNK & 1 ? weight : 0.0f;
    });
  }
};
