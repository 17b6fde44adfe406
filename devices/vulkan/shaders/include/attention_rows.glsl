// Attention's operands, and which keys each of its rows can see.
//
// The heads that share a key head are taken together, so that their keys and values are read once.
// Such a group has a row for each query and head, with the heads of one query next to each other.
// Its rows are cut into tiles, and the keys that a tile sees into splits. A workgroup takes one
// split of one tile.

// The outer axes are batch, head and query. Keys and values have page, key head and key instead.
const uint Q = 0, K = 1, V = 2, MASK = 3, KEEP = 4, KEY_LENGTHS = 5, SEED = 6, PAGE_TABLE = 7,
           Y = 8;
// With several splits, each leaves a row here for `attention_merge.comp`: a chunk with its shift,
// its peak and the sum of its weights, and then its weighted sums.
const uint PARTIALS = 9, OPERANDS = 10;
struct Options {
  uint heads_per_group;
  uint keys;
  // Without a page table, each batch is one page.
  uint page_size;
  uint head_size;
  uint causal;
  uint window;
  float scale;
  // Zero for none.
  float soft_cap;
  uint dropout_threshold;
  float kept_share;
  uint splits;
  uint split_keys;
  // The partial results hold the tiles from this one on.
  uint first_tile;
};
layout(constant_id = 0) const uint ELEMENT = 0;

#include "call.glsl"
#include "values.glsl"
#include "math.glsl"
#include "running_softmax.glsl"

const uint NOT_CAUSAL = 0, TOP_LEFT = 1, BOTTOM_RIGHT = 2;
// The rows of a tile, and the keys, and the columns of a head, that are in shared memory at once.
const uint TILE = 32;

uint query_count() { return outer_sizes[2]; }
uint rows_per_group() { return query_count() * options.heads_per_group; }

struct Tile {
  uint batch;
  uint key_head;
  uint first_row;
};

Tile tile_at(uint number) {
  uint tiles_per_group = divide_up(rows_per_group(), TILE);
  uint key_heads = outer_sizes[1] / options.heads_per_group;
  uint group = (options.first_tile + number) / tiles_per_group;
  return Tile(group / key_heads, group % key_heads,
              (options.first_tile + number) % tiles_per_group * TILE);
}

// Up to four neighbouring rows of a tile.
struct Rows {
  uint count;
  uint batch;
  uvec4 heads;
  uvec4 queries;
};

Rows rows_at(Tile tile, uint first) {
  uvec4 rows = tile.first_row + first + uvec4(0, 1, 2, 3);
  uvec4 heads = tile.key_head * options.heads_per_group + rows % options.heads_per_group;
  return Rows(chunk_at(rows.x, rows_per_group()).count, tile.batch, heads,
              rows / options.heads_per_group);
}

uvec4 offsets_of(uint operand, Rows rows) {
  return rows.batch * operands[operand].outer_strides[0] +
         rows.heads * operands[operand].outer_strides[1] +
         rows.queries * operands[operand].outer_strides[2];
}

uint partial_offset(uint tile_number, uint row, uint split) {
  return ((tile_number * TILE + row) * options.splits + split) * operands[PARTIALS].row_stride;
}

uint key_length_of(uint batch) {
  if (!is_present(KEY_LENGTHS)) return options.keys;
  return load_index(KEY_LENGTHS, batch * operands[KEY_LENGTHS].outer_strides[0]);
}

uvec4 saturating_sub(uvec4 a, uint b) { return a - min(a, b); }

// The first key that each query sees, and the one after its last. Both move forward with the query.
void find_visible(uvec4 queries, uint key_length, out uvec4 first, out uvec4 end) {
  uvec4 after_own = queries + 1;
  if (options.causal == BOTTOM_RIGHT)
    after_own = saturating_sub(after_own + key_length, query_count());
  first = min(saturating_sub(after_own, options.window), key_length);
  end = min(options.causal == NOT_CAUSAL ? queries + options.window : after_own, key_length);
}
