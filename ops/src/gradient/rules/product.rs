//! Gradients of matrix products. Each factor is read as it lies: packed, quantised or in 16 bits.

use tensorhal_hal::slots::matmul::{A, B};
use tensorhal_hal::{DType, Reduction, Result, slots};

use crate::gradient::step::Backward;
use crate::operations::matmul::Transpose;
use crate::{Context, Tensor, check};

/// Where a gradient's largest value is put in `f16`. Values down to 2⁻²⁴ of it keep every bit.
const F16_TARGET_MAX: f64 = 1024.0;
/// A row below this is scaled as if it reached it, so that the factor is finite.
const MIN_ROW_MAX: f64 = 1e-30;

pub(super) fn linear(step: &Backward<'_>) -> Result<()> {
    step.accumulate(slots::linear::BIAS, || Ok(step.dy().clone()))?;
    backward(step, Transpose::Yes)
}

pub(super) fn backward(step: &Backward<'_>, transpose_b: Transpose) -> Result<()> {
    let context = step.context;
    let dy = step.dy();
    step.accumulate(B, || {
        let mut a = step.input(A).clone();
        let mut dy = dy.clone();
        if step.input_shape(B).len() == 2 && a.rank() > 2 {
            // One product sums over the batch, without a gradient for each of its members.
            a = context.as_rows(&a)?;
            dy = context.as_rows(&dy)?;
        }
        let transposed = context.gradient_matmul(&dy.transpose(-2, -1)?, &a, Transpose::No)?;
        if transpose_b == Transpose::Yes { Ok(transposed) } else { transposed.transpose(-2, -1) }
    })?;
    step.accumulate(A, || context.gradient_matmul(dy, step.input(B), transpose_b.opposite()))
}

impl Context {
    /// `gradient · factor` in `f32`. It is the gradient that is converted, and never the factor.
    pub(crate) fn gradient_matmul(
        &self,
        gradient: &Tensor,
        factor: &Tensor,
        transpose_factor: Transpose,
    ) -> Result<Tensor> {
        let own = gradient.rank() - 2;
        let other = factor.rank() - 2;
        let mut shape = check::broadcast(&gradient.shape()[..own], &factor.shape()[..other])
            .expect("the batches broadcast in the forward product");
        shape.extend([
            gradient.shape()[own],
            factor.shape()[other + usize::from(transpose_factor == Transpose::No)],
        ]);
        let product = self.output(DType::F32, &shape)?;
        if factor.dtype() != DType::F16 || gradient.is_empty() {
            let narrow = self.cast(gradient, factor.dtype())?;
            self.matmul_into(&product, &narrow, factor, transpose_factor)?;
            return Ok(product);
        }
        // Gradients are often too small for f16, so each row is scaled into its range and back.
        let row_max = self.reduce(Reduction::Max, &self.abs(gradient)?, -1)?;
        let row_max = self.maximum(&row_max, &self.constant(MIN_ROW_MAX)?)?;
        let scale = self.mul_scalar(&row_max, F16_TARGET_MAX.recip())?;
        let narrow = self.cast(&self.div(gradient, &scale)?, DType::F16)?;
        self.matmul_into(&product, &narrow, factor, transpose_factor)?;
        self.mul(&product, &scale)
    }

    /// `x [.., N]` as a matrix.
    fn as_rows(&self, x: &Tensor) -> Result<Tensor> {
        let (leading, width) = x.shape().split_at(x.rank() - 1);
        self.reshaped(x, &[leading.iter().product(), width[0]])
    }
}
