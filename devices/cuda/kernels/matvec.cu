// A linear layer for a row or a few, which is bound by reading the weight. A block makes
// MATVEC_COLUMNS results of one row, and its threads share out the common axis.
//
// The row and the weight are ND, have `Vector` access and end in a whole chunk.

#include "activation.cuh"
#include "block.cuh"

struct Sums {
  float of_column[MATVEC_COLUMNS];
};

template <class T>
INLINE Sums multiply(const MatvecCall& call, i64 row, i64 first_column) {
  const T* x = Row(call.x, call.space, row).first<T>();
  const T* weights[MATVEC_COLUMNS];
  // Columns beyond the last repeat it. They are computed and not stored.
  UNROLLED for (int n = 0; n < MATVEC_COLUMNS; n++) {
    i64 column = min(first_column + n, call.space.width - 1);
    weights[n] = global<T>(call.weight.address) + column * call.weight.row_strides[0];
  }
  Sums sums = {};
  _Pragma("unroll 2") for (int at = threadIdx.x * CHUNK; at < call.depth;
                           at += blockDim.x * CHUNK) {
    Chunk<float> left = Packed<T>::load(x + at).unpacked().widened();
    UNROLLED for (int n = 0; n < MATVEC_COLUMNS; n++) {
      Chunk<float> right = Packed<T>::load(weights[n] + at).unpacked().widened();
      FOR_EACH_IN_CHUNK (i) sums.of_column[n] += left[i] * right[i];
    }
  }
  return sums;
}

// The blocks of one column are neighbours, so that all but the first find its weights in the cache.
KERNEL(matvec, MatvecCall, MAX_ROW_THREADS) {
  u32 rows = call.space.rows, row = blockIdx.x % rows;
  i64 first_column = i64(blockIdx.x / rows) * MATVEC_COLUMNS;
  Sums sums;
  with_type<float>(call.x.element,
                   [&](auto type) { sums = multiply<decltype(type)>(call, row, first_column); });
  sums = across_block(sums, [](Sums a, const Sums& b) {
    UNROLLED for (int n = 0; n < MATVEC_COLUMNS; n++)
      a.of_column[n] += b.of_column[n];
    return a;
  });

  i64 column = first_column + threadIdx.x;
  if (threadIdx.x >= MATVEC_COLUMNS || column >= call.space.width) return;
  float sum = sums.of_column[0];
  UNROLLED for (int n = 1; n < MATVEC_COLUMNS; n++)
    sum = threadIdx.x == n ? sums.of_column[n] : sum;
  if (call.bias.address != 0) sum += Row(call.bias).load_one<float>(column);
  Row(call.y, call.space, row).store_one(column, activated(call.function, repeated(sum))[0]);
}
