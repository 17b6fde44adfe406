/* The plugin interface of tensorhal. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Generated from hal/src by hal/tests/header.rs; do not edit.
 *
 * Start at ThPlugin, near the end: it is the table that a plugin exports. The records that its
 * functions take come before it. The constants come first, and the comment on each TH_OP_x defines
 * that operation. Every record starts with its size and grows only at its end.
 */

#ifndef TENSORHAL_H
#define TENSORHAL_H

#include <stdint.h>

// A version of the operations and options that descriptors can express. A device states the one
// that it was written for, and is offered nothing newer. It runs a newer operation decomposed.
//
// There is no constant for "the latest": rebuilding a backend must not make it claim options that
// its author never saw.
enum {
  // Every operation of the first release, at full precision.
  TH_REVISION_FIRST = 1,
  // Adds `TH_PRECISION_REDUCED`. An older device is asked for full precision instead.
  TH_REVISION_REDUCED_PRECISION = 2,
  // Adds the operations from `TH_OP_MATH` to `TH_OP_GATHER_ELEMENTS` with their fusions, and
  // attention's window and soft cap.
  TH_REVISION_CONVOLUTION_AND_SORT = 3,
  // Adds quantised weights. An older device is given them decoded.
  TH_REVISION_QUANTIZED_WEIGHTS = 4,
  // Adds `TH_OP_PAGED_ATTENTION` and `TH_OP_ROPE_AND_CACHE` with their fusions.
  TH_REVISION_PAGED_CACHE = 5,
  // Adds the operations from `TH_OP_ACTIVATION_GRADIENT` to `TH_OP_CROSS_ENTROPY` with their
  // fusions.
  TH_REVISION_GRADIENTS = 6,
};

// The type of a tensor's elements.
enum {
  // IEEE single precision.
  TH_DTYPE_F32 = 0,
  // IEEE half precision.
  TH_DTYPE_F16 = 1,
  // bfloat16: the upper 16 bits of an `f32`.
  TH_DTYPE_BF16 = 2,
  // A signed 32-bit integer.
  TH_DTYPE_I32 = 3,
  // A signed 64-bit integer.
  TH_DTYPE_I64 = 4,
  // One byte, holding 0 or 1.
  TH_DTYPE_BOOL = 5,
};

// The arrangement of a tensor in memory. Shapes are logical in every format.
enum {
  // A stride for each axis. Only this format has views.
  TH_FORMAT_ND = 0,

  // Ascend's FRACTAL_NZ. A matrix is cut into column strips 32 bytes wide, and its rows are padded
  // to a multiple of 16. With `W` elements across a strip and `R` padded rows, element
  // `(row, column)` is at `(column / W * R + row) * W + column % W`. All padding is zero. A tensor
  // of higher rank is a sequence of such matrices.
  TH_FORMAT_NZ = 1,

  // A device's private layout for a weight, which only that device can read.
  TH_FORMAT_PACKED = 2,

  // A weight `[N, K]` as rows of blocks, one after another, as a GGUF file holds it.
  TH_FORMAT_QUANTIZED = 3,
};

// How the elements of a weight are stored, block by block along each row.
//
// A block has exactly GGUF's bytes. Below, its fields are listed in order: `d` and `m` are `f16`,
// and the others are bytes. `q` is an element's stored integer. Its value is computed in `f32`,
// with every product exact, and then rounded to the tensor's type.
enum {
  // `d`, `q[32]` (signed). The value is `d * q`.
  TH_QUANTIZATION_Q8_0 = 0,

  // `d`, `low[16]`, for 32 elements. Byte `i` holds element `i` in its low four bits, and `i + 16`
  // in its high four. The value is `d * (q - 8)`.
  TH_QUANTIZATION_Q4_0 = 1,

  // `d`, `m`, `low[16]` as in `TH_QUANTIZATION_Q4_0`. The value is `d * q + m`.
  TH_QUANTIZATION_Q4_1 = 2,

  // `d`, `high[4]`, `low[16]` as in `TH_QUANTIZATION_Q4_0`. Bit `i` of `high`, read as a
  // little-endian word, is the fifth bit of element `i`. The value is `d * (q - 16)`.
  TH_QUANTIZATION_Q5_0 = 3,

  // `d`, `m`, `high[4]`, `low[16]` as in `TH_QUANTIZATION_Q5_0`. The value is `d * q + m`.
  TH_QUANTIZATION_Q5_1 = 4,

  // `d`, `m`, `factors[12]`, `low[128]`, for eight groups of 32. Each 32 bytes of `low` hold one
  // group in their low four bits and the next in their high four. The value is
  // `d * scale * q - m * minimum`, where group `g` takes six bits for each from `f = factors`:
  //
  // - For `g < 4`, `scale = f[g] & 63` and `minimum = f[g + 4] & 63`.
  // - Otherwise `scale = (f[g + 4] & 15) + 16 * (f[g - 4] >> 6)` and
  //   `minimum = (f[g + 4] >> 4) + 16 * (f[g] >> 6)`.
  TH_QUANTIZATION_Q4_K = 5,

  // `d`, `m`, `factors[12]`, `high[32]`, `low[128]`, as in `TH_QUANTIZATION_Q4_K`. Bit `g` of byte
  // `i` of `high` is the fifth bit of element `i` of group `g`.
  TH_QUANTIZATION_Q5_K = 6,

  // `low[128]`, `high[64]`, `scale[16]` (signed), `d`, for sixteen groups of 16. Each half of the
  // block has 64 bytes of `low` and 32 of `high`. Within a half, element `i` has the four bits
  // `(low[i % 64] >> 4 * (i / 64)) & 15`, and above them the two bits
  // `(high[i % 32] >> 2 * (i / 32)) & 3`. The value is `d * scale * (q - 32)`.
  TH_QUANTIZATION_Q6_K = 7,
};

