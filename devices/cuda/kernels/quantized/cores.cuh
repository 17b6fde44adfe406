// Two ways for a warp to multiply rows of `x` by a group of a strip. In both, lane `l` takes chunk
// `l % 4` of the lines `l / 4` (upper) and `l / 4 + 8` (lower), which are the slots `l` and
// `l + 32`.
//
// `start` loads the next AHEAD groups of `x`, and `add` takes one of them by its number.
#pragma once

#include "../block.cuh"
#include "../mma.cuh"
#include "strips.cuh"

INLINE int lane() { return threadIdx.x % WARP; }
INLINE int lane_line() { return lane() / GROUP_CHUNKS; }
INLINE int lane_chunk() { return lane() % GROUP_CHUNKS; }

// What `factors_of` gives for a lane's two lines.
struct alignas(16) LaneFactors {
  float2 upper, lower;
};

// A warp's sums for each row and line. The padding keeps the lanes' stores off each other's banks.
using PartialSums = float[STRIP_LINES + 4];

// For 16-bit floats. The strip is the left factor, so up to eight rows cost the same as one. Tensor
// cores get the quants as integers, and each group's sums are scaled in f32, so no weight is
// rounded. The order along the group is not `mma`'s own, but it is the same in both factors.
template <class T, int ROWS_, int AHEAD_>
class TensorCores {
  static constexpr int TILE_ROWS = 8, TILES = ROWS_ / TILE_ROWS;

  // Two neighbouring rows of each line.
  struct Sums {
    float2 upper, lower;
  } sums[TILES] = {};
  const uint4* x[TILES];
  uint4 chunks[AHEAD_][TILES];
  int rows;

 public:
  static constexpr int ROWS = ROWS_, AHEAD = AHEAD_;

  // Rows beyond the last repeat it.
  INLINE TensorCores(const Operand& operand, int first_row, int rows) : rows(rows) {
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      int row = first_row + min(tile * TILE_ROWS + lane_line(), rows - 1);
      x[tile] =
          global<uint4>(operand.address + row * operand.row_strides[0] * sizeof(T)) + lane_chunk();
    }
  }

  INLINE void start(u32 first_group, int groups_left) {
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      const uint4* first = x[tile] + first_group * GROUP_CHUNKS;
      UNROLLED for (int group = 0; group < AHEAD; group++)
        if (group == 0 || group < groups_left) chunks[group][tile] = first[group * GROUP_CHUNKS];
    }
  }

  template <int BITS>
  INLINE void add(const Scheme& scheme, int group, Slot<BITS> upper, Slot<BITS> lower,
                  LaneFactors factors) {
    const uint4* right = chunks[group];
    uint4 left[2];
    UNROLLED for (int step = 0; step < 2; step++) {
      auto pair = [&](Slot<BITS> slot, int n) {
        return slot.template pair<T>(2 * step + n, scheme.zero);
      };
      left[step] = make_uint4(pair(upper, 0), pair(lower, 0), pair(upper, 1), pair(lower, 1));
    }
    constexpr u32 ONES = TWO_ONES<T>;
    const uint4 ones[2] = {{ONES, ONES, ONES, ONES}, {ONES, ONES, ONES, ONES}}, nothing = {};

    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      if (tile > 0 && tile * TILE_ROWS >= rows) break;
      // Only Q6_K has six bits, and it takes each half of the group alone.
      bool is_second_half = BITS == 6 && lane_chunk() >= GROUP_CHUNKS / 2;
      add_scaled(sums[tile], left, is_second_half ? nothing : right[tile], factors.upper.x,
                 factors.lower.x);
      if (BITS == 6) {
        add_scaled(sums[tile], left, is_second_half ? right[tile] : nothing, factors.upper.y,
                   factors.lower.y);
      } else if (BITS != 8 && scheme.has_offset) {
        add_scaled(sums[tile], ones, right[tile], factors.upper.y, factors.lower.y);
      }
    }
  }

  INLINE void store(PartialSums* of_row) const {
    UNROLLED for (int tile = 0; tile < TILES; tile++) {
      PartialSums* two = of_row + tile * TILE_ROWS + 2 * lane_chunk();
      two[0][lane_line()] = sums[tile].upper.x, two[0][lane_line() + 8] = sums[tile].lower.x;
      two[1][lane_line()] = sums[tile].upper.y, two[1][lane_line() + 8] = sums[tile].lower.y;
    }
  }

  // Scaling late can overflow, and an infinity times both a scale and an offset can give NaN. So a
  // sum that is not finite is computed again, slowly, from the decoded line.
  static INLINE float confirmed(float sum, const QuantizedProductCall& call, int row, i64 line) {
    if (fabsf(sum) < infinity()) return sum;
    const T* x = global<T>(call.x.address) + row * call.x.row_strides[0];
    sum = 0.0f;
    ROLLED for (u32 column = 0; column < call.weight.groups * GROUP; column += CHUNK) {
      Chunk<float> left = Packed<T>::load(x + column).unpacked().widened();
      Chunk<float> right = decoded<PackedBlock>(call.weight, line, column);
      FOR_EACH_IN_CHUNK (i) sum += left[i] * right[i];
    }
    return sum;
  }

 private:
  static INLINE void add_scaled(Sums& sums, const uint4 (&left)[2], uint4 right, float upper_scale,
                                float lower_scale) {
    Sums part = {};
    multiply_add<T>(part.upper, part.lower, left[0], right.x, right.y);
    multiply_add<T>(part.upper, part.lower, left[1], right.z, right.w);
    sums.upper.x += upper_scale * part.upper.x, sums.upper.y += upper_scale * part.upper.y;
    sums.lower.x += lower_scale * part.lower.x, sums.lower.y += lower_scale * part.lower.y;
  }
};

