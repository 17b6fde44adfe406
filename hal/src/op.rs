//! Every operation that a device can be offered, with the slots of its operands.

use crate::signature::{self, OpKind, Signature, Writing};
use crate::{Activation, BinaryOp, Causal, MathOp, Probability, Real, Reduction, Sweep, UnaryOp};

/// Up to this many rows, the built-in devices give each row of a linear layer the bits that it would
/// get alone. A prompt then decodes to the same tokens whichever others share its batch.
#[doc(hidden)]
pub const DECODING_ROWS: usize = 64;

/// An operation and its options.
///
/// Each variant lists its inputs in slot order; `?` marks an optional one, and
/// [`slots`](crate::slots) names their positions. There is one output unless more are listed. No
/// operand is empty. Operands share one float type unless stated, and arithmetic is done in `f32`
/// or wider and rounded once. An input that *broadcasts* keeps its own shape, which is matched to
/// the larger one from the last axis, as in NumPy.
///
/// The *primitives*, [`Copy`](Self::Copy) to [`RandomKeep`](Self::RandomKeep), are all that a
/// backend needs. The rest are fused, and the runtime can build each from primitives.
///
/// A later release may add variants, fields, and slots at the end. A device meets none of them until
/// it states a newer [`Revision`](crate::Revision).
///
/// A [quantised](crate::Quantization) input stands for the values that it decodes to, though a
/// product need not round them to its type. Only a copy has a quantised output: a device is asked to
/// [pack and unpack](crate::Device::packing) blocks, and only the CPU to make them from floats.
///
/// A `seed` is two `i64`s, a key and an offset. The *random word* of the element with row-major
/// index `i` is word `i % 4` of Philox4x32-10, with that key and `(i / 4, offset)` as counter, each
/// split into its low half and then its high half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// `x`, of any type and of the output's shape, in the output's type and layout.
    ///
    /// Between equal types every bit is kept. Floats round to nearest even. Conversion to an
    /// integer truncates and saturates, with NaN giving 0. Non-zero is true.
    Copy,
    /// No inputs. Every element becomes `value`, rounded to `f32` first for a float output.
    #[non_exhaustive]
    Fill {
        /// Exactly representable, if the output is an integer or a bool.
        value: Real,
    },
    /// No inputs. An integer vector becomes 0, 1, 2, …
    Arange,
    /// `x`.
    Unary(UnaryOp),
    /// `a`, `b`, of any one type. Both broadcast.
    Binary(BinaryOp),
    /// `condition` (bool), `if_true`, `if_false` (any one type). All broadcast.
    Select,
    /// `x`, of any type. The output has `x`'s shape with 1 on the axis.
    #[non_exhaustive]
    Reduce {
        /// How values combine.
        reduction: Reduction,
        /// The axis that collapses.
        axis: usize,
    },
    /// `a [.., M, K]`, `b [.., K, N]`. Leading axes broadcast. The output has their type or `f32`.
    #[non_exhaustive]
    Matmul {
        /// `b` is `[.., N, K]`. NZ and packed weights have no transposed view to say so.
        transpose_b: bool,
    },
    /// `x` (any type), `indices [n]` (integers). The output is `x` with `n` on the axis.
    #[non_exhaustive]
    Gather {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `x` (any type, with `n` on the axis), `indices [n]` (integers).
    ///
    /// Slice `i` of `x` replaces slice `indices[i]` of the output, whose other slices stay. Where
    /// an index repeats, each element comes from any one of its slices.
    #[non_exhaustive]
    Scatter {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `seed`. An `f32` output becomes `(random word >> 8) / 2²⁴`.
    RandomUniform,
    /// `seed`. A bool output is true where the random word reaches the probability's threshold.
    RandomKeep(Probability),

    /// `x`.
    Activation(Activation),
    /// `gate`, `up`, of one shape: `activation(gate) · up`.
    GatedActivation(Activation),
    /// `x [.., M, K]`, `weight [N, K]`, `bias? [N]`: `activation(x · weightᵀ + bias)`.
    #[non_exhaustive]
    Linear {
        /// Applied to the unrounded sum.
        activation: Activation,
    },
    /// `x`. A line that is all `-∞` gives zeros.
    #[non_exhaustive]
    Softmax {
        /// The axis that sums to one.
        axis: usize,
    },
    /// `x [.., N]`, `gamma [N]`, `beta? [N]`, `bias? [N]`, `residual? [.., N]`. Outputs `y`, `sum?`.
    ///
    /// `sum = x + bias + residual`, and `y` normalises the unrounded sum over the last axis.
    #[non_exhaustive]
    LayerNorm {
        /// Added to the variance, inside the root.
        eps: Real,
    },
    /// As [`LayerNorm`](Self::LayerNorm), but the mean is not subtracted. `beta` and `bias` are
    /// absent.
    #[non_exhaustive]
    RmsNorm {
        /// Added to the mean square, inside the root.
        eps: Real,
    },
    /// `hidden`, `whole?`, `residual`, `shared?` (all `[.., N]`), `attn_bias? [N]`, `final_bias? [N]`:
    /// `hidden + whole + (residual + shared + attn_bias + final_bias) / ranks`.
    #[non_exhaustive]
    ResidualAdd {
        /// The number of tensor-parallel ranks, at least 1.
        ranks: usize,
    },
    /// `x [B, H, S, D]`, `cos [P, R]`, `sin [P, R]` (both of `x`'s type or both `f32`),
    /// `positions [B or 1, S]` (integers). Rotates the first `2R` of `D`.
    #[non_exhaustive]
    Rope {
        /// Pairs are `(2i, 2i + 1)` rather than `(i, i + R)`.
        interleaved: bool,
    },
    /// `x`, `seed`: `x / (1 - p)` where [`RandomKeep`](Self::RandomKeep) is true, and 0 elsewhere.
    /// `1 - p` is rounded to `f32`.
    Dropout(Probability),
    /// `q [B, H, Sq, D]`, `k [B, G, Sk, D]`, `v [B, G, Sk, Dv]`, `mask?` (`q`'s type or `f32`),
    /// `keep?` (bool), `key_lengths? [B]` (integers), `seed?`:
    /// `dropout(softmax(scale · q · kᵀ + mask)) · v`.
    ///
    /// `mask` and `keep` broadcast to `[B, H, Sq, Sk]`, which also numbers the random words. Head
    /// `h` uses key head `h / (H / G)`. Keys and values beyond a batch's length must not affect
    /// the result, and `BottomRight` aligns to that length. A query that sees nothing gives zeros.
    #[non_exhaustive]
    Attention {
        /// Multiplies the scores before the mask is added.
        scale: Real,
        /// Which keys each query sees.
        causal: Causal,
        /// `seed` is present exactly when this is not zero.
        dropout: Probability,
        /// A query sees only the keys that are fewer than this many positions from its own, which
        /// is its index, or its last visible key under `BottomRight`. At least 1.
        window: Option<usize>,
        /// Each scaled score `s` becomes `cap · tanh(s / cap)` before the mask is added. Positive.
        soft_cap: Option<Real>,
    },
    /// `a`, and `b?` of the same type exactly when the function takes two. Both broadcast.
    Math(MathOp),
    /// `x [B, C, H, W]`, `weight [O, C / groups, Kh, Kw]`, `bias? [O]`: the cross-correlation
    /// `[B, O, Ho, Wo]`, whose sizes are [`Sweep::positions`]. The padding is zeros, and is
    /// multiplied like any other value.
    #[non_exhaustive]
    Convolution {
        /// How the weight moves down, and across.
        sweeps: [Sweep; 2],
        /// Each of this many runs of output channels reads only its own run of input channels.
        groups: usize,
    },
    /// `x` (any type but bool). Outputs `values` and `indices` (`i64`), of one shape.
    ///
    /// Each line is sorted, and the outputs keep as many of its first elements as they have room
    /// for. Equal values keep their order in either direction, and -0 equals 0. NaNs are equal to
    /// each other and larger than all else.
    #[non_exhaustive]
    Sort {
        /// The axis of the lines.
        axis: usize,
        /// The largest come first.
        descending: bool,
    },
    /// `x` (any type but bool). Element `i` becomes the sum of elements `0..=i`. Integers wrap.
    #[non_exhaustive]
    CumulativeSum {
        /// The axis that is summed along.
        axis: usize,
    },
    /// `x` (`f32` or integers, with `n` on the axis), `indices [n]` (integers).
    ///
    /// Slice `i` of `x` is added to slice `indices[i]` of the output, whose other slices stay. The
    /// slices of a repeated index are all added, in any order. Integers wrap.
    #[non_exhaustive]
    ScatterAdd {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `x` (any type), `indices` (integers, of `x`'s shape but for the axis). The output has the
    /// shape of `indices`, each of which chooses one element of its own line of `x`.
    #[non_exhaustive]
    GatherElements {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `q [B, H, Sq, D]`, `k [N, G, S, D]`, `v [N, G, S, Dv]`, `page_table [B, P]`,
    /// `key_lengths [B]` (both integers): [`Attention`](Self::Attention) under `BottomRight`, over
    /// `N` pages of `S` keys each.
    ///
    /// Key `i` of batch `b` is key `i % S` of page `page_table[b, i / S]`. Keys and values beyond a
    /// batch's length must not affect the result, whatever they hold.
    #[non_exhaustive]
    PagedAttention {
        /// Multiplies the scores.
        scale: Real,
        /// A query sees only this many keys, of which its own is the last. At least 1.
        window: Option<usize>,
        /// Each scaled score `s` becomes `cap · tanh(s / cap)`. Positive.
        soft_cap: Option<Real>,
    },
    /// `q [T, H, D]`, `k [T, G, D]`, `v [T, G, D]`, `cos [T, R]`, `sin [T, R]` (both of `q`'s type
    /// or both `f32`), `slots [T]` (integers). Outputs `y [T, H, D]` and `cache [2, S, G, D]`.
    ///
    /// Each token's `q` and `k` are rotated by its own row of the tables, as in
    /// [`Rope`](Self::Rope). `y` is the rotated `q`. The rotated `k` replaces `cache[0, slot]` and
    /// `v` replaces `cache[1, slot]`, as in [`Scatter`](Self::Scatter), and the other slots stay.
    #[non_exhaustive]
    RopeAndCache {
        /// Pairs are `(2i, 2i + 1)` rather than `(i, i + R)`.
        interleaved: bool,
    },
    /// `x`, `dy` (`f32`), `up?`, of one shape. Outputs `dx` and, exactly with `up`, `d_up`, both `f32`.
    ///
    /// The gradients of [`Activation`](Self::Activation), or with `up` of
    /// [`GatedActivation`](Self::GatedActivation). ReLU's slope is 0 at 0.
    ActivationGradient(Activation),
    /// `x [.., N]`, then in `f32` `gamma [N]`, `dy [.., N]` and `d_sum? [.., N]`. The output is `f32`.
    ///
    /// The gradient of [`LayerNorm`](Self::LayerNorm) by the sum `x` that it normalised, plus `d_sum`.
    #[non_exhaustive]
    LayerNormGradient {
        /// Added to the variance, inside the root.
        eps: Real,
    },
    /// As [`LayerNormGradient`](Self::LayerNormGradient), for [`RmsNorm`](Self::RmsNorm).
    #[non_exhaustive]
    RmsNormGradient {
        /// Added to the mean square, inside the root.
        eps: Real,
    },
    /// The inputs of [`Attention`](Self::Attention), then `dy [B, H, Sq, Dv]` (`f32`). Outputs `dq`,
    /// `dk` and `dv`, in `f32` and in the shapes of `q`, `k` and `v`.
    ///
    /// Keys and values beyond a batch's length must not affect any output, and their gradient is 0.
    /// So is that of a query that sees nothing.
    #[non_exhaustive]
    AttentionGradient {
        /// As attention's.
        scale: Real,
        /// As attention's.
        causal: Causal,
        /// As attention's.
        dropout: Probability,
        /// As attention's.
        window: Option<usize>,
        /// As attention's.
        soft_cap: Option<Real>,
    },
    /// `logits [T, V]` (`f32`), `labels [T]` (integers). Outputs `loss [T]` and `gradient? [T, V]`,
    /// both `f32`.
    ///
    /// A row's loss is `log Σ exp(logits) - logits[label]`, and its gradient is the softmax of the
    /// logits, less 1 at the label.
    CrossEntropy,

    /// An operation that a program defined. Only its own kernels meet it, and never a device.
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
        Self::limited_attention(scale, causal, dropout, None, None)
    }

    /// [`Op::Attention`]
    pub const fn limited_attention(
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
