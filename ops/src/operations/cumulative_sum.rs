//! Running totals.

use tensorhal_hal::{DType, Fusion, Op, Result};

use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// Each element plus all before it along `axis`. Floats are added in `f32` or wider, and
    /// integers keep their type and wrap.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[3], &[1, 2, 3])?;
    /// assert_eq!(cpu.cumulative_sum(&x, -1)?.to_vec::<i32>()?, [1, 3, 6]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn cumulative_sum(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        self.operation("cumulative_sum", || {
            check::number("x", x.dtype())?;
            let position = check::axis(axis, x.rank())?;
            let y = self.output_like(x)?;
            let inputs = [Some(x)];
            let outputs = [&y];
            let call = Call::new(Op::cumulative_sum(position), &inputs, &outputs);
            self.dispatch_fused(Fusion::CumulativeSum, call, || {
                let length = x.shape()[position];
                let sums =
                    self.copy_as(x, if x.dtype().is_float() { DType::F32 } else { x.dtype() })?;
                // Each step doubles the number of terms that every element holds.
                for distance in powers_of_two_below(length) {
                    let later = sums.slice(axis, distance..)?;
                    self.assign(
                        &later,
                        &self.add(&sums.slice(axis, ..length - distance)?, &later)?,
                    )?;
                }
                self.assign(&y, &sums)
            })?;
            Ok(y)
        })
    }
}

/// 1, 2, 4, … up to but without `end`, which is not zero.
pub(super) fn powers_of_two_below(end: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..end.next_power_of_two().ilog2()).map(|power| 1 << power)
}
