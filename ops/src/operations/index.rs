//! Reading and writing slices or elements chosen by index.

use tensorhal_hal::{DType, Format, Op, Result, TensorDesc};

use crate::call::Call;
use crate::{Context, Tensor, check};

/// An index outside its axis, a negative one included, is an error before anything is written.
impl Context {
    /// The slices of `x` along `axis` that `indices` name, as NumPy's `take` gives them.
    ///
    /// The shape of `indices` replaces `axis`: a `[V, E]` table and `[B, S]` indices on axis 0
    /// give `[B, S, E]`. `torch.gather` is [`gather_elements`](Self::gather_elements).
    pub fn gather(&self, x: &Tensor, axis: isize, indices: &Tensor) -> Result<Tensor> {
        self.operation("gather", || {
            let axis = check::axis(axis, x.rank())?;
            check::index("indices", indices.dtype())?;
            let shape = [&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat();
            let y = self.output(x.dtype(), &shape)?;
            let list = self.contiguous(indices)?.reshape(&[indices.elements()])?;
            let slices = y.reshape(&check::resized(x.shape(), axis, list.elements()))?;
            let inputs = [Some(x), Some(&list)];
            self.dispatch_primitive(Call::new(Op::gather(axis), &inputs, &[&slices]))?;
            Ok(y)
        })
    }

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
            let x = self.to_format(x, Format::Nd)?;
            let (span, offsets) =
                self.locate_elements(&x, check::axis(axis, x.rank())?, indices)?;
            self.gather(&span, 0, &offsets)
        })
    }

    /// The whole span of the ND tensor `x` as a vector, and where in it each element lies that
    /// `indices` choose along `axis`.
    pub(super) fn locate_elements(
        &self,
        x: &Tensor,
        axis: usize,
        indices: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        check::index("indices", indices.dtype())?;
        let fits = |other| other == axis || indices.shape()[other] <= x.shape()[other];
        if indices.rank() != x.rank() || !(0..x.rank()).all(fits) {
            let expected = format!("within {:?} on every axis but {axis}", x.shape());
            return Err(check::wrong_shape("indices", expected, indices));
        }
        let indices = self.cast(indices, DType::I64)?;
        self.check_indices(x, axis, &indices)?;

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

    /// Checks ND `indices` against `axis` of `x`, for operations that go on to compute with them.
    fn check_indices(&self, x: &Tensor, axis: usize, indices: &Tensor) -> Result<()> {
        let inputs = [Some(x), Some(indices)];
        self.runtime().queue().check_indices(Call::new(Op::gather(axis), &inputs, &[]))
    }

    /// Writes slice `i` of `source` to slice `indices[i]` of `destination` along `axis`, in place.
    ///
    /// `indices` is a vector. Where an index repeats, each element comes from any of its slices.
    pub fn scatter(
        &self,
        destination: &Tensor,
        axis: isize,
        indices: &Tensor,
        source: &Tensor,
    ) -> Result<()> {
        self.operation("scatter", || {
            let axis = check::axis(axis, destination.rank())?;
            check::index("indices", indices.dtype())?;
            let [count] = check::sizes("indices", indices, "[n]")?;
            let shape = check::resized(destination.shape(), axis, count);
            check::operand("source", source, destination.dtype(), &shape)?;
            check::writable("destination", destination)?;
            let inputs = [Some(source), Some(indices)];
            self.dispatch_primitive(Call::new(Op::scatter(axis), &inputs, &[destination]))
        })
    }
}
