// Cumulative sums. A team of lanes goes along a line with a chunk each: a warp for a long line, a
// few lanes for a short one, and one lane where lines lie side by side.
//
// Lines that are too few to fill the card are cut into parts, whose totals are found first. No
// block waits for another, so the order of the additions is always the same.

#include "block.cuh"
#include "rows.cuh"

// Adding -0 changes no float, not even a zero's sign.
template <class Value>
constexpr Value NOTHING = Value(-0.0f);

template <class Value>
struct Team {
  const ScanCall& call;
  int lanes, member;
  i64 line, part, end;

  // Teams beyond the last have an empty part, as the warp's shuffles need them.
  INLINE explicit Team(const ScanCall& call)
      : call(call), lanes(1 << call.team_shift), member(threadIdx.x & lanes - 1) {
    u64 number = (u64(blockIdx.x) * blockDim.x + threadIdx.x) >> call.team_shift;
    part = number / call.lines;
    line = number - part * call.lines.value;
    end = min((part + 1) * call.part_width, call.space.width);
  }

  INLINE bool has_part() const { return part < call.parts; }
  INLINE Row totals() const { return Row(call.totals, line * call.totals.row_strides[0]); }

  // Every lane of the warp takes the same number of steps.
  template <class Use>
  INLINE void for_each_chunk(Use use) const {
    Row x(call.x, call.space, line);
    ROLLED for (i64 done = 0; done < call.part_width; done += lanes * CHUNK) {
      Span span(part * call.part_width + done + member * CHUNK, end);
      use(span, x.load<Value>(span));
    }
  }

  INLINE Value sum(Value own) const {
    ROLLED for (int distance = 1; distance < lanes; distance *= 2)
      own = Add()(own, exchanged(own, distance));
    return own;
  }

  // The sum over the members before this one.
  INLINE Value sum_before(Value own) const {
    ROLLED for (int distance = 1; distance < lanes; distance *= 2) {
      Value earlier = __shfl_up_sync(WHOLE_WARP, own, distance, lanes);
      if (member >= distance) own = Add()(earlier, own);
    }
    Value before = __shfl_up_sync(WHOLE_WARP, own, 1, lanes);
    return member == 0 ? NOTHING<Value> : before;
  }

  INLINE Value sum_of_earlier_parts() const {
    i64 earlier = has_part() ? part : 0;
    i64 first = call.are_totals_cumulative ? max(earlier - 1, i64(0)) : 0;
    Value own = NOTHING<Value>;
    _Pragma("unroll 4") for (i64 other = first + member; other < earlier; other += lanes) own =
        Add()(own, totals().template first<Value>()[other * call.totals.column_stride]);
    return sum(own);
  }
};

template <class Value>
INLINE void total_parts(const ScanCall& call) {
  Team<Value> team(call);
  Value total = NOTHING<Value>;
  team.for_each_chunk([&](Span, Chunk<Value> chunk) {
    UNROLLED for (int i = 1; i < CHUNK; i++)
      chunk[0] = Add()(chunk[0], chunk[i]);
    total = Add()(total, chunk[0]);
  });
  total = team.sum(total);
  if (team.has_part() && team.member == 0) *team.totals().template at<Value>(team.part) = total;
}

template <class Value>
INLINE void scan(const ScanCall& call) {
  Team<Value> team(call);
  Row y(call.y, call.space, team.line);
  Value carried = call.parts > 1 ? team.sum_of_earlier_parts() : NOTHING<Value>;
  team.for_each_chunk([&](Span span, Chunk<Value> chunk) {
    UNROLLED for (int i = 1; i < CHUNK; i++)
      chunk[i] = Add()(chunk[i - 1], chunk[i]);
    Value before = Add()(carried, team.sum_before(chunk[CHUNK - 1]));
    chunk = chunk.map([&](Value x) { return Add()(before, x); });
    carried = __shfl_sync(WHOLE_WARP, chunk[CHUNK - 1], team.lanes - 1, team.lanes);
    if constexpr (is_same<Value, i64>) {
      // Storing alone would saturate.
      if (call.y.element == Element::I32) chunk = chunk.map([](i64 x) { return i64(int(x)); });
    }
    y.store(span, chunk);
  });
}

KERNEL(total_floats, ScanCall, CHUNK_THREADS) { total_parts<float>(call); }
KERNEL(total_integers, ScanCall, CHUNK_THREADS) { total_parts<i64>(call); }
KERNEL(scan_floats, ScanCall, CHUNK_THREADS, 4) { scan<float>(call); }
KERNEL(scan_integers, ScanCall, CHUNK_THREADS, 4) { scan<i64>(call); }