// A family of fused kernels.
//
// With one turned off, its operations run as primitives. That changes the route and the speed, and
// the answer only by rounding.
enum {
  // Scores, masks, softmax, dropout and the weighted sum.
  TH_FUSION_ATTENTION = 0,
  // A linear layer's product with its bias and activation.
  TH_FUSION_LINEAR_EPILOGUE = 1,
  // A layer or RMS norm of one input.
  TH_FUSION_NORM = 2,
  // A layer or RMS norm with the addition of a bias or residual before it.
  TH_FUSION_RESIDUAL_NORM = 3,
  // The residual add.
  TH_FUSION_RESIDUAL_ADD = 4,
  // An activation function.
  TH_FUSION_ACTIVATION = 5,
  // An activation and its product with a second input.
  TH_FUSION_GATED_ACTIVATION = 6,
  // Softmax.
  TH_FUSION_SOFTMAX = 7,
  // Rotary position embedding.
  TH_FUSION_ROPE = 8,
  // Drawing a dropout mask and applying it.
  TH_FUSION_DROPOUT = 9,
  // The element-wise functions that are not primitives, such as `floor` and `pow`.
  TH_FUSION_MATH = 10,
  // A convolution with its bias.
  TH_FUSION_CONVOLUTION = 11,
  // Sorting and top-k.
  TH_FUSION_SORT = 12,
  // The cumulative sum.
  TH_FUSION_CUMULATIVE_SUM = 13,
  // Adding slices by index.
  TH_FUSION_SCATTER_ADD = 14,
  // Choosing single elements by index.
  TH_FUSION_GATHER_ELEMENTS = 15,
  // A program's own operations, if they have a decomposition to run instead.
  TH_FUSION_CUSTOM = 16,
  // Attention that reads keys and values directly from a paged cache.
  TH_FUSION_PAGED_ATTENTION = 17,
  // Rotary position embedding, fused with the write to a key-value cache.
  TH_FUSION_ROPE_AND_CACHE = 18,
  // The gradients of an activation, plain or gated.
  TH_FUSION_ACTIVATION_GRADIENT = 19,
  // The gradient of a layer or RMS norm with respect to its input.
  TH_FUSION_NORM_GRADIENT = 20,
  // The gradients of attention with respect to its queries, keys and values.
  TH_FUSION_ATTENTION_GRADIENT = 21,
  // The cross-entropy of logits, with its gradient.
  TH_FUSION_CROSS_ENTROPY = 22,
};

// An operation and its options.
//
// Each operation lists its inputs and outputs in slot order. `?` marks an optional operand, and
// `..` any number of leading axes. No operand is empty, and indices are always in range. Unless
// stated, operands share one float type, and arithmetic is done in `f32` or wider and rounded once.
//
// - *Integers* are `i32` or `i64`.
// - An input that *broadcasts* keeps its own shape, which is matched to the larger one from the
//   last axis, as in NumPy.
// - A *line* is a run of elements along an axis. A *slice* is all the elements that have one
//   position on it.
//
// The *primitives*, `TH_OP_COPY` to `TH_OP_RANDOM_KEEP`, are all that a backend needs. The rest are
// fused, and the runtime can build each from primitives.
//
// A later release may add operations, options, and slots at the end. A device is offered none of
// them until it states a newer revision.
//
// A quantised input stands for the values that it decodes to, though a product need not round them
// to its type. Only a copy has a quantised output: a device is asked to pack and unpack blocks, and
// only the CPU to make them from floats.
//
// A `seed` is two `i64`s, a key and an offset. The *random word* of the element with row-major
// index `i` is word `i % 4` of Philox4x32-10, with that key and `(i / 4, offset)` as counter, each
// split into its low half and then its high half.
enum {
  // Copies `x` into the type and layout of `y`.
  //
  // - Input: `x`, of any type.
  // - Output: `y`, of any type and of the same shape.
  //
  // Between equal types every bit is kept. Floats round to nearest even. Conversion to an integer
  // truncates and saturates, with NaN giving 0. Non-zero is true.
  TH_OP_COPY = 0,

  // Sets every element to `value`, which is rounded to `f32` first for a float output.
  //
  // - Output: `y`, of any type.
  //
  // Options in `ThOp`:
  // - `value`. Exactly representable, if the output is an integer or a bool.
  TH_OP_FILL = 1,

  // `y[i] = i`
  //
  // - Output: `y [N]` (integers).
  TH_OP_ARANGE = 2,

  // `y = function(x)`, for each element.
  //
  // - Input: `x`.
  // - Output: `y`, of the same shape.
  //
  // Options in `ThOp`:
  // - `function`, a `TH_UNARY_x`.
  TH_OP_UNARY = 3,

  // `y = function(a, b)`, for each element.
  //
  // - Inputs: `a`, `b`, of one type, which is any that the function takes. Both broadcast.
  // - Output: `y`, of that type, or bool for a comparison.
  //
  // Options in `ThOp`:
  // - `function`, a `TH_BINARY_x`.
  TH_OP_BINARY = 4,

  // `y = condition ? if_true : if_false`, for each element.
  //
  // - Inputs: `condition` (bool), `if_true`, `if_false` (any one type). All broadcast.
  // - Output: `y`, of that type.
  //
  // The value that is not chosen has no effect, even if it is NaN.
  TH_OP_SELECT = 5,

  // Reduces each line of `x` to one value.
  //
  // - Input: `x`, of any type. Bools are never summed.
  // - Output: `y`, of the same shape but with 1 on the axis. It has the type of `x`, or `i64` for
  //   an arg-max.
  //
  // Options in `ThOp`:
  // - `function`, a `TH_REDUCTION_x`. How values combine.
  // - `axis`. The axis that is reduced.
  TH_OP_REDUCE = 6,

  // The matrix product of `a` and `b`.
  //
  // - Inputs: `a [.., M, K]`, `b [.., K, N]`. Their leading axes broadcast.
  // - Output: `y [.., M, N]`, of their type or `f32`.
  //
  // Options in `ThOp`:
  // - `transpose_b`. If set, `b` is `[.., N, K]`. NZ and packed weights have no strides to express
  //   that.
  TH_OP_MATMUL = 7,

  // Slice `i` of `y` is slice `indices[i]` of `x`.
  //
  // - Inputs: `x` (any type), `indices [n]` (integers).
  // - Output: `y`, of the type and shape of `x` but with `n` on the axis.
  //
  // Options in `ThOp`:
  // - `axis`. The axis that is indexed.
  TH_OP_GATHER = 8,

  // Slice `i` of `x` replaces slice `indices[i]` of `y`, whose other slices keep their values.
  //
  // - Inputs: `x` (any type, with `n` on the axis), `indices [n]` (integers).
  // - Output: `y`, of the type and shape of `x` but with any size on the axis.
  //
  // Where an index repeats, each element comes from any one of its slices.
  //
  // Options in `ThOp`:
  // - `axis`. The axis that is indexed.
  TH_OP_SCATTER = 9,

  // `y = (random word >> 8) / 2^24`, for each element.
  //
  // - Input: `seed`.
  // - Output: `y` (`f32`).
  TH_OP_RANDOM_UNIFORM = 10,

  // The mask of a dropout with probability `p`: `y = random word >= floor(p * 2^32)`.
  //
  // - Input: `seed`.
  // - Output: `y` (bool).
  //
  // Options in `ThOp`:
  // - `dropout`, the probability `p` of dropping.
  TH_OP_RANDOM_KEEP = 11,

  // `y = activation(x)`, for each element.
  //
  // - Input: `x`.
  // - Output: `y`, of the same shape.
  //
  // Options in `ThOp`:
  // - `activation`, a `TH_ACTIVATION_x`.
  TH_OP_ACTIVATION = 12,

  // `y = activation(gate) * up`, for each element.
  //
  // - Inputs: `gate`, `up`, of one shape.
  // - Output: `y`, of that shape.
  //
  // Options in `ThOp`:
  // - `activation`, a `TH_ACTIVATION_x`.
  TH_OP_GATED_ACTIVATION = 13,

