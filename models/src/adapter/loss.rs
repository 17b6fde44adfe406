//! How much of an adapter's update is lost when the merged weights are rounded.

use tensorhal::{Context, DType, Tensor};

use crate::Result;

/// Losing more than this fraction of an update gets a warning.
const WARNING_THRESHOLD: f64 = 0.1;

/// Sums of squares of the update, and of its rounding error.
#[derive(Default)]
pub(crate) struct MergeLoss {
    update: f64,
    error: f64,
}

impl MergeLoss {
    /// Accumulates the sums for some rows of a weight. `after` is `before + change`, rounded.
    pub(crate) fn add(
        &mut self,
        context: &Context,
        before: &Tensor,
        after: &Tensor,
        change: &Tensor,
    ) -> Result<()> {
        let sum_of_squares = |x: &Tensor| -> Result<f64> {
            let by_row = context.sum(&context.mul(x, x)?, 1)?.to_f32_vec()?;
            Ok(by_row.into_iter().map(f64::from).sum())
        };
        let widened = |x: &Tensor| context.cast(&context.cast(x, after.dtype())?, DType::F32);
        let moved = context.sub(&widened(after)?, &widened(before)?)?;
        self.error += sum_of_squares(&context.sub(&moved, change)?)?;
        self.update += sum_of_squares(change)?;
        Ok(())
    }

    pub(crate) fn is_finite(&self) -> bool {
        self.error.is_finite()
    }

    /// The fraction of the update that rounding to `dtype` lost. Warns if it is large.
    pub(crate) fn report(&self, dtype: DType) -> f64 {
        let share = if self.update > 0.0 { (self.error / self.update).sqrt() } else { 0.0 };
        if share > WARNING_THRESHOLD {
            log::warn!(
                "rounding to {dtype} loses {:.0}% of the adapter's update; merge in a wider dtype, \
                 or apply it unmerged",
                100.0 * share
            );
        }
        share
    }
}
