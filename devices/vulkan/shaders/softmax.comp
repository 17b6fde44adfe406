#version 460
// The softmax of each row. The row is read three times, the later two from the cache.

#include "include/prelude.glsl"

const uint X = 0, Y = 1, OPERANDS = 2;
struct Options {
  uint team_size;
};
layout(constant_id = 0) const uint ELEMENT = 0;

#include "include/teams.glsl"

vec4 load_scores(Chunk chunk) {
  return mix(vec4(-INFINITY), load_floats(X, ELEMENT, chunk), filled_lanes(chunk));
}

void main() {
  take_row();
  // Starting above -inf keeps that from being taken off itself in a row that is fully masked.
  vec4 peaks = vec4(LOWEST_FLOAT);
  FOR_OWN_CHUNKS (chunk) peaks = maximum(peaks, load_scores(chunk));
  vec2 pair = across_team(MAXIMUM, maximum(peaks, peaks.zwxy).xy);
  float peak = maximum(pair.xxxx, pair.yyyy).x;

  vec4 sums = vec4(0);
  FOR_OWN_CHUNKS (chunk) sums += exponential(load_scores(chunk) - peak);
  float total = across_team(SUM, vec2(sum_of(sums))).x;
  float share = total == 0.0 ? 0.0 : 1.0 / total;

  FOR_OWN_CHUNKS (chunk)
    store_floats(Y, ELEMENT, chunk, exponential(load_scores(chunk) - peak) * share);
}
