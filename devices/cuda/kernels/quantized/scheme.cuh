// GGUF's blocks: the factors in their headers, and where a file has each quant.
#pragma once

#include "../rows.cuh"

constexpr int GROUP_CHUNKS = GROUP / CHUNK;

template <int VALUE_>
struct Constant {
  static constexpr int VALUE = VALUE_;
};

// Calls `use` with the bits of a quant as a `Constant`.
template <class Use>
INLINE void with_bits(const Scheme& scheme, Use use) {
  if (scheme.bits == 4) use(Constant<4>{});
  else if (scheme.bits == 8) use(Constant<8>{});
  else if (scheme.bits == 5) use(Constant<5>{});
  else use(Constant<6>{});
}

INLINE int group_in_block(const Scheme& scheme, int group) {
  return group & (1 << scheme.group_shift) - 1;
}

// A group's scale and offset, or for Q6_K the scales of its halves. All are exact.
INLINE float2 factors_of(SchemeFamily family, bool has_offset, const u8* header, int group) {
  auto half_at = [&](int at) { return widen(*reinterpret_cast<const f16*>(header + at)); };
  if (family == SchemeFamily::Simple) return make_float2(half_at(0), has_offset ? half_at(2) : 0);
  if (family == SchemeFamily::Halved) {
    char2 scales = reinterpret_cast<const char2*>(header)[group];
    return make_float2(half_at(16) * scales.x, half_at(16) * scales.y);
  }
  // The later four groups have the spare top bits of the first four, above a nibble of their own.
  const u8* factors = header + 4 + group % 4;
  u32 scale = factors[0], minimum = factors[4];
  if (group >= 4) scale = scale >> 6 << 4 | factors[8] & 15;
  if (group >= 4) minimum = minimum >> 6 << 4 | factors[8] >> 4;
  return make_float2(half_at(0) * float(scale & 63), -half_at(2) * float(minimum & 63));
}

// The elements of chunk `chunk` of a group, from their quants less the scheme's zero.
INLINE Chunk<float> scaled(const Scheme& scheme, float2 factors, int chunk,
                           const Chunk<float>& whole) {
  bool is_second_half = scheme.family == SchemeFamily::Halved && chunk >= GROUP_CHUNKS / 2;
  // Adding -0 changes nothing, not even the sign of a zero.
  float scale = is_second_half ? factors.y : factors.x,
        offset = scheme.has_offset ? factors.y : -0.0f;
  return whole.map([&](float quant) { return fmaf(scale, quant, offset); });
}

// The chunk of a line that starts at `column`. `Block` is that of the weight's layout.
template <class Block>
INLINE Chunk<float> decoded(const Blocks& weight, i64 line, u32 column) {
  const Scheme& scheme = weight.scheme;
  Block block(weight, line, column / GROUP);
  int chunk = column % GROUP / CHUNK;
  float2 factors = factors_of(scheme.family, scheme.has_offset, block.header(), block.group);
  return scaled(scheme, factors, chunk, block.whole_numbers(chunk));
}

// Some bits of each quant in a chunk. They are in neighbouring bytes, or else all in one.
struct Field {
  int at, shift, bits;
  bool is_one_byte;

  INLINE u32 read(const u8* block, int i) const {
    return bits == 0 ? 0 : block[byte(i)] >> first_bit(i) & (1 << bits) - 1;
  }

  // The bits must be zero so far.
  INLINE void write(u8* block, int i, u32 value) const {
    if (bits != 0) block[byte(i)] |= (value & (1 << bits) - 1) << first_bit(i);
  }

 private:
  INLINE int byte(int i) const { return is_one_byte ? at : at + i; }
  INLINE int first_bit(int i) const { return is_one_byte ? i : shift; }
};

// The block that holds a group of a line, as a file has it.
struct PlainBlock {
  const Scheme& scheme;
  u8* bytes;
  int group;

  INLINE PlainBlock(const Blocks& weight, i64 line, int group)
      : scheme(weight.scheme),
        bytes(global<u8>(weight.address) + line * weight.line_bytes +
              i64(group >> scheme.group_shift) * scheme.block_bytes),
        group(group_in_block(scheme, group)) {}

  INLINE u8* header() const {
    bool is_last = scheme.family == SchemeFamily::Halved;
    return is_last ? bytes + scheme.block_bytes - scheme.header_bytes : bytes;
  }

  INLINE Chunk<u32> quants(int chunk) const {
    Field low = low_field(chunk), high = high_field(chunk);
    Chunk<u32> quants;
    FOR_EACH_IN_CHUNK (i) quants[i] = low.read(bytes, i) | high.read(bytes, i) << 4;
    return quants;
  }

  INLINE Chunk<float> whole_numbers(int chunk) const {
    return quants(chunk).map(
        [&](u32 quant) { return float(static_cast<signed char>(quant) - scheme.zero); });
  }

  INLINE void add_quants(int chunk, const Chunk<u32>& quants) const {
    Field low = low_field(chunk), high = high_field(chunk);
    FOR_EACH_IN_CHUNK (i) low.write(bytes, i, quants[i]), high.write(bytes, i, quants[i] >> 4);
  }

 private:
  INLINE Field low_field(int chunk) const {
    int end = scheme.block_bytes, along = chunk * CHUNK;
    if (scheme.bits == 8) return {end - 32 + along, 0, 8};
    if (scheme.family == SchemeFamily::Simple) return {end - 16 + along % 16, along / 16 * 4, 4};
    if (scheme.family == SchemeFamily::Nested)
      return {end - 128 + group / 2 * 32 + along, group % 2 * 4, 4};
    return {group / 4 * 64 + group % 2 * 32 + along, group / 2 % 2 * 4, 4};
  }

  INLINE Field high_field(int chunk) const {
    int bits = scheme.bits % 4, along = chunk * CHUNK;
    if (scheme.family == SchemeFamily::Simple) return {scheme.header_bytes + chunk, 0, bits, true};
    if (scheme.family == SchemeFamily::Nested) return {scheme.header_bytes + along, group, bits};
    return {128 + group / 4 * 32 + along, group % 4 * 2, bits};
  }
};