  // `y = activation(matmul(x, transpose(weight)) + bias)`
  //
  // - Inputs: `x [.., M, K]`, `weight [N, K]`, `bias? [N]`.
  // - Output: `y [.., M, N]`.
  //
  // Options in `ThOp`:
  // - `activation`, a `TH_ACTIVATION_x`. Applied to the unrounded sum.
  TH_OP_LINEAR = 14,

  // `y = exp(x) / sum(exp(x))`, along each line.
  //
  // - Input: `x`.
  // - Output: `y`, of the same shape.
  //
  // A fully masked line, which is all `-inf`, gives zeros.
  //
  // Options in `ThOp`:
  // - `axis`. The axis that sums to one.
  TH_OP_SOFTMAX = 15,

  // `sum = x + bias + residual`, and along the last axis
  // `y = (sum - mean(sum)) / sqrt(variance(sum) + eps) * gamma + beta`.
  //
  // - Inputs: `x [.., N]`, `gamma [N]`, `beta? [N]`, `bias? [N]`, `residual? [.., N]`.
  // - Outputs: `y [.., N]`, `sum? [.., N]`.
  //
  // The variance is divided by `N`. The sum is normalised before it is rounded.
  //
  // Options in `ThOp`:
  // - `eps`. Added to the variance, inside the root.
  TH_OP_LAYER_NORM = 16,

  // `sum = x + residual`, and along the last axis `y = sum / sqrt(mean(sum^2) + eps) * gamma`.
  //
  // - Inputs: `x [.., N]`, `gamma [N]`, `beta` and `bias` (always absent), `residual? [.., N]`.
  // - Outputs: `y [.., N]`, `sum? [.., N]`.
  //
  // The sum is normalised before it is rounded.
  //
  // Options in `ThOp`:
  // - `eps`. Added to the mean square, inside the root.
  TH_OP_RMS_NORM = 17,

  // `y = hidden + whole + (residual + shared + attn_bias + final_bias) / ranks`
  //
  // - Inputs: `hidden`, `whole?`, `residual`, `shared?` (all `[.., N]`), `attn_bias? [N]`,
  //   `final_bias? [N]`.
  // - Output: `y [.., N]`. It may be the very same view as an input.
  //
  // Options in `ThOp`:
  // - `ranks`. The number of tensor-parallel ranks, at least 1.
  TH_OP_RESIDUAL_ADD = 18,

  // Rotary position embedding, of the first `2R` of each head's `D` features. The rest are copied.
  //
  // - Inputs: `x [B, H, S, D]`, `cos [P, R]`, `sin [P, R]` (both of the type of `x` or both `f32`),
  //   `positions [B or 1, S]` (integers).
  // - Output: `y [B, H, S, D]`.
  //
  // At position `p`, with `c = cos[p, i]` and `s = sin[p, i]`, pair `i` goes from `(a, b)` to
  // `(a * c - b * s, b * c + a * s)`.
  //
  // Options in `ThOp`:
  // - `interleaved`. If set, pair `i` is features `(2i, 2i + 1)` rather than `(i, i + R)`.
  TH_OP_ROPE = 19,

  // `y = x / (1 - p)` where `TH_OP_RANDOM_KEEP` is true, and 0 elsewhere.
  //
  // - Inputs: `x`, `seed`.
  // - Output: `y`, of the shape of `x`.
  //
  // `1 - p` is rounded to `f32`. A dropped element becomes 0, even if it is NaN.
  //
  // Options in `ThOp`:
  // - `dropout`, the probability `p` of dropping.
  TH_OP_DROPOUT = 20,

  // `y = matmul(dropout(softmax(scale * matmul(q, transpose(k)) + mask)), v)`
  //
  // - Inputs: `q [B, H, Sq, D]`, `k [B, G, Sk, D]`, `v [B, G, Sk, Dv]`, `mask?` (the type of `q` or
  //   `f32`), `keep?` (bool), `key_lengths? [B]` (integers), `seed?`.
  // - Output: `y [B, H, Sq, Dv]`.
  //
  // `mask` and `keep` broadcast to `[B, H, Sq, Sk]`, which also numbers the random words. A key is
  // masked out where `keep` is false. `G` divides `H`, and head `h` uses key head `h / (H / G)`.
  // Keys and values beyond a batch's length must not affect the result, whatever they hold. A fully
  // masked query gives zeros.
  //
  // Options in `ThOp`:
  // - `scale`. Multiplies the scores before the mask is added.
  // - `causal`, a `TH_CAUSAL_x`. Which keys each query sees.
  // - `dropout`, the probability `p` of dropping. `seed` is present exactly when this is not zero.
  // - `window`, or 0 for none. A query sees only the keys that are fewer than this many positions
  //   from its own, which is its index, or its last visible key under `TH_CAUSAL_BOTTOM_RIGHT`. At
  //   least 1.
  // - `soft_cap`, or 0 for none. Each scaled score `s` becomes `cap * tanh(s / cap)` before the
  //   mask is added. Positive.
  TH_OP_ATTENTION = 21,

  // `y = function(a)` or `y = function(a, b)`, for each element.
  //
  // - Inputs: `a`, and `b?` exactly when the function takes two. They have one type, which is any
  //   that the function takes. Both broadcast.
  // - Output: `y`, of that type.
  //
  // Options in `ThOp`:
  // - `function`, a `TH_FUNCTION_x`.
  TH_OP_MATH = 22,

  // The cross-correlation of `x` with `weight`, plus `bias`. It is always over two axes.
  //
  // - Inputs: `x [B, C, H, W]`, `weight [O, C / groups, Kh, Kw]`, `bias? [O]`.
  // - Output: `y [B, O, Ho, Wo]`, where
  //   `Ho = (H + 2 * padding - dilation * (Kh - 1) - 1) / stride + 1`, rounded down, and likewise
  //   `Wo`.
  //
  // The padding is zeros, and is multiplied like any other value.
  //
  // Options in `ThOp`:
  // - `stride`, `padding` (at each end) and `dilation`. For the height, then for the width.
  // - `groups`. The channels are split into this many equal groups, and each group of output
  //   channels reads only its own group of input channels.
  TH_OP_CONVOLUTION = 23,

  // Sorts each line, and keeps as many of its first elements as the outputs have room for. With
  // shorter outputs it is top-k.
  //
  // - Input: `x`, of any type but bool.
  // - Outputs: `values` (the type of `x`), and `indices` (`i64`) of where they were in the line.
  //   Both have one shape, which is that of `x` but may be shorter on the axis.
  //
  // The sort is stable in either direction, and -0 equals 0. NaNs are equal to each other and
  // larger than all else.
  //
  // Options in `ThOp`:
  // - `axis`. The axis of the lines.
  // - `descending`. If set, the largest come first.
  TH_OP_SORT = 24,