// For f32, whose products are those of the decoded weights.
class PlainCores {
 public:
  static constexpr int ROWS = NARROW_ROWS, AHEAD = 1;

  INLINE PlainCores(const Operand& operand, int first_row, int rows)
      : row_stride(operand.row_strides[0]),
        x(global<float>(operand.address) + first_row * row_stride + lane_chunk() * CHUNK),
        rows(rows) {}

  INLINE void start(u32 group, int) { column = group * GROUP; }

  template <int BITS>
  INLINE void add(const Scheme& scheme, int, Slot<BITS> upper, Slot<BITS> lower,
                  LaneFactors factors) {
    Chunk<float> above =
        scaled(scheme, factors.upper, lane_chunk(), upper.whole_numbers(scheme.zero));
    Chunk<float> below =
        scaled(scheme, factors.lower, lane_chunk(), lower.whole_numbers(scheme.zero));
    const float* chunk = x + column;
    UNROLLED for (int row = 0; row < ROWS; row++, chunk += row_stride) {
      if (row > 0 && row >= rows) break;
      Chunk<float> values = Packed<float>::load(chunk).unpacked();
      FOR_EACH_IN_CHUNK (i)
        sums[row].x += above[i] * values[i], sums[row].y += below[i] * values[i];
    }
  }

  INLINE void store(PartialSums* of_row) const {
    UNROLLED for (int row = 0; row < ROWS; row++) {
      float2 sum = sums[row];
      UNROLLED for (int lane_mask = 1; lane_mask < GROUP_CHUNKS; lane_mask *= 2)
        sum = Add()(sum, exchanged(sum, lane_mask));
      if (lane_chunk() == 0) of_row[row][lane_line()] = sum.x, of_row[row][lane_line() + 8] = sum.y;
    }
  }

  static INLINE float confirmed(float sum, const QuantizedProductCall&, int, i64) { return sum; }

 private:
  // Of the upper and the lower line.
  float2 sums[ROWS] = {};
  i64 row_stride;
  const float* x;
  u32 column;
  int rows;
};
