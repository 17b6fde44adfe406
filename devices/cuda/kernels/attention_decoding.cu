// Attention of a few queries over many keys (flash decoding), which is bound by reading them.
// Blocks split a sequence's keys, and each warp takes tiles of its own without waiting for another.

#include "attention/decoding_cores.cuh"
#include "attention/running_rows.cuh"
#include "overlap.cuh"

constexpr int DECODING_THREADS = DECODING_WARPS * WARP;

// One row's partial result over some of the keys. A warp leaves it in shared memory, and a block in
// scratch.
template <int HEAD>
struct alignas(16) Part {
  float sums[HEAD], peak, weight, padding[PARTIAL_TAIL - 2];
};

// One column of `count` parts, joined.
struct Joined {
  Softmax softmax;
  float sum = 0.0f;

  template <class Parts>
  INLINE Joined(Parts part, int count, int column, float rate) {
    _Pragma("unroll 8") for (int n = 0; n < count; n++) softmax.peak =
        fmaxf(softmax.peak, part(n).peak);
    _Pragma("unroll 8") for (int n = 0; n < count; n++) {
      float weight = softmax.weight_of(part(n).peak, rate);
      softmax.sum += weight * part(n).weight;
      sum += weight * part(n).sums[column];
    }
  }

  INLINE float result() const { return softmax.sum == 0.0f ? 0.0f : sum * (1.0f / softmax.sum); }
};

template <int HEAD>
INLINE Part<HEAD>* parts_of(const DecodingCall& call, Query query) {
  return global<Part<HEAD>>(call.partials) + query.number(call.sizes) * call.sizes.splits;
}

template <class Cores>
INLINE void attend_to_tiles(const DecodingProblem& problem, RunningRows<1, Cores::HEAD>& rows) {
  const DecodingCall& call = problem.call;
  constexpr int KEYS = Cores::KEYS, ROUND = DECODING_WARPS * KEYS;
  Query query = problem.query(lane_row());
  int start = problem.visible_start(query), end = problem.visible_end(query);
  int key = problem.first_key + warp() * KEYS;
  KeyPlace place = problem.place_of(key + lane() % KEYS);
  Cores cores(problem);
  ROLLED for (; key < problem.end_key; key += ROUND) {
    // Keys and values are in flight together. Without registers for both, values are prefetched to
    // L2.
    constexpr bool HOLDS_BOTH = Cores::HEAD <= 64;
    cores.load_keys(call, place.key);
    if (HOLDS_BOTH) cores.load_values(call, place.value);
    else cores.prefetch_values(call, place.value);
    KeyPlace next = problem.place_of(key + ROUND + lane() % KEYS);
    Fragments<1, KEYS> scores = {};
    cores.score(call, scores);
    if (!HOLDS_BOTH) cores.load_values(call, place.value);
    place = next;
    if (call.is_capped)
      scores.for_each(0, [&](float& score, int) { score = tanhf(score * call.scale_over_cap); });
    scores.for_each(0, [&](float& score, int column) {
      score = key + column >= start && key + column < end ? score : -infinity();
    });
    rows.weigh(scores, LOG2_E * call.scale);
    float2 fading = of_summed_rows(rows.fading[0], 0);
    UNROLLED for (float2& pair : rows.sums.pairs[0])
      pair.x *= fading.x, pair.y *= fading.y;
    cores.mix(call, rows.sums, scores);
  }
}

template <class Cores>
INLINE void attend_to_split(const DecodingProblem& problem) {
  constexpr int HEAD = Cores::HEAD;
  const DecodingCall& call = problem.call;
  RunningRows<1, HEAD> rows;
  attend_to_tiles<Cores>(problem, rows);

  extern __shared__ __align__(16) u8 shared[];
  auto* of_row = reinterpret_cast<Part<HEAD>(*)[DECODING_WARPS]>(shared);
  float weight = row_sum(rows.softmax[0].sum);
  if (lane_row() < problem.row_count && lane_column() == 0) {
    Part<HEAD>& own = of_row[lane_row()][warp()];
    own.peak = rows.softmax[0].peak, own.weight = weight;
  }
  UNROLLED for (int n = 0; n < rows.sums.COUNT; n += 4) {
    const float2* pairs = rows.sums.pairs[0] + n;
    auto store = [&](int row, float4 four) {
      float* sums = of_row[row][warp()].sums + n / CHUNK * PANEL + lane_row() * CHUNK + n % CHUNK;
      if (row < problem.row_count) *reinterpret_cast<float4*>(sums) = four;
    };
    store(lane_column(), {pairs[0].x, pairs[1].x, pairs[2].x, pairs[3].x});
    store(lane_column() + 1, {pairs[0].y, pairs[1].y, pairs[2].y, pairs[3].y});
  }
  __syncthreads();

  ROLLED for (u32 at = threadIdx.x; at < problem.row_count * HEAD; at += DECODING_THREADS) {
    int row = at / HEAD, column = at % HEAD;
    if (column >= call.sizes.value_size) continue;
    Joined joined([&](int n) -> auto& { return of_row[row][n]; }, DECODING_WARPS, column,
                  LOG2_E* call.scale);
    Query query = problem.query(row);
    if (problem.splits == 1) {
      query.in(call.y).store_one(column, joined.result());
      continue;
    }
    Part<HEAD>& own = parts_of<HEAD>(call, query)[problem.split];
    own.sums[column] = joined.sum;
    if (column == 0) own.peak = joined.softmax.peak, own.weight = joined.softmax.sum;
  }
}

template <class Cores>
INLINE void decode(const DecodingCall& call) {
  overlap_with_neighbours();
  ROLLED for (int split = blockIdx.x % call.blocks_per_row;; split += call.blocks_per_row) {
    DecodingProblem problem(call, blockIdx.x / call.blocks_per_row, split);
    if (split < problem.splits) attend_to_split<Cores>(problem);
    if (split + call.blocks_per_row >= problem.splits) return;
    // The next split's parts take the place of these.
    __syncthreads();
  }
}

// A block joins the splits of one row, with a thread for each column.
template <int HEAD>
INLINE void merge(const DecodingCall& call) {
  overlap_with_neighbours();
  DecodingProblem problem(call, blockIdx.x / DECODING_BLOCK_ROWS, 0);
  int row = blockIdx.x % DECODING_BLOCK_ROWS, column = threadIdx.x;
  if (problem.splits == 1 || row >= problem.row_count || column >= call.sizes.value_size) return;
  Query query = problem.query(row);
  const Part<HEAD>* parts = parts_of<HEAD>(call, query);
  Joined joined([&](int n) -> auto& { return parts[n]; }, problem.splits, column,
                LOG2_E* call.scale);
  query.in(call.y).store_one(column, joined.result());
}

// `blocks` must fit in a multiprocessor's registers.
#define DECODING_KERNELS(head, blocks)                           \
  KERNEL(f16_##head, DecodingCall, DECODING_THREADS, blocks) {   \
    decode<DecodingTensorCores<f16, head>>(call);                \
  }                                                              \
  KERNEL(bf16_##head, DecodingCall, DECODING_THREADS, blocks) {  \
    decode<DecodingTensorCores<bf16, head>>(call);               \
  }                                                              \
  KERNEL(plain_##head, DecodingCall, DECODING_THREADS, blocks) { \
    decode<DecodingPlainCores<head>>(call);                      \
  }                                                              \
  KERNEL(merge_##head, DecodingCall, head) { merge<head>(call); }

DECODING_KERNELS(64, 2)
DECODING_KERNELS(128, 2)
DECODING_KERNELS(256, 1)
