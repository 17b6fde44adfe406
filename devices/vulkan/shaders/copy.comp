#version 460
// Copies between layouts and types. With indices, it gathers or scatters.

#include "include/prelude.glsl"

// An index picks the row of whichever operand has a row stride.
const uint X = 0, Y = 1, INDICES = 2, OPERANDS = 3;
struct Options {
  uint none;
};
layout(constant_id = 0) const uint SOURCE = 0;
layout(constant_id = 1) const uint DESTINATION = 0;

#include "include/elementwise.glsl"

// Rounds on the bits, as Vulkan lets a device choose the direction. On the way to 16 bits it rounds
// to odd, so that the second rounding gives what a single one would.
float float_from(int64_t value) {
  uint64_t magnitude = uint64_t(abs(value));
  uvec2 words = unpackUint2x32(magnitude);
  int highest_bit = words.y != 0 ? 32 + findMSB(words.y) : findMSB(words.x);
  int dropped = max(highest_bit - 23, 0);
  uint kept = uint(magnitude >> dropped);
  uint64_t twice_rest = magnitude - (uint64_t(kept) << dropped) << 1;
  if (DESTINATION == F32) {
    kept += uint(twice_rest + (kept & 1) > 1ul << dropped);
  } else {
    kept |= uint(twice_rest != 0);
  }
  uint sign = uint(value >> 32) & SIGN_BIT;
  return uintBitsToFloat(floatBitsToUint(float(kept)) + (dropped << 23) | sign);
}

// Truncates and saturates.
int64_t integer_from(float value) {
  const float BEYOND_I64 = 9223372036854775808.0;
  if (isnan(value)) return 0;
  if (abs(value) >= BEYOND_I64) return value > 0.0 ? 0x7fffffffffffffffl : 1l << 63;
  return int64_t(value);
}

void store_saturated(Chunk chunk, i64vec4 values) {
  if (DESTINATION == I32) values = clamp(values, -0x80000000l, 0x7fffffffl);
  if (DESTINATION == BOOL) values = i64vec4(notEqual(values, i64vec4(0)));
  store_integers(Y, DESTINATION, chunk, values);
}

void convert_floats(Chunk chunk) {
  vec4 x = load_floats(X, SOURCE, chunk);
  if (is_float(DESTINATION)) {
    store_floats(Y, DESTINATION, chunk, x);
  } else if (DESTINATION == BOOL) {
    // On the bits, so that a subnormal is true even on a device that flushes it.
    store_saturated(chunk, i64vec4(floatBitsToUint(x) & ~SIGN_BIT));
  } else {
    store_saturated(
        chunk, i64vec4(integer_from(x.x), integer_from(x.y), integer_from(x.z), integer_from(x.w)));
  }
}

void convert_integers(Chunk chunk) {
  i64vec4 x = load_integers(X, SOURCE, chunk);
  if (is_float(DESTINATION)) {
    store_floats(Y, DESTINATION, chunk,
                 vec4(float_from(x.x), float_from(x.y), float_from(x.z), float_from(x.w)));
  } else {
    store_saturated(chunk, x);
  }
}

void main() {
  Chunk chunk;
  if (!take_chunk(chunk)) return;
  if (is_present(INDICES)) {
    uint index = load_index(INDICES, row_offsets[INDICES]);
    row_offsets[X] += index * operands[X].row_stride;
    row_offsets[Y] += index * operands[Y].row_stride;
  }
  if (SOURCE == DESTINATION) {
    store_bits(Y, SOURCE, row_offsets[Y], chunk, load_bits(X, SOURCE, row_offsets[X], chunk));
  } else if (is_float(SOURCE)) {
    convert_floats(chunk);
  } else {
    convert_integers(chunk);
  }
}
