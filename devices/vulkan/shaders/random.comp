#version 460
// Uniform numbers, dropout masks and dropout.

#include "include/prelude.glsl"

const uint X = 0, SEED = 1, Y = 2, OPERANDS = 3;
struct Options {
  uint threshold;
  float kept_share;
};
layout(constant_id = 0) const uint ELEMENT = 0;

#include "include/elementwise.glsl"
#include "include/philox.glsl"

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  uvec4 words = random_words(load_seed(SEED), own_row() * width + chunk.column);
  bvec4 kept = is_kept(words, options.threshold, options.kept_share);
  if (ELEMENT == BOOL) {
    store_integers(Y, BOOL, chunk, i64vec4(kept));
  } else if (is_present(X)) {
    store_floats(Y, ELEMENT, chunk,
                 mix(vec4(0), load_floats(X, ELEMENT, chunk) / options.kept_share, kept));
  } else {
    store_floats(Y, ELEMENT, chunk, vec4(words >> 8) * (1.0 / 16777216.0));
  }
}
