//! Every operation that a device can be offered, with the slots of its operands.

use crate::signature::{self, OpKind, Signature, Writing};
use crate::{Activation, BinaryOp, Causal, MathOp, Probability, Real, Reduction, Sweep, UnaryOp};

/// An operation and its options.
///
/// Each operation lists its inputs and outputs in slot order. `?` marks an optional operand, and
/// `..` any number of leading axes. No operand is empty, and indices are always in range. Unless
/// stated, operands share one float type, and arithmetic is done in `f32` or wider and rounded
/// once.
///
/// - *Integers* are `i32` or `i64`.
/// - An input that *broadcasts* keeps its own shape, which is matched to the larger one from the
///   last axis, as in NumPy.
/// - A *line* is a run of elements along an axis. A *slice* is all the elements that have one
///   position on it.
///
/// The *primitives*, [`Copy`](Self::Copy) to [`RandomKeep`](Self::RandomKeep), are all that a
/// backend needs. The rest are fused, and the runtime can build each from primitives.
///
/// A later release may add operations, options, and slots at the end. A device is offered none of
/// them until it states a newer [revision](crate::Revision).
///
/// A [quantised](crate::Quantization) input stands for the values that it decodes to, though a
/// product need not round them to its type. Only a copy has a quantised output: a device is asked
/// to [pack and unpack](crate::Device::packing) blocks, and only the CPU to make them from floats.
///
/// A `seed` is two `i64`s, a key and an offset. The *random word* of the element with row-major
/// index `i` is word `i % 4` of Philox4x32-10, with that key and `(i / 4, offset)` as counter, each
/// split into its low half and then its high half.
///
/// In Rust, [`slots`](crate::slots) names the position of each operand.
// `tests/header.rs` copies these comments into the C header, but for paragraphs that start with
// "In Rust". They must be ASCII, and name every slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// Copies `x` into the type and layout of `y`.
    ///
    /// - Input: `x`, of any type.
    /// - Output: `y`, of any type and of the same shape.
    ///
    /// Between equal types every bit is kept. Floats round to nearest even. Conversion to an
    /// integer truncates and saturates, with NaN giving 0. Non-zero is true.
    Copy,
    /// Sets every element to `value`, which is rounded to `f32` first for a float output.
    ///
    /// - Output: `y`, of any type.
    #[non_exhaustive]
    Fill {
        /// Exactly representable, if the output is an integer or a bool.
        value: Real,
    },
    /// `y[i] = i`
    ///
    /// - Output: `y [N]` (integers).
    Arange,
    /// `y = function(x)`, for each element.
    ///
    /// - Input: `x`.
    /// - Output: `y`, of the same shape.
    Unary(UnaryOp),
    /// `y = function(a, b)`, for each element.
    ///
    /// - Inputs: `a`, `b`, of one type, which is any that the function takes. Both broadcast.
    /// - Output: `y`, of that type, or bool for a comparison.
    Binary(BinaryOp),
    /// `y = condition ? if_true : if_false`, for each element.
    ///
    /// - Inputs: `condition` (bool), `if_true`, `if_false` (any one type). All broadcast.
    /// - Output: `y`, of that type.
    ///
    /// The value that is not chosen has no effect, even if it is NaN.
    Select,
    /// Reduces each line of `x` to one value.
    ///
    /// - Input: `x`, of any type. Bools are never summed.
    /// - Output: `y`, of the same shape but with 1 on the axis. It has the type of `x`, or `i64`
    ///   for an arg-max.
    #[non_exhaustive]
    Reduce {
        /// How values combine.
        reduction: Reduction,
        /// The axis that is reduced.
        axis: usize,
    },
    /// The matrix product of `a` and `b`.
    ///
    /// - Inputs: `a [.., M, K]`, `b [.., K, N]`. Their leading axes broadcast.
    /// - Output: `y [.., M, N]`, of their type or `f32`.
    #[non_exhaustive]
    Matmul {
        /// If set, `b` is `[.., N, K]`. NZ and packed weights have no strides to express that.
        transpose_b: bool,
    },
    /// Slice `i` of `y` is slice `indices[i]` of `x`.
    ///
    /// - Inputs: `x` (any type), `indices [n]` (integers).
    /// - Output: `y`, of the type and shape of `x` but with `n` on the axis.
    #[non_exhaustive]
    Gather {
        /// The axis that is indexed.
        axis: usize,
    },
    /// Slice `i` of `x` replaces slice `indices[i]` of `y`, whose other slices keep their values.
    ///
    /// - Inputs: `x` (any type, with `n` on the axis), `indices [n]` (integers).
    /// - Output: `y`, of the type and shape of `x` but with any size on the axis.
    ///
    /// Where an index repeats, each element comes from any one of its slices.
    #[non_exhaustive]
    Scatter {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `y = (random word >> 8) / 2^24`, for each element.
    ///
    /// - Input: `seed`.
    /// - Output: `y` (`f32`).
    RandomUniform,
    /// The mask of a dropout with probability `p`: `y = random word >= floor(p * 2^32)`.
    ///
    /// - Input: `seed`.
    /// - Output: `y` (bool).
    RandomKeep(Probability),

    /// `y = activation(x)`, for each element.
    ///
    /// - Input: `x`.
    /// - Output: `y`, of the same shape.
    Activation(Activation),
    /// `y = activation(gate) * up`, for each element.
    ///
    /// - Inputs: `gate`, `up`, of one shape.
    /// - Output: `y`, of that shape.
    GatedActivation(Activation),
    /// `y = activation(matmul(x, transpose(weight)) + bias)`
    ///
    /// - Inputs: `x [.., M, K]`, `weight [N, K]`, `bias? [N]`.
    /// - Output: `y [.., M, N]`.
    #[non_exhaustive]
    Linear {
        /// Applied to the unrounded sum.
        activation: Activation,
    },
    /// `y = exp(x) / sum(exp(x))`, along each line.
    ///
    /// - Input: `x`.
    /// - Output: `y`, of the same shape.
    ///
    /// A fully masked line, which is all `-inf`, gives zeros.
    #[non_exhaustive]
    Softmax {
        /// The axis that sums to one.
        axis: usize,
    },
    /// `sum = x + bias + residual`, and along the last axis
    /// `y = (sum - mean(sum)) / sqrt(variance(sum) + eps) * gamma + beta`.
    ///
    /// - Inputs: `x [.., N]`, `gamma [N]`, `beta? [N]`, `bias? [N]`, `residual? [.., N]`.
    /// - Outputs: `y [.., N]`, `sum? [.., N]`.
    ///
    /// The variance is divided by `N`. The sum is normalised before it is rounded.
    #[non_exhaustive]
    LayerNorm {
        /// Added to the variance, inside the root.
        eps: Real,
    },
    /// `sum = x + residual`, and along the last axis `y = sum / sqrt(mean(sum^2) + eps) * gamma`.
    ///
    /// - Inputs: `x [.., N]`, `gamma [N]`, `beta` and `bias` (always absent), `residual? [.., N]`.
    /// - Outputs: `y [.., N]`, `sum? [.., N]`.
    ///
    /// The sum is normalised before it is rounded.
    #[non_exhaustive]
    RmsNorm {
        /// Added to the mean square, inside the root.
        eps: Real,
    },
    /// `y = hidden + whole + (residual + shared + attn_bias + final_bias) / ranks`
    ///
    /// - Inputs: `hidden`, `whole?`, `residual`, `shared?` (all `[.., N]`), `attn_bias? [N]`,
    ///   `final_bias? [N]`.
    /// - Output: `y [.., N]`. It may be the very same view as an input.
    #[non_exhaustive]
    ResidualAdd {
        /// The number of tensor-parallel ranks, at least 1.
        ranks: usize,
    },
    /// Rotary position embedding, of the first `2R` of each head's `D` features. The rest are
    /// copied.
    ///
    /// - Inputs: `x [B, H, S, D]`, `cos [P, R]`, `sin [P, R]` (both of the type of `x` or both
    ///   `f32`), `positions [B or 1, S]` (integers).
    /// - Output: `y [B, H, S, D]`.
    ///
    /// At position `p`, with `c = cos[p, i]` and `s = sin[p, i]`, pair `i` goes from `(a, b)` to
    /// `(a * c - b * s, b * c + a * s)`.
    #[non_exhaustive]
    Rope {
        /// If set, pair `i` is features `(2i, 2i + 1)` rather than `(i, i + R)`.
        interleaved: bool,
    },
    /// `y = x / (1 - p)` where [`RandomKeep`](Self::RandomKeep) is true, and 0 elsewhere.
    ///
    /// - Inputs: `x`, `seed`.
    /// - Output: `y`, of the shape of `x`.
    ///
    /// `1 - p` is rounded to `f32`. A dropped element becomes 0, even if it is NaN.
    Dropout(Probability),
    /// `y = matmul(dropout(softmax(scale * matmul(q, transpose(k)) + mask)), v)`
    ///
    /// - Inputs: `q [B, H, Sq, D]`, `k [B, G, Sk, D]`, `v [B, G, Sk, Dv]`, `mask?` (the type of `q`
    ///   or `f32`), `keep?` (bool), `key_lengths? [B]` (integers), `seed?`.
    /// - Output: `y [B, H, Sq, Dv]`.
    ///
    /// `mask` and `keep` broadcast to `[B, H, Sq, Sk]`, which also numbers the random words. A key
    /// is masked out where `keep` is false. `G` divides `H`, and head `h` uses key head
    /// `h / (H / G)`. Keys and values beyond a batch's length must not affect the result, whatever
    /// they hold. A fully masked query gives zeros.
    #[non_exhaustive]
    Attention {
        /// Multiplies the scores before the mask is added.
        scale: Real,
        /// Which keys each query sees.
        causal: Causal,
        /// `seed` is present exactly when this is not zero.
        dropout: Probability,
        /// A query sees only the keys that are fewer than this many positions from its own, which
        /// is its index, or its last visible key under [`Causal::BottomRight`]. At least 1.
        window: Option<usize>,
        /// Each scaled score `s` becomes `cap * tanh(s / cap)` before the mask is added. Positive.
        soft_cap: Option<Real>,
    },
    /// `y = function(a)` or `y = function(a, b)`, for each element.
    ///
    /// - Inputs: `a`, and `b?` exactly when the function takes two. They have one type, which is
    ///   any that the function takes. Both broadcast.
    /// - Output: `y`, of that type.
    Math(MathOp),
    /// The cross-correlation of `x` with `weight`, plus `bias`. It is always over two axes.
    ///
    /// - Inputs: `x [B, C, H, W]`, `weight [O, C / groups, Kh, Kw]`, `bias? [O]`.
    /// - Output: `y [B, O, Ho, Wo]`, where
    ///   `Ho = (H + 2 * padding - dilation * (Kh - 1) - 1) / stride + 1`, rounded down, and
    ///   likewise `Wo`.
    ///
    /// The padding is zeros, and is multiplied like any other value.
    #[non_exhaustive]
    Convolution {
        /// For the height, then for the width.
        sweeps: [Sweep; 2],
        /// The channels are split into this many equal groups, and each group of output channels
        /// reads only its own group of input channels.
        groups: usize,
    },
    /// Sorts each line, and keeps as many of its first elements as the outputs have room for. With
    /// shorter outputs it is top-k.
    ///
    /// - Input: `x`, of any type but bool.
    /// - Outputs: `values` (the type of `x`), and `indices` (`i64`) of where they were in the line.
    ///   Both have one shape, which is that of `x` but may be shorter on the axis.
    ///
    /// The sort is stable in either direction, and -0 equals 0. NaNs are equal to each other and
    /// larger than all else.
    #[non_exhaustive]
    Sort {
        /// The axis of the lines.
        axis: usize,
        /// If set, the largest come first.
        descending: bool,
    },
    /// `y[i] = x[0] + ... + x[i]`, along each line. Integers wrap.
    ///
    /// - Input: `x`, of any type but bool.
    /// - Output: `y`, of the same type and shape.
    #[non_exhaustive]
    CumulativeSum {
        /// The axis that is summed along.
        axis: usize,
    },
    /// Slice `i` of `x` is added to slice `indices[i]` of `y`, whose other slices keep their
    /// values.
    ///
    /// - Inputs: `x` (`f32` or integers, with `n` on the axis), `indices [n]` (integers).
    /// - Output: `y`, of the type and shape of `x` but with any size on the axis.
    ///
    /// The slices of a repeated index are all added, in any order. Integers wrap.
    #[non_exhaustive]
    ScatterAdd {
        /// The axis that is indexed.
        axis: usize,
    },
    /// Each index chooses one element of its own line of `x`, as in PyTorch's `gather`.
    ///
    /// - Inputs: `x` (any type), `indices` (integers, of the shape of `x` but for the axis).
    /// - Output: `y`, of the type of `x` and the shape of `indices`.
    #[non_exhaustive]
    GatherElements {
        /// The axis that is indexed.
        axis: usize,
    },
    /// [`Attention`](Self::Attention) under [`Causal::BottomRight`], over `N` pages of `S` keys
    /// each.
    ///
    /// - Inputs: `q [B, H, Sq, D]`, `k [N, G, S, D]`, `v [N, G, S, Dv]`, `page_table [B, P]`,
    ///   `key_lengths [B]` (both integers).
    /// - Output: `y [B, H, Sq, Dv]`.
    ///
    /// Key `i` of batch `b` is key `i % S` of page `page_table[b, i / S]`. Keys and values beyond a
    /// batch's length must not affect the result, whatever they hold. A model passes `k` and `v` as
    /// transposed views of `[N, S, G, D]`.
    #[non_exhaustive]
    PagedAttention {
        /// Multiplies the scores.
        scale: Real,
        /// A query sees only this many keys, of which its own is the last. At least 1.
        window: Option<usize>,
        /// Each scaled score `s` becomes `cap * tanh(s / cap)`. Positive.
        soft_cap: Option<Real>,
    },
    /// Rotates the queries and keys of `T` tokens, and writes the keys and values to a cache.
    ///
    /// - Inputs: `q [T, H, D]`, `k [T, G, D]`, `v [T, G, D]`, `cos [T, R]`, `sin [T, R]` (both of
    ///   the type of `q` or both `f32`), `slots [T]` (integers).
    /// - Outputs: `y [T, H, D]`, `cache [2, S, G, D]`.
    ///
    /// Each token's `q` and `k` are rotated by its own row of the tables, as in
    /// [`Rope`](Self::Rope). `y` is the rotated `q`. The rotated `k` replaces `cache[0, slot]` and
    /// `v` replaces `cache[1, slot]`, as in [`Scatter`](Self::Scatter). Other slots keep their
    /// values.
    #[non_exhaustive]
    RopeAndCache {
        /// If set, pair `i` is features `(2i, 2i + 1)` rather than `(i, i + R)`.
        interleaved: bool,
    },
    /// The gradient of [`Activation`](Self::Activation): `dx = dy * activation'(x)`. With `up`,
    /// those of [`GatedActivation`](Self::GatedActivation): `dx = dy * up * activation'(x)` and
    /// `d_up = dy * activation(x)`.
    ///
    /// - Inputs: `x`, `dy` (`f32`), `up?`, of one shape.
    /// - Outputs: `dx`, and `d_up?` exactly when there is an `up`. Both are `f32`, of that shape.
    ///
    /// ReLU's derivative is 0 at 0.
    ActivationGradient(Activation),
    /// The gradient of [`LayerNorm`](Self::LayerNorm) with respect to the sum `x` that it
    /// normalised: `dx = (g - mean(g) - n * mean(g * n)) / s + d_sum`, where
    /// `s = sqrt(variance(x) + eps)`, `n = (x - mean(x)) / s` and `g = dy * gamma`.
    ///
    /// - Inputs: `x [.., N]`, then in `f32` `gamma [N]`, `dy [.., N]`, `d_sum? [.., N]`.
    /// - Output: `dx [.., N]` (`f32`).
    #[non_exhaustive]
    LayerNormGradient {
        /// Added to the variance, inside the root.
        eps: Real,
    },
    /// The gradient of [`RmsNorm`](Self::RmsNorm) with respect to the sum `x` that it normalised:
    /// `dx = (g - n * mean(g * n)) / s + d_sum`, where `s = sqrt(mean(x^2) + eps)`, `n = x / s` and
    /// `g = dy * gamma`.
    ///
    /// - Inputs: `x [.., N]`, then in `f32` `gamma [N]`, `dy [.., N]`, `d_sum? [.., N]`.
    /// - Output: `dx [.., N]` (`f32`).
    #[non_exhaustive]
    RmsNormGradient {
        /// Added to the mean square, inside the root.
        eps: Real,
    },
    /// The gradients of [`Attention`](Self::Attention) with respect to its queries, keys and
    /// values.
    ///
    /// - Inputs: `q`, `k`, `v`, `mask?`, `keep?`, `key_lengths?`, `seed?`, as for attention, then
    ///   `dy [B, H, Sq, Dv]` (`f32`).
    /// - Outputs: `dq`, `dk`, `dv`, in `f32` and in the shapes of `q`, `k` and `v`.
    ///
    /// Keys and values beyond a batch's length must not affect any output, and their gradient is 0.
    /// So is that of a fully masked query.
    #[non_exhaustive]
    AttentionGradient {
        /// As for attention.
        scale: Real,
        /// As for attention.
        causal: Causal,
        /// As for attention.
        dropout: Probability,
        /// As for attention.
        window: Option<usize>,
        /// As for attention.
        soft_cap: Option<Real>,
    },
    /// For each row, `loss = log(sum(exp(logits))) - logits[label]`. Its gradient is the softmax of
    /// the logits, minus 1 at the label.
    ///
    /// - Inputs: `logits [T, V]` (`f32`), `labels [T]` (integers).
    /// - Outputs: `loss [T]`, `gradient? [T, V]`, both `f32`.
    CrossEntropy,

    /// An operation that a program defined. Only its own kernels run it: no device is offered it.
    #[non_exhaustive]
    Custom {
        /// As the program gave it.
        name: &'static str,
        /// Tells apart two definitions of one name.
        id: u64,
    },
}

