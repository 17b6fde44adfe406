// A linear layer of up to a few dozen rows with a packed quantised weight, which is bound by
// reading that weight. A block takes one strip, and its warps take its stages in rotation. A warp
// prefetches its next stage while it unpacks this one in registers, and waits for no other warp.
//
// `x` is ND with `Vector` access.

#include "activation.cuh"
#include "overlap.cuh"
#include "quantized/cores.cuh"

// A warp's shared memory has this, and then room for two stages.
struct StageFactors {
  LaneFactors of[STAGE_GROUPS][STRIP_LINES / 2];

  // Each is computed by one lane, and not by all four that use it.
  INLINE void fill(SchemeFamily family, const Scheme& scheme, const u8* stage, int groups) {
    constexpr int AT_ONCE = WARP / STRIP_LINES, PASSES = STAGE_GROUPS / AT_ONCE;
    int line = lane() % STRIP_LINES, first = lane() / STRIP_LINES;
    bool is_simple = family == SchemeFamily::Simple;
    float2 found[PASSES];
    UNROLLED for (int pass = 0; pass < PASSES; pass++) {
      int group = pass * AT_ONCE + first, block = is_simple ? min(group, groups - 1) : 0;
      const u8* header = stage + block * STRIP_LINES * scheme.block_bytes;
      found[pass] =
          factors_of(family, scheme.has_offset, header + line * scheme.header_bytes, group);
    }
    UNROLLED for (int pass = 0; pass < PASSES; pass++)
      (&of[pass * AT_ONCE + first][line % 8].upper)[line / 8] = found[pass];
  }
};

// The last stage may be short, and those beyond it have none or fewer.
INLINE int groups_in(const Blocks& weight, int stage) {
  return min(weight.groups - stage * STAGE_GROUPS, STAGE_GROUPS);
}

// The copy bypasses L1, which keeps `x`.
INLINE void start_fetching(const QuantizedProductCall& call, const u8* strip, int stage, u8* into) {
  constexpr int VECTOR = sizeof(uint4);
  int bytes = groups_in(call.weight, stage) * (call.stage_bytes / STAGE_GROUPS);
  const u8* source = strip + i64(stage) * call.stage_bytes;
  u32 destination = __cvta_generic_to_shared(into);
  ROLLED for (int at = lane() * VECTOR; at < bytes; at += WARP * VECTOR) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(destination + at),
                 "l"(__cvta_generic_to_global(source + at))
                 : "memory");
  }
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// `cores` have been started on the first group.
template <class Cores>
INLINE void add_stage(Cores& cores, const Scheme& scheme, int first_group, int groups,
                      const u8* bytes, StageFactors& factors) {
  switch (scheme.family) {
    case SchemeFamily::Simple: factors.fill(SchemeFamily::Simple, scheme, bytes, groups); break;
    case SchemeFamily::Nested: factors.fill(SchemeFamily::Nested, scheme, bytes, groups); break;
    default: factors.fill(SchemeFamily::Halved, scheme, bytes, groups);
  }
  __syncwarp();
  const u8* first_slots = bytes + STRIP_LINES * scheme.header_bytes;
  int pitch = scheme.group_shift == 0 ? STRIP_LINES * scheme.block_bytes : SLOTS * scheme.bits;
  with_bits(scheme, [&](auto bits) {
    ROLLED for (int done = 0; done < STAGE_GROUPS; done += Cores::AHEAD) {
      if (done >= groups) break;
      if (done > 0) cores.start(first_group + done, groups - done);
      UNROLLED for (int next = 0; next < Cores::AHEAD; next++) {
        int group = done + next;
        if (next > 0 && group >= groups) break;
        const u8* slots = first_slots + group * pitch;
        Slot<bits.VALUE> upper(slots, lane()), lower(slots, lane() + WARP);
        cores.add(scheme, next, upper, lower, factors.of[group][lane_line()]);
      }
    }
  });
}

// The blocks of one strip are neighbours, so that all but the first find it in the cache.
template <class Cores>
INLINE void multiply(const QuantizedProductCall& call) {
  extern __shared__ __align__(16) u8 shared[];
  u32 warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  u32 tiles = u32(call.space.rows + Cores::ROWS - 1) / Cores::ROWS;
  i64 first_line = i64(blockIdx.x / tiles) * STRIP_LINES;
  int first_row = blockIdx.x % tiles * Cores::ROWS;
  int rows = min(int(call.space.rows) - first_row, Cores::ROWS);
  const u8* strip = strip_of(call.weight, first_line);
  u8* own = shared + warp * call.warp_bytes;
  auto buffer = [&](int which) { return own + sizeof(StageFactors) + which * call.stage_bytes; };

  int first_bytes = groups_in(call.weight, warp) * (call.stage_bytes / STAGE_GROUPS);
  ROLLED for (int at = lane() * CACHE_LINE_BYTES; at < first_bytes; at += WARP * CACHE_LINE_BYTES)
    prefetch_line(strip + warp * call.stage_bytes + at);
  wait_for_earlier_kernels();
  let_next_kernel_start();

  start_fetching(call, strip, warp, buffer(0));
  Cores cores(call.x, first_row, rows);
  for (int stage = warp, which = 0; stage * STAGE_GROUPS < call.weight.groups;
       stage += warps, which ^= 1) {
    start_fetching(call, strip, stage + warps, buffer(which ^ 1));
    int first_group = stage * STAGE_GROUPS, groups = groups_in(call.weight, stage);
    cores.start(first_group, groups);
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncwarp();
    add_stage(cores, call.weight.scheme, first_group, groups, buffer(which),
              *reinterpret_cast<StageFactors*>(own));
    __syncwarp();
  }
  cores.store(reinterpret_cast<PartialSums*>(own));
  __syncthreads();

  ROLLED for (u32 result = threadIdx.x; result < rows * STRIP_LINES; result += blockDim.x) {
    u32 row = result / STRIP_LINES, line = result % STRIP_LINES;
    i64 column = first_line + line;
    if (column >= call.space.width) continue;
    float sum = 0.0f;
    ROLLED for (u32 other = 0; other < warps; other++)
      sum += reinterpret_cast<PartialSums*>(shared + other * call.warp_bytes)[row][line];
    sum = Cores::confirmed(sum, call, first_row + row, column);
    if (call.bias.address != 0) sum += Row(call.bias).load_one<float>(column);
    Row(call.y, call.space, first_row + row)
        .store_one(column, activated(call.function, repeated(sum))[0]);
  }
}

// `blocks` of the largest size must fit in a multiprocessor's registers.
#define PRODUCT(name, blocks, ...) \
  KERNEL(name, QuantizedProductCall, STRIP_WARPS* WARP, blocks) { multiply<__VA_ARGS__>(call); }

PRODUCT(narrow_f32, 3, PlainCores)
PRODUCT(narrow_f16, 3, TensorCores<f16, NARROW_ROWS, 4>)
PRODUCT(narrow_bf16, 3, TensorCores<bf16, NARROW_ROWS, 4>)
PRODUCT(wide_f16, 2, TensorCores<f16, WIDE_ROWS, 1>)
PRODUCT(wide_bf16, 2, TensorCores<bf16, WIDE_ROWS, 1>)
