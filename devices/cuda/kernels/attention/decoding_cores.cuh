// A warp's two products for eight rows and a tile of keys that it reads straight from global
// memory: on tensor cores, or in plain f32.
//
// In both, lane `l` has the scores of row `l / 4`, as `Fragments` lays them out. Its sums are those
// of chunk `l / 4` of each panel of 64 values, for the two rows from `l % 4 * 2`, in `x` and `y`.
// `own` is where the tile's key or value number `l` starts.
#pragma once

#include "../mma.cuh"
#include "../overlap.cuh"
#include "decoding_problem.cuh"
#include "tile.cuh"

constexpr int PANEL = 64;

// Fetches `value` from the lanes that hold the scores of this lane's two accumulator rows.
INLINE float2 of_summed_rows(float value, int lane_in_row) {
  int first = lane_column() * 4 + lane_in_row;
  return {__shfl_sync(WHOLE_WARP, value, first), __shfl_sync(WHOLE_WARP, value, first + 4)};
}

INLINE i64 of_key(i64 own, int key) { return __shfl_sync(WHOLE_WARP, own, key); }

// For 16-bit operands that are ND with `Vector` access, and heads that end in a whole chunk. Each
// lane loads whole chunks and the products take them as they come, so the order along a head is not
// `mma`'s own.
template <class T, int HEAD_>
class DecodingTensorCores {
  static constexpr int STEP = 4 * CHUNK, STEPS = HEAD_ / STEP, KEYS_ = PRODUCT_STEP;
  const T* query;
  uint4 keys[KEYS_ / 8][STEPS], values[KEYS_ / 4][HEAD_ / PANEL];

 public:
  static constexpr int HEAD = HEAD_, KEYS = KEYS_;

  INLINE explicit DecodingTensorCores(const DecodingProblem& problem)
      : query(problem.query(lane_row()).in(problem.call.q).template first<T>()) {}

  INLINE void load_keys(const DecodingCall& call, i64 own) {
    UNROLLED for (int n = 0; n < KEYS / 8; n++) {
      i64 start = of_key(own, n * 8 + lane_row());
      UNROLLED for (int step = 0; step < STEPS; step++) {
        keys[n][step] = chunk(global<T>(call.k.address), start, step * STEP + lane() % 4 * CHUNK,
                              call.sizes.head_size);
      }
    }
  }

  static INLINE void prefetch_values(const DecodingCall& call, i64 own) {
    constexpr int LINE = CACHE_LINE_BYTES / sizeof(T);
    UNROLLED for (int first = 0; first < HEAD; first += WARP / KEYS * LINE) {
      int column = first + lane() / KEYS * LINE;
      if (own >= 0 && column < call.sizes.value_size)
        prefetch_line(global<T>(call.v.address) + own + column);
    }
  }

  // A lane has the values of the keys whose scores it has.
  INLINE void load_values(const DecodingCall& call, i64 own) {
    UNROLLED for (int n = 0; n < KEYS / 4; n++) {
      i64 start = of_key(own, n / 2 * 8 + lane_column() + n % 2);
      UNROLLED for (int panel = 0; panel < HEAD / PANEL; panel++) {
        values[n][panel] = chunk(global<T>(call.v.address), start,
                                 panel * PANEL + lane_row() * CHUNK, call.sizes.value_size);
      }
    }
  }

  // The query comes from L1 for each tile, which leaves its registers to the loads in flight.
  INLINE void score(const DecodingCall& call, Fragments<1, KEYS>& scores) const {
    float2 idle[KEYS / 8] = {};
    UNROLLED for (int step = 0; step < STEPS; step++) {
      uint4 left = chunk(query, 0, step * STEP + lane() % 4 * CHUNK, call.sizes.head_size);
      UNROLLED for (int n = 0; n < KEYS / 8; n++) {
        uint4 right = keys[n][step];
        multiply_add<T>(scores.pairs[0][n], idle[n], {left.x, 0, left.y, 0}, right.x, right.y);
        multiply_add<T>(scores.pairs[0][n], idle[n], {left.z, 0, left.w, 0}, right.z, right.w);
      }
    }
  }

