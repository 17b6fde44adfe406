// Attention's two products in plain f32, for any type, layout and head size up to HEAD.
#pragma once

#include "problem.cuh"

template <int HEAD_>
struct PlainCores {
  static constexpr int HEAD = HEAD_, LINES = 2, KEYS = 32, ROWS = WARPS * FRAGMENT_ROWS;
  // The padding spreads the rows that a warp reads together over the banks.
  using TileRow = float[HEAD + 4];

  alignas(16) TileRow queries[ROWS], keys[KEYS], values[KEYS];

  template <class Problem>
  INLINE void start_loading_queries(const Problem& problem) {
    // Warps without rows read nothing.
    int rows = (problem.row_count + FRAGMENT_ROWS - 1) / FRAGMENT_ROWS * FRAGMENT_ROWS;
    load(queries, rows, rows, problem.call.sizes.head_size,
         [&](int row) { return problem.query(row).in(problem.call.q); });
  }

  // Rows from the block's last key on become zero, whatever their slots hold.
  template <class Problem>
  static INLINE void start_loading_keys(TileRow (&tile)[KEYS], const Problem& problem,
                                        const Operand& operand, int size, int first_key) {
    load(tile, KEYS, problem.end_key - first_key, size,
         [&](int row) { return problem.key_row(operand, first_key + row); });
  }

  static INLINE void finish_loading() {}

  INLINE void score(Fragments<LINES, KEYS>& scores, int head_size) const {
    ROLLED for (int at = 0; at < head_size; at += 4) {
      float4 q[LINES];
      UNROLLED for (int line = 0; line < LINES; line++)
        q[line] = four(queries[warp() * FRAGMENT_ROWS + line * 8 + lane_row()], at);
      UNROLLED for (int n = 0; n < scores.COUNT; n++) {
        const TileRow* pair = &keys[n * FRAGMENT_COLUMNS + lane_column()];
        float4 first = four(pair[0], at), second = four(pair[1], at);
        UNROLLED for (int line = 0; line < LINES; line++) {
          add_dot(scores.pairs[line][n].x, q[line], first);
          add_dot(scores.pairs[line][n].y, q[line], second);
        }
      }
    }
  }

  // Each weight is fetched from the lane of the same row that holds it.
  INLINE void mix(Fragments<LINES, HEAD>& sums, const Fragments<LINES, KEYS>& weights,
                  int value_size) const {
    UNROLLED for (int n = 0; n < weights.COUNT; n++) {
      ROLLED for (int column = 0; column < FRAGMENT_COLUMNS; column++) {
        float weight[LINES];
        UNROLLED for (int line = 0; line < LINES; line++) {
          float2 pair = weights.pairs[line][n];
          weight[line] =
              __shfl_sync(WHOLE_WARP, column % 2 ? pair.y : pair.x, lane_row() * 4 + column / 2);
        }
        const float* row = values[n * FRAGMENT_COLUMNS + column] + lane_column();
        UNROLLED for (int m = 0; m < sums.COUNT; m++) {
          // Columns beyond the last group of WIDTH_STEP were never loaded.
          if (m * FRAGMENT_COLUMNS % WIDTH_STEP == 0 && m * FRAGMENT_COLUMNS >= value_size) break;
          float2 value = *reinterpret_cast<const float2*>(row + m * FRAGMENT_COLUMNS);
          UNROLLED for (int line = 0; line < LINES; line++) {
            sums.pairs[line][m].x += weight[line] * value.x;
            sums.pairs[line][m].y += weight[line] * value.y;
          }
        }
      }
    }
  }

  // The pairs go through the lane's own row of the query tile, which is no longer needed, so
  // that there is one copy of the code that stores any type.
  template <class Problem>
  INLINE void store(const Problem& problem, const Fragments<LINES, HEAD>& results) {
    int size = problem.call.sizes.value_size;
    float* staged = queries[warp() * FRAGMENT_ROWS + lane_row()] + lane_column();
    __syncwarp();
    UNROLLED for (int line = 0; line < LINES; line++) {
      int row = warp() * FRAGMENT_ROWS + line * 8 + lane_row();
      if (row >= problem.row_count) continue;
      UNROLLED for (int n = 0; n < results.COUNT; n++)
        *reinterpret_cast<float2*>(staged + n * FRAGMENT_COLUMNS) = results.pairs[line][n];
      Row y = problem.query(row).in(problem.call.y);
      ROLLED for (int pair = lane_column(); pair < size; pair += FRAGMENT_COLUMNS) {
        ROLLED for (int column = pair; column < min(pair + 2, size); column++)
          y.store_one(column, staged[column - lane_column()]);
      }
    }
  }

 private:
  static constexpr int WIDTH_STEP = 32;

  // Fills `count` rows, of which the first `rows` exist, up to the next multiple of WIDTH_STEP.
  template <class Source>
  static INLINE void load(TileRow* tile, int count, int rows, int columns, Source source_of) {
    u32 per_row = (columns + WIDTH_STEP - 1) / WIDTH_STEP * (WIDTH_STEP / CHUNK);
    ROLLED for (u32 chunk = threadIdx.x; chunk < count * per_row; chunk += THREADS) {
      int row = chunk / per_row, column = chunk % per_row * CHUNK;
      Chunk<float> loaded =
          source_of(row).template load<float>(Span(column, row < rows ? columns : 0));
      float4* destination = reinterpret_cast<float4*>(&tile[row][column]);
      destination[0] = make_float4(loaded[0], loaded[1], loaded[2], loaded[3]);
      destination[1] = make_float4(loaded[4], loaded[5], loaded[6], loaded[7]);
    }
  }

  static INLINE float4 four(const TileRow& row, int at) {
    return *reinterpret_cast<const float4*>(row + at);
  }

  static INLINE void add_dot(float& sum, float4 a, float4 b) {
    sum += a.x * b.x, sum += a.y * b.y, sum += a.z * b.z, sum += a.w * b.w;
  }
};
