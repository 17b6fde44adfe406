//! The values that options of operations take.

use std::fmt;

use crate::{Error, ErrorKind, Result};

crate::named_enum! {
    /// An activation function.
    #[derive(Default)]
    "activation" pub enum Activation {
        /// `x`
        #[default]
        None = "none" since FIRST,
        /// `max(x, 0)`; NaN stays NaN.
        Relu = "relu" since FIRST,
        /// `x / 2 * (1 + erf(x / sqrt(2)))`
        Gelu = "gelu" since FIRST,
        /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`
        GeluTanh = "gelu_tanh" since FIRST,
        /// `x / (1 + exp(-x))`
        Silu = "silu" since FIRST,
        /// `tanh(x)`
        Tanh = "tanh" since FIRST,
    }
}

crate::named_enum! {
    /// Which keys a query may see, by position.
    #[derive(Default)]
    "causal" pub enum Causal {
        /// Every query sees every key.
        #[default]
        None = "none" since FIRST,
        /// Query `i` sees keys 0 to `i`.
        TopLeft = "top_left" since FIRST,
        /// Query `i` of `Sq` sees keys 0 to `i + L - Sq`, where `L` is its batch's key length, or
        /// else the number of keys. So the last query sees up to the last key, as decoding needs.
        BottomRight = "bottom_right" since FIRST,
    }
}

crate::named_enum! {
    /// How exactly products and 16-bit fused operations are computed.
    #[derive(Default)]
    "precision" pub enum Precision {
        /// No input is rounded to a narrower type.
        #[default]
        Full = "full" since FIRST,
        /// A device may round in these ways:
        ///
        /// - The inputs of a product, to TF32 or HF32.
        /// - In a product with a quantised weight, each run of 32 elements of the other factor to
        ///   eight bits and a scale, or else both factors to 16-bit floats.
        /// - In a product that sums over that weight's rows, as a backward pass does, also the
        ///   weight to eight bits, or the other factor after it is multiplied by the weight's
        ///   scales.
        /// - In a norm, gated activation or rotary embedding of 16-bit floats, each intermediate
        ///   value to that type. That includes a norm's sum and the rotary tables.
        Reduced = "reduced" since REDUCED_PRECISION,
    }
}

crate::named_enum! {
    /// A function of one float.
    "unary operation" pub enum UnaryOp {
        /// `-x`
        Neg = "neg" since FIRST,
        /// `|x|`
        Abs = "abs" since FIRST,
        /// `sqrt(x)`
        Sqrt = "sqrt" since FIRST,
        /// `exp(x)`
        Exp = "exp" since FIRST,
        /// The natural logarithm.
        Log = "log" since FIRST,
        /// The sine, of radians.
        Sin = "sin" since FIRST,
        /// The cosine, of radians.
        Cos = "cos" since FIRST,
        /// The hyperbolic tangent.
        Tanh = "tanh" since FIRST,
        /// The error function.
        Erf = "erf" since FIRST,
        /// `1 - erf(x)`, without the cancellation.
        Erfc = "erfc" since FIRST,
    }
}

crate::named_enum! {
    /// A function of two values of one type. Integer arithmetic wraps.
    "binary operation" pub enum BinaryOp {
        /// `a + b`, for floats and integers.
        Add = "add" since FIRST,
        /// `a - b`, for floats and integers.
        Sub = "sub" since FIRST,
        /// `a * b`, for floats and integers.
        Mul = "mul" since FIRST,
        /// `a / b`, for floats only.
        Div = "div" since FIRST,
        /// The larger, or NaN if either is. On bools it is "or".
        Max = "max" since FIRST,
        /// The smaller, or NaN if either is. On bools it is "and".
        Min = "min" since FIRST,
        /// `a == b`
        Equal = "equal" since FIRST,
        /// `a < b`
        Less = "less" since FIRST,
        /// `a <= b`
        LessEqual = "less_equal" since FIRST,
    }
}

impl BinaryOp {
    /// Whether the result is a bool.
    pub const fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }
}

crate::named_enum! {
    /// A way to reduce an axis.
    "reduction" pub enum Reduction {
        /// The sum. Floats are added in `f32` or wider, and integers wrap.
        Sum = "sum" since FIRST,
        /// The largest value, or NaN if there is one.
        Max = "max" since FIRST,
        /// The smallest value, or NaN if there is one.
        Min = "min" since FIRST,
        /// The index of the first largest value, as `i64`. NaN counts as the largest.
        ArgMax = "argmax" since FIRST,
    }
}

crate::named_enum! {
    /// An element-wise function that, unlike the primitives, the runtime can build from others.
    "function" pub enum MathOp {
        /// The largest whole number that is not above the float `a`.
        Floor = "floor" since CONVOLUTION_AND_SORT,
        /// `1 / (1 + exp(-a))`, of floats.
        Sigmoid = "sigmoid" since CONVOLUTION_AND_SORT,
        /// `a` to the power `b`, of floats, with the special cases of C's `pow`.
        Pow = "pow" since CONVOLUTION_AND_SORT,
        /// `a / b` of integers, rounded down. It wraps, and a divisor of 0 gives 0.
        FloorDiv = "floor_div" since CONVOLUTION_AND_SORT,
        /// `a - b * floor(a / b)` of floats or integers, taken exactly and then rounded. It has the
        /// sign of `b` unless it is zero. A divisor of 0 gives NaN, or for integers 0.
        Remainder = "remainder" since CONVOLUTION_AND_SORT,
    }
}

impl MathOp {
    /// Whether it takes `b` as well as `a`.
    pub const fn is_binary(self) -> bool {
        !matches!(self, Self::Floor | Self::Sigmoid)
    }
}

/// A convolution's stride, padding and dilation along one axis, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sweep {
    /// From one position of the weight to the next. At least 1.
    pub stride: usize,
    /// The zeros before the axis, and as many after it.
    pub padding: usize,
    /// From one tap of the weight to the next. At least 1.
    pub dilation: usize,
}

impl Sweep {
    /// A sweep with these fields.
    pub const fn new(stride: usize, padding: usize, dilation: usize) -> Self {
        Self { stride, padding, dilation }
    }

    /// How many positions a weight of `taps` takes along an axis of `size`. It is `None` if there
    /// is none, or if the padded axis could not be addressed.
    pub fn positions(self, size: usize, taps: usize) -> Option<usize> {
        let padded = self.padding.checked_mul(2)?.checked_add(size)?;
        let reach = taps.checked_sub(1)?.checked_mul(self.dilation)?.checked_add(1)?;
        let is_valid = self.dilation > 0 && isize::try_from(padded).is_ok();
        is_valid.then_some(padded.checked_sub(reach)?.checked_div(self.stride)? + 1)
    }
}

/// An `f64` that is compared by its bits, so that a descriptor can be a key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Real(u64);

impl Real {
    pub(crate) const fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    /// The value.
    pub const fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl fmt::Debug for Real {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// The probability that dropout drops an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Probability(Real);

impl Probability {
    /// Nothing is dropped.
    pub const ZERO: Self = Self(Real::new(0.0));

    /// Checks that `p` lies in `0..=1`.
    pub fn new(p: f64) -> Result<Self> {
        if !(0.0..=1.0).contains(&p) {
            let expected = "a probability from 0 to 1";
            let actual = format!("{p:?}");
            return Err(Error::mismatch(ErrorKind::InvalidOption, "dropout", expected, actual));
        }
        // `abs` makes -0 equal to `ZERO`.
        Ok(Self(Real::new(p.abs())))
    }

    /// The probability.
    pub const fn get(self) -> f64 {
        self.0.get()
    }

    /// `floor(p · 2³²)`: an element is kept when its random word is at least this.
    pub fn threshold(self) -> u64 {
        (self.get() * 4_294_967_296.0) as u64
    }
}
