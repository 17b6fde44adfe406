//! Floors, powers and divisions from primitives. Floats are `f32` here.

use std::f32::consts::LN_2;

use tensorhal_hal::{DType, Result};

use crate::execute::capture;
use crate::{Context, Tensor};

/// From 2²³ on, every `f32` is whole.
const FIRST_WITHOUT_FRACTION: f64 = 8_388_608.0;
/// A GPU's division may fall a few units in the last place short, so that `b / b` truncates to 0.
/// A divisor that is smaller by this factor makes every estimate err upwards instead.
const DIVISOR_BIAS: f64 = 1.0 - 1.0 / (1 << 20) as f64;
/// The bits of a quotient that one such estimate gets right.
const BITS_PER_ESTIMATE: usize = 19;
/// The doublings that take the smallest `f32` beyond the largest.
const MAX_DOUBLINGS: usize = 277;

pub(super) struct Division {
    pub(super) quotient: Tensor,
    pub(super) remainder: Tensor,
}

impl Context {
    pub(super) fn decompose_floor(&self, x: &Tensor) -> Result<Tensor> {
        let truncated = self.widen(&self.cast(x, DType::I32)?)?;
        let floored = self.sub(&truncated, &self.widen(&self.less(x, &truncated)?)?)?;
        let is_small = self.less(&self.abs(x)?, &self.constant(FIRST_WITHOUT_FRACTION)?)?;
        self.select(&is_small, &floored, x)
    }

    pub(super) fn decompose_pow(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let zero = self.constant(0.0)?;
        let one = self.constant(1.0)?;
        let size = self.abs(a)?;
        // An infinite `b` times the logarithm of 1 would be NaN.
        let largest = self.constant(f32::MAX.into())?;
        let finite_b = self.maximum(&self.minimum(b, &largest)?, &self.neg(&largest)?)?;
        let mut y = self.exp(&self.mul(&finite_b, &self.log(&size)?)?)?;

        let is_whole = |x: &Tensor| self.equal(&self.floor(x)?, x);
        let is_b_whole = is_whole(b)?;
        let is_b_odd = self.less(&is_whole(&self.mul_scalar(b, 0.5)?)?, &is_b_whole)?;
        // The reciprocal shows the sign of a zero.
        let is_negative = self.less(&self.minimum(a, &self.div(&one, a)?)?, &zero)?;
        y = self.select(&self.logical_and(&is_negative, &is_b_odd)?, &self.neg(&y)?, &y)?;

        let is_finite = self.less_equal(&size, &largest)?;
        let needs_whole_b = self.logical_and(&self.less(a, &zero)?, &is_finite)?;
        y = self.select(&self.less(&is_b_whole, &needs_whole_b)?, &self.constant(f64::NAN)?, &y)?;
        let is_one = self.logical_or(&self.equal(a, &one)?, &self.equal(b, &zero)?)?;
        self.select(&is_one, &one, &y)
    }

    /// Exact, by estimating in `f32` what is left of the quotient, again and again.
    pub(super) fn divide_integers(&self, a: &Tensor, b: &Tensor) -> Result<Division> {
        let dtype = a.dtype();
        let divisor = self.mul_scalar(&self.widen(b)?, DIVISOR_BIAS)?;
        let zero = self.zeros(&[], dtype)?;
        let mut quotient = zero.clone();
        let mut rest = a.clone();
        // The last estimate takes the rest from about the divisor to below it.
        for _ in 0..=dtype.bits().div_ceil(BITS_PER_ESTIMATE) {
            let estimate = self.cast(&self.div(&self.widen(&rest)?, &divisor)?, dtype)?;
            rest = self.sub(&rest, &self.mul(&estimate, b)?)?;
            quotient = self.add(&quotient, &estimate)?;
        }
        let is_above = self.less(&zero, &rest)?;
        let is_below = self.less(&rest, &zero)?;
        let has_wrong_sign = self.select(&self.less(b, &zero)?, &is_above, &is_below)?;
        Ok(Division {
            quotient: self.sub(&quotient, &self.cast(&has_wrong_sign, dtype)?)?,
            remainder: self.select(&has_wrong_sign, &self.add(&rest, b)?, &rest)?,
        })
    }

    /// Binary long division, whose every subtraction is exact. It waits for the device once, to
    /// learn how many bits the largest quotient has. A capture allows for any.
    pub(super) fn float_remainder(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let zero = self.constant(0.0)?;
        let divisor = self.abs(b)?;
        let is_finite = self.less(&self.abs(a)?, &self.constant(f64::INFINITY)?)?;
        let is_defined = self.logical_and(&is_finite, &self.less(&zero, &divisor)?)?;
        let mut rest = self.select(&is_defined, &self.abs(a)?, &zero)?;

        let mut doublings = MAX_DOUBLINGS;
        if !capture::is_capturing(self.runtime()) {
            let gaps = self.sub(&self.log(&rest)?, &self.log(&divisor)?)?;
            let gaps = self.select(&is_defined, &gaps, &zero)?.reshape(&[rest.elements()])?;
            let widest_gap = self.max(&gaps, 0)?.to_f32_vec()?[0];
            doublings = doublings.min((widest_gap / LN_2 + 1.0) as usize);
        }

        let mut step = divisor.clone();
        for _ in 0..doublings {
            let doubled = self.add(&step, &step)?;
            step = self.select(&self.less_equal(&doubled, &rest)?, &doubled, &step)?;
        }
        for _ in 0..=doublings {
            rest = self.select(&self.less_equal(&step, &rest)?, &self.sub(&rest, &step)?, &rest)?;
            step = self.maximum(&self.mul_scalar(&step, 0.5)?, &divisor)?;
        }

        let is_b_negative = self.less(b, &zero)?;
        let signs_differ = self.logical_xor(&self.less(a, &zero)?, &is_b_negative)?;
        let wraps = self.logical_and(&signs_differ, &self.less(&zero, &rest)?)?;
        rest = self.select(&wraps, &self.sub(&divisor, &rest)?, &rest)?;
        rest = self.select(&is_b_negative, &self.neg(&rest)?, &rest)?;
        self.select(&is_defined, &rest, &self.constant(f64::NAN)?)
    }
}
