// The fused steps of a backward pass. Those that work along rows give each row to a block, which
// reads it again from the cache for each pass, and so has no limit on its length.

#include "activation.cuh"
#include "block.cuh"

INLINE float sigmoid(float z) { return times_sigmoid(1.0f, z); }

// A sigmoid's slope is `s * (1 - s)`, written so that it does not cancel for a large `z`.
INLINE float sigmoid_slope(float z) { return sigmoid(z) * sigmoid(-z); }

INLINE Chunk<float> slopes(ActivationFunction function, const Chunk<float>& chunk) {
  constexpr float SQRT_8_OVER_PI = 1.59576912f, CUBIC = 0.044715f;
  constexpr float SQRT_HALF = 0.70710678f, NORMAL_PEAK = 0.39894228f;
  switch (function) {
    case ActivationFunction::Relu: return chunk.map([](float x) { return x > 0.0f ? 1.0f : 0.0f; });
    case ActivationFunction::Gelu:
      return chunk.map([](float x) {
        return 0.5f * erfcf(-SQRT_HALF * x) + x * NORMAL_PEAK * fast_exp2(-0.5f * LOG2_E * x * x);
      });
    case ActivationFunction::GeluTanh:
      return chunk.map([](float x) {
        float z = SQRT_8_OVER_PI * x * (1.0f + CUBIC * x * x), bell = sigmoid_slope(z);
        // For a large input, the polynomial may overflow while `bell` is zero.
        float rise = bell == 0.0f ? 0.0f : bell * x * (1.0f + 3.0f * CUBIC * x * x);
        return sigmoid(z) + SQRT_8_OVER_PI * rise;
      });
    case ActivationFunction::Silu:
      return chunk.map([](float x) { return sigmoid(x) + x * sigmoid_slope(x); });
    case ActivationFunction::Tanh:
      return chunk.map([](float x) { return 4.0f * sigmoid_slope(2.0f * x); });
    default: return repeated(1.0f);
  }
}

INLINE Chunk<float> operator*(Chunk<float> a, const Chunk<float>& b) {
  FOR_EACH_IN_CHUNK (i) a[i] *= b[i];
  return a;
}

KERNEL(activation_gradient, ActivationGradientCall, CHUNK_THREADS) {
  for_each_chunk(call.space, [&](Piece piece) {
    Chunk<float> x = piece.load<float>(call.x), dy = piece.load<float>(call.dy);
    if (call.up.address != 0) {
      piece.store(call.d_up, dy * activated(call.function, x));
      dy = dy * piece.load<float>(call.up);
    }
    piece.store(call.dx, dy * slopes(call.function, x));
  });
}

// Calls `use` with each piece that this thread has of its block's row.
template <class Use>
INLINE void along_row(const Space& space, Use use) {
  for (i64 column = threadIdx.x * CHUNK; column < space.width; column += blockDim.x * CHUNK)
    use(Piece{space, blockIdx.x, Span(column, space.width)});
}

// Summing a chunk by itself first keeps the rounding error of a long row down.
template <class Term>
INLINE float sum_within(Span span, Term term) {
  float sum = 0.0f;
  FOR_EACH_IN_CHUNK (i) sum += i < span.count ? term(i) : 0.0f;
  return sum;
}

// With `g = dy * gamma` and `n` the normalised row, `dx` is `g - mean(g) - n * mean(g * n)` over
// the deviation. An RMS norm has no `mean(g)`.
KERNEL(norm_gradient, NormGradientCall, MAX_ROW_THREADS, 2) {
  float width = call.space.width, mean = 0.0f;
  if (call.is_centred) {
    along_row(call.space, [&](Piece piece) {
      Chunk<float> x = piece.load<float>(call.x);
      mean += sum_within(piece.span, [&](int i) { return x[i]; });
    });
    mean = across_block(mean, Add()) / width;
  }
  auto centred = [&](Piece piece) {
    return piece.load<float>(call.x).map([&](float x) { return x - mean; });
  };
  auto weighted = [&](Piece piece) {
    return piece.load<float>(call.dy) * piece.load<float>(call.gamma);
  };

  float2 of_x = make_float2(0.0f, 0.0f), of_g = of_x;
  along_row(call.space, [&](Piece piece) {
    Chunk<float> x = centred(piece), g = weighted(piece);
    of_x.x += sum_within(piece.span, [&](int i) { return x[i]; });
    of_x.y += sum_within(piece.span, [&](int i) { return x[i] * x[i]; });
    of_g.x += sum_within(piece.span, [&](int i) { return g[i]; });
    of_g.y += sum_within(piece.span, [&](int i) { return g[i] * x[i]; });
  });
  of_x = across_block(of_x, Add()), of_g = across_block(of_g, Add());
  // As in the norm itself, what the deviations still sum to is the rounding error of the mean.
  float error = call.is_centred ? of_x.x / width : 0.0f;
  float mean_g = call.is_centred ? of_g.x / width : 0.0f;
  float variance = of_x.y / width - error * error;
  float scale = rsqrtf((variance < 0.0f ? 0.0f : variance) + call.eps);
  float along_n = (of_g.y / width - error * mean_g) * scale;

  along_row(call.space, [&](Piece piece) {
    Chunk<float> x = centred(piece), dx = weighted(piece);
    FOR_EACH_IN_CHUNK (i) dx[i] = (dx[i] - mean_g - (x[i] - error) * scale * along_n) * scale;
    if (call.d_sum.address != 0) {
      Chunk<float> d_sum = piece.load<float>(call.d_sum);
      FOR_EACH_IN_CHUNK (i) dx[i] += d_sum[i];
    }
    piece.store(call.dx, dx);
  });
}

// The runtime has checked the labels.
KERNEL(cross_entropy, CrossEntropyCall, MAX_ROW_THREADS, 2) {
  auto row = [&](const Operand& operand) { return Row(operand, call.space, blockIdx.x); };
  i64 label = row(call.labels).load_one<i64>(0);
  float labelled = *row(call.logits).at<float>(label), peak = LOWEST_FLOAT, sum = 0.0f;
  along_row(call.space, [&](Piece piece) {
    Chunk<float> logits = row(call.logits).load_as<float>(piece.span);
    FOR_EACH_IN_CHUNK (i) peak = i < piece.span.count ? fmaxf(peak, logits[i]) : peak;
  });
  peak = across_block(peak, Max());

  auto weights = [&](Piece piece) {
    return row(call.logits).load_as<float>(piece.span).map([&](float logit) {
      return fast_exp2((logit - peak) * LOG2_E);
    });
  };
  // The label's weight stays apart, so that a confident row's small loss and gradient do not
  // cancel.
  along_row(call.space, [&](Piece piece) {
    Chunk<float> chunk = weights(piece);
    sum += sum_within(piece.span,
                      [&](int i) { return piece.span.column + i == label ? 0.0f : chunk[i]; });
  });
  float others = across_block(sum, Add());
  float gap = peak - labelled;
  sum = others + fast_exp2(-gap * LOG2_E);
  if (threadIdx.x == 0) row(call.loss).store_one(0, gap == 0.0f ? log1pf(others) : gap + logf(sum));

  if (call.gradient.address == 0) return;
  float share = 1.0f / sum;
  along_row(call.space, [&](Piece piece) {
    Chunk<float> chunk = weights(piece);
    FOR_EACH_IN_CHUNK (i) chunk[i] = (piece.span.column + i == label ? -others : chunk[i]) * share;
    row(call.gradient).store_as(piece.span, chunk);
  });
}
