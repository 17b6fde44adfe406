// Reductions and softmax. The host has made their axis the columns.

#include "block.cuh"
#include "held_row.cuh"

// One row, and the threads that share it: a whole block, or for short or strided rows one thread.
struct Line {
  const LineCall& call;
  Row x, y;

  template <class Value, class Use>
  INLINE void for_each_chunk(Use use) const {
    i64 first = call.is_alone ? 0 : threadIdx.x, step = call.is_alone ? 1 : blockDim.x;
    for (i64 column = first * CHUNK; column < call.space.width; column += step * CHUNK) {
      Span span(column, call.space.width);
      use(span, x.load<Value>(span));
    }
  }

  template <class T, class Combine>
  INLINE T combined(T value, Combine combine) const {
    return call.is_alone ? value : across_block(value, combine);
  }

  template <class Value>
  INLINE void finish(Value result) const {
    if (call.is_alone || threadIdx.x == 0) y.store_one(0, result);
  }
};

template <class Use>
INLINE void for_each_line(const LineCall& call, Use use) {
  i64 first = call.is_alone ? i64(blockIdx.x) * blockDim.x + threadIdx.x : blockIdx.x;
  i64 step = call.is_alone ? i64(gridDim.x) * blockDim.x : gridDim.x;
  for (i64 row = first; row < call.space.rows; row += step) {
    use(Line{call, Row(call.x, call.space, row), Row(call.y, call.space, row)});
  }
}

// Summing a chunk by itself first keeps the rounding error of a long row down.
template <class Value>
INLINE Value sum_of(const Chunk<Value>& chunk) {
  Value sum = chunk[0];
  UNROLLED for (int i = 1; i < CHUNK; i++)
    sum = Add()(sum, chunk[i]);
  return sum;
}

template <class Value>
INLINE void sum(const Line& line) {
  Value sum = 0;
  line.for_each_chunk<Value>(
      [&](Span, const Chunk<Value>& chunk) { sum = Add()(sum, sum_of(chunk)); });
  sum = line.combined(sum, Add());
  // Storing alone would saturate.
  if (is_same<Value, i64> && line.call.y.element == Element::I32) sum = int(sum);
  line.finish(sum);
}

template <class Value>
struct Candidate {
  i64 column;
  Value value;
};

// NaN beats every number, and of equal values the first wins.
template <class Value>
INLINE void extreme(const Line& line) {
  constexpr i64 NOWHERE = 0x7fffffffffffffff;
  bool wants_least = line.call.function == ReduceFunction::Min;
  auto beats = [&](Value a, Value b) {
    return (wants_least ? a < b : a > b) || (a != a && b == b);
  };
  auto better = [&](Candidate<Value> a, Candidate<Value> b) {
    if (a.column > b.column) return a.column != NOWHERE && beats(a.value, b.value) ? a : b;
    return b.column != NOWHERE && beats(b.value, a.value) ? b : a;
  };
  Candidate<Value> best{NOWHERE, 0};
  line.for_each_chunk<Value>([&](Span span, const Chunk<Value>& chunk) {
    FOR_EACH_IN_CHUNK (i) {
      if (i < span.count && (best.column == NOWHERE || beats(chunk[i], best.value)))
        best = {span.column + i, chunk[i]};
    }
  });
  best = line.combined(best, better);
  if (line.call.function == ReduceFunction::ArgMax) line.finish(best.column);
  else line.finish(best.value);
}

template <class Value>
INLINE void reduce(const LineCall& call) {
  for_each_line(call, [&](const Line& line) {
    if (call.function == ReduceFunction::Sum) sum<Value>(line);
    else extreme<Value>(line);
  });
}

KERNEL(reduce_floats, LineCall, MAX_ROW_THREADS, 2) { reduce<float>(call); }
KERNEL(reduce_integers, LineCall, MAX_ROW_THREADS, 2) { reduce<i64>(call); }

// A thread reads its own chunks three times, the second and third time from the cache.
KERNEL(softmax, LineCall, MAX_ROW_THREADS, 2) {
  for_each_line(call, [&](const Line& line) {
    // This floor and the sum's matter only to a row of -inf, which they make zeros.
    float peak = LOWEST_FLOAT;
    line.for_each_chunk<float>([&](Span span, const Chunk<float>& chunk) {
      FOR_EACH_IN_CHUNK (i) peak = i < span.count ? fmaxf(peak, chunk[i]) : peak;
    });
    peak = line.combined(peak, Max());

    auto weights = [&](Span span, Chunk<float> chunk) {
      FOR_EACH_IN_CHUNK (i) chunk[i] = i < span.count ? __expf(chunk[i] - peak) : 0.0f;
      return chunk;
    };
    float sum = 0.0f;
    line.for_each_chunk<float>(
        [&](Span span, const Chunk<float>& chunk) { sum += sum_of(weights(span, chunk)); });
    sum = line.combined(sum, Add());

    float share = sum == 0.0f ? 0.0f : 1.0f / sum;
    line.for_each_chunk<float>([&](Span span, const Chunk<float>& chunk) {
      line.y.store(span, weights(span, chunk).map([&](float weight) { return weight * share; }));
    });
  });
}

// The same for an aligned row that a block can hold.
KERNEL(softmax_held, LineCall, MAX_ROW_THREADS, 2) {
  with_type<float>(call.x.element, [&](auto type) {
    HeldRow<AlignedRow<decltype(type)>, 4> row{call.space};
    typename decltype(row)::Loaded x = {};
    row.load_if_present(call.x, x);
    row.assign(x);

    float peak = LOWEST_FLOAT, sum = 0.0f;
    row.for_each_value([&](float x) { peak = fmaxf(peak, x); });
    peak = across_block(peak, Max());
    row.map([&](float x) { return fast_exp2((x - peak) * LOG2_E); });
    row.for_each_value([&](float weight) { sum += weight; });
    sum = across_block(sum, Add());

    float share = sum == 0.0f ? 0.0f : 1.0f / sum;
    row.map([&](float weight) { return weight * share; });
    row.store_if_present(call.y);
  });
}