impl Op {
    /// The name used in reports and messages.
    ///
    /// [`Arange`](Self::Arange) is called "fill", and both random operations "random". These names
    /// are in the JSON reports of a release, so they cannot change.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Custom { name, .. } => name,
            _ => self.signature().name,
        }
    }

    /// Whether the output may be the very same view as an input. Other overlap never reaches a
    /// kernel.
    pub const fn works_in_place(&self) -> bool {
        matches!(self.signature().writing, Writing::WholeOrInPlace)
    }

    /// Whether part of the output in `slot` keeps its values, as after a scatter.
    #[doc(hidden)]
    pub const fn writes_part_of(&self, slot: usize) -> bool {
        matches!(self.signature().writing, Writing::PartOf(output) if output == slot)
    }

    /// The axis that its options choose, if they choose one.
    #[doc(hidden)]
    pub const fn axis(&self) -> Option<usize> {
        match *self {
            Self::Reduce { axis, .. }
            | Self::Gather { axis }
            | Self::Scatter { axis }
            | Self::Softmax { axis }
            | Self::Sort { axis, .. }
            | Self::CumulativeSum { axis }
            | Self::ScatterAdd { axis }
            | Self::GatherElements { axis } => Some(axis),
            _ => None,
        }
    }

    /// Its row of the table of operations.
    #[doc(hidden)]
    pub const fn signature(&self) -> &'static Signature {
        match self.kind() {
            Some(kind) => kind.signature(),
            None => &signature::CUSTOM,
        }
    }

    /// A custom operation has no row, and so no code in C.
    pub(crate) const fn kind(&self) -> Option<OpKind> {
        Some(match self {
            Self::Copy => OpKind::Copy,
            Self::Fill { .. } => OpKind::Fill,
            Self::Arange => OpKind::Arange,
            Self::Unary(_) => OpKind::Unary,
            Self::Binary(_) => OpKind::Binary,
            Self::Select => OpKind::Select,
            Self::Reduce { .. } => OpKind::Reduce,
            Self::Matmul { .. } => OpKind::Matmul,
            Self::Gather { .. } => OpKind::Gather,
            Self::Scatter { .. } => OpKind::Scatter,
            Self::RandomUniform => OpKind::RandomUniform,
            Self::RandomKeep(_) => OpKind::RandomKeep,
            Self::Activation(_) => OpKind::Activation,
            Self::GatedActivation(_) => OpKind::GatedActivation,
            Self::Linear { .. } => OpKind::Linear,
            Self::Softmax { .. } => OpKind::Softmax,
            Self::LayerNorm { .. } => OpKind::LayerNorm,
            Self::RmsNorm { .. } => OpKind::RmsNorm,
            Self::ResidualAdd { .. } => OpKind::ResidualAdd,
            Self::Rope { .. } => OpKind::Rope,
            Self::Dropout(_) => OpKind::Dropout,
            Self::Attention { .. } => OpKind::Attention,
            Self::Math(_) => OpKind::Math,
            Self::Convolution { .. } => OpKind::Convolution,
            Self::Sort { .. } => OpKind::Sort,
            Self::CumulativeSum { .. } => OpKind::CumulativeSum,
            Self::ScatterAdd { .. } => OpKind::ScatterAdd,
            Self::GatherElements { .. } => OpKind::GatherElements,
            Self::PagedAttention { .. } => OpKind::PagedAttention,
            Self::RopeAndCache { .. } => OpKind::RopeAndCache,
            Self::ActivationGradient(_) => OpKind::ActivationGradient,
            Self::LayerNormGradient { .. } => OpKind::LayerNormGradient,
            Self::RmsNormGradient { .. } => OpKind::RmsNormGradient,
            Self::AttentionGradient { .. } => OpKind::AttentionGradient,
            Self::CrossEntropy => OpKind::CrossEntropy,
            Self::Custom { .. } => return None,
        })
    }
}