  // `y[i] = x[0] + ... + x[i]`, along each line. Integers wrap.
  //
  // - Input: `x`, of any type but bool.
  // - Output: `y`, of the same type and shape.
  //
  // Options in `ThOp`:
  // - `axis`. The axis that is summed along.
  TH_OP_CUMULATIVE_SUM = 25,

  // Slice `i` of `x` is added to slice `indices[i]` of `y`, whose other slices keep their values.
  //
  // - Inputs: `x` (`f32` or integers, with `n` on the axis), `indices [n]` (integers).
  // - Output: `y`, of the type and shape of `x` but with any size on the axis.
  //
  // The slices of a repeated index are all added, in any order. Integers wrap.
  //
  // Options in `ThOp`:
  // - `axis`. The axis that is indexed.
  TH_OP_SCATTER_ADD = 26,

  // Each index chooses one element of its own line of `x`, as in PyTorch's `gather`.
  //
  // - Inputs: `x` (any type), `indices` (integers, of the shape of `x` but for the axis).
  // - Output: `y`, of the type of `x` and the shape of `indices`.
  //
  // Options in `ThOp`:
  // - `axis`. The axis that is indexed.
  TH_OP_GATHER_ELEMENTS = 27,

  // `TH_OP_ATTENTION` under `TH_CAUSAL_BOTTOM_RIGHT`, over `N` pages of `S` keys each.
  //
  // - Inputs: `q [B, H, Sq, D]`, `k [N, G, S, D]`, `v [N, G, S, Dv]`, `page_table [B, P]`,
  //   `key_lengths [B]` (both integers).
  // - Output: `y [B, H, Sq, Dv]`.
  //
  // Key `i` of batch `b` is key `i % S` of page `page_table[b, i / S]`. Keys and values beyond a
  // batch's length must not affect the result, whatever they hold. A model passes `k` and `v` as
  // transposed views of `[N, S, G, D]`.
  //
  // Options in `ThOp`:
  // - `scale`. Multiplies the scores.
  // - `window`, or 0 for none. A query sees only this many keys, of which its own is the last. At
  //   least 1.
  // - `soft_cap`, or 0 for none. Each scaled score `s` becomes `cap * tanh(s / cap)`. Positive.
  TH_OP_PAGED_ATTENTION = 28,

  // Rotates the queries and keys of `T` tokens, and writes the keys and values to a cache.
  //
  // - Inputs: `q [T, H, D]`, `k [T, G, D]`, `v [T, G, D]`, `cos [T, R]`, `sin [T, R]` (both of the
  //   type of `q` or both `f32`), `slots [T]` (integers).
  // - Outputs: `y [T, H, D]`, `cache [2, S, G, D]`.
  //
  // Each token's `q` and `k` are rotated by its own row of the tables, as in `TH_OP_ROPE`. `y` is
  // the rotated `q`. The rotated `k` replaces `cache[0, slot]` and `v` replaces `cache[1, slot]`,
  // as in `TH_OP_SCATTER`. Other slots keep their values.
  //
  // Options in `ThOp`:
  // - `interleaved`. If set, pair `i` is features `(2i, 2i + 1)` rather than `(i, i + R)`.
  TH_OP_ROPE_AND_CACHE = 29,

  // The gradient of `TH_OP_ACTIVATION`: `dx = dy * activation'(x)`. With `up`, those of
  // `TH_OP_GATED_ACTIVATION`: `dx = dy * up * activation'(x)` and `d_up = dy * activation(x)`.
  //
  // - Inputs: `x`, `dy` (`f32`), `up?`, of one shape.
  // - Outputs: `dx`, and `d_up?` exactly when there is an `up`. Both are `f32`, of that shape.
  //
  // ReLU's derivative is 0 at 0.
  //
  // Options in `ThOp`:
  // - `activation`, a `TH_ACTIVATION_x`.
  TH_OP_ACTIVATION_GRADIENT = 30,

  // The gradient of `TH_OP_LAYER_NORM` with respect to the sum `x` that it normalised:
  // `dx = (g - mean(g) - n * mean(g * n)) / s + d_sum`, where `s = sqrt(variance(x) + eps)`,
  // `n = (x - mean(x)) / s` and `g = dy * gamma`.
  //
  // - Inputs: `x [.., N]`, then in `f32` `gamma [N]`, `dy [.., N]`, `d_sum? [.., N]`.
  // - Output: `dx [.., N]` (`f32`).
  //
  // Options in `ThOp`:
  // - `eps`. Added to the variance, inside the root.
  TH_OP_LAYER_NORM_GRADIENT = 31,

  // The gradient of `TH_OP_RMS_NORM` with respect to the sum `x` that it normalised:
  // `dx = (g - n * mean(g * n)) / s + d_sum`, where `s = sqrt(mean(x^2) + eps)`, `n = x / s` and
  // `g = dy * gamma`.
  //
  // - Inputs: `x [.., N]`, then in `f32` `gamma [N]`, `dy [.., N]`, `d_sum? [.., N]`.
  // - Output: `dx [.., N]` (`f32`).
  //
  // Options in `ThOp`:
  // - `eps`. Added to the mean square, inside the root.
  TH_OP_RMS_NORM_GRADIENT = 32,

  // The gradients of `TH_OP_ATTENTION` with respect to its queries, keys and values.
  //
  // - Inputs: `q`, `k`, `v`, `mask?`, `keep?`, `key_lengths?`, `seed?`, as for attention, then
  //   `dy [B, H, Sq, Dv]` (`f32`).
  // - Outputs: `dq`, `dk`, `dv`, in `f32` and in the shapes of `q`, `k` and `v`.
  //
  // Keys and values beyond a batch's length must not affect any output, and their gradient is 0. So
  // is that of a fully masked query.
  //
  // Options in `ThOp`:
  // - `scale`. As for attention.
  // - `causal`, a `TH_CAUSAL_x`. As for attention.
  // - `dropout`, the probability `p` of dropping. As for attention.
  // - `window`, or 0 for none. As for attention.
  // - `soft_cap`, or 0 for none. As for attention.
  TH_OP_ATTENTION_GRADIENT = 33,

  // For each row, `loss = log(sum(exp(logits))) - logits[label]`. Its gradient is the softmax of
  // the logits, minus 1 at the label.
  //
  // - Inputs: `logits [T, V]` (`f32`), `labels [T]` (integers).
  // - Outputs: `loss [T]`, `gradient? [T, V]`, both `f32`.
  TH_OP_CROSS_ENTROPY = 34,
};

// A function of one float.
enum {
  // `-x`
  TH_UNARY_NEG = 0,
  // `|x|`
  TH_UNARY_ABS = 1,
  // `sqrt(x)`
  TH_UNARY_SQRT = 2,
  // `exp(x)`
  TH_UNARY_EXP = 3,
  // The natural logarithm.
  TH_UNARY_LOG = 4,
  // The sine, of radians.
  TH_UNARY_SIN = 5,
  // The cosine, of radians.
  TH_UNARY_COS = 6,
  // The hyperbolic tangent.
  TH_UNARY_TANH = 7,
  // The error function.
  TH_UNARY_ERF = 8,
  // `1 - erf(x)`, without the cancellation.
  TH_UNARY_ERFC = 9,
};

