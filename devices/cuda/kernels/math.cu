// Floors, sigmoids, powers and divisions, element by element.

#include "activation.cuh"
#include "binary.cuh"

// Whether a division that rounds towards zero, and leaves `rest`, has rounded up.
template <class Value>
INLINE bool has_rounded_up(Value rest, Value divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}

INLINE float floored_remainder(float a, float b) {
  float rest = fmodf(a, b);
  return has_rounded_up(rest, b) ? rest + b : rest;
}

KERNEL(math_of_one, MathCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    Chunk<float> a = piece.load<float>(call.a);
    piece.store(call.y, call.function == MathFunction::Floor
                            ? a.map([](float x) { return floorf(x); })
                            : a.map([](float x) { return times_sigmoid(1.0f, x); }));
  });
}

KERNEL(math_of_floats, MathCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    Pairs<float> pairs{piece.load<float>(call.a), piece.load<float>(call.b)};
    piece.store(call.y, call.function == MathFunction::Pow
                            ? pairs.map([](float a, float b) { return powf(a, b); })
                            : pairs.map([](float a, float b) { return floored_remainder(a, b); }));
  });
}

template <class T>
INLINE void divide(const MathCall& call) {
  for_each_chunk(call.space, [&](Piece piece) {
    Pairs<T> pairs{piece.row(call.a).load_as<T>(piece.span),
                   piece.row(call.b).load_as<T>(piece.span)};
    bool wants_quotient = call.function == MathFunction::FloorDiv;
    piece.row(call.y).store_as(piece.span, pairs.map([&](T a, T b) -> T {
      // Dividing by 0 is undefined, and by -1 may overflow. Both results are `a * b`, with no
      // remainder.
      if (b == 0 || b == -1) return wants_quotient ? u64(a) * u64(b) : 0;
      T quotient = a / b, rest = a - quotient * b;
      if (has_rounded_up(rest, b)) quotient--, rest += b;
      return wants_quotient ? quotient : rest;
    }));
  });
}

KERNEL(divide_i32, MathCall, CHUNK_THREADS) { divide<int>(call); }
KERNEL(divide_i64, MathCall, CHUNK_THREADS, 4) { divide<i64>(call); }