/// Constructors for the variants that may gain options, which other crates cannot write out.
impl Op {
    /// [`Op::Fill`]
    pub const fn fill(value: f64) -> Self {
        Self::Fill { value: Real::new(value) }
    }

    /// [`Op::Reduce`]
    pub const fn reduce(reduction: Reduction, axis: usize) -> Self {
        Self::Reduce { reduction, axis }
    }

    /// [`Op::Matmul`]
    pub const fn matmul(transpose_b: bool) -> Self {
        Self::Matmul { transpose_b }
    }

    /// [`Op::Gather`]
    pub const fn gather(axis: usize) -> Self {
        Self::Gather { axis }
    }

    /// [`Op::Scatter`]
    pub const fn scatter(axis: usize) -> Self {
        Self::Scatter { axis }
    }

    /// [`Op::Linear`]
    pub const fn linear(activation: Activation) -> Self {
        Self::Linear { activation }
    }

    /// [`Op::Softmax`]
    pub const fn softmax(axis: usize) -> Self {
        Self::Softmax { axis }
    }

    /// [`Op::LayerNorm`]
    pub const fn layer_norm(eps: f64) -> Self {
        Self::LayerNorm { eps: Real::new(eps) }
    }

    /// [`Op::RmsNorm`]
    pub const fn rms_norm(eps: f64) -> Self {
        Self::RmsNorm { eps: Real::new(eps) }
    }

