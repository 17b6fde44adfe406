// Adds slices by index, with no atomics, so that the order of the additions is always the same.
//
// The indices have been sorted. A thread sums one element of a segment of their slices, and adds to
// `y` each run of equal indices that begins in that segment. What belongs to a run from an earlier
// segment is carried to the next level, so the work is parallel even if every slice has the same
// index.

#include "sort/entries.cuh"

constexpr int SEGMENT_LENGTH = 32;

// Integers are unsigned, so that they wrap.
template <class T>
INLINE void scatter_add(const ScatterAddCall& call) {
  // Adding -0 changes no float, not even a zero's sign.
  constexpr T NOTHING = T(-0.0f);
  constexpr int NO_INDEX = -1;
  u64 number = u64(blockIdx.x) * blockDim.x + threadIdx.x, segment = number / call.lines;
  if (segment * SEGMENT_LENGTH >= call.count) return;
  i64 line = number - segment * call.lines.value;
  int first = segment * SEGMENT_LENGTH, end = min(first + SEGMENT_LENGTH, call.count);

  bool is_from_x = call.terms == 0;
  const T* terms =
      is_from_x ? Row(call.x, call.space, line).first<T>() : global<T>(call.terms) + line;
  i64 term_stride = is_from_x ? call.x.column_stride : call.lines.value;
  T* y = Row(call.y, call.space, line).first<T>();
  auto entry = [&](int term) { return global<NarrowEntry>(call.entries)[term * call.spacing]; };

  int earlier_index = first > 0 ? entry(first - 1).integer() : NO_INDEX;
  T sum = NOTHING, carry = NOTHING;
  // Each kind of load is made for a whole chunk of terms at once, so that they overlap.
  ROLLED for (int start = first; start < end; start += CHUNK) {
    int indices[CHUNK + 1];
    Chunk<T> sums;
    UNROLLED for (int i = 0; i <= CHUNK; i++) {
      int term = min(start + i, end - 1);
      NarrowEntry own = entry(term);
      indices[i] = start + i < end ? own.integer() : NO_INDEX;
      if (i < CHUNK) sums[i] = terms[(is_from_x ? own.position() : term) * term_stride];
    }
    FOR_EACH_IN_CHUNK (i) {
      bool ends_run = indices[i] != indices[i + 1], is_carried = indices[i] == earlier_index;
      sums[i] += sum;
      sum = ends_run ? NOTHING : sums[i];
      if (ends_run && is_carried) carry = sums[i];
      if (!ends_run || is_carried) indices[i] = NO_INDEX;
    }
    Chunk<T> held = {};
    FOR_EACH_IN_CHUNK (i)
      if (indices[i] != NO_INDEX) held[i] = y[indices[i] * call.y.column_stride];
    FOR_EACH_IN_CHUNK (i)
      if (indices[i] != NO_INDEX) y[indices[i] * call.y.column_stride] = held[i] + sums[i];
  }
  if (call.carries != 0) global<T>(call.carries)[number] = carry;
}

KERNEL(scatter_add_f32, ScatterAddCall, CHUNK_THREADS, 4) { scatter_add<float>(call); }
KERNEL(scatter_add_i32, ScatterAddCall, CHUNK_THREADS, 4) { scatter_add<u32>(call); }
KERNEL(scatter_add_i64, ScatterAddCall, CHUNK_THREADS, 3) { scatter_add<u64>(call); }
