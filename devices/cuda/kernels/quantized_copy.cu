// Moves a quantised weight between GGUF's layout and ours, keeping every bit, and decodes its
// lines.

#include "quantized/strips.cuh"

INLINE u64 thread_number() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

// A null source gives zeros.
INLINE void copy_halves(u8* destination, const u8* source, int bytes) {
  ROLLED for (int at = 0; at < bytes; at += sizeof(u16)) {
    *reinterpret_cast<u16*>(destination + at) =
        source ? *reinterpret_cast<const u16*>(source + at) : 0;
  }
}

// A thread fills one slot. The lines that pad the last strip become zero.
KERNEL(pack, RearrangeCall, CHUNK_THREADS) {
  const Scheme& scheme = call.plain.scheme;
  u64 unit = thread_number() / SLOTS, strip = unit / call.units;
  if (strip * STRIP_LINES >= call.plain.lines) return;
  int group = unit - strip * call.units.value, slot = thread_number() % SLOTS;
  int chunk = slot % GROUP_CHUNKS;
  i64 line = strip * STRIP_LINES + slot / GROUP_CHUNKS;
  bool exists = line < call.plain.lines;

  PlainBlock source(call.plain, line, group);
  PackedBlock destination(call.packed, line, group);
  Chunk<u32> quants = exists ? source.quants(chunk) : repeated(0u);
  with_bits(scheme, [&](auto bits) { Slot<bits.VALUE>(quants).store(destination.slots(), slot); });
  if (source.group == 0 && chunk == 0) {
    copy_halves(destination.header(), exists ? source.header() : nullptr, scheme.header_bytes);
  }
}

// A thread writes a whole block, as chunks share its bytes. Only reading a weight back needs this.
KERNEL(unpack, RearrangeCall, CHUNK_THREADS) {
  const Scheme& scheme = call.plain.scheme;
  u64 line = thread_number() / call.units;
  if (line >= call.plain.lines) return;
  int first_group = thread_number() - line * call.units.value << scheme.group_shift;

  PlainBlock destination(call.plain, line, first_group);
  PackedBlock source(call.packed, line, first_group);
  copy_halves(destination.bytes, nullptr, scheme.block_bytes);
  copy_halves(destination.header(), source.header(), scheme.header_bytes);
  ROLLED for (u32 chunk = 0; chunk < GROUP_CHUNKS << scheme.group_shift; chunk++) {
    source.group = destination.group = chunk / GROUP_CHUNKS;
    Chunk<float> numbers = source.whole_numbers(chunk % GROUP_CHUNKS);
    destination.add_quants(chunk % GROUP_CHUNKS,
                           numbers.map([&](float whole) { return u32(int(whole) + scheme.zero); }));
  }
}

// The runtime has checked the indices.
KERNEL(decode, DecodeCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    u64 line = call.indices.address != 0 ? piece.row(call.indices).load_one<i64>(0)
                                         : call.first_line + piece.row_number;
    u32 column = piece.span.column;
    piece.store(call.y, call.weight.is_packed ? decoded<PackedBlock>(call.weight, line, column)
                                              : decoded<PlainBlock>(call.weight, line, column));
  });
}