    /// [`Op::ResidualAdd`]
    pub const fn residual_add(ranks: usize) -> Self {
        Self::ResidualAdd { ranks }
    }

    /// [`Op::Rope`]
    pub const fn rope(interleaved: bool) -> Self {
        Self::Rope { interleaved }
    }

    /// [`Op::Attention`], with no window and no cap.
    pub const fn attention(scale: f64, causal: Causal, dropout: Probability) -> Self {
        Self::attention_with_window_and_cap(scale, causal, dropout, None, None)
    }

    /// [`Op::Attention`]
    pub const fn attention_with_window_and_cap(
        scale: f64,
        causal: Causal,
        dropout: Probability,
        window: Option<usize>,
        soft_cap: Option<f64>,
    ) -> Self {
        let soft_cap = optional_real(soft_cap);
        Self::Attention { scale: Real::new(scale), causal, dropout, window, soft_cap }
    }

    /// [`Op::Convolution`]
    pub const fn convolution(sweeps: [Sweep; 2], groups: usize) -> Self {
        Self::Convolution { sweeps, groups }
    }

    /// [`Op::Sort`]
    pub const fn sort(axis: usize, descending: bool) -> Self {
        Self::Sort { axis, descending }
    }

    /// [`Op::CumulativeSum`]
    pub const fn cumulative_sum(axis: usize) -> Self {
        Self::CumulativeSum { axis }
    }

