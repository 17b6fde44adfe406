// Sine and cosine of any angle. Vulkan promises its own only to 2^-11, and only within one turn.

// Word `index` of the binary fraction 1 / (2 pi), after five words of leading zeros.
uint inverse_turn_word(uint index) {
  const uint WORDS[] = {0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u,
                        0x36d8a566u, 0x4f10e410u, 0x7f9458eau};
  uint word = 0;
  [[unroll]] for (uint at = 0; at < WORDS.length(); at++)
    word = index == at + 5 ? WORDS[at] : word;
  return word;
}

// The 32 bits of it that begin at `bit`.
uint64_t inverse_turn_bits(uint bit) {
  uint64_t pair = packUint2x32(uvec2(inverse_turn_word(bit / 32 + 1), inverse_turn_word(bit / 32)));
  return pair << bit % 32 >> 32;
}

// The fractional part of `magnitude / (2 pi)`, in units of 2^-64. As in Payne and Hanek's method,
// the bits of the constant that give only whole turns are skipped.
uint64_t fraction_of_turn(float magnitude) {
  uint bits = floatBitsToUint(magnitude);
  uint64_t significand = bits & 0x7fffff | 0x800000;
  // The magnitude is significand * 2^(exponent field - 150), and the leading zeros are 160 bits.
  uint first_bit = (bits >> 23) + 10;
  return (significand * inverse_turn_bits(first_bit) << 32) +
         significand * inverse_turn_bits(first_bit + 32) +
         (significand * inverse_turn_bits(first_bit + 64) >> 32);
}

// sin(magnitude + quarter_turns * pi / 2)
float shifted_sine(float magnitude, uint quarter_turns) {
  const float QUARTER_PI = 0.785398163, RADIANS_PER_UNIT = 6.28318531 / 18446744073709551616.0;
  uint64_t turn = fraction_of_turn(magnitude);
  uint64_t nearest_quarter = turn + (1ul << 61) >> 62;
  float rest = float(int64_t(turn - (nearest_quarter << 62))) * RADIANS_PER_UNIT;
  rest = magnitude < QUARTER_PI ? magnitude : rest;
  uint quarter = quarter_turns + (magnitude < QUARTER_PI ? 0 : uint(nearest_quarter));

  float square = rest * rest;
  float sine =
      rest * (1.0 - square / 6 * (1.0 - square / 20 * (1.0 - square / 42 * (1.0 - square / 72))));
  float cosine = 1.0 - square / 2 * (1.0 - square / 12 * (1.0 - square / 30 * (1.0 - square / 56)));
  float value = quarter % 2 == 0 ? sine : cosine;
  return magnitude < INFINITY ? (quarter % 4 < 2 ? value : -value) : NAN;
}

vec4 shifted_sines(vec4 x, uint quarter_turns) {
  vec4 result;
  [[unroll]] for (uint lane = 0; lane < 4; lane++)
    result[lane] = shifted_sine(abs(x[lane]), quarter_turns);
  return result;
}

vec4 sine(vec4 x) {
  return uintBitsToFloat(floatBitsToUint(shifted_sines(x, 0)) ^ floatBitsToUint(x) & SIGN_BIT);
}

vec4 cosine(vec4 x) { return shifted_sines(x, 1); }
