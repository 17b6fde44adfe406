//! Reading single elements chosen by index.

use tensorhal_hal::{DType, Format, Fusion, Op, Result, TensorDesc};

use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// One element of `x` for each of `indices`, as `torch.gather` gives them. Along axis 1,
    /// `y[i][j] = x[i][indices[i][j]]`.
    ///
    /// `indices` has the rank of `x`, and on the other axes is no larger. It does not broadcast.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let y = cpu.gather_elements(&x, 1, &cpu.tensor(&[2, 1], &[1, 0])?)?;
    /// assert_eq!(y.to_vec::<f32>()?, [2.0, 3.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn gather_elements(&self, x: &Tensor, axis: isize, indices: &Tensor) -> Result<Tensor> {
        self.operation("gather_elements", || {
            let axis = check::axis(axis, x.rank())?;
            check_fit(x, axis, indices)?;
            let mut x = x.clone();
            for (other, &size) in indices.shape().iter().enumerate() {
                if other != axis && size < x.shape()[other] {
                    self.warn_of_expansion("gather_elements", &x);
                    x = self.to_format(&x, Format::Nd)?.slice(other as isize, ..size)?;
                }
            }
            let indices = self.to_format(indices, Format::Nd)?;
            let y = self.output(x.dtype(), indices.shape())?;
            let inputs = [Some(&x), Some(&indices)];
            let outputs = [&y];
            let call = Call::new(Op::gather_elements(axis), &inputs, &outputs);
            self.dispatch_fused(Fusion::GatherElements, call, || {
                let x = self.to_format(&x, Format::Nd)?;
                let (span, offsets) = self.locate_elements(&x, axis, &indices)?;
                self.assign(&y, &self.gather(&span, 0, &offsets)?)
            })?;
            Ok(y)
        })
    }

    /// The whole span of the ND tensor `x` as a vector, and where in it each element lies that
    /// `indices` choose along `axis`. They must [fit](check_fit).
    pub(super) fn locate_elements(
        &self,
        x: &Tensor,
        axis: usize,
        indices: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let indices = self.cast(indices, DType::I64)?;
        // An index beyond its axis could still give a place within the span.
        let inputs = [Some(x), Some(&indices)];
        self.runtime().lock_device()?.check_indices(Call::new(
            Op::gather_elements(axis),
            &inputs,
            &[],
        ))?;

        let strides = x.strides().expect("the tensor is ND");
        // Small tensors are summed first, so that only two passes are of the full size.
        let mut starts = self.zeros(&[], DType::I64)?;
        for (other, &size) in indices.shape().iter().enumerate() {
            if other != axis && size > 1 {
                let steps =
                    self.mul_scalar(&self.arange(0..size as i64)?, strides[other] as f64)?;
                let steps = steps.reshape(&check::resized(&vec![1; x.rank()], other, size))?;
                starts = self.add(&starts, &steps)?;
            }
        }
        let along = match strides[axis] {
            1 => indices,
            stride => self.mul_scalar(&indices, stride as f64)?,
        };
        let length = x.desc().span_bytes() / x.dtype().bytes_for(1);
        Ok((x.view(TensorDesc::contiguous(x.dtype(), &[length])?, 0), self.add(&along, &starts)?))
    }
}

pub(super) fn check_fit(x: &Tensor, axis: usize, indices: &Tensor) -> Result<()> {
    check::index("indices", indices.dtype())?;
    let fits = |other| other == axis || indices.shape()[other] <= x.shape()[other];
    if indices.rank() == x.rank() && (0..x.rank()).all(fits) {
        return Ok(());
    }
    let expected = format!("within {:?} on every axis but {axis}", x.shape());
    Err(check::wrong_shape("indices", expected, indices))
}
