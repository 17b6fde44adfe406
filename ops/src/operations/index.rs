//! Reading and writing slices chosen by index.

use tensorhal_hal::{DType, Op, Result};

use crate::execute::Call;
use crate::{Context, Tensor, check};

/// An index outside its axis, a negative one included, is an error before anything is written.
impl Context {
    /// The slices of `x` along `axis` that `indices` name, as NumPy's `take` gives them.
    ///
    /// The shape of `indices` replaces `axis`: a `[V, E]` table and `[B, S]` indices on axis 0
    /// give `[B, S, E]`. `torch.gather` is [`gather_elements`](Self::gather_elements).
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let table = cpu.tensor(&[3, 2], &[0, 1, 10, 11, 20, 21])?;
    /// let rows = cpu.gather(&table, 0, &cpu.tensor(&[2], &[2, 0])?)?;
    /// assert_eq!(rows.to_vec::<i32>()?, [20, 21, 0, 1]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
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

    /// Writes slice `i` of `source` to slice `indices[i]` of `destination` along `axis`, in place.
    ///
    /// `indices` is a vector. Where an index repeats, each element comes from any of its slices.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[3], &[1, 2, 3])?;
    /// cpu.scatter(&x, 0, &cpu.tensor(&[2], &[2, 0])?, &cpu.tensor(&[2], &[8, 9])?)?;
    /// assert_eq!(x.to_vec::<i32>()?, [9, 2, 8]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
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
            let mut source = source.clone();
            if self.has_gradient(&source)? {
                // A gradient has to go to the slice that won, so that is settled beforehand.
                let representatives = self.representatives(indices, destination.shape()[axis])?;
                source = self.gather(&source, axis as isize, &representatives)?;
            }
            let inputs = [Some(&source), Some(indices)];
            self.dispatch_primitive(Call::new(Op::scatter(axis), &inputs, &[destination]))
        })
    }

    /// For each of `indices` into an axis of `length`, a position that holds the same index. Equal
    /// indices get the same position.
    pub(crate) fn representatives(&self, indices: &Tensor, length: usize) -> Result<Tensor> {
        let representatives = self.output(DType::I64, &[length])?;
        self.scatter(&representatives, 0, indices, &self.arange(0..indices.elements() as i64)?)?;
        self.gather(&representatives, 0, indices)
    }
}
