//! Adding slices or elements to places chosen by index.

use tensorhal_hal::{DType, Format, Fusion, Op, Result};

use super::cumulative_sum::powers_of_two_below;
use super::gather_elements::check_fit;
use crate::execute::Call;
use crate::{Context, Order, Tensor, check};

impl Context {
    /// Adds `source` to the places of `destination` that `indices` choose along `axis`, in place.
    ///
    /// A vector of indices chooses a slice for each slice of `source`, as in
    /// [`scatter`](Self::scatter) and PyTorch's `index_add_`. Indices of the shape of `source`
    /// choose an element for each element, as in [`gather_elements`](Self::gather_elements) and
    /// PyTorch's `scatter_add_`.
    ///
    /// Values that go to the same place are summed in `f32` or wider, and rounded once. Integers
    /// wrap. An index outside its axis is an error before anything is written.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let totals = cpu.zeros(&[3], tensorhal::DType::F32)?;
    /// let bins = cpu.tensor(&[3], &[2, 0, 2])?;
    /// let weights = cpu.tensor(&[3], &[1.0f32, 2.0, 4.0])?;
    /// cpu.scatter_add(&totals, 0, &bins, &weights)?;
    /// assert_eq!(totals.to_vec::<f32>()?, [2.0, 0.0, 5.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn scatter_add(
        &self,
        destination: &Tensor,
        axis: isize,
        indices: &Tensor,
        source: &Tensor,
    ) -> Result<()> {
        self.operation("scatter_add", || {
            let axis = check::axis(axis, destination.rank())?;
            check::number("destination", destination.dtype())?;
            check::writable("destination", destination)?;
            check::index("indices", indices.dtype())?;
            if let [count] = *indices.shape() {
                let shape = check::resized(destination.shape(), axis, count);
                check::operand("source", source, destination.dtype(), &shape)?;
                return self.add_slices(destination, axis, indices, source);
            }
            check_fit(destination, axis, indices)?;
            let strided = self.to_format(destination, Format::Nd)?;
            let (span, offsets) = self.locate_elements(&strided, axis, indices)?;
            check::operand("source", source, destination.dtype(), indices.shape())?;
            let flat = |x: &Tensor| self.contiguous(x)?.reshape(&[x.elements()]);
            self.add_slices(&span, 0, &flat(&offsets)?, &flat(source)?)?;
            match destination.format() {
                Format::Nd => Ok(()),
                _ => self.assign(destination, &strided),
            }
        })
    }

    fn add_slices(&self, y: &Tensor, axis: usize, indices: &Tensor, x: &Tensor) -> Result<()> {
        if matches!(y.dtype(), DType::F16 | DType::BF16) {
            return self.add_slices_in_f32(y, axis, indices, x);
        }
        let inputs = [Some(x), Some(indices)];
        let outputs = [y];
        let call = Call::new(Op::scatter_add(axis), &inputs, &outputs);
        self.dispatch_fused(Fusion::ScatterAdd, call, || {
            self.decompose_scatter_add(y, axis as isize, indices, x)
        })
    }

    /// Only the chosen slices are widened, so a few rows of a large table stay cheap.
    fn add_slices_in_f32(
        &self,
        y: &Tensor,
        axis: usize,
        indices: &Tensor,
        x: &Tensor,
    ) -> Result<()> {
        let length = y.shape()[axis];
        let axis = axis as isize;
        let sums = self.widen(&self.gather(y, axis, indices)?)?;
        // Of the positions that share an index, one gathers the sum for all.
        let representatives = self.representatives(indices, length)?;
        self.scatter_add(&sums, axis, &representatives, &self.widen(x)?)?;
        let sums = self.gather(&self.cast(&sums, y.dtype())?, axis, &representatives)?;
        self.scatter(y, axis, indices, &sums)
    }

    /// Sorts the slices into runs of equal indices, and sums each run. A product with a one-hot
    /// matrix would take quadratic time, and spread one NaN to every slice.
    fn decompose_scatter_add(
        &self,
        y: &Tensor,
        axis: isize,
        indices: &Tensor,
        x: &Tensor,
    ) -> Result<()> {
        let count = indices.elements();
        if count == 0 {
            return Ok(());
        }
        let (sorted, order) = self.sort(indices, 0, Order::Ascending)?;
        let sums = self.gather(x, axis, &order)?;
        let run_starts = self.arange(0..count as i64)?;
        for distance in powers_of_two_below(count) {
            let ends = |tensor: &Tensor, axis| -> Result<_> {
                Ok((tensor.slice(axis, ..count - distance)?, tensor.slice(axis, distance..)?))
            };
            let (earlier, later) = ends(&sorted, 0)?;
            let in_one_run = self.equal(&earlier, &later)?;
            let (earlier, later) = ends(&run_starts, 0)?;
            self.select_into(&later, &in_one_run, [&earlier, &later])?;

            let shape = check::resized(&vec![1; y.rank()], axis as usize, count - distance);
            let (earlier, later) = ends(&sums, axis)?;
            let added = self.add(&earlier, &later)?;
            self.select_into(&earlier, &in_one_run.reshape(&shape)?, [&added, &earlier])?;
        }
        // Every slice of a run carries the same total, so any of them may win.
        let totals = self.gather(&sums, axis, &run_starts)?;
        self.scatter(y, axis, &sorted, &self.add(&self.gather(y, axis, &sorted)?, &totals)?)
    }
}
