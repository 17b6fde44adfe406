//! Element-wise functions that are not primitives.

mod decompose;

use tensorhal_hal::{Format, Fusion, MathOp, Op, Result};

use crate::execute::Call;
use crate::{Context, Tensor, check};

/// Two operands have one type, and their shapes broadcast as in NumPy.
impl Context {
    /// The largest whole number that is not above the float `x`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[1.5f32, -1.5])?;
    /// assert_eq!(cpu.floor(&x)?.to_vec::<f32>()?, [1.0, -2.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn floor(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("floor", || {
            check::float("x", x.dtype())?;
            self.math(MathOp::Floor, x, None, || self.decompose_floor(&self.widen(x)?))
        })
    }

    /// `1 / (1 + exp(-x))`, of floats.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let y = cpu.sigmoid(&cpu.tensor(&[1], &[1.0f32])?)?;
    /// assert!((y.to_vec::<f32>()?[0] - 0.7311).abs() < 1e-4);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn sigmoid(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("sigmoid", || {
            check::float("x", x.dtype())?;
            self.math(MathOp::Sigmoid, x, None, || {
                let one = self.constant(1.0)?;
                self.div(&one, &self.add(&self.exp(&self.neg(&self.widen(x)?)?)?, &one)?)
            })
        })
    }

    /// `aᵇ` of floats, with the special cases of C's `pow`: a negative `a` needs a whole `b`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let y = cpu.pow(&cpu.tensor(&[2], &[-2.0f32, 0.5])?, &cpu.tensor(&[], &[3.0f32])?)?;
    /// assert_eq!(y.to_vec::<f32>()?, [-8.0, 0.125]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn pow(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("pow", || {
            check::float("a", a.dtype())?;
            let decompose = || self.decompose_pow(&self.widen(a)?, &self.widen(b)?);
            self.math(MathOp::Pow, a, Some(b), decompose)
        })
    }

    /// [`pow`](Self::pow), without first rounding `exponent` to a 16-bit type.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[-2.0f32, 0.5])?;
    /// assert_eq!(cpu.pow_scalar(&x, 3.0)?.to_vec::<f32>()?, [-8.0, 0.125]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn pow_scalar(&self, x: &Tensor, exponent: f64) -> Result<Tensor> {
        self.operation("pow_scalar", || {
            check::float("x", x.dtype())?;
            // By far the commonest power, and a product is both exact and quicker.
            if exponent == 2.0 {
                return self.mul(x, x);
            }
            self.cast(&self.pow(&self.widen(x)?, &self.constant(exponent)?)?, x.dtype())
        })
    }

    /// `a / b` of integers, rounded down as by Python's `//`. A divisor of 0 is an error.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let a = cpu.tensor(&[2], &[7, -7])?;
    /// let b = cpu.tensor(&[], &[2])?;
    /// assert_eq!(cpu.floor_div(&a, &b)?.to_vec::<i32>()?, [3, -4]);
    /// assert_eq!(cpu.remainder(&a, &b)?.to_vec::<i32>()?, [1, 1]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn floor_div(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("floor_div", || {
            if a.dtype().is_float() {
                let actual = format!("{}; for floats, take the floor of div", a.dtype());
                return Err(check::wrong_dtype("a", "i32 or i64", actual));
            }
            check::index("a", a.dtype())?;
            self.math(MathOp::FloorDiv, a, Some(b), || Ok(self.divide_integers(a, b)?.quotient))
        })
    }

    /// `a - b · ⌊a / b⌋` of floats or integers, which has the sign of `b` as with Python's `%`.
    ///
    /// A divisor of 0 gives NaN for floats, and is an error for integers.
    ///
    /// See the example of [`floor_div`](Self::floor_div).
    pub fn remainder(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.operation("remainder", || {
            check::number("a", a.dtype())?;
            self.math(MathOp::Remainder, a, Some(b), || match a.dtype().is_float() {
                true => self.float_remainder(&self.widen(a)?, &self.widen(b)?),
                false => Ok(self.divide_integers(a, b)?.remainder),
            })
        })
    }

    fn math(
        &self,
        function: MathOp,
        a: &Tensor,
        b: Option<&Tensor>,
        decompose: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut shape = a.shape().to_vec();
        if let Some(b) = b {
            check::dtype("b", b, a.dtype())?;
            shape = check::broadcast_with("b", b, &shape)?;
            if b.dtype().is_index() {
                let divisor = self.to_format(b, Format::Nd)?;
                self.runtime().lock_device()?.check_divisor(function, &divisor)?;
            }
        }
        let y = self.output(a.dtype(), &shape)?;
        let inputs = [Some(a), b];
        let outputs = [&y];
        let call = Call::new(Op::Math(function), &inputs, &outputs);
        self.dispatch_fused(Fusion::Math, call, || self.assign(&y, &decompose()?))?;
        Ok(y)
    }
}
