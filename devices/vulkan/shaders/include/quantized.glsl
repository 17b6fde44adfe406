// Decodes GGUF's blocks where they lie. `hal::Quantization` describes each scheme's fields.

bool is_quantized(uint element) { return element >= Q8_0; }

// Sixteen neighbours in one block, whose values are `scale * number + offset`.
struct QuantizedRun {
  uint64_t block;
  float scale;
  float offset;
};

uint block_elements(uint scheme) { return scheme >= Q4_K ? 256 : 32; }

uint block_bytes(uint scheme) {
  switch (scheme) {
    case Q8_0: return 34;
    case Q4_0: return 18;
    case Q4_1: return 20;
    case Q5_0: return 22;
    case Q5_1: return 24;
    case Q4_K: return 144;
    case Q5_K: return 176;
    default: return 210;
  }
}

uint byte_at(uint64_t block, uint at) { return uint(Byte(block + at).value); }
uint short_at(uint64_t block, uint at) { return uint(Short(block + at).value); }
float half_at(uint64_t block, uint at) { return unpackHalf2x16(short_at(block, at)).x; }

// Half the schemes have blocks that are aligned to two bytes only.
uint word_at(uint scheme, uint64_t block, uint at) {
  if (block_bytes(scheme) % 4 == 0) return Word(block + at).value;
  return short_at(block, at) | short_at(block, at + 2) << 16;
}

uvec4 four_bytes_at(uint scheme, uint64_t block, uint at) {
  return uvec4(word_at(scheme, block, at)) >> uvec4(0, 8, 16, 24) & 0xff;
}

// The six-bit scale and minimum of one of the eight groups of `Q4_K` or `Q5_K`.
vec2 group_factors(uint64_t block, uint group) {
  uint at = 4 + group % 4;
  uvec2 first = uvec2(byte_at(block, at), byte_at(block, at + 4));
  uvec2 low_bits = uvec2(byte_at(block, at + 8)) >> uvec2(0, 4) & 15;
  return vec2(group < 4 ? first & 63 : low_bits | first >> 6 << 4);
}

// The run that holds element number `position` of a weight.
QuantizedRun run_at(uint operand, uint scheme, uint position) {
  uint index = position % block_elements(scheme);
  uint64_t block =
      operands[operand].address + uint64_t(position / block_elements(scheme)) * block_bytes(scheme);
  switch (scheme) {
    case Q4_1:
    case Q5_1: return QuantizedRun(block, half_at(block, 0), half_at(block, 2));
    case Q4_K:
    case Q5_K: {
      vec2 factors = unpackHalf2x16(word_at(scheme, block, 0)) * group_factors(block, index / 32);
      return QuantizedRun(block, factors.x, -factors.y);
    }
    case Q6_K: {
      int scale = bitfieldExtract(int(byte_at(block, 192 + index / 16)), 0, 8);
      return QuantizedRun(block, half_at(block, 208) * float(scale), -0.0);
    }
    default: return QuantizedRun(block, half_at(block, 0), -0.0);
  }
}

// The whole numbers of four elements, from `index` within the block on.
ivec4 numbers_at(uint scheme, uint64_t block, uint index) {
  if (scheme == Q8_0) return bitfieldExtract(ivec4(four_bytes_at(scheme, block, 2 + index)), 0, 8);
  if (scheme == Q6_K) {
    uint block_half = index / 128;
    uint run = index / 32 % 4;
    uvec4 low = four_bytes_at(scheme, block, block_half * 64 + index % 64) >> run / 2 * 4 & 15;
    uvec4 high = four_bytes_at(scheme, block, 128 + block_half * 32 + index % 32) >> run * 2 & 3;
    return ivec4(low | high << 4) - 32;
  }
  uvec4 numbers;
  if (scheme >= Q4_K) {
    uint group = index / 32;
    uint low_start = block_bytes(scheme) - 128;
    numbers =
        four_bytes_at(scheme, block, low_start + group / 2 * 32 + index % 32) >> group % 2 * 4 & 15;
    if (scheme == Q5_K)
      numbers |= (four_bytes_at(scheme, block, 16 + index % 32) >> group & 1) << 4;
  } else {
    uint low_start = block_bytes(scheme) - 16;
    numbers = four_bytes_at(scheme, block, low_start + index % 16) >> index / 16 * 4 & 15;
    if (scheme >= Q5_0) {
      numbers |= (uvec4(word_at(scheme, block, low_start - 4) >> index) >> uvec4(0, 1, 2, 3) & 1)
                 << 4;
    }
  }
  return ivec4(numbers) - (scheme == Q4_0 ? 8 : scheme == Q5_0 ? 16 : 0);
}

// Four elements of `run`, from `position` in the weight on.
vec4 decode(uint scheme, QuantizedRun run, uint position) {
  vec4 numbers = vec4(numbers_at(scheme, run.block, position % block_elements(scheme)));
  precise vec4 values = run.scale * numbers + run.offset;
  return values;
}
