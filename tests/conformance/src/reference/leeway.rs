//! How much further from its reference a product with a quantised weight may be.
//!
//! A device need not round the weight to a 16-bit type, and at reduced precision it may round both
//! factors. Each term of a sum is then off by at most a known amount, in either direction, and the
//! tolerance grows by what such errors add up to. With `f32` at full precision it does not grow.

use tensorhal::{DType, Precision};

use super::BYTES_PER_ELEMENT;
use super::values::Values;
use crate::array::check_host_room;
use crate::operations::product_with_transposed;
use crate::tolerance::rms;
use crate::{Array, Case, default_tolerance};

/// The error allowed in a sum, in units of the root sum of squares of its terms' largest errors.
/// For uniformly distributed errors, that is seven standard deviations.
const ERROR_BOUND: f64 = 4.0;
/// No activation is steeper than this.
const MAX_ACTIVATION_SLOPE: f64 = 1.13;
/// The consecutive elements that share a scale when they are rounded to eight bits.
const GROUP_SIZE: usize = 32;
/// The largest relative errors of rounding to `f16` and `bf16`.
pub(super) const F16_ROUNDING: f64 = 1.0 / 2048.0;
pub(super) const BF16_ROUNDING: f64 = 1.0 / 256.0;
/// The error of rounding to a subnormal `f16`. A quantised weight has no such error, because it is
/// a multiple of the smallest subnormal.
pub(super) const F16_UNDERFLOW: f64 = 1.0 / (1 << 25) as f64;

impl Case {
    /// The tolerance of a valid case that expects something, if its contract allows more than
    /// usual.
    pub(crate) fn wider_tolerance(&self) -> Option<f64> {
        self.quantized_tolerance().or_else(|| self.narrow_tolerance())
    }

    /// The factors, if this is a product with a quantised weight. A linear layer's backward pass
    /// runs one as a `matmul`.
    fn quantized_product(&self) -> Option<(&Array, &Array)> {
        let [x, weight] = match &*self.name {
            "linear" => ["x", "weight"],
            "matmul" if !self.is_backward() => ["a", "b"],
            _ => return None,
        };
        let weight = self.tensor(weight).filter(|weight| weight.quantization().is_some())?;
        Some((self.tensor(x)?, weight))
    }

    /// Eight bits and a scale cannot hold an infinity, so one may come out as NaN.
    pub(crate) fn may_lose_infinities(&self) -> bool {
        self.setup.precision == Some(Precision::Reduced) && self.quantized_product().is_some()
    }

    /// The tolerance, at most 1, of a valid product with a quantised weight that expects something.
    fn quantized_tolerance(&self) -> Option<f64> {
        let (x, weight) = self.quantized_product()?;
        let dtype = x.dtype();
        // Without room for the weight in `f64`, the usual tolerance stands.
        check_host_room(weight.values().len().saturating_mul(BYTES_PER_ELEMENT)).ok()?;
        // The backward pass is a product too, along the weight's other axis.
        let (x, weight, want) = match self.tensor("gradient.y") {
            Some(dy) => (dy, Values::of(weight).transposed(), self.expected("gradient.x")?),
            None if self.name == "matmul" => {
                (x, Values::of(weight).transposed(), self.expected("y")?)
            }
            None => (x, Values::of(weight), self.expected("y")?),
        };
        let want = want.to_vec();
        let is_reduced = self.setup.precision == Some(Precision::Reduced);
        let of_weight = match dtype {
            DType::F32 if !is_reduced => return None,
            DType::F16 if !is_reduced => F16_ROUNDING,
            _ => BF16_ROUNDING,
        };
        let x = Values::of(x);
        let groups = x.data.chunks(x.width().max(1)).flat_map(|row| row.chunks(GROUP_SIZE));
        let of_x = groups.flat_map(|group| {
            // Half an 8-bit quantisation step. Rounding to `bf16` moves a value by less.
            let largest = group.iter().fold(0.0, |largest, value| value.abs().max(largest));
            // A gradient is scaled before it is rounded, so it never underflows.
            let least = if self.is_backward() { 0.0 } else { F16_UNDERFLOW };
            let error = if is_reduced { (largest / 254.0).max(least) } else { 0.0 };
            std::iter::repeat_n(error, group.len())
        });
        let of_x: Vec<_> = of_x.collect();
        let squares = product_with_transposed(
            &x.map(|at, value| of_x[at].powi(2) + (value * of_weight).powi(2)),
            &weight.map(|_, value| value * value),
            &None,
        );
        let whole = rms(&want);
        let shares = squares.data.iter().zip(&want).filter(|(_, want)| want.is_finite());
        // 0/0 is NaN, which `max` passes over.
        let share = shares.map(|(square, want)| square.sqrt() / (want.abs() + whole));
        let leeway = ERROR_BOUND * MAX_ACTIVATION_SLOPE * share.fold(0.0, f64::max);
        Some((default_tolerance(dtype) + leeway).min(1.0))
    }
}
