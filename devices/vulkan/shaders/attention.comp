#version 460
// Flash attention, with masks, dropout and pages. The scores of 32 rows and 32 keys exist at a
// time. Threads form an 8 x 8 grid: each has four rows, and four keys or four columns of the
// values.

#include "include/prelude.glsl"

#include "include/attention_rows.glsl"
#include "include/blocks.glsl"
#include "include/philox.glsl"

layout(local_size_x = 64) in;
// The values of a head, in slices of `TILE` columns.
layout(constant_id = 1) const uint VALUE_SLICES = 1;

// The factors of the product in hand, by depth: queries and keys, and then weights and values. The
// spare vector spreads the stores of neighbouring threads over the banks.
shared vec4 row_factor[TILE][TILE / 4 + 1];
shared vec4 column_factor[TILE][TILE / 4 + 1];
shared Peaks thread_peaks[TILE / 4][TILE / 4];

uint down() { return gl_LocalInvocationID.x / 8; }
uint across() { return gl_LocalInvocationID.x % 8; }

// Column `i` has the results of this thread's row `i`.
mat4 multiply_factors(Rows rows) {
  mat4 sums = mat4(0);
  barrier();
  if (rows.count > 0) {
    for (uint depth = 0; depth < TILE; depth++) {
      add_outer_product(sums, row_factor[depth][down()], column_factor[depth][across()]);
    }
  }
  barrier();
  return sums;
}

// Where the four keys that this thread loads begin, in `k` and in `v`.
struct Keys {
  uint count;
  uvec4 key_offsets;
  uvec4 value_offsets;
};

uvec4 offsets_in_pages(uint operand, uvec4 pages, uint key_head, uvec4 places) {
  return pages * operands[operand].outer_strides[0] +
         key_head * operands[operand].outer_strides[1] +
         places * operands[operand].outer_strides[2];
}

Keys keys_at(Tile tile, uint first_key, uint end_key) {
  uvec4 places = min(first_key + uvec4(0, 1, 2, 3), end_key - 1);
  uvec4 pages = uvec4(tile.batch);
  if (is_present(PAGE_TABLE)) {
    uint table_row = tile.batch * operands[PAGE_TABLE].outer_strides[0];
    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
      pages[lane] = load_index(
          PAGE_TABLE, table_row + column_offset(PAGE_TABLE, places[lane] / options.page_size));
    }
    places %= options.page_size;
  }
  return Keys(chunk_at(first_key, end_key).count, offsets_in_pages(K, pages, tile.key_head, places),
              offsets_in_pages(V, pages, tile.key_head, places));
}

// From here on, column `j` of a matrix has the four rows' numbers for this thread's key `j`.
mat4 scaled_scores(Rows rows, Keys keys) {
  mat4 scores = mat4(0);
  for (uint first_depth = 0; first_depth < options.head_size; first_depth += TILE) {
    Chunk depths = chunk_at(first_depth + 4 * across(), options.head_size);
    mat4 q = transpose(load_block(Q, ELEMENT, offsets_of(Q, rows), rows.count, depths));
    mat4 k = transpose(load_block(K, ELEMENT, keys.key_offsets, keys.count, depths));
    [[unroll]] for (uint step = 0; step < 4; step++) {
      row_factor[4 * across() + step][down()] = q[step];
      column_factor[4 * across() + step][down()] = k[step];
    }
    scores += multiply_factors(rows);
  }
  scores = transpose(scores) * options.scale;
  if (options.soft_cap > 0.0) {
    [[unroll]] for (uint key = 0; key < 4; key++) {
      scores[key] =
          options.soft_cap * hyperbolic_tangent(quotient(scores[key], vec4(options.soft_cap)));
    }
  }
  return scores;
}

// Adds a column at the end, and drops the first. It lets a loop that is not unrolled fill a matrix.
mat4 pushed(mat4 matrix, vec4 column) { return mat4(matrix[1], matrix[2], matrix[3], column); }

