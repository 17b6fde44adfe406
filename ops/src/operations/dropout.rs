//! Dropout, with one mask for every device and format.

use tensorhal_hal::{Fusion, Op, Probability, Result};

use crate::execute::Call;
use crate::{Context, Seed, Tensor, check};

impl Context {
    /// Zeroes each element with probability `p` and divides the rest by `1 - p`.
    ///
    /// The mask depends only on `seed` and on each element's row-major index.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let y = cpu.dropout(&cpu.tensor(&[100], &[1.0f32; 100])?, 0.75, tensorhal::Seed::new(7))?;
    /// assert!(y.to_vec::<f32>()?.iter().all(|&value| value == 0.0 || value == 4.0));
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn dropout(&self, x: &Tensor, p: f64, seed: Seed) -> Result<Tensor> {
        self.operation("dropout", || {
            check::float("x", x.dtype())?;
            self.dropout_with_seed(x, Probability::new(p)?, &self.upload_seed(seed)?)
        })
    }

    pub(crate) fn dropout_with_seed(
        &self,
        x: &Tensor,
        p: Probability,
        seed: &Tensor,
    ) -> Result<Tensor> {
        let y = self.output_like(x)?;
        let inputs = [Some(x), Some(seed)];
        self.dispatch_fused(Fusion::Dropout, Call::new(Op::Dropout(p), &inputs, &[&y]), || {
            let keep = self.keep_mask(x.shape(), p, seed)?;
            self.assign(&y, &self.apply_keep_mask(&self.widen(x)?, &keep, p)?)
        })?;
        Ok(y)
    }

    /// Selects rather than multiplies, so that a dropped infinity gives 0 and not NaN.
    pub(crate) fn apply_keep_mask(
        &self,
        x: &Tensor,
        keep: &Tensor,
        p: Probability,
    ) -> Result<Tensor> {
        let scaled = self.div(x, &self.constant(1.0 - p.get())?)?;
        self.select(keep, &scaled, &self.constant(0.0)?)
    }
}
