// Loads and stores of a chunk's bits: one wide access where the layout allows, and else one for
// each element. `element` is an argument so that a specialisation constant can fold the choices.

layout(buffer_reference, std430, buffer_reference_align = 1) buffer Byte { uint8_t value; };
layout(buffer_reference, std430, buffer_reference_align = 2) buffer Short { uint16_t value; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Word { uint value; };
layout(buffer_reference, std430, buffer_reference_align = 8) buffer TwoWords { uvec2 value; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer FourWords { uvec4 value; };

// Four elements as they are stored. Only `i64` has a high half.
struct Bits {
  uvec4 low;
  uvec4 high;
};

uint bytes_of(uint element) {
  return element == BOOL ? 1 : element == F16 || element == BF16 ? 2 : element == I64 ? 8 : 4;
}

uint64_t address_of(uint operand, uint element, uint offset) {
  return operands[operand].address + uint64_t(offset) * bytes_of(element);
}

uvec2 load_element(uint operand, uint element, uint offset) {
  uint64_t address = address_of(operand, element, offset);
  switch (bytes_of(element)) {
    case 1: return uvec2(uint(Byte(address).value), 0);
    case 2: return uvec2(uint(Short(address).value), 0);
    case 4: return uvec2(Word(address).value, 0);
    default: return TwoWords(address).value;
  }
}

void store_element(uint operand, uint element, uint offset, uvec2 bits) {
  uint64_t address = address_of(operand, element, offset);
  switch (bytes_of(element)) {
    case 1: Byte(address).value = uint8_t(bits.x); break;
    case 2: Short(address).value = uint16_t(bits.x); break;
    case 4: Word(address).value = bits.x; break;
    default: TwoWords(address).value = bits;
  }
}

bool is_one_access(uint operand, uint element, Chunk chunk) {
  return element != I64 && operands[operand].is_wide && chunk.count == 4;
}

// Lanes beyond the chunk's count are zero.
Bits load_bits(uint operand, uint element, uint row_offset, Chunk chunk) {
  uint offset = row_offset + column_offset(operand, chunk.column);
  Bits bits = Bits(uvec4(0), uvec4(0));
  if (is_one_access(operand, element, chunk)) {
    uint64_t address = address_of(operand, element, offset);
    switch (bytes_of(element)) {
      case 1: bits.low = uvec4(Word(address).value) >> uvec4(0, 8, 16, 24) & 0xff; break;
      case 2: bits.low = TwoWords(address).value.xxyy >> uvec4(0, 16, 0, 16) & 0xffff; break;
      default: bits.low = FourWords(address).value;
    }
  } else {
    [[dont_unroll]] for (uint lane = 0; lane < chunk.count; lane++) {
      uvec2 loaded =
          load_element(operand, element, offset + lane * operands[operand].column_stride);
      bvec4 is_lane = equal(uvec4(0, 1, 2, 3), uvec4(lane));
      bits = Bits(mix(bits.low, loaded.xxxx, is_lane), mix(bits.high, loaded.yyyy, is_lane));
    }
  }
  return bits;
}

void store_bits(uint operand, uint element, uint row_offset, Chunk chunk, Bits bits) {
  uint offset = row_offset + column_offset(operand, chunk.column);
  if (is_one_access(operand, element, chunk)) {
    uint64_t address = address_of(operand, element, offset);
    uvec4 low = bits.low;
    switch (bytes_of(element)) {
      case 1: Word(address).value = low.x | low.y << 8 | low.z << 16 | low.w << 24; break;
      case 2: TwoWords(address).value = low.xz | low.yw << 16; break;
      default: FourWords(address).value = low;
    }
  } else {
    [[dont_unroll]] for (uint lane = 0; lane < chunk.count; lane++) {
      uint lane_offset = offset + lane * operands[operand].column_stride;
      store_element(operand, element, lane_offset, uvec2(bits.low.x, bits.high.x));
      bits = Bits(bits.low.yzwx, bits.high.yzwx);
    }
  }
}
