// Which rows and keys a block of the decoding kernels works on.
//
// How a sequence's keys are split among blocks depends on its own length alone. So its results have
// the same bits whatever the batch, the width of the page table and the pages that it was given.
#pragma once

#include "problem.cuh"

// Where a key and its value start, in elements. Both are negative if there is no such key.
struct KeyPlace {
  i64 key, value;
};

struct DecodingProblem {
  const DecodingCall& call;
  int batch, key_head, split, first_row, row_count, key_length;
  // How many blocks share these rows.
  int splits;
  int first_key, end_key;

  // `block` numbers the rows, and leaves the split to the caller.
  INLINE DecodingProblem(const DecodingCall& call, u32 block, int split)
      : call(call), split(split) {
    const AttentionSizes& sizes = call.sizes;
    u32 all_rows = sizes.group * sizes.queries;
    u32 row_blocks = (all_rows + DECODING_BLOCK_ROWS - 1) / DECODING_BLOCK_ROWS;
    first_row = block % row_blocks * DECODING_BLOCK_ROWS;
    key_head = block / row_blocks % sizes.key_heads;
    batch = block / row_blocks / sizes.key_heads;
    row_count = min(int(all_rows) - first_row, DECODING_BLOCK_ROWS);
    key_length = call.key_lengths.address ? Row(call.key_lengths).load_one<i64>(batch) : sizes.keys;

    int start = visible_start(query(0)), end = visible_end(query(row_count - 1));
    u32 rounds = (max(end - start, 1) + DECODING_KEYS - 1) / DECODING_KEYS;
    u32 rounds_each = (rounds + DECODING_SPLITS - 1) / DECODING_SPLITS;
    splits = (rounds + rounds_each - 1) / rounds_each;
    first_key = start + min(split, splits) * rounds_each * DECODING_KEYS;
    end_key = min(first_key + int(rounds_each) * DECODING_KEYS, end);
  }

  // Rows beyond the block's last repeat it. They are computed and not stored.
  INLINE Query query(int row) const {
    u32 number = first_row + min(row, row_count - 1), position = number / call.sizes.group;
    return {batch, int(key_head * call.sizes.group + (number - position * call.sizes.group)),
            int(position)};
  }

  // The first key that a query cannot see. It may be negative.
  INLINE int visible_end(Query query) const {
    return key_length - call.sizes.queries + query.position + 1;
  }

  INLINE int visible_start(Query query) const {
    return max(max(visible_end(query), 0) - call.window, 0);
  }

  INLINE KeyPlace place_of(int key) const {
    if (key >= end_key) return {-1, -1};
    i64 column = u64(key) / call.page_size, position = key - column * call.page_size.value;
    const Operand& table = call.page_table;
    i64 page =
        table.address ? Row(table, batch * table.row_strides[0]).load_one<i64>(column) : batch;
    auto in = [&](const Operand& pages) {
      return page * pages.row_strides[0] + key_head * pages.row_strides[1] +
             position * pages.row_strides[2];
    };
    return {in(call.k), in(call.v)};
  }
};
