//! Softmax.

use tensorhal_hal::{Fusion, Op, Reduction, Result};

use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// `exp(x) / Σ exp(x)` along `axis`. A line that is all `-∞` gives zeros, not NaN.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[3], &[7.0, f32::NEG_INFINITY, 7.0])?;
    /// assert_eq!(cpu.softmax(&x, -1)?.to_vec::<f32>()?, [0.5, 0.0, 0.5]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn softmax(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        self.operation("softmax", || {
            check::float("x", x.dtype())?;
            let op = Op::softmax(check::axis(axis, x.rank())?);
            let y = self.output_like(x)?;
            self.dispatch_fused(Fusion::Softmax, Call::new(op, &[Some(x)], &[&y]), || {
                // The two floors matter only to a fully masked row: they keep it from ∞ - ∞ and
                // 0 / 0. Any other row has a finite maximum, and a sum of at least exp(0).
                let mut values = self.widen(x)?;
                let row_max = self.reduce(Reduction::Max, &values, axis)?;
                let row_max = self.maximum(&row_max, &self.constant(f32::MIN.into())?)?;
                values = self.sub(&values, &row_max)?;
                values = self.exp(&values)?;
                let sum = self.reduce(Reduction::Sum, &values, axis)?;
                values = self.div(&values, &self.maximum(&sum, &self.constant(0.5)?)?)?;
                self.assign(&y, &values)
            })?;
            Ok(y)
        })
    }
}