// A function of two values of one type. Integer arithmetic wraps.
enum {
  // `a + b`, for floats and integers.
  TH_BINARY_ADD = 0,
  // `a - b`, for floats and integers.
  TH_BINARY_SUB = 1,
  // `a * b`, for floats and integers.
  TH_BINARY_MUL = 2,
  // `a / b`, for floats only.
  TH_BINARY_DIV = 3,
  // The larger, or NaN if either is. On bools it is "or".
  TH_BINARY_MAX = 4,
  // The smaller, or NaN if either is. On bools it is "and".
  TH_BINARY_MIN = 5,
  // `a == b`
  TH_BINARY_EQUAL = 6,
  // `a < b`
  TH_BINARY_LESS = 7,
  // `a <= b`
  TH_BINARY_LESS_EQUAL = 8,
};

// A way to reduce an axis.
enum {
  // The sum. Floats are added in `f32` or wider, and integers wrap.
  TH_REDUCTION_SUM = 0,
  // The largest value, or NaN if there is one.
  TH_REDUCTION_MAX = 1,
  // The smallest value, or NaN if there is one.
  TH_REDUCTION_MIN = 2,
  // The index of the first largest value, as `i64`. NaN counts as the largest.
  TH_REDUCTION_ARGMAX = 3,
};

// An element-wise function that, unlike the primitives, the runtime can build from others.
enum {
  // The largest whole number that is not above the float `a`.
  TH_FUNCTION_FLOOR = 0,
  // `1 / (1 + exp(-a))`, of floats.
  TH_FUNCTION_SIGMOID = 1,
  // `a` to the power `b`, of floats, with the special cases of C's `pow`.
  TH_FUNCTION_POW = 2,
  // `a / b` of integers, rounded down. It wraps, and a divisor of 0 gives 0.
  TH_FUNCTION_FLOOR_DIV = 3,
  // `a - b * floor(a / b)` of floats or integers, taken exactly and then rounded. It has the sign
  // of `b` unless it is zero. A divisor of 0 gives NaN, or for integers 0.
  TH_FUNCTION_REMAINDER = 4,
};

// An activation function.
enum {
  // `x`
  TH_ACTIVATION_NONE = 0,
  // `max(x, 0)`; NaN stays NaN.
  TH_ACTIVATION_RELU = 1,
  // `x / 2 * (1 + erf(x / sqrt(2)))`
  TH_ACTIVATION_GELU = 2,
  // `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`
  TH_ACTIVATION_GELU_TANH = 3,
  // `x / (1 + exp(-x))`
  TH_ACTIVATION_SILU = 4,
  // `tanh(x)`
  TH_ACTIVATION_TANH = 5,
};

// Which keys a query may see, by position.
enum {
  // Every query sees every key.
  TH_CAUSAL_NONE = 0,
  // Query `i` sees keys 0 to `i`.
  TH_CAUSAL_TOP_LEFT = 1,
  // Query `i` of `Sq` sees keys 0 to `i + L - Sq`, where `L` is its batch's key length, or else the
  // number of keys. So the last query sees up to the last key, as decoding needs.
  TH_CAUSAL_BOTTOM_RIGHT = 2,
};

// How exactly products and 16-bit fused operations are computed.
enum {
  // No input is rounded to a narrower type.
  TH_PRECISION_FULL = 0,

  // A device may round in these ways:
  //
  // - The inputs of a product, to TF32 or HF32.
  // - In a product with a quantised weight, each run of 32 elements of the other factor to eight
  //   bits and a scale, or else both factors to 16-bit floats.
  // - In a product that sums over that weight's rows, as a backward pass does, also the weight to
  //   eight bits, or the other factor after it is multiplied by the weight's scales.
  // - In a norm, gated activation or rotary embedding of 16-bit floats, each intermediate value to
  //   that type. That includes a norm's sum and the rotary tables.
  TH_PRECISION_REDUCED = 1,
};

// The slots of TH_OP_COPY.
enum {
  TH_COPY_IN_X = 0,
  TH_COPY_OUT_Y = 0,
};

// The slots of TH_OP_FILL.
enum {
  TH_FILL_OUT_Y = 0,
};

// The slots of TH_OP_ARANGE.
enum {
  TH_ARANGE_OUT_Y = 0,
};

// The slots of TH_OP_UNARY.
enum {
  TH_UNARY_IN_X = 0,
  TH_UNARY_OUT_Y = 0,
};

// The slots of TH_OP_BINARY.
enum {
  TH_BINARY_IN_A = 0,
  TH_BINARY_IN_B = 1,
  TH_BINARY_OUT_Y = 0,
};

// The slots of TH_OP_SELECT.
enum {
  TH_SELECT_IN_CONDITION = 0,
  TH_SELECT_IN_IF_TRUE = 1,
  TH_SELECT_IN_IF_FALSE = 2,
  TH_SELECT_OUT_Y = 0,
};

// The slots of TH_OP_REDUCE.
enum {
  TH_REDUCE_IN_X = 0,
  TH_REDUCE_OUT_Y = 0,
};

// The slots of TH_OP_MATMUL.
enum {
  TH_MATMUL_IN_A = 0,
  TH_MATMUL_IN_B = 1,
  TH_MATMUL_OUT_Y = 0,
};

// The slots of TH_OP_GATHER.
enum {
  TH_GATHER_IN_X = 0,
  TH_GATHER_IN_INDICES = 1,
  TH_GATHER_OUT_Y = 0,
};

// The slots of TH_OP_SCATTER.
enum {
  TH_SCATTER_IN_X = 0,
  TH_SCATTER_IN_INDICES = 1,
  TH_SCATTER_OUT_Y = 0,
};

// The slots of TH_OP_RANDOM_UNIFORM.
enum {
  TH_RANDOM_UNIFORM_IN_SEED = 0,
  TH_RANDOM_UNIFORM_OUT_Y = 0,
};

// The slots of TH_OP_RANDOM_KEEP.
enum {
  TH_RANDOM_KEEP_IN_SEED = 0,
  TH_RANDOM_KEEP_OUT_Y = 0,
};

// The slots of TH_OP_ACTIVATION.
enum {
  TH_ACTIVATION_IN_X = 0,
  TH_ACTIVATION_OUT_Y = 0,
};

// The slots of TH_OP_GATED_ACTIVATION.
enum {
  TH_GATED_ACTIVATION_IN_GATE = 0,
  TH_GATED_ACTIVATION_IN_UP = 1,
  TH_GATED_ACTIVATION_OUT_Y = 0,
};

// The slots of TH_OP_LINEAR.
enum {
  TH_LINEAR_IN_X = 0,
  TH_LINEAR_IN_WEIGHT = 1,
  TH_LINEAR_IN_BIAS = 2,
  TH_LINEAR_OUT_Y = 0,
};

