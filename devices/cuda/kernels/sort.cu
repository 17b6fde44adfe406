// A merge sort. One kernel sorts tiles in shared memory, and the other merges pairs of longer runs.
// Both drop whatever can no longer be among the first `kept`, which makes choosing a few cheap.

#include "sort/staged.cuh"

constexpr int MAX_SORT_THREADS = 512, MERGE_RUNS_THREADS = 256;

// A thread's share of `count` neighbouring entries, which lets a warp reach them in order.
struct Stripe {
  int first, step, count;

  INLINE int operator[](int i) const { return first + i * step; }
  INLINE bool has(int i) const { return (*this)[i] < count; }
};

// The entries of a line from `start` on. Those that it lacks come after all others.
template <class Entry>
INLINE Chunk<Entry> load_entries(const SortCall& call, i64 line, int start, Stripe stripe) {
  // Loading the last one again needs no branch, so all the loads are in flight together.
  auto place = [&](int i) { return min(start + stripe[i], call.source_length - 1); };
  Chunk<Entry> chunk;
  if (call.source != 0) {
    const Entry* source = global<Entry>(call.source) + line * call.source_length;
    FOR_EACH_IN_CHUNK (i) chunk[i] = source[place(i)];
  } else {
    Row x(call.x, call.space, line);
    Entry::with_element(call.x.element, [&](auto type) {
      using T = decltype(type);
      FOR_EACH_IN_CHUNK (i) {
        T element = x.first<T>()[place(i) * call.x.column_stride];
        chunk[i] = Entry::of(widen(element), place(i), call.is_descending);
      }
    });
  }
  FOR_EACH_IN_CHUNK (i) chunk[i] = stripe.has(i) ? chunk[i] : Entry::last();
  return chunk;
}

template <class T>
INLINE void store_stripe(const SortCall& call, const Operand& operand, i64 line, int start,
                         Stripe stripe, const Chunk<T>& chunk) {
  T* first = Row(operand, call.space, line).first<T>();
  FOR_EACH_IN_CHUNK (i)
    if (stripe.has(i)) first[(start + stripe[i]) * operand.column_stride] = chunk[i];
}

// Passes the entries from `staged` on in shared memory to a line, from `start` on.
template <class Entry>
INLINE void store_entries(const SortCall& call, i64 line, int start, int staged, Stripe stripe) {
  auto entry = [&](int i) { return Staged<Entry>::at(staged + stripe[i]); };
  if (call.destination != 0) {
    Entry* destination = global<Entry>(call.destination) + line * call.destination_length + start;
    FOR_EACH_IN_CHUNK (i)
      if (stripe.has(i)) destination[stripe[i]] = entry(i);
    return;
  }
  Chunk<int> positions;
  FOR_EACH_IN_CHUNK (i) positions[i] = stripe.has(i) ? entry(i).position() : 0;
  // A key has lost the sign of a zero and the bits of a NaN, so the values come from `x` again.
  Row x(call.x, call.space, line);
  with_bits_type(call.x.element, [&](auto bits) {
    using Bits = decltype(bits);
    if constexpr (sizeof(Bits) > 1 && (sizeof(Bits) == 8) == is_same<Entry, WideEntry>) {
      Chunk<Bits> values = positions.map(
          [&](int position) { return x.first<Bits>()[position * call.x.column_stride]; });
      store_stripe(call, call.values, line, start, stripe, values);
    }
  });
  store_stripe(call, call.indices, line, start, stripe, positions.widened());
}

