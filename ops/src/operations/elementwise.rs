//! Arithmetic, comparisons and choices, element by element.

use tensorhal_hal::{BinaryOp, DType, Op, Result, UnaryOp};

use crate::execute::Call;
use crate::{Context, Tensor, check};

macro_rules! unary_methods {
    ($($(#[$doc:meta])+ $name:ident => $op:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name(&self, x: &Tensor) -> Result<Tensor> {
            self.operation(stringify!($name), || self.unary(UnaryOp::$op, x))
        }
    )+};
}

macro_rules! binary_methods {
    ($($(#[$doc:meta])+ $name:ident => $op:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
            self.operation(stringify!($name), || self.binary(BinaryOp::$op, a, b))
        }
    )+};
}

/// Functions of one tensor, which is of floats unless they say otherwise.
impl Context {
    /// `-x`, of floats or integers. Integers wrap.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[-1, 2])?;
    /// assert_eq!(cpu.neg(&x)?.to_vec::<i32>()?, [1, -2]);
    /// assert_eq!(cpu.abs(&x)?.to_vec::<i32>()?, [1, 2]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn neg(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("neg", || match x.dtype().is_float() {
            true => self.unary(UnaryOp::Neg, x),
            false => check::number("x", x.dtype()).and_then(|()| self.mul_scalar(x, -1.0)),
        })
    }

    /// `|x|`, of floats or integers. Integers wrap, so the most negative one stays as it is.
    ///
    /// See the example of [`neg`](Self::neg).
    pub fn abs(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("abs", || match x.dtype().is_float() {
            true => self.unary(UnaryOp::Abs, x),
            false => self.maximum(x, &self.neg(x)?),
        })
    }

    unary_methods! {
        /// `√x`
        ///
        /// ```
        /// # let cpu = tensorhal::open("cpu")?;
        /// let x = cpu.tensor(&[1], &[0.25f32])?;
        /// for (y, expected) in [
        ///     (cpu.sqrt(&x)?, 0.5),
        ///     (cpu.exp(&x)?, 1.2840),
        ///     (cpu.log(&x)?, -1.3863),
        ///     (cpu.sin(&x)?, 0.2474),
        ///     (cpu.cos(&x)?, 0.9689),
        ///     (cpu.tanh(&x)?, 0.2449),
        ///     (cpu.erf(&x)?, 0.2763),
        ///     (cpu.erfc(&x)?, 0.7237),
        /// ] {
        ///     assert!((y.to_vec::<f32>()?[0] - expected).abs() < 1e-4);
        /// }
        /// # Ok::<(), tensorhal::Error>(())
        /// ```
        sqrt => Sqrt;
        /// `eˣ`
        ///
        /// See the example of [`sqrt`](Self::sqrt).
        exp => Exp;
        /// The natural logarithm.
        ///
        /// See the example of [`sqrt`](Self::sqrt).
        log => Log;
        /// The sine, of radians.
        ///
        /// See the example of [`sqrt`](Self::sqrt).
        sin => Sin;
        /// The cosine, of radians.
        ///
        /// See the example of [`sqrt`](Self::sqrt).
        cos => Cos;
        /// The hyperbolic tangent.
        ///
        /// See the example of [`sqrt`](Self::sqrt).
        tanh => Tanh;
        /// The error function.
        ///
        /// See the example of [`sqrt`](Self::sqrt).
        erf => Erf;
        /// `1 - erf(x)`, without the cancellation.
        ///
        /// See the example of [`sqrt`](Self::sqrt).
        erfc => Erfc;
    }

    fn unary(&self, op: UnaryOp, x: &Tensor) -> Result<Tensor> {
        check::float("x", x.dtype())?;
        let y = self.output_like(x)?;
        self.dispatch_primitive(Call::new(Op::Unary(op), &[Some(x)], &[&y]))?;
        Ok(y)
    }
}

/// Functions of two tensors of one type, whose shapes broadcast as in NumPy. Integers wrap.
impl Context {
    binary_methods! {
        /// `a + b`
        ///
        /// ```
        /// # let cpu = tensorhal::open("cpu")?;
        /// let a = cpu.tensor(&[2], &[1.0f32, 6.0])?;
        /// let b = cpu.tensor(&[], &[2.0f32])?;
        /// assert_eq!(cpu.add(&a, &b)?.to_vec::<f32>()?, [3.0, 8.0]);
        /// assert_eq!(cpu.sub(&a, &b)?.to_vec::<f32>()?, [-1.0, 4.0]);
        /// assert_eq!(cpu.mul(&a, &b)?.to_vec::<f32>()?, [2.0, 12.0]);
        /// assert_eq!(cpu.div(&a, &b)?.to_vec::<f32>()?, [0.5, 3.0]);
        /// assert_eq!(cpu.maximum(&a, &b)?.to_vec::<f32>()?, [2.0, 6.0]);
        /// assert_eq!(cpu.minimum(&a, &b)?.to_vec::<f32>()?, [1.0, 2.0]);
        /// # Ok::<(), tensorhal::Error>(())
        /// ```
        add => Add;
        /// `a - b`
        ///
        /// See the example of [`add`](Self::add).
        sub => Sub;
        /// `a · b`
        ///
        /// See the example of [`add`](Self::add).
        mul => Mul;
        /// `a / b`, for floats.
        ///
        /// See the example of [`add`](Self::add).
        div => Div;
        /// The larger, or NaN if either is. On bools it is "or".
        ///
        /// See the example of [`add`](Self::add).
        maximum => Max;
        /// The smaller, or NaN if either is. On bools it is "and".
        ///
        /// See the example of [`add`](Self::add).
        minimum => Min;
        /// `a == b`, as bools.
        ///
        /// ```
        /// # let cpu = tensorhal::open("cpu")?;
        /// let a = cpu.tensor(&[3], &[1, 2, 3])?;
        /// let b = cpu.tensor(&[], &[2])?;
        /// assert_eq!(cpu.equal(&a, &b)?.to_vec::<bool>()?, [false, true, false]);
        /// assert_eq!(cpu.not_equal(&a, &b)?.to_vec::<bool>()?, [true, false, true]);
        /// assert_eq!(cpu.less(&a, &b)?.to_vec::<bool>()?, [true, false, false]);
        /// assert_eq!(cpu.less_equal(&a, &b)?.to_vec::<bool>()?, [true, true, false]);
        /// assert_eq!(cpu.greater(&a, &b)?.to_vec::<bool>()?, [false, false, true]);
        /// assert_eq!(cpu.greater_equal(&a, &b)?.to_vec::<bool>()?, [false, true, true]);
        /// # Ok::<(), tensorhal::Error>(())
        /// ```
        equal => Equal;
        /// `a < b`, as bools.
        ///
        /// See the example of [`equal`](Self::equal).
        less => Less;
        /// `a <= b`, as bools.
        ///
        /// See the example of [`equal`](Self::equal).
        less_equal => LessEqual;
    }

