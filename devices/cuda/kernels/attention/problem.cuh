// Which rows and keys a block of an attention kernel works on.
//
// The query heads that share a key head are taken together, so that its keys are read once for
// all of them. Their rows go by position first, which keeps a block's causal limit tight.
#pragma once

#include "../rows.cuh"

constexpr int WARPS = 4, THREADS = WARPS * WARP;

// A warp holds its scores and accumulators as tensor cores do, in fragments of 16 x 8. Of each, a
// lane has two neighbouring columns, in rows `lane_row()` and `lane_row() + 8`.
constexpr int FRAGMENT_ROWS = 16, FRAGMENT_COLUMNS = 8;
// Tensor cores take a product's common axis this many at a time.
constexpr int PRODUCT_STEP = 16;

INLINE int lane() { return threadIdx.x % WARP; }
INLINE int warp() { return threadIdx.x / WARP; }
INLINE int lane_row() { return lane() / 4; }
INLINE int lane_column() { return lane() % 4 * 2; }

// A lane's share of `LINES` rows, 8 apart, of `COLUMNS` values each.
template <int LINES, int COLUMNS>
struct Fragments {
  static constexpr int COUNT = COLUMNS / FRAGMENT_COLUMNS;
  float2 pairs[LINES][COUNT];

  // Calls `use(value, column)` for this lane's values in one of its rows.
  template <class Use>
  INLINE void for_each(int line, Use use) {
    UNROLLED for (int n = 0; n < COUNT; n++) {
      use(pairs[line][n].x, n * FRAGMENT_COLUMNS + lane_column());
      use(pairs[line][n].y, n * FRAGMENT_COLUMNS + lane_column() + 1);
    }
  }
};

struct Query {
  int batch, head, position;

  INLINE Row in(const Operand& operand) const {
    return Row(operand, batch * operand.row_strides[0] + head * operand.row_strides[1] +
                            position * operand.row_strides[2]);
  }

  // Its place among all the queries, in row-major order.
  INLINE i64 number(const AttentionSizes& sizes) const {
    return (i64(batch) * sizes.key_heads * sizes.group + head) * sizes.queries + position;
  }
};

template <int ROWS, int KEYS>
struct Problem {
  using Call = AttentionCall;
  enum { IS_LIMITED = false };

  const AttentionCall& call;
  int batch, key_head, split, first_row, row_count, key_length;
  // The keys of this block's split that any of its rows can see.
  int first_key, end_key;

  INLINE explicit Problem(const AttentionCall& call) : call(call) {
    const AttentionSizes& sizes = call.sizes;
    u32 rest = blockIdx.x, all_rows = sizes.group * sizes.queries,
        row_blocks = (all_rows + ROWS - 1) / ROWS;
    auto next = [&](u32 count) {
      u32 digit = rest % count;
      rest /= count;
      return digit;
    };
    split = next(sizes.splits);
    u32 head_in_wave = next(sizes.wave_heads);
    // Later rows see more keys, and are started first so that the grid drains evenly.
    first_row = (row_blocks - 1 - next(row_blocks)) * ROWS;
    rest = rest * sizes.wave_heads + head_in_wave;
    key_head = next(sizes.key_heads);
    batch = rest;
    row_count = min(int(all_rows) - first_row, ROWS);
    key_length = call.key_lengths.address ? Row(call.key_lengths).load_one<i64>(batch) : sizes.keys;

    int end = visible_end(query(ROWS - 1)), tiles = (max(end, 0) + KEYS - 1) / KEYS;
    int span = (tiles + sizes.splits - 1) / sizes.splits * KEYS;
    first_key = split * span;
    end_key = min(first_key + span, end);
  }

  // Rows beyond the block's last repeat it. They are computed and not stored.
  INLINE Query query(int row) const {
    u32 number = first_row + min(row, row_count - 1), position = number / call.sizes.group;
    return {batch, int(key_head * call.sizes.group + (number - position * call.sizes.group)),
            int(position)};
  }

  // The first key that a query cannot see. It may be negative.
  INLINE int visible_end(Query query) const {
    if (call.causality == Causality::None) return key_length;
    int lead = call.causality == Causality::BottomRight ? key_length - call.sizes.queries : 0;
    return min(key_length, query.position + lead + 1);
  }

  INLINE Row key_row(const Operand& keys_or_values, int key) const {
    return Query{batch, key_head, key}.in(keys_or_values);
  }
};

// Runs a block of `Algorithm` on its dynamic shared memory.
template <class Algorithm, class Call>
INLINE void attend(const Call& call) {
  extern __shared__ __align__(1024) uint4 memory[];
  Algorithm(call, *reinterpret_cast<typename Algorithm::Shared*>(memory)).run();
}