// The slots of TH_OP_SOFTMAX.
enum {
  TH_SOFTMAX_IN_X = 0,
  TH_SOFTMAX_OUT_Y = 0,
};

// The slots of TH_OP_LAYER_NORM.
enum {
  TH_LAYER_NORM_IN_X = 0,
  TH_LAYER_NORM_IN_GAMMA = 1,
  TH_LAYER_NORM_IN_BETA = 2,
  TH_LAYER_NORM_IN_BIAS = 3,
  TH_LAYER_NORM_IN_RESIDUAL = 4,
  TH_LAYER_NORM_OUT_Y = 0,
  TH_LAYER_NORM_OUT_SUM = 1,
};

// The slots of TH_OP_RMS_NORM.
enum {
  TH_RMS_NORM_IN_X = 0,
  TH_RMS_NORM_IN_GAMMA = 1,
  TH_RMS_NORM_IN_BETA = 2,
  TH_RMS_NORM_IN_BIAS = 3,
  TH_RMS_NORM_IN_RESIDUAL = 4,
  TH_RMS_NORM_OUT_Y = 0,
  TH_RMS_NORM_OUT_SUM = 1,
};

// The slots of TH_OP_RESIDUAL_ADD.
enum {
  TH_RESIDUAL_ADD_IN_HIDDEN = 0,
  TH_RESIDUAL_ADD_IN_WHOLE = 1,
  TH_RESIDUAL_ADD_IN_RESIDUAL = 2,
  TH_RESIDUAL_ADD_IN_SHARED = 3,
  TH_RESIDUAL_ADD_IN_ATTN_BIAS = 4,
  TH_RESIDUAL_ADD_IN_FINAL_BIAS = 5,
  TH_RESIDUAL_ADD_OUT_Y = 0,
};

// The slots of TH_OP_ROPE.
enum {
  TH_ROPE_IN_X = 0,
  TH_ROPE_IN_COS = 1,
  TH_ROPE_IN_SIN = 2,
  TH_ROPE_IN_POSITIONS = 3,
  TH_ROPE_OUT_Y = 0,
};

// The slots of TH_OP_DROPOUT.
enum {
  TH_DROPOUT_IN_X = 0,
  TH_DROPOUT_IN_SEED = 1,
  TH_DROPOUT_OUT_Y = 0,
};

// The slots of TH_OP_ATTENTION.
enum {
  TH_ATTENTION_IN_Q = 0,
  TH_ATTENTION_IN_K = 1,
  TH_ATTENTION_IN_V = 2,
  TH_ATTENTION_IN_MASK = 3,
  TH_ATTENTION_IN_KEEP = 4,
  TH_ATTENTION_IN_KEY_LENGTHS = 5,
  TH_ATTENTION_IN_SEED = 6,
  TH_ATTENTION_OUT_Y = 0,
};

// The slots of TH_OP_MATH.
enum {
  TH_MATH_IN_A = 0,
  TH_MATH_IN_B = 1,
  TH_MATH_OUT_Y = 0,
};

// The slots of TH_OP_CONVOLUTION.
enum {
  TH_CONVOLUTION_IN_X = 0,
  TH_CONVOLUTION_IN_WEIGHT = 1,
  TH_CONVOLUTION_IN_BIAS = 2,
  TH_CONVOLUTION_OUT_Y = 0,
};

// The slots of TH_OP_SORT.
enum {
  TH_SORT_IN_X = 0,
  TH_SORT_OUT_VALUES = 0,
  TH_SORT_OUT_INDICES = 1,
};

// The slots of TH_OP_CUMULATIVE_SUM.
enum {
  TH_CUMULATIVE_SUM_IN_X = 0,
  TH_CUMULATIVE_SUM_OUT_Y = 0,
};

// The slots of TH_OP_SCATTER_ADD.
enum {
  TH_SCATTER_ADD_IN_X = 0,
  TH_SCATTER_ADD_IN_INDICES = 1,
  TH_SCATTER_ADD_OUT_Y = 0,
};

// The slots of TH_OP_GATHER_ELEMENTS.
enum {
  TH_GATHER_ELEMENTS_IN_X = 0,
  TH_GATHER_ELEMENTS_IN_INDICES = 1,
  TH_GATHER_ELEMENTS_OUT_Y = 0,
};

// The slots of TH_OP_PAGED_ATTENTION.
enum {
  TH_PAGED_ATTENTION_IN_Q = 0,
  TH_PAGED_ATTENTION_IN_K = 1,
  TH_PAGED_ATTENTION_IN_V = 2,
  TH_PAGED_ATTENTION_IN_PAGE_TABLE = 3,
  TH_PAGED_ATTENTION_IN_KEY_LENGTHS = 4,
  TH_PAGED_ATTENTION_OUT_Y = 0,
};

// The slots of TH_OP_ROPE_AND_CACHE.
enum {
  TH_ROPE_AND_CACHE_IN_Q = 0,
  TH_ROPE_AND_CACHE_IN_K = 1,
  TH_ROPE_AND_CACHE_IN_V = 2,
  TH_ROPE_AND_CACHE_IN_COS = 3,
  TH_ROPE_AND_CACHE_IN_SIN = 4,
  TH_ROPE_AND_CACHE_IN_SLOTS = 5,
  TH_ROPE_AND_CACHE_OUT_Y = 0,
  TH_ROPE_AND_CACHE_OUT_CACHE = 1,
};

// The slots of TH_OP_ACTIVATION_GRADIENT.
enum {
  TH_ACTIVATION_GRADIENT_IN_X = 0,
  TH_ACTIVATION_GRADIENT_IN_DY = 1,
  TH_ACTIVATION_GRADIENT_IN_UP = 2,
  TH_ACTIVATION_GRADIENT_OUT_DX = 0,
  TH_ACTIVATION_GRADIENT_OUT_D_UP = 1,
};

// The slots of TH_OP_LAYER_NORM_GRADIENT.
enum {
  TH_LAYER_NORM_GRADIENT_IN_X = 0,
  TH_LAYER_NORM_GRADIENT_IN_GAMMA = 1,
  TH_LAYER_NORM_GRADIENT_IN_DY = 2,
  TH_LAYER_NORM_GRADIENT_IN_D_SUM = 3,
  TH_LAYER_NORM_GRADIENT_OUT_DX = 0,
};

// The slots of TH_OP_RMS_NORM_GRADIENT.
enum {
  TH_RMS_NORM_GRADIENT_IN_X = 0,
  TH_RMS_NORM_GRADIENT_IN_GAMMA = 1,
  TH_RMS_NORM_GRADIENT_IN_DY = 2,
  TH_RMS_NORM_GRADIENT_IN_D_SUM = 3,
  TH_RMS_NORM_GRADIENT_OUT_DX = 0,
};