// What is added to each score, with -inf for a hidden key.
mat4 masks_of(Rows rows, Chunk keys, uint key_length) {
  mat4 masks = mat4(0);
  if (is_present(MASK) || is_present(KEEP)) {
    [[dont_unroll]] for (uint row = 0; row < 4; row++) {
      Chunk chunk = Chunk(keys.column, row < rows.count ? keys.count : 0);
      vec4 mask = is_present(MASK)
                      ? load_own_or_f32(MASK, ELEMENT, offsets_of(MASK, rows)[row], chunk)
                      : vec4(0);
      if (is_present(KEEP)) {
        mask = mix(vec4(-INFINITY), mask,
                   bvec4(load_bits(KEEP, BOOL, offsets_of(KEEP, rows)[row], chunk).low));
      }
      masks = pushed(masks, mask);
    }
    masks = transpose(masks);
  }
  uvec4 first, end;
  find_visible(rows.queries, key_length, first, end);
  [[unroll]] for (uint key = 0; key < 4; key++) {
    bvec4 is_visible = lessThan(keys.column + key - first, end - min(first, end));
    masks[key] = mix(vec4(-INFINITY), masks[key], is_visible);
  }
  return masks;
}

vec4 largest_column(mat4 matrix) {
  return max(max(matrix[0], matrix[1]), max(matrix[2], matrix[3]));
}

// Adds the masks, less their peak among this thread's keys.
Peaks apply_masks(inout mat4 scores, mat4 masks) {
  vec4 shift = clamp(largest_column(masks), -MAX_MASK_SHIFT, MAX_MASK_SHIFT);
  [[unroll]] for (uint key = 0; key < 4; key++) {
    precise vec4 masked = scores[key] + (masks[key] - shift);
    scores[key] = mix(masked, vec4(-INFINITY), equal(masks[key], vec4(-INFINITY)));
  }
  return Peaks(shift, largest_column(scores));
}

// The barriers of the next product keep the exchange after this one from overtaking it.
Peaks peaks_of_rows(Peaks earlier, Peaks own) {
  thread_peaks[down()][across()] = own;
  barrier();
  vec4 shift = earlier.shift;
  for (uint other = 0; other < TILE / 4; other++)
    shift = max(shift, thread_peaks[down()][other].shift);
  // With the shift settled first, each peak is rounded just as its weight's score will be.
  Peaks peaks = higher(Peaks(shift, vec4(-INFINITY)), earlier);
  for (uint other = 0; other < TILE / 4; other++)
    peaks = higher(peaks, thread_peaks[down()][other]);
  return peaks;
}

void apply_dropout(inout mat4 weights, Rows rows, uint first_key) {
  uvec4 seed = load_seed(SEED);
  uvec4 row_numbers = (rows.batch * outer_sizes[1] + rows.heads) * query_count() + rows.queries;
  mat4 kept = mat4(0);
  [[dont_unroll]] for (uint row = 0; row < 4; row++) {
    uvec4 words = random_words(seed, uint64_t(row_numbers[row]) * options.keys + first_key);
    kept = pushed(kept, vec4(is_kept(words, options.dropout_threshold, options.kept_share)));
  }
  weights = matrixCompMult(weights, transpose(kept));
}

// By slice, with a column for each of this thread's rows.
mat4 weighted_sums[VALUE_SLICES];

void add_values(Rows rows, Keys keys, mat4 weights, vec4 fading) {
  [[unroll]] for (uint key = 0; key < 4; key++)
    row_factor[4 * across() + key][down()] = weights[key];
  for (uint slice = 0; slice * TILE < width; slice++) {
    mat4 v = load_block(V, ELEMENT, keys.value_offsets, keys.count,
                        chunk_at(slice * TILE + 4 * across(), width));
    [[unroll]] for (uint key = 0; key < 4; key++)
      column_factor[4 * down() + key][across()] = v[key];
    mat4 added = multiply_factors(rows);
    // Constant indices keep the sums in registers.
    [[unroll]] for (uint each = 0; each < VALUE_SLICES; each++) {
      if (each != slice) continue;
      [[unroll]] for (uint row = 0; row < 4; row++) {
        weighted_sums[each][row] = fma(weighted_sums[each][row], vec4(fading[row]), added[row]);
      }
    }
  }
}

