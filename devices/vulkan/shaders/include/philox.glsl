// Philox4x32-10, which gives every device the same random word for each element.

// The key and then the offset, each as its low and high word.
uvec4 load_seed(uint operand) {
  return uvec4(load_element(operand, I64, 0),
               load_element(operand, I64, operands[operand].row_stride));
}

uvec4 philox(uvec4 seed, uint64_t block) {
  uvec4 state = uvec4(unpackUint2x32(block), seed.zw);
  uvec2 key = seed.xy;
  [[unroll]] for (uint round = 0; round < 10; round++) {
    uvec2 high, low;
    umulExtended(uvec2(0xd2511f53u, 0xcd9e8d57u), state.xz, high, low);
    state = uvec4(high.y ^ state.y ^ key.x, low.y, high.x ^ state.w ^ key.y, low.x);
    key += uvec2(0x9e3779b9u, 0xbb67ae85u);
  }
  return state;
}

// The words of the four elements with row-major indices from `first` on.
uvec4 random_words(uvec4 seed, uint64_t first) {
  uvec4 words = philox(seed, first >> 2);
  uint skipped = uint(first) % 4;
  if (skipped == 0) return words;
  uvec4 next = philox(seed, (first >> 2) + 1);
  return skipped == 1   ? uvec4(words.yzw, next.x)
         : skipped == 2 ? uvec4(words.zw, next.xy)
                        : uvec4(words.w, next.xyz);
}

// `kept_share` is 1 - p. When that is 0, the threshold is 2^32, which no word holds.
bvec4 is_kept(uvec4 words, uint threshold, float kept_share) {
  return kept_share == 0.0 ? bvec4(false) : greaterThanEqual(words, uvec4(threshold));
}