// The slots of TH_OP_ATTENTION_GRADIENT.
enum {
  TH_ATTENTION_GRADIENT_IN_Q = 0,
  TH_ATTENTION_GRADIENT_IN_K = 1,
  TH_ATTENTION_GRADIENT_IN_V = 2,
  TH_ATTENTION_GRADIENT_IN_MASK = 3,
  TH_ATTENTION_GRADIENT_IN_KEEP = 4,
  TH_ATTENTION_GRADIENT_IN_KEY_LENGTHS = 5,
  TH_ATTENTION_GRADIENT_IN_SEED = 6,
  TH_ATTENTION_GRADIENT_IN_DY = 7,
  TH_ATTENTION_GRADIENT_OUT_DQ = 0,
  TH_ATTENTION_GRADIENT_OUT_DK = 1,
  TH_ATTENTION_GRADIENT_OUT_DV = 2,
};

// The slots of TH_OP_CROSS_ENTROPY.
enum {
  TH_CROSS_ENTROPY_IN_LOGITS = 0,
  TH_CROSS_ENTROPY_IN_LABELS = 1,
  TH_CROSS_ENTROPY_OUT_LOSS = 0,
  TH_CROSS_ENTROPY_OUT_GRADIENT = 1,
};

// Changes only if the records ever have to change incompatibly.
#define TH_ABI_VERSION 1

// The most axes that a tensor has.
#define TH_MAX_RANK 8

// Every block starts on a multiple of this many bytes.
#define TH_ALIGNMENT 64

// The size of the buffer for a message, with its terminating NUL.
#define TH_MESSAGE_BYTES 1024

// What a call returns. Any code but `TH_OK` should come with a message in its `ThError`.
typedef uint32_t ThStatus;

// Why a call failed. The caller owns it and clears it; the callee fills in what it knows.
typedef struct ThError {
  // The size of this record.
  uint32_t size;
  // 1 if `vendor_code` and `vendor_message` are set.
  uint32_t has_vendor_code;
  // The status that a vendor's library returned.
  int64_t vendor_code;
  // UTF-8, ending at a NUL.
  char message[TH_MESSAGE_BYTES];
  // The message of the vendor's library, likewise.
  char vendor_message[TH_MESSAGE_BYTES];
  // 1 if a failing `launch` has written no output, and would fail again for the same `ThOp`. The
  // host then goes on as if `prepare` had declined. Set it only if `size` reaches this far.
  uint32_t is_refusal;
  // Zero.
  uint32_t reserved;
} ThError;

// What a device is and what it supports. The caller owns it and clears it.
typedef struct ThDeviceInfo {
  // The size of this record.
  uint32_t size;
  // The revision that the plugin was written for, such as `TH_REVISION_FIRST`. It is offered
  // nothing newer.
  uint32_t revision;
  // A description of the hardware. Valid until the device is closed.
  const char *name;
  // The device's memory, or 0 if unknown.
  uint64_t memory_bytes;
  // Bit `TH_DTYPE_x` is set for each type that its kernels take.
  uint64_t dtypes;
  // Bit `TH_FORMAT_x` is set for each format that its kernels take.
  uint64_t formats;
  // Bit `TH_FUSION_x` is set for each fusion that it has kernels for.
  uint64_t fusions;
  // The largest block that `alloc` can give, or 0 if only the memory limits it. Set this and
  // what follows only if `size` reaches that far.
  uint64_t max_block_bytes;
  // 1 if it emulates an accelerator on the CPU.
  uint32_t is_software;
  // Zero.
  uint32_t reserved;
} ThDeviceInfo;

// A range of bytes within a block from `alloc`.
typedef struct ThRegion {
  // The size of this record.
  uint32_t size;
  // Zero.
  uint32_t reserved;
  // The address that `alloc` gave.
  uint64_t block_address;
  // The size that `alloc` was asked for.
  uint64_t block_bytes;
  // How far into the block the region begins.
  uint64_t offset_bytes;
  // The size of the region.
  uint64_t bytes;
} ThRegion;

// An operand without its address. It is never empty.
typedef struct ThTensor {
  // The size of this record.
  uint32_t size;
  // A `TH_DTYPE_x`.
  uint32_t dtype;
  // A `TH_FORMAT_x`.
  uint32_t format;
  // The number of axes, which may be 0.
  uint32_t rank;
  // The logical size of each axis.
  uint64_t shape[TH_MAX_RANK];
  // In elements, and only for `TH_FORMAT_ND`. A stride of 0 repeats elements.
  uint64_t strides[TH_MAX_RANK];
  // From the first element to the end of the last, gaps and padding included.
  uint64_t span_bytes;
  // A power of two, at most `TH_ALIGNMENT`, that divides the first element's address.
  uint32_t alignment;
  // The id that `packing` gave, and only for `TH_FORMAT_PACKED`.
  uint32_t packing_id;
  // 1 if it is a weight in blocks, in `TH_FORMAT_QUANTIZED` or packed from that. This and what
  // follows came with `TH_REVISION_QUANTIZED_WEIGHTS`: read them only if `size` reaches that
  // far.
  uint32_t is_quantized;
  // A `TH_QUANTIZATION_x`, if it is quantised.
  uint32_t quantization;
} ThTensor;

// An operation, its options and its operands. Options that it does not have are zero.
//
// The comment on each `TH_OP_x` gives that operation's formula, operands, options and edge cases.
typedef struct ThOp {
  // The size of this record.
  uint32_t size;
  // A `TH_OP_x`.
  uint32_t kind;
  // The number of input slots.
  uint32_t input_count;
  // The number of outputs.
  uint32_t output_count;
  // By slot. An absent optional input is a null pointer, or is left off the end.
  const struct ThTensor *const *inputs;
  // By slot. An absent optional output is left off the end.
  const struct ThTensor *const *outputs;
  // A `TH_UNARY_x`, `TH_BINARY_x`, `TH_REDUCTION_x` or `TH_FUNCTION_x`, for unary, binary,
  // reduce and math.
  uint32_t function;
  // A `TH_ACTIVATION_x`, for linear, both activations and their gradient.
  uint32_t activation;
  // For reduce, both gathers, both scatters, softmax, sort and the cumulative sum.
  uint32_t axis;
  // For matmul: 1 if `b` is `[.., N, K]`.
  uint32_t transpose_b;
  // For both rope operations: 1 if each pair is two adjacent features.
  uint32_t interleaved;
  // A `TH_CAUSAL_x`, for attention and its gradient.
  uint32_t causal;
  // For the residual add.
  uint64_t ranks;
  // For fill.
  double value;
  // For both norms and their gradients.
  double eps;
  // For attention, paged attention and attention's gradient.
  double scale;
  // The probability of dropping, for random keep, dropout, attention and its gradient.
  double dropout;
  // A `TH_PRECISION_x`. Always full for a device of `TH_REVISION_FIRST`.
  uint32_t precision;
  // Zero.
  uint32_t reserved;
  // For the same three as `scale`, or 0 for none. This and what follows came with
  // `TH_REVISION_CONVOLUTION_AND_SORT`: read them only if `size` reaches that far.
  uint64_t window;
  // For the same three as `scale`, or 0 for none.
  double soft_cap;
  // For convolution: along the height, then along the width.
  uint64_t stride[2];
  // Likewise.
  uint64_t padding[2];
  // Likewise.
  uint64_t dilation[2];
  // For convolution.
  uint64_t groups;
  // For sort: 1 if the largest come first.
  uint64_t descending;
} ThOp;

