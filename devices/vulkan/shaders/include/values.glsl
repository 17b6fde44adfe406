// Chunks as numbers: `vec4` for floats and quantised weights, and `i64vec4` for integers and bools.
//
// Rounding to 16 bits is done on the bits, because Vulkan lets a device choose its direction.

#include "memory.glsl"
#include "quantized.glsl"

bool is_float(uint element) { return element <= BF16 || is_quantized(element); }

vec4 floats_from(uint element, uvec4 words) {
  if (element == F32) return uintBitsToFloat(words);
  if (element == BF16) return uintBitsToFloat(words << 16);
  return vec4(unpackHalf2x16(words.x | words.y << 16), unpackHalf2x16(words.z | words.w << 16));
}

// Drops the lowest `count` bits, rounding to nearest even.
uvec4 round_off(uvec4 words, uint count) {
  return words + (1u << count - 1) - 1 + (words >> count & 1) >> count;
}

uvec4 f16_magnitudes(uvec4 magnitudes) {
  const uint BIAS_DIFFERENCE = 112u << 23, SMALLEST_NORMAL = 113u << 23, F16_INFINITY = 0x7c00;
  uvec4 normal = min(round_off(magnitudes - BIAS_DIFFERENCE, 13), F16_INFINITY);
  uvec4 subnormal =
      uvec4(roundEven(uintBitsToFloat(min(magnitudes, SMALLEST_NORMAL)) * 16777216.0));
  return mix(normal, subnormal, lessThan(magnitudes, uvec4(SMALLEST_NORMAL)));
}

uvec4 words_from(uint element, vec4 values) {
  uvec4 words = floatBitsToUint(values);
  if (element == F32) return words;
  uvec4 magnitudes = words & ~SIGN_BIT;
  uvec4 rounded = element == F16 ? f16_magnitudes(magnitudes) : round_off(magnitudes, 16);
  const uint NAN_OF_BOTH_TYPES = 0x7fff;
  bvec4 is_nan = greaterThan(magnitudes, floatBitsToUint(vec4(INFINITY)));
  return mix(rounded, uvec4(NAN_OF_BOTH_TYPES), is_nan) | (words & SIGN_BIT) >> 16;
}

i64vec4 integers_from(uint element, Bits bits) {
  if (element == I64) return i64vec4(u64vec4(bits.low) | u64vec4(bits.high) << 32);
  return i64vec4(ivec4(bits.low));
}

Bits bits_from(i64vec4 values) { return Bits(uvec4(values), uvec4(values >> 32)); }

vec4 load_floats(uint operand, uint element, uint row_offset, Chunk chunk) {
  if (!is_quantized(element)) {
    return floats_from(element, load_bits(operand, element, row_offset, chunk).low);
  }
  if (chunk.count == 0) return vec4(0);
  uint position = row_offset + chunk.column;
  return decode(element, run_at(operand, element, position), position);
}

void store_floats(uint operand, uint element, uint row_offset, Chunk chunk, vec4 values) {
  store_bits(operand, element, row_offset, chunk, Bits(words_from(element, values), uvec4(0)));
}

// The functions below work in the row that `seek_row` chose.

vec4 load_floats(uint operand, uint element, Chunk chunk) {
  return load_floats(operand, element, row_offsets[operand], chunk);
}

// An absent operand is -0, which changes nothing that it is added to.
vec4 load_addend(uint operand, uint element, Chunk chunk) {
  return is_present(operand) ? load_floats(operand, element, chunk) : vec4(-0.0);
}

void store_floats(uint operand, uint element, Chunk chunk, vec4 values) {
  store_floats(operand, element, row_offsets[operand], chunk, values);
}

i64vec4 load_integers(uint operand, uint element, Chunk chunk) {
  return integers_from(element, load_bits(operand, element, row_offsets[operand], chunk));
}

void store_integers(uint operand, uint element, Chunk chunk, i64vec4 values) {
  store_bits(operand, element, row_offsets[operand], chunk, bits_from(values));
}

// For an operand that is `f32` or has the operation's own type.
vec4 load_own_or_f32(uint operand, uint own_element, uint row_offset, Chunk chunk) {
  if (own_element == F32 || operands[operand].element == F32) {
    return load_floats(operand, F32, row_offset, chunk);
  }
  return load_floats(operand, own_element, row_offset, chunk);
}

void store_own_or_f32(uint operand, uint own_element, uint row_offset, Chunk chunk, vec4 values) {
  if (own_element == F32 || operands[operand].element == F32) {
    store_floats(operand, F32, row_offset, chunk, values);
  } else {
    store_floats(operand, own_element, row_offset, chunk, values);
  }
}

// An index is in range, so the low word of either type holds all of it.
uint load_index(uint operand, uint offset) {
  return Word(address_of(operand, operands[operand].element, offset)).value;
}
