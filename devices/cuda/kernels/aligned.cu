// The most common element-wise operations, for operands that are ND and of one float type, have
// `Vector` access and end in a whole chunk. They compute what the general kernels do.
//
// A general kernel waits for each chunk before it loads the next, which leaves too few bytes in
// flight to keep memory busy. These issue the loads of all of a thread's chunks first.

#include "activation.cuh"
#include "binary.cuh"
#include "overlap.cuh"

// Stores `function` of the inputs' chunks, which are zeros for an input that is absent.
template <class T, int INPUTS, class Function>
INLINE void map_chunks_of(const Space& space, const Operand* const (&inputs)[INPUTS],
                          const Operand& y, Function function) {
  u64 first = u64(blockIdx.x) * blockDim.x * ALIGNED_CHUNKS + threadIdx.x;
  auto for_own_chunks = [&](auto use) {
    UNROLLED for (int n = 0; n < ALIGNED_CHUNKS; n++) {
      Piece piece = Piece::numbered(space, first + n * blockDim.x);
      if (piece.row_number < space.rows) use(n, piece);
    }
  };
  Packed<T> loaded[ALIGNED_CHUNKS][INPUTS] = {};
  for_own_chunks([&](int n, Piece piece) {
    UNROLLED for (int input = 0; input < INPUTS; input++) {
      if (inputs[input]->address != 0)
        loaded[n][input] = Packed<T>::load(piece.aligned_in<T>(*inputs[input]));
    }
  });
  for_own_chunks([&](int n, Piece piece) {
    Chunk<float> values[INPUTS];
    UNROLLED for (int input = 0; input < INPUTS; input++)
      values[input] = loaded[n][input].unpacked().widened();
    Packed<T>::store(piece.aligned_in<T>(y), function(values).template narrowed<T>());
  });
}

template <int INPUTS, class Function>
INLINE void map_chunks(const Space& space, const Operand* const (&inputs)[INPUTS], const Operand& y,
                       Function function) {
  with_type<float>(y.element,
                   [&](auto type) { map_chunks_of<decltype(type)>(space, inputs, y, function); });
}

KERNEL(binary_floats, BinaryCall, CHUNK_THREADS) {
  overlap_with_neighbours();
  map_chunks(call.space, {&call.a, &call.b}, call.y, [&](const Chunk<float>* values) {
    return combine(call.function, Pairs<float>{values[0], values[1]});
  });
}

// There is no bias, which comes only with the f32 sums of a product.
KERNEL(activate, ActivateCall, CHUNK_THREADS) {
  overlap_with_neighbours();
  map_chunks(call.space, {&call.x, &call.up}, call.y, [&](const Chunk<float>* values) {
    Chunk<float> results = activated(call.function, values[0]);
    if (call.up.address != 0)
      FOR_EACH_IN_CHUNK (i) results[i] *= values[1][i];
    return results;
  });
}
