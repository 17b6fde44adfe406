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
        /// `x/2 · (1 + erf(x/√2))`
        Gelu = "gelu" since FIRST,
        /// `x/2 · (1 + tanh(√(2/π) · (x + 0.044715·x³)))`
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
        /// Query `i` sees keys `0..=i`.
        TopLeft = "top_left" since FIRST,
        /// The last query sees up to the last key, as decoding needs.
        BottomRight = "bottom_right" since FIRST,
    }
}

crate::named_enum! {
    /// How exactly products and 16-bit fused operations are computed.
    #[derive(Default)]
    "precision" pub enum Precision {
        /// Every bit of the inputs counts.
        #[default]
        Full = "full" since FIRST,
        /// A device may round the inputs to TF32 or HF32 first. Beside a quantised weight it may
        /// round each 32 neighbours of the other factor to eight bits and a scale, or both factors
        /// to 16-bit floats. A product that sums down the weight's rows, as a backward pass does, may
        /// give the weight eight bits too, or round the other factor times the weight's scales. Norms,
        /// gated activations and rotary embeddings of 16-bit floats may round their steps, a norm's
        /// sum and the rotary tables included, to that type.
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
        /// `√x`
        Sqrt = "sqrt" since FIRST,
        /// `eˣ`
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
        /// `a + b`
        Add = "add" since FIRST,
        /// `a - b`
        Sub = "sub" since FIRST,
        /// `a · b`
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
    /// A way to collapse an axis.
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
        /// `aᵇ` of floats, with the special cases of C's `pow`.
        Pow = "pow" since CONVOLUTION_AND_SORT,
        /// `a / b` of integers, rounded down. It wraps, and a divisor of 0 gives 0.
        FloorDiv = "floor_div" since CONVOLUTION_AND_SORT,
        /// `a - b · ⌊a / b⌋` of floats or integers, taken exactly and then rounded. It has the sign
        /// of `b` unless it is zero. A divisor of 0 gives NaN, or for integers 0.
        Remainder = "remainder" since CONVOLUTION_AND_SORT,
    }
}

impl MathOp {
    /// Whether it takes `b` as well as `a`.
    pub const fn is_binary(self) -> bool {
        !matches!(self, Self::Floor | Self::Sigmoid)
    }
}

/// How a convolution's weight moves along one axis. Everything is counted in elements.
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

/// The chance that dropout drops an element.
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