    /// `x + value`, without first rounding `value` to a 16-bit type.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[1.0f32, 2.0])?;
    /// assert_eq!(cpu.add_scalar(&x, 0.5)?.to_vec::<f32>()?, [1.5, 2.5]);
    /// assert_eq!(cpu.mul_scalar(&x, 0.5)?.to_vec::<f32>()?, [0.5, 1.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn add_scalar(&self, x: &Tensor, value: f64) -> Result<Tensor> {
        self.operation("add_scalar", || self.with_scalar(BinaryOp::Add, x, value))
    }

    /// `x · value`, without first rounding `value` to a 16-bit type.
    ///
    /// See the example of [`add_scalar`](Self::add_scalar).
    pub fn mul_scalar(&self, x: &Tensor, value: f64) -> Result<Tensor> {
        self.operation("mul_scalar", || self.with_scalar(BinaryOp::Mul, x, value))
    }

    /// `if_true` where the bool `condition` holds and `if_false` elsewhere. All three broadcast.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let condition = cpu.tensor(&[2], &[true, false])?;
    /// let y = cpu.select(&condition, &cpu.tensor(&[2], &[1, 2])?, &cpu.tensor(&[], &[9])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [1, 9]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn select(
        &self,
        condition: &Tensor,
        if_true: &Tensor,
        if_false: &Tensor,
    ) -> Result<Tensor> {
        self.operation("select", || {
            check::dtype("condition", condition, DType::Bool)?;
            check::dtype("if_false", if_false, if_true.dtype())?;
            let shape = check::broadcast_with("if_false", if_false, if_true.shape())?;
            let shape = check::broadcast_with("condition", condition, &shape)?;
            let y = self.output(if_true.dtype(), &shape)?;
            self.select_into(&y, condition, [if_true, if_false])?;
            Ok(y)
        })
    }

    /// The primitive, for operands that are known to fit.
    pub(crate) fn select_into(
        &self,
        y: &Tensor,
        condition: &Tensor,
        [if_true, if_false]: [&Tensor; 2],
    ) -> Result<()> {
        let inputs = [Some(condition), Some(if_true), Some(if_false)];
        self.dispatch_primitive(Call::new(Op::Select, &inputs, &[y]))
    }

    fn with_scalar(&self, op: BinaryOp, x: &Tensor, value: f64) -> Result<Tensor> {
        let wide = if x.dtype().is_float() { self.widen(x)? } else { x.clone() };
        let y = self.binary(op, &wide, &self.full(&[], wide.dtype(), value)?)?;
        self.cast(&y, x.dtype())
    }

    fn binary(&self, op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        match op {
            BinaryOp::Div if a.dtype().is_index() => {
                let actual = format!("{}; floor_div divides integers", a.dtype());
                return Err(check::wrong_dtype("a", "f32, f16 or bf16", actual));
            }
            BinaryOp::Div => check::float("a", a.dtype())?,
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul => check::number("a", a.dtype())?,
            _ => {}
        }
        check::dtype("b", b, a.dtype())?;
        let dtype = if op.is_comparison() { DType::Bool } else { a.dtype() };
        let y = self.output(dtype, &check::broadcast_with("b", b, a.shape())?)?;
        self.dispatch_primitive(Call::new(Op::Binary(op), &[Some(a), Some(b)], &[&y]))?;
        Ok(y)
    }

    /// Adds `term`, which has its type and shape, to `sum` in place.
    pub(crate) fn add_into(&self, sum: &Tensor, term: &Tensor) -> Result<()> {
        self.dispatch_primitive(Call::new(
            Op::Binary(BinaryOp::Add),
            &[Some(sum), Some(term)],
            &[sum],
        ))
    }

    /// `first` plus each term that is present, in order, in `f32`.
    pub(crate) fn add_wide(&self, first: &Tensor, terms: &[Option<&Tensor>]) -> Result<Tensor> {
        let mut terms = terms.iter().flatten();
        terms.try_fold(self.widen(first)?, |sum, term| self.add(&sum, &self.widen(term)?))
    }
}
