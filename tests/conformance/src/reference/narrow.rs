//! How much further from its reference a 16-bit norm, gated activation or RoPE may be at reduced
//! precision.
//!
//! A vendor's kernel may then round each intermediate value to the output's type. An operation adds
//! up what those roundings can do to each element at worst, and the tolerance grows by that.

use tensorhal::{DType, Precision};

use super::Inputs;
use super::leeway::{BF16_ROUNDING, F16_ROUNDING, F16_UNDERFLOW};
use crate::tolerance::rms;
use crate::{Case, default_tolerance};

/// Rounding to one 16-bit type.
#[derive(Clone, Copy)]
pub(crate) struct Rounding {
    share: f64,
    least: f64,
}

impl Rounding {
    /// The most that it moves `value`.
    pub(crate) fn of(self, value: f64) -> f64 {
        if value == 0.0 { 0.0 } else { (value.abs() * self.share).max(self.least) }
    }
}

impl Case {
    /// The tolerance, at most 1, of a valid case that expects something and permits such rounding.
    pub(super) fn narrow_tolerance(&self) -> Option<f64> {
        if self.setup.precision != Some(Precision::Reduced) {
            return None;
        }
        let dtype = self.tensor(self.operation.inputs().0.first()?)?.dtype();
        let rounding = match dtype {
            DType::F16 => Rounding { share: F16_ROUNDING, least: F16_UNDERFLOW },
            DType::BF16 => Rounding { share: BF16_ROUNDING, least: 0.0 },
            _ => return None,
        };
        let errors = self.operation.rounding_errors(&Inputs::of(self), rounding);
        let leeways = self.operation.outputs().iter().zip(errors).filter_map(|(name, errors)| {
            let want = self.expected(name)?.to_vec();
            let whole = rms(&want);
            let finite = errors.data.iter().zip(&want).filter(|(_, want)| want.is_finite());
            // 0/0 is NaN, which `max` passes over.
            Some(finite.map(|(error, want)| error / (want.abs() + whole)).fold(0.0, f64::max))
        });
        Some((default_tolerance(dtype) + leeways.reduce(f64::max)?).min(1.0))
    }
}
