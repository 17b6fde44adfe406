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
    pub fn neg(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("neg", || match x.dtype().is_float() {
            true => self.unary(UnaryOp::Neg, x),
            false => check::number("x", x.dtype()).and_then(|()| self.mul_scalar(x, -1.0)),
        })
    }

    /// `|x|`, of floats or integers. Integers wrap, so the most negative one stays as it is.
    pub fn abs(&self, x: &Tensor) -> Result<Tensor> {
        self.operation("abs", || match x.dtype().is_float() {
            true => self.unary(UnaryOp::Abs, x),
            false => self.maximum(x, &self.neg(x)?),
        })
    }

    unary_methods! {
        /// `√x`
        sqrt => Sqrt;
        /// `eˣ`
        exp => Exp;
        /// The natural logarithm.
        log => Log;
        /// The sine, of radians.
        sin => Sin;
        /// The cosine, of radians.
        cos => Cos;
        /// The hyperbolic tangent.
        tanh => Tanh;
        /// The error function.
        erf => Erf;
        /// `1 - erf(x)`, without the cancellation.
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
        add => Add;
        /// `a - b`
        sub => Sub;
        /// `a · b`
        mul => Mul;
        /// `a / b`, for floats.
        div => Div;
        /// The larger, or NaN if either is. On bools it is "or".
        maximum => Max;
        /// The smaller, or NaN if either is. On bools it is "and".
        minimum => Min;
        /// `a == b`, as bools.
        equal => Equal;
        /// `a < b`, as bools.
        less => Less;
        /// `a <= b`, as bools.
        less_equal => LessEqual;
    }

    /// `x + value`, without first rounding `value` to a 16-bit type.
    pub fn add_scalar(&self, x: &Tensor, value: f64) -> Result<Tensor> {
        self.operation("add_scalar", || self.with_scalar(BinaryOp::Add, x, value))
    }

    /// `x · value`, without first rounding `value` to a 16-bit type.
    pub fn mul_scalar(&self, x: &Tensor, value: f64) -> Result<Tensor> {
        self.operation("mul_scalar", || self.with_scalar(BinaryOp::Mul, x, value))
    }

    /// `if_true` where the bool `condition` holds and `if_false` elsewhere. All three broadcast.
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
