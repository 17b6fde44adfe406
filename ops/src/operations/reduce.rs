//! Reductions along one axis.

use tensorhal_hal::{DType, Op, Reduction, Result};

use crate::execute::Call;
use crate::{Context, Tensor, check};

/// Each of these removes `axis`; [`Tensor::unsqueeze`] puts it back for broadcasting.
impl Context {
    /// The sum along `axis`, taken in `f32` or wider. A sum over nothing is zero.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2, 2], &[1.0f32, 3.0, 8.0, 4.0])?;
    /// assert_eq!(cpu.sum(&x, -1)?.to_vec::<f32>()?, [4.0, 12.0]);
    /// assert_eq!(cpu.mean(&x, -1)?.to_vec::<f32>()?, [2.0, 6.0]);
    /// assert_eq!(cpu.max(&x, -1)?.to_vec::<f32>()?, [3.0, 8.0]);
    /// assert_eq!(cpu.min(&x, -1)?.to_vec::<f32>()?, [1.0, 4.0]);
    /// assert_eq!(cpu.argmax(&x, -1)?.to_vec::<i64>()?, [1, 0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn sum(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        self.operation("sum", || self.reduce(Reduction::Sum, x, axis)?.squeeze(axis))
    }

    /// The mean of floats along `axis`. A mean over nothing is NaN.
    ///
    /// See the example of [`sum`](Self::sum).
    pub fn mean(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        self.operation("mean", || {
            check::float("x", x.dtype())?;
            self.cast(&self.wide_mean(x, axis)?.squeeze(axis)?, x.dtype())
        })
    }

    /// The largest value along `axis`, which must not be empty, or NaN if there is one.
    ///
    /// See the example of [`sum`](Self::sum).
    pub fn max(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        self.operation("max", || self.reduce(Reduction::Max, x, axis)?.squeeze(axis))
    }

    /// The smallest value along `axis`, which must not be empty, or NaN if there is one.
    ///
    /// See the example of [`sum`](Self::sum).
    pub fn min(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        self.operation("min", || self.reduce(Reduction::Min, x, axis)?.squeeze(axis))
    }

    /// The `i64` index of the first largest value along `axis`. NaN counts as the largest.
    ///
    /// See the example of [`sum`](Self::sum).
    pub fn argmax(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        self.operation("argmax", || self.reduce(Reduction::ArgMax, x, axis)?.squeeze(axis))
    }

    /// The `f32` mean, with `axis` kept at size 1.
    pub(crate) fn wide_mean(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        let count = x.shape()[check::axis(axis, x.rank())?];
        let sum = self.reduce(Reduction::Sum, &self.widen(x)?, axis)?;
        self.div(&sum, &self.constant(count as f64)?)
    }

    /// Undoes a broadcast from `shape`, by summing the ND `x` along the axes that it stretched.
    pub(crate) fn sum_to(&self, mut x: Tensor, shape: &[usize]) -> Result<Tensor> {
        let added = x.rank() - shape.len();
        for axis in 0..x.rank() {
            if x.shape()[axis] != axis.checked_sub(added).map_or(1, |own| shape[own]) {
                x = self.reduce(Reduction::Sum, &x, axis as isize)?;
            }
        }
        if added == 0 { Ok(x) } else { x.reshape(shape) }
    }

    /// Keeps `axis`, at size 1.
    pub(crate) fn reduce(&self, reduction: Reduction, x: &Tensor, axis: isize) -> Result<Tensor> {
        let axis = check::axis(axis, x.rank())?;
        let over_nothing = x.shape()[axis] == 0;
        if reduction == Reduction::Sum {
            check::number("x", x.dtype())?;
        } else if over_nothing {
            return Err(check::wrong_shape("x", format_args!("with elements on axis {axis}"), x));
        }
        let dtype = if reduction == Reduction::ArgMax { DType::I64 } else { x.dtype() };
        let y = self.output(dtype, &check::resized(x.shape(), axis, 1))?;
        if over_nothing {
            self.fill(&y, 0.0)?;
        }
        self.dispatch_primitive(Call::new(Op::reduce(reduction, axis), &[Some(x)], &[&y]))?;
        Ok(y)
    }
}
