#version 460
// Joins the splits of attention's keys. A workgroup takes one row, and a thread one chunk of it.

#include "include/prelude.glsl"

#include "include/attention_rows.glsl"

layout(local_size_x = 64) in;

uint tile_number() { return group_number() / TILE; }

vec4 load_partial(uint split, uint column) {
  uint offset = partial_offset(tile_number(), group_number() % TILE, split) + column;
  return uintBitsToFloat(FourWords(address_of(PARTIALS, F32, offset)).value);
}

void main() {
  Rows rows = rows_at(tile_at(tile_number()), group_number() % TILE);
  Chunk chunk = chunk_at(4 * gl_LocalInvocationID.x, width);
  if (rows.count == 0 || chunk.count == 0) return;

  Peaks peaks = no_peaks();
  vec4 total = vec4(0);
  vec4 sums = vec4(0);
  for (uint split = 0; split < options.splits; split++) {
    vec4 state = load_partial(split, 0);
    Peaks earlier = peaks;
    peaks = higher(earlier, Peaks(state.xxxx, state.yyyy));
    vec4 fading = weights_of(earlier.score, earlier.shift, peaks);
    vec4 weight = weights_of(state.yyyy, state.xxxx, peaks);
    total = total * fading + state.z * weight;
    sums = sums * fading + load_partial(split, 4 + chunk.column) * weight;
  }
  store_floats(Y, ELEMENT, offsets_of(Y, rows).x, chunk,
               sums * reciprocal_or_zero(total * options.kept_share));
}