// A team of threads takes a tile, with a chunk each. Short lines are several to a block.
template <class Entry>
INLINE void sort_tiles(const SortCall& call) {
  int team_size = call.span / CHUNK, member = threadIdx.x & team_size - 1;
  u64 tile = (u64(blockIdx.x) * blockDim.x + threadIdx.x) >> 31 - __clz(team_size);
  i64 line = tile / call.runs;
  int number = tile - line * call.runs.value, staged = (threadIdx.x - member) * CHUNK;
  // Teams beyond the last line repeat it, as the barriers need them.
  bool is_stored = line < call.space.rows;
  line = min(line, call.space.rows - 1);

  int start = number * call.span;
  Chunk<Entry> chunk =
      load_entries<Entry>(call, line, start, {member, team_size, call.source_length - start});
  sort_chunk(chunk);
  Staged<Entry>::store_own(chunk);
  __syncthreads();
  // Once runs hold all that is kept they stop growing, and each round needs half the threads.
  ROLLED for (int pairs = team_size / 2, run = CHUNK; pairs > 0; pairs /= 2) {
    int merged = run < call.kept ? 2 * run : run, rank = member * CHUNK & merged - 1;
    int first = staged + (member * CHUNK - rank) * (merged == run ? 2 : 1);
    bool has_work = member * CHUNK < pairs * merged;
    if (has_work) chunk = Staged<Entry>::merged(first, first + run, first + 2 * run, rank);
    __syncthreads();
    if (has_work) Staged<Entry>::store_own(chunk);
    __syncthreads();
    run = merged;
  }
  if (is_stored && member < call.kept)
    store_entries<Entry>(call, line, number * call.kept, staged, {member, team_size, call.kept});
}

// Two sorted runs in global memory.
template <class Entry>
struct Runs {
  const Entry *left, *right;
  int left_count, right_count;

  // How many of the first `rank` of their merge come from the left. Each lane of the warp tries
  // another place, as a binary search would wait for memory five times as often.
  INLINE int taken_from_left(int rank) const {
    int low = max(rank - right_count, 0), high = min(rank, left_count);
    while (low < high) {
      int step = (high - low + WARP - 1) / WARP, probe = low + threadIdx.x % WARP * step;
      bool is_taken = probe < high && !(right[rank - 1 - probe] < left[probe]);
      int taken = __popc(__ballot_sync(WHOLE_WARP, is_taken));
      high = min(high, low + taken * step);
      if (taken > 0) low += (taken - 1) * step + 1;
    }
    return low;
  }
};

// A block makes one piece of the merge of two runs.
template <class Entry>
INLINE void merge_runs(const SortCall& call) {
  constexpr int PIECE = MERGE_RUNS_THREADS * CHUNK;
  u32 pieces = (call.kept + PIECE - 1) / PIECE, pair = blockIdx.x / pieces;
  i64 line = u64(pair) / call.runs;
  int number = pair - line * call.runs.value, rest = call.source_length - number * 2 * call.span;
  const Entry* left = global<Entry>(call.source) + (line + 1) * call.source_length - rest;
  int left_count = min(rest, call.span), right_count = min(rest - left_count, call.span);
  Runs<Entry> runs{left, left + left_count, left_count, right_count};
  int first_rank = blockIdx.x % pieces * PIECE;
  int count = min(min(left_count + right_count, call.kept) - first_rank, PIECE);
  if (count <= 0) return;

  __shared__ int bounds[2];
  if (int warp = threadIdx.x / WARP; warp < 2) {
    int bound = runs.taken_from_left(first_rank + warp * count);
    if (threadIdx.x % WARP == 0) bounds[warp] = bound;
  }
  __syncthreads();
  int middle = bounds[1] - bounds[0], right_start = left_count + first_rank - bounds[0];
  Stripe stripe{int(threadIdx.x), MERGE_RUNS_THREADS, count};
  Chunk<Entry> chunk;
  FOR_EACH_IN_CHUNK (i) {
    int place = min(stripe[i], count - 1);
    chunk[i] = left[place + (place < middle ? bounds[0] : right_start - middle)];
  }
  FOR_EACH_IN_CHUNK (i) Staged<Entry>::at(stripe[i]) = chunk[i];
  __syncthreads();
  chunk = Staged<Entry>::merged(0, middle, count, min(int(threadIdx.x) * CHUNK, count));
  __syncthreads();
  Staged<Entry>::store_own(chunk);
  __syncthreads();
  store_entries<Entry>(call, line, number * call.kept + first_rank, 0, stripe);
}

KERNEL(sort_narrow, SortCall, MAX_SORT_THREADS, 2) { sort_tiles<NarrowEntry>(call); }
KERNEL(sort_wide, SortCall, MAX_SORT_THREADS, 1) { sort_tiles<WideEntry>(call); }
KERNEL(merge_narrow, SortCall, MERGE_RUNS_THREADS, 4) { merge_runs<NarrowEntry>(call); }
KERNEL(merge_wide, SortCall, MERGE_RUNS_THREADS, 4) { merge_runs<WideEntry>(call); }