// The memory of one launch, slot for slot as in its `ThOp`. Valid until `launch` returns.
typedef struct ThLaunch {
  // The size of this record.
  uint32_t size;
  // The number of input slots.
  uint32_t input_count;
  // The number of outputs.
  uint32_t output_count;
  // Zero.
  uint32_t reserved;
  // By slot, with a null pointer for an absent optional input.
  const struct ThRegion *const *inputs;
  // The outputs.
  const struct ThRegion *const *outputs;
  // The first argument of `scratch`.
  void *scratch_context;
  // Fills `region`, whose `size` the caller sets, with working memory that is valid for the work
  // this launch queues. It may call `alloc`, `free` and `synchronize` before it returns.
  ThStatus (*scratch)(void *context, uint64_t bytes, struct ThRegion *region, struct ThError *error);
  // Null, or by input slot: the bytes of that region in host memory, at any alignment, or a null
  // pointer if the host does not know them. Read it only if `size` reaches this far.
  const void *const *host_copies;
} ThLaunch;

// The launches of a graph, which have all run once already. Valid until the call that it was
// passed to returns.
typedef struct ThSteps {
  // The size of this record.
  uint32_t size;
  // Zero.
  uint32_t reserved;
  // How many steps there are.
  uint64_t count;
  // The first argument of `launch`.
  void *context;
  // Calls the plugin's own `launch` for one step, on this thread, with the operands and scratch
  // that it had before.
  ThStatus (*launch)(void *context, uint64_t step, struct ThError *error);
} ThSteps;

// A driver, its devices and their kernels.
//
// An open device is one ordered queue, which may run asynchronously. Calls on one device never
// overlap, but may come from any thread, and different devices are used at the same time. No
// function may unwind or jump out. Whoever creates an object frees it. The slots after
// `release_kernel` may be null, or be left off by a smaller `size`.
typedef struct ThPlugin {
  // The size of this record, as the plugin was compiled.
  uint32_t size;
  // `TH_ABI_VERSION`.
  uint32_t abi_version;
  // Devices are called `<name>:N`. ASCII letters, digits, `-` and `_`.
  const char *name;
  // The first argument of `count` and `open`.
  void *driver;
  // How many devices are present. With none, return `TH_ABSENT` and say why.
  ThStatus (*count)(void *driver, uint32_t *count, struct ThError *error);
  // Opens an independent queue on device number `index`.
  ThStatus (*open)(void *driver, uint32_t index, void **device, struct ThError *error);
  // Closes a device, after its kernels have been released.
  void (*close)(void *device);
  // Describes a device.
  ThStatus (*info)(void *device, struct ThDeviceInfo *info, struct ThError *error);
  // Allocates `bytes`, never 0, at a multiple of `TH_ALIGNMENT`. The host never dereferences
  // the address.
  ThStatus (*alloc)(void *device, uint64_t bytes, uint64_t *address, struct ThError *error);
  // Releases a block that no queued work uses.
  void (*free)(void *device, uint64_t address, uint64_t bytes);
  // Queues a copy from the host. On return the device has finished with `source`.
  ThStatus (*upload)(void *device,
                     const struct ThRegion *destination,
                     const void *source,
                     struct ThError *error);
  // Waits for earlier work, then copies to the host.
  ThStatus (*download)(void *device,
                       const struct ThRegion *source,
                       void *destination,
                       struct ThError *error);
  // Waits for all queued work and reports its failures.
  ThStatus (*synchronize)(void *device, struct ThError *error);
  // Makes a kernel for a valid operation, or returns `TH_DECLINED`, which is always allowed. The
  // answer is remembered, so this may be slow. `op` is valid only until it returns.
  ThStatus (*prepare)(void *device, const struct ThOp *op, void **kernel, struct ThError *error);
  // Queues a kernel's work. It must write all of its outputs, with zeros in NZ padding, and
  // nothing else but its scratch. The scatters, and a write to a cache, leave the slices that
  // they do not index as they are.
  ThStatus (*launch)(void *kernel, const struct ThLaunch *call, struct ThError *error);
  // Frees a kernel that no queued work uses.
  void (*release_kernel)(void *kernel);
  // A name for traces, valid until the kernel is released.
  const char *(*kernel_name)(void *kernel);
  // Returns 1 and sets `id` and `bytes` if the device has a private layout for a linear layer's
  // `weight`. It must then accept copies between that layout and contiguous ND, both ways.
  uint32_t (*packing)(void *device, const struct ThTensor *weight, uint32_t *id, uint64_t *bytes);
  // The vendor's handle on the device's queue, on which a program's own kernels may queue work.
  uint64_t (*stream)(void *device);
  // Launches every step, keeping what they queue in a `recording` and running none of it. After
  // `TH_DECLINED` or an error, the host replays them one by one. However it ends, the device
  // must be left ready for ordinary work. It is used only with both of the next two slots.
  ThStatus (*record)(void *device,
                     const struct ThSteps *steps,
                     void **recording,
                     struct ThError *error);
  // Queues a recording's work. `steps` is for launching again any step that read a host copy.
  // After a refusal, which says that nothing was queued, the host launches the steps one by one.
  ThStatus (*replay)(void *recording, const struct ThSteps *steps, struct ThError *error);
  // Frees a recording that no queued work uses. Its kernels and its memory outlive it.
  void (*release_recording)(void *recording);
} ThPlugin;

// The type of `tensorhal_plugin`, the one symbol that a plugin exports.
//
// It returns a table that stays valid until the process ends, or null with a message in `error`.
// It may be called more than once.
typedef const struct ThPlugin *(*ThEntry)(struct ThError *error);

// The call succeeded.
#define TH_OK 0

// From `prepare` or `record` only: the device will not do this, for the reason in the message.
#define TH_DECLINED 1

// The device failed while doing valid work. Unknown codes count as this.
#define TH_FAULT 2

// There is too little memory. After `alloc`, the runtime frees what it can and asks once more.
#define TH_OUT_OF_MEMORY 3

// The device, or its vendor's library, is not there.
#define TH_ABSENT 4

// A setting of the driver is invalid.
#define TH_INVALID_OPTION 5

// The device cannot do what was asked. It is an error: `prepare` declines with `TH_DECLINED`.
#define TH_UNSUPPORTED 6

#ifdef __cplusplus
extern "C"
#endif
#if defined(_WIN32)
__declspec(dllexport)
#elif defined(__GNUC__)
__attribute__((visibility("default")))
#endif
const ThPlugin *tensorhal_plugin(ThError *error);

#endif /* TENSORHAL_H */