    /// [`Op::ScatterAdd`]
    pub const fn scatter_add(axis: usize) -> Self {
        Self::ScatterAdd { axis }
    }

    /// [`Op::GatherElements`]
    pub const fn gather_elements(axis: usize) -> Self {
        Self::GatherElements { axis }
    }

    /// [`Op::PagedAttention`]
    pub const fn paged_attention(scale: f64, window: Option<usize>, soft_cap: Option<f64>) -> Self {
        Self::PagedAttention { scale: Real::new(scale), window, soft_cap: optional_real(soft_cap) }
    }

    /// [`Op::RopeAndCache`]
    pub const fn rope_and_cache(interleaved: bool) -> Self {
        Self::RopeAndCache { interleaved }
    }

    /// [`Op::LayerNormGradient`]
    pub const fn layer_norm_gradient(eps: f64) -> Self {
        Self::LayerNormGradient { eps: Real::new(eps) }
    }

    /// [`Op::RmsNormGradient`]
    pub const fn rms_norm_gradient(eps: f64) -> Self {
        Self::RmsNormGradient { eps: Real::new(eps) }
    }

    /// [`Op::AttentionGradient`]
    pub const fn attention_gradient(
        scale: f64,
        causal: Causal,
        dropout: Probability,
        window: Option<usize>,
        soft_cap: Option<f64>,
    ) -> Self {
        let soft_cap = optional_real(soft_cap);
        Self::AttentionGradient { scale: Real::new(scale), causal, dropout, window, soft_cap }
    }

    /// [`Op::Custom`]. It is public only for the runtime.
    #[doc(hidden)]
    pub const fn custom(name: &'static str, id: u64) -> Self {
        Self::Custom { name, id }
    }
}

const fn optional_real(value: Option<f64>) -> Option<Real> {
    match value {
        Some(value) => Some(Real::new(value)),
        None => None,
    }
}