  INLINE void mix(const DecodingCall&, Fragments<1, HEAD>& sums,
                  const Fragments<1, KEYS>& weights) const {
    u32 first = packed<T>(weights.pairs[0][0]), second = packed<T>(weights.pairs[0][1]);
    UNROLLED for (int column = 0; column < sums.COUNT; column += 2) {
      // The values are the left factor, transposed. It wants a column of two keys side by side.
      u32 words[4];
      UNROLLED for (int key = 0; key < 4; key++) {
        uint4 v = values[key][column / CHUNK];
        u32 of_chunk[] = {v.x, v.y, v.z, v.w};
        words[key] = of_chunk[column % CHUNK / 2];
      }
      constexpr u32 LOW = 0x5410, HIGH = 0x7632;
      uint4 left = {__byte_perm(words[0], words[1], LOW), __byte_perm(words[0], words[1], HIGH),
                    __byte_perm(words[2], words[3], LOW), __byte_perm(words[2], words[3], HIGH)};
      multiply_add<T>(sums.pairs[0][column], sums.pairs[0][column + 1], left, first, second);
    }
  }

 private:
  // Zeros beyond the head, and for a key that does not exist.
  static INLINE uint4 chunk(const T* operand, i64 start, int column, int size) {
    uint4 loaded = {};
    if (start >= 0 && column < size)
      loaded = *reinterpret_cast<const uint4*>(operand + start + column);
    return loaded;
  }
};

// For operands of any float type and layout. The eight rows read the same keys together.
template <int HEAD_>
class DecodingPlainCores {
  Row q;
  KeyPlace place;

 public:
  static constexpr int HEAD = HEAD_, KEYS = 8;

  INLINE explicit DecodingPlainCores(const DecodingProblem& problem)
      : q(problem.query(lane_row()).in(problem.call.q)) {}

  INLINE void load_keys(const DecodingCall&, i64 own) { place.key = own; }
  static INLINE void prefetch_values(const DecodingCall&, i64) {}
  INLINE void load_values(const DecodingCall&, i64 own) { place.value = own; }

  INLINE void score(const DecodingCall& call, Fragments<1, KEYS>& scores) const {
    i64 first = of_key(place.key, lane_column()), second = of_key(place.key, lane_column() + 1);
    float2& sums = scores.pairs[0][0];
    ROLLED for (int column = 0; column < call.sizes.head_size; column += CHUNK) {
      Chunk<float> query = q.load<float>(Span(column, call.sizes.head_size));
      Chunk<float> a = chunk(call.k, first, column, call.sizes.head_size);
      Chunk<float> b = chunk(call.k, second, column, call.sizes.head_size);
      FOR_EACH_IN_CHUNK (i) sums.x += query[i] * a[i], sums.y += query[i] * b[i];
    }
  }

  INLINE void mix(const DecodingCall& call, Fragments<1, HEAD>& sums,
                  const Fragments<1, KEYS>& weights) const {
    ROLLED for (int key = 0; key < KEYS; key++) {
      float2 own = weights.pairs[0][0];
      float2 weight = of_summed_rows(key % 2 ? own.y : own.x, key / 2);
      i64 start = of_key(place.value, key);
      UNROLLED for (int panel = 0; panel < HEAD / PANEL; panel++) {
        Chunk<float> v =
            chunk(call.v, start, panel * PANEL + lane_row() * CHUNK, call.sizes.value_size);
        FOR_EACH_IN_CHUNK (i) {
          float2& pair = sums.pairs[0][panel * CHUNK + i];
          pair.x += weight.x * v[i], pair.y += weight.y * v[i];
        }
      }
    }
  }

 private:
  static INLINE Chunk<float> chunk(const Operand& operand, i64 start, int column, int size) {
    return Row(operand, start).load<float>(Span(column, start < 0 ? 0 : size));
  }
};
