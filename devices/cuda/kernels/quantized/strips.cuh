// The packed layout. A strip of STRIP_LINES lines lies together, block after block along the lines.
// Each of those is the lines' headers as a file has them, and then the quants, group after group.
// So it has the file's bytes, in whole sectors, and quants of one width lie alike in every scheme.
//
// A group has a slot for each chunk of each line: first all their low bits, then all their high
// ones.
#pragma once

#include "scheme.cuh"

constexpr int SLOTS = STRIP_LINES * GROUP_CHUNKS;

// A number in both halves of a word.
constexpr u32 twice(u32 half) { return half * 0x10001; }

template <class T>
constexpr u32 TWO_ONES = twice(is_same<T, f16> ? 0x3c00 : 0x3f80);

// One slot. Neighbouring quants are 16 bits apart, so that one mask brings out a pair.
template <int BITS>
class Slot {
  static constexpr int LOW_BITS = BITS == 8 ? 8 : 4, HIGH_BITS = BITS - LOW_BITS;
  static constexpr int PAIRS = CHUNK / 2, PAIRS_IN_WORD = 16 / LOW_BITS;

  struct alignas(LOW_BITS) Low {
    u32 words[LOW_BITS / 4];
  } low = {};
  u32 high = 0;

 public:
  INLINE Slot(const u8* group, int slot) : low(reinterpret_cast<const Low*>(group)[slot]) {
    const u8* after_low = group + SLOTS * sizeof(Low);
    if (HIGH_BITS == 1) high = after_low[slot];
    if (HIGH_BITS == 2) high = reinterpret_cast<const u16*>(after_low)[slot];
  }

  INLINE explicit Slot(const Chunk<u32>& quants) {
    FOR_EACH_IN_CHUNK (i) {
      int pair = i / 2, shift = i % 2 * 16 + pair % PAIRS_IN_WORD * LOW_BITS;
      low.words[pair / PAIRS_IN_WORD] |= quants[i] % (1 << LOW_BITS) << shift;
      high |= quants[i] >> LOW_BITS << (i % 2 * PAIRS + pair) * HIGH_BITS;
    }
  }

  INLINE void store(u8* group, int slot) const {
    reinterpret_cast<Low*>(group)[slot] = low;
    u8* after_low = group + SLOTS * sizeof(Low);
    if (HIGH_BITS == 1) after_low[slot] = high;
    if (HIGH_BITS == 2) reinterpret_cast<u16*>(after_low)[slot] = high;
  }

  // Two quants less `zero`, as 16-bit floats, which hold them exactly. No conversion is needed: the
  // bits go into the mantissa of the power of two whose last place is 1, and that is subtracted.
  template <class T>
  INLINE u32 pair(int pair, int zero) const {
    constexpr u32 POWER = twice(is_same<T, f16> ? 0x6400 : 0x4300), SIGNS = twice(0x8000);
    u32 bits = low.words[pair / PAIRS_IN_WORD] >> pair % PAIRS_IN_WORD * LOW_BITS;
    // bf16 has room for seven bits. The eighth stands for -128, so it joins what is subtracted.
    if (BITS == 8)
      return sum<T>(masked_or(bits, 0x7f, POWER), masked_or(bits, 0x80, POWER | SIGNS));
    u32 raised = masked_or(bits, 0xf, POWER);
    if (HIGH_BITS > 0) {
      u32 apart = high | high << 16 - PAIRS * HIGH_BITS;
      int shift = LOW_BITS - pair * HIGH_BITS;
      u32 moved = apart << max(shift, 0) >> max(-shift, 0);
      raised = masked_or(moved, (1 << BITS) - (1 << LOW_BITS), raised);
    }
    return sum<T>(raised, POWER | SIGNS | twice(zero));
  }

  // The quants less `zero`.
  INLINE Chunk<float> whole_numbers(int zero) const {
    Chunk<float> numbers;
    UNROLLED for (int n = 0; n < PAIRS; n++) {
      u32 both = pair<bf16>(n, zero);
      numbers[2 * n] = __uint_as_float(both << 16);
      numbers[2 * n + 1] = __uint_as_float(both & 0xffff0000);
    }
    return numbers;
  }

 private:
  // Left to itself, the assembler spends an instruction on each constant.
  static INLINE u32 masked_or(u32 bits, u32 half_mask, u32 other) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(twice(half_mask)), "r"(other));
    return bits;
  }

  // Before Hopper, bf16 has no plain addition.
  template <class T>
  static INLINE u32 sum(u32 a, u32 b) {
    constexpr u32 ONES = TWO_ONES<T>;
    if (is_same<T, f16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(ONES), "r"(b));
    else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(ONES), "r"(b));
    return a;
  }
};

INLINE u8* strip_of(const Blocks& weight, u64 line) {
  return global<u8>(weight.address) + line / STRIP_LINES * STRIP_LINES * weight.line_bytes;
}

// The block that holds a group of a line, among those of the other lines of its strip.
struct PackedBlock {
  const Scheme& scheme;
  u8* headers;
  int line, group;

  INLINE PackedBlock(const Blocks& weight, u64 line, int group)
      : scheme(weight.scheme),
        headers(strip_of(weight, line) +
                i64(group >> scheme.group_shift) * (STRIP_LINES * scheme.block_bytes)),
        line(line % STRIP_LINES),
        group(group_in_block(scheme, group)) {}

  INLINE u8* header() const { return headers + line * scheme.header_bytes; }

  INLINE u8* slots() const {
    return headers + STRIP_LINES * scheme.header_bytes + group * SLOTS * scheme.bits;
  }

  INLINE Chunk<float> whole_numbers(int chunk) const {
    Chunk<float> numbers;
    with_bits(scheme, [&](auto bits) {
      numbers = Slot<bits.VALUE>(slots(), line * GROUP_CHUNKS + chunk).whole_numbers(scheme.zero);
    });
    return numbers;
  }
};
