// Functions of one or two operands, element by element.

#include "binary.cuh"

INLINE Chunk<float> apply(UnaryFunction function, const Chunk<float>& chunk) {
  switch (function) {
    case UnaryFunction::Neg: return chunk.map([](float x) { return -x; });
    case UnaryFunction::Abs: return chunk.map([](float x) { return fabsf(x); });
    case UnaryFunction::Sqrt: return chunk.map([](float x) { return sqrtf(x); });
    case UnaryFunction::Exp: return chunk.map([](float x) { return expf(x); });
    case UnaryFunction::Log: return chunk.map([](float x) { return logf(x); });
    case UnaryFunction::Sin: return chunk.map([](float x) { return sinf(x); });
    case UnaryFunction::Cos: return chunk.map([](float x) { return cosf(x); });
    case UnaryFunction::Tanh: return chunk.map([](float x) { return tanhf(x); });
    case UnaryFunction::Erf: return chunk.map([](float x) { return erff(x); });
    default: return chunk.map([](float x) { return erfcf(x); });
  }
}

KERNEL(unary, UnaryCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    piece.store(call.y, apply(call.function, piece.load<float>(call.x)));
  });
}

template <class Value>
INLINE void binary(const BinaryCall& call) {
  for_each_chunk(call.space, [&](Piece piece) {
    Pairs<Value> pairs{piece.load<Value>(call.a), piece.load<Value>(call.b)};
    Row y = piece.row(call.y);
    if (call.function >= BinaryFunction::Equal)
      return y.store_as(piece.span, compare(call.function, pairs));
    Chunk<Value> results = combine(call.function, pairs);
    if constexpr (is_same<Value, i64>) {
      // Storing alone would saturate.
      if (call.y.element == Element::I32) results = results.map([](i64 x) { return i64(int(x)); });
    }
    y.store(piece.span, results);
  });
}

KERNEL(binary_floats, BinaryCall, CHUNK_THREADS) { binary<float>(call); }
KERNEL(binary_integers, BinaryCall, CHUNK_THREADS) { binary<i64>(call); }