vec4 total_of_rows(vec4 own_total) {
  row_factor[across()][down()] = own_total;
  barrier();
  vec4 total = vec4(0);
  for (uint other = 0; other < TILE / 4; other++) total += row_factor[other][down()];
  return total;
}

void store_results(Rows rows, uint tile_number, uint split, Peaks peaks, vec4 total) {
  vec4 share = reciprocal_or_zero(total * options.kept_share);
  for (uint slice = 0; slice * TILE < width; slice++) {
    mat4 sums = weighted_sums[0];
    [[unroll]] for (uint each = 1; each < VALUE_SLICES; each++)
      sums = each == slice ? weighted_sums[each] : sums;
    Chunk chunk = chunk_at(slice * TILE + 4 * across(), width);
    for (uint row = 0; row < rows.count; row++) {
      uint partial = partial_offset(tile_number, 4 * down() + row, split);
      if (!is_present(PARTIALS)) {
        store_floats(Y, ELEMENT, offsets_of(Y, rows)[row], chunk, sums[0] * share[row]);
      } else if (chunk.count > 0) {
        FourWords(address_of(PARTIALS, F32, partial + 4 + chunk.column)).value =
            floatBitsToUint(sums[0]);
        vec4 state = vec4(peaks.shift[row], peaks.score[row], total[row], 0);
        if (chunk.column == 0)
          FourWords(address_of(PARTIALS, F32, partial)).value = floatBitsToUint(state);
      }
      sums = pushed(sums, vec4(0));
    }
  }
}

void main() {
  uint tile_number = group_number() / options.splits;
  uint split = group_number() % options.splits;
  Tile tile = tile_at(tile_number);
  Rows rows = rows_at(tile, 4 * down());
  uint key_length = key_length_of(tile.batch);

  uint last_row = min(tile.first_row + TILE, rows_per_group()) - 1;
  uvec4 first, end;
  find_visible(uvec2(tile.first_row, last_row).xyyy / options.heads_per_group, key_length, first,
               end);
  // A chunk of a mask begins at a multiple of four.
  uint split_start = first.x / 4 * 4 + split * options.split_keys;
  uint split_end = min(split_start + options.split_keys, end.y);

  [[unroll]] for (uint slice = 0; slice < VALUE_SLICES; slice++)
    weighted_sums[slice] = mat4(0);
  Peaks peaks = no_peaks();
  vec4 own_total = vec4(0);
  for (uint first_key = split_start; first_key < split_end; first_key += TILE) {
    Keys loaded_keys = keys_at(tile, first_key + 4 * down(), split_end);
    Chunk own_keys = chunk_at(first_key + 4 * across(), split_end);
    mat4 scores = scaled_scores(rows, loaded_keys);
    Peaks own_peaks = apply_masks(scores, masks_of(rows, own_keys, key_length));

    Peaks earlier = peaks;
    peaks = peaks_of_rows(earlier, own_peaks);
    vec4 fading = weights_of(earlier.score, earlier.shift, peaks);
    mat4 weights;
    [[unroll]] for (uint key = 0; key < 4; key++)
      weights[key] = weights_of(scores[key], own_peaks.shift, peaks);
    own_total = own_total * fading + ((weights[0] + weights[1]) + (weights[2] + weights[3]));

    if (is_present(SEED)) apply_dropout(weights, rows, own_keys.column);
    add_values(rows, loaded_keys, weights, fading);
  }
  store_results(rows, tile_number, split, peaks, total_of_rows(own_total));
}
