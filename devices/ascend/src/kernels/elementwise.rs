//! Functions, arithmetic, comparisons and selects. Operands broadcast.

use std::f64::consts::FRAC_1_SQRT_2;

use tensorhal_hal::{Activation, BinaryOp, UnaryOp};

use super::no_operator;
use crate::arguments::Scalar;
use crate::operators::*;
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

/// The value of `approximate` in `aclnnGeluV2` for the tanh form.
const GELU_TANH: i64 = 1;

impl Planner {
    pub(super) fn unary(&mut self, function: UnaryOp, x: AscendView) -> Result<AscendView, Reason> {
        let x = match function {
            // In narrower types these are documented as accurate only within ±10⁷.
            UnaryOp::Sin | UnaryOp::Cos => {
                let wide = self.widen(x);
                self.cast(wide, DataType::F64)
            }
            UnaryOp::Neg | UnaryOp::Abs => x,
            _ => self.widen(x),
        };
        let y = match function {
            UnaryOp::Neg => self.map(x, |this, out| Neg { this, out }),
            UnaryOp::Abs => self.map(x, |this, out| Abs { this, out }),
            UnaryOp::Sqrt => self.map(x, |this, out| Sqrt { this, out }),
            UnaryOp::Exp => self.map(x, |this, out| Exp { this, out }),
            UnaryOp::Log => {
                // It refuses rank 0, and may time out on many short rows.
                let flat = self.reshape(x, &[x.elements()]);
                self.map(flat, |this, out| Log { this, out })
            }
            UnaryOp::Sin => self.map(x, |this, out| Sin { this, out }),
            UnaryOp::Cos => self.map(x, |input, out| Cos { input, out }),
            UnaryOp::Tanh => self.map(x, |this, out| Tanh { this, out }),
            UnaryOp::Erf => self.map(x, |this, out| Erf { this, out }),
            UnaryOp::Erfc => self.map(x, |this, out| Erfc { this, out }),
            _ => return Err(no_operator()),
        };
        Ok(if y.dtype == DataType::F64 { self.widen(y) } else { y })
    }

    pub(super) fn activation(
        &mut self,
        activation: Activation,
        x: AscendView,
    ) -> Result<AscendView, Reason> {
        let x = self.widen(x);
        Ok(match activation {
            Activation::None => x,
            Activation::Relu => {
                let zero = self.constant(x.dtype, 0.0);
                let is_negative = self.less(x, zero);
                self.select(is_negative, zero, x)
            }
            Activation::Gelu => self.gelu(x),
            Activation::GeluTanh => self.map(x, |x, y| GeluV2 { x, approximate: GELU_TANH, y }),
            Activation::Silu => self.map(x, |this, out| Silu { this, out }),
            Activation::Tanh => self.map(x, |this, out| Tanh { this, out }),
            _ => return Err(no_operator()),
        })
    }

    /// `x / 2 · erfc(-x / √2)`. The vendor's erf form is a fit, which is 1% off at -5 and worse
    /// beyond.
    fn gelu(&mut self, x: AscendView) -> AscendView {
        let [half, argument] = [0.5, -FRAC_1_SQRT_2].map(|factor| {
            let factor = self.constant(x.dtype, factor);
            self.mul(x, factor)
        });
        let tail = self.map(argument, |this, out| Erfc { this, out });
        self.mul(half, tail)
    }

    /// One rounded operation is the same in a 16-bit type as in `f32`, so nothing is widened.
    pub(super) fn binary(
        &mut self,
        function: BinaryOp,
        a: AscendView,
        b: AscendView,
    ) -> Result<AscendView, Reason> {
        Ok(match function {
            BinaryOp::Add => self.add(a, b),
            BinaryOp::Sub => self.sub(a, b),
            BinaryOp::Mul => self.mul(a, b),
            BinaryOp::Div => self.div(a, b),
            BinaryOp::Max | BinaryOp::Min => {
                let b_wins =
                    if function == BinaryOp::Max { self.less(a, b) } else { self.less(b, a) };
                self.winner(b_wins, a, b)
            }
            BinaryOp::Equal => self.equal(a, b),
            BinaryOp::Less => self.less(a, b),
            BinaryOp::LessEqual => self.less_equal(a, b),
            _ => return Err(no_operator()),
        })
    }

    /// Selects `b` where `b_wins`, and propagates NaN, which CANN's own maximum is not documented
    /// to do. A NaN in `a` stays, as comparisons with it are false. A second select restores a NaN
    /// in `b`.
    fn winner(&mut self, b_wins: AscendView, a: AscendView, b: AscendView) -> AscendView {
        let winner = self.select(b_wins, b, a);
        if !b.dtype.is_float() {
            return winner;
        }
        let is_number = self.equal(b, b);
        self.select(is_number, winner, b)
    }

    pub(super) fn add(&mut self, a: AscendView, b: AscendView) -> AscendView {
        self.zip(a.dtype, a, b, |this, other, out| Add { this, other, alpha: Scalar::one(), out })
    }

    pub(super) fn sub(&mut self, a: AscendView, b: AscendView) -> AscendView {
        self.zip(a.dtype, a, b, |this, other, out| Sub { this, other, alpha: Scalar::one(), out })
    }

    pub(super) fn mul(&mut self, a: AscendView, b: AscendView) -> AscendView {
        self.zip(a.dtype, a, b, |this, other, out| Mul { this, other, out })
    }

    pub(super) fn div(&mut self, a: AscendView, b: AscendView) -> AscendView {
        self.zip(a.dtype, a, b, |this, other, out| Div { this, other, out })
    }

    pub(super) fn equal(&mut self, a: AscendView, b: AscendView) -> AscendView {
        self.zip(DataType::BOOL, a, b, |this, other, out| EqTensor { this, other, out })
    }

    pub(super) fn less(&mut self, a: AscendView, b: AscendView) -> AscendView {
        self.zip(DataType::BOOL, a, b, |this, other, out| LtTensor { this, other, out })
    }

    pub(super) fn less_equal(&mut self, a: AscendView, b: AscendView) -> AscendView {
        self.zip(DataType::BOOL, a, b, |this, other, out| LeTensor { this, other, out })
    }

    pub(super) fn or(&mut self, a: AscendView, b: AscendView) -> AscendView {
        self.zip(DataType::BOOL, a, b, |this, other, out| LogicalOr { this, other, out })
    }

    pub(super) fn not(&mut self, x: AscendView) -> AscendView {
        self.map(x, |this, out| LogicalNot { this, out })
    }

    /// `x == value`
    pub(super) fn equal_scalar(&mut self, x: AscendView, value: f64) -> AscendView {
        let value = self.constant(x.dtype, value);
        self.equal(x, value)
    }

    pub(super) fn select(
        &mut self,
        condition: AscendView,
        this: AscendView,
        other: AscendView,
    ) -> AscendView {
        let shape = condition.shape.broadcast(this.shape).broadcast(other.shape);
        self.compute(this.dtype, &shape, |out| SWhere { condition, this, other, out })
    }

    /// `x`, with `value` where `condition` holds.
    pub(super) fn replace(
        &mut self,
        x: AscendView,
        condition: AscendView,
        value: f64,
    ) -> AscendView {
        let value = self.constant(x.dtype, value);
        self.select(condition, value, x)
    }

    pub(super) fn zip<O: Operator>(
        &mut self,
        dtype: DataType,
        a: AscendView,
        b: AscendView,
        make: impl FnOnce(AscendView, AscendView, AscendView) -> O,
    ) -> AscendView {
        self.compute(dtype, &a.shape.broadcast(b.shape), |out| make(a, b, out))
    }
}
