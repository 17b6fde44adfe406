// Joins the parts of each row that blocks with different keys have left. A block takes one row, and
// there are no more splits than it has threads.

#include "attention/softmax.cuh"
#include "block.cuh"

KERNEL(attention_merge, AttentionCall, THREADS) {
  const AttentionSizes& sizes = call.sizes;
  u32 heads = sizes.key_heads * sizes.group, head_number = blockIdx.x / sizes.queries;
  Query query{int(head_number / heads), int(head_number % heads), int(blockIdx.x % sizes.queries)};

  // Each thread weighs one split against the whole.
  Softmax part, whole;
  if (threadIdx.x < sizes.splits) part = Partial(call, query, threadIdx.x).softmax();
  if (call.is_staged) part.raise_shift(across_block(part.shift, Max()));
  whole.peak = across_block(part.peak, Max());
  __shared__ float weights[THREADS];
  weights[threadIdx.x] = whole.weight_of(part.peak, rate_of(call));
  // Its barriers publish the weights too.
  whole.sum = across_block(part.sum * weights[threadIdx.x], Add());

  float share = whole.share(call.dropping);
  const float* sums = Partial(call, query, 0).sums;
  for (int column = threadIdx.x; column < sizes.value_size; column += THREADS) {
    float sum = 0.0f;
    _Pragma("unroll 16") for (int split = 0; split < sizes.splits; split++) sum +=
        sums[split * call.partial_width + column] * weights[split];
    query.in(call.y).store_one(column, share == 0.0f ? 0.0f : sum * share);
  }
}
