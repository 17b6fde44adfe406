#version 460
// Layer and RMS norms, with the additions before them. Only the first of the passes over a row
// comes from memory, and the others from the cache.

#include "include/prelude.glsl"

const uint X = 0, GAMMA = 1, BETA = 2, BIAS = 3, RESIDUAL = 4, Y = 5, Y_SUM = 6, OPERANDS = 7;
struct Options {
  uint team_size;
  float eps;
};
layout(constant_id = 0) const uint ELEMENT = 0;
layout(constant_id = 1) const bool IS_CENTRED = false;

#include "include/teams.glsl"

vec4 load_sum(Chunk chunk) {
  precise vec4 sum = load_floats(X, ELEMENT, chunk) + load_addend(BIAS, ELEMENT, chunk) +
                     load_addend(RESIDUAL, ELEMENT, chunk);
  return sum;
}

void main() {
  take_row();
  float mean = 0.0;
  if (IS_CENTRED) {
    vec4 sums = vec4(0);
    FOR_OWN_CHUNKS (chunk) sums += load_sum(chunk);
    mean = across_team(SUM, vec2(sum_of(sums))).x / float(width);
  }

  vec4 deviations = vec4(0);
  vec4 squares = vec4(0);
  FOR_OWN_CHUNKS (chunk) {
    precise vec4 deviation = mix(vec4(0), load_sum(chunk) - mean, filled_lanes(chunk));
    deviations += deviation;
    squares += deviation * deviation;
  }
  vec2 moments = across_team(SUM, vec2(sum_of(deviations), sum_of(squares))) / float(width);
  // What the deviations still sum to is the rounding error of the mean. Taking that off keeps a
  // large mean from swamping them.
  float mean_error = IS_CENTRED ? moments.x : 0.0;
  float variance = moments.y - mean_error * mean_error;
  float scale = inversesqrt((variance < 0.0 ? 0.0 : variance) + options.eps);

  FOR_OWN_CHUNKS (chunk) {
    vec4 sum = load_sum(chunk);
    if (is_present(Y_SUM)) store_floats(Y_SUM, ELEMENT, chunk, sum);
    precise vec4 normalised = (sum - mean - mean_error) * scale;
    store_floats(
        Y, ELEMENT, chunk,
        normalised * load_floats(GAMMA, ELEMENT, chunk) + load_addend(BETA, ELEMENT, chunk));
  }
}
