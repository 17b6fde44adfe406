//! Floors, powers and divisions. Operands broadcast.

use tensorhal_hal::MathOp;

use super::{Operands, no_operator};
use crate::operators::{Floor, FloorDivide, PowTensorTensor, RemainderTensorTensor, Sigmoid};
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

pub(super) fn math(
    planner: &mut Planner,
    operands: Operands<'_>,
    function: MathOp,
) -> Result<AscendView, Reason> {
    let a = operands.input(0)?;
    Ok(match function {
        MathOp::Floor => planner.map(a, |this, out| Floor { this, out }),
        MathOp::Sigmoid => {
            let wide = planner.widen(a);
            planner.map(wide, |this, out| Sigmoid { this, out })
        }
        MathOp::Pow => {
            let [a, b] = [a, operands.input(1)?].map(|x| planner.widen(x));
            planner.zip(a.dtype, a, b, |this, exponent, out| PowTensorTensor {
                this,
                exponent,
                out,
            })
        }
        MathOp::FloorDiv => planner.floor_div(a, operands.input(1)?),
        MathOp::Remainder => planner.remainder(a, operands.input(1)?),
        _ => return Err(no_operator()),
    })
}

/// CANN divides exactly only in 64 bits. In any other type it rounds the quotient to `f32`.
impl Planner {
    fn floor_div(&mut self, a: AscendView, b: AscendView) -> AscendView {
        let (divisor, is_replaced) = self.safe_divisor(b);
        let [a, divisor] = [a, divisor].map(|x| self.in_64_bits(x));
        let quotient =
            self.zip(a.dtype, a, divisor, |this, other, out| FloorDivide { this, other, out });
        let quotient = self.cast(quotient, b.dtype);
        // Where the divisor was 0 or -1, multiplying by it gives the defined result: 0, or the
        // wrapping negation.
        let one = self.constant(b.dtype, 1.0);
        let factor = self.select(is_replaced, b, one);
        self.mul(quotient, factor)
    }

    fn remainder(&mut self, a: AscendView, b: AscendView) -> AscendView {
        let divisor = if b.dtype.is_float() { b } else { self.safe_divisor(b).0 };
        let [a, divisor] = [a, divisor].map(|x| self.in_64_bits(x));
        let rest = self.zip(a.dtype, a, divisor, |this, other, out| RemainderTensorTensor {
            this,
            other,
            out,
        });
        if rest.dtype.is_float() { self.widen(rest) } else { rest }
    }

    /// Replaces the divisors 0 and -1, which can make an integer division fault, by 1. Also returns
    /// a mask of the replaced elements.
    fn safe_divisor(&mut self, b: AscendView) -> (AscendView, AscendView) {
        let [is_zero, is_minus_one] = [0.0, -1.0].map(|value| self.equal_scalar(b, value));
        let is_replaced = self.or(is_zero, is_minus_one);
        (self.replace(b, is_replaced, 1.0), is_replaced)
    }

    fn in_64_bits(&mut self, x: AscendView) -> AscendView {
        if !x.dtype.is_float() {
            return self.cast(x, DataType::I64);
        }
        let wide = self.widen(x);
        self.cast(wide, DataType::F64)
    }
}
