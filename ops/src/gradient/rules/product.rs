//! Gradients of matrix products. Each factor is read as it lies: packed, quantised or in 16 bits.

use tensorhal_hal::slots::matmul::{A, B};
use tensorhal_hal::{DType, Reduction, Result, slots};

use crate::gradient::step::Backward;
use crate::{Context, Tensor, check};

/// Where a gradient's largest value is put in `f16`. Values down to 2⁻²⁴ of it keep every bit.
const F16_PEAK: f64 = 1024.0;
/// A row below this is scaled as if it reached it, so that the factor is finite.
const LEAST_PEAK: f64 = 1e-30;

pub(super) fn linear(step: &Backward<'_>) -> Result<()> {
    step.give(slots::linear::BIAS, || Ok(step.dy().clone()))?;
    backward(step, true)
}

pub(super) fn backward(step: &Backward<'_>, transpose_b: bool) -> Result<()> {
    let context = step.context;
    let dy = step.dy();
    step.give(B, || {
        let mut a = step.input(A).clone();
        let mut dy = dy.clone();
        if step.input_shape(B).len() == 2 && a.rank() > 2 {
            // One product sums over the batch, without a gradient for each of its members.
            (a, dy) = (context.as_rows(&a)?, context.as_rows(&dy)?);
        }
        let transposed = context.gradient_times(&dy.transpose(-2, -1)?, &a, false)?;
        if transpose_b { Ok(transposed) } else { transposed.transpose(-2, -1) }
    })?;
    step.give(A, || context.gradient_times(dy, step.input(B), !transpose_b))
}

impl Context {
    /// `gradient · factor` in `f32`. It is the gradient that is converted, and never the factor.
    pub(crate) fn gradient_times(
        &self,
        gradient: &Tensor,
        factor: &Tensor,
        transpose_factor: bool,
    ) -> Result<Tensor> {
        let own = gradient.rank() - 2;
        let other = factor.rank() - 2;
        let mut shape = check::broadcast(&gradient.shape()[..own], &factor.shape()[..other])
            .expect("the batches broadcast in the forward product");
        shape.extend([
            gradient.shape()[own],
            factor.shape()[other + usize::from(!transpose_factor)],
        ]);
        let product = self.output(DType::F32, &shape)?;
        if factor.dtype() != DType::F16 || gradient.is_empty() {
            let narrow = self.cast(gradient, factor.dtype())?;
            self.matmul_into(&product, &narrow, factor, transpose_factor)?;
            return Ok(product);
        }
        // Gradients are often too small for f16, so each row is scaled into its range and back.
        let peak = self.reduce(Reduction::Max, &self.abs(gradient)?, -1)?;
        let peak = self.maximum(&peak, &self.constant(LEAST_PEAK)?)?;
        let unit = self.mul_scalar(&peak, F16_PEAK.recip())?;
        let narrow = self.cast(&self.div(gradient, &unit)?, DType::F16)?;
        self.matmul_into(&product, &narrow, factor, transpose_factor)?;
        self.mul(&product, &unit)
    }

    /// `x [.., N]` as a matrix.
    fn as_rows(&self, x: &Tensor) -> Result<Tensor> {
        let (leading, width) = x.shape().split_at(x.rank() - 1);
        self.reshaped(x, &[leading.iter().product(), width[0]])
    }
}
