//! One addressing scheme for ND, NZ and packed tensors.
//!
//! An element's offset is the sum of one offset for each axis. An ND axis has a stride. The
//! columns of NZ and the rows of a packed weight are cut into runs, with a second stride from one
//! run to the next. So any format can be transposed or broadcast here, and kernels need not know
//! which they have.

mod indexing;
mod matrix;
mod numbers;
mod piece;
mod rows;
mod staging;
mod tiling;

use std::ops::Range;

pub(crate) use indexing::Transfer;
pub(crate) use matrix::{Matrix, Operand};
pub(crate) use numbers::scratch_for_numbers;
pub(crate) use rows::{Panels, Rows, RowsMut};
use tensorhal_hal::{DType, Packing, TensorDesc};
pub(crate) use tiling::{Tile, Tiling};

/// The run length of an axis that is not cut, as a power of two.
const UNCUT: u32 = usize::BITS - 1;

/// A matrix of fewer elements takes longer to address than to process.
const TINY_MATRIX: usize = 96;

/// Packs `weight [N, K]` into panels of `panel_width` rows, each stored as `[K, panel_width]`,
/// which is the order in which the product reads it. The packing's id is that width.
pub(crate) fn packing(weight: &TensorDesc, panel_width: usize) -> Option<Packing> {
    let [rows, depth] = *weight.shape() else { return None };
    let elements = rows.checked_next_multiple_of(panel_width)?.checked_mul(depth)?;
    // A weight of a few rows would be mostly padding.
    (2 * rows >= panel_width)
        .then(|| Packing::new(panel_width as u32, weight.dtype().bytes_for(elements)))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub(crate) size: usize,
    /// `size` with the padding that follows it.
    padded_size: usize,
    stride: usize,
    run_shift: u32,
    run_stride: usize,
}

impl Axis {
    fn strided(size: usize, stride: usize) -> Self {
        Self { size, padded_size: size, stride, run_shift: UNCUT, run_stride: 0 }
    }

    fn in_runs(size: usize, run_length: usize, run_stride: usize) -> Self {
        let padded_size = size.next_multiple_of(run_length);
        Self { size, padded_size, stride: 1, run_shift: run_length.ilog2(), run_stride }
    }

    #[inline(always)]
    fn offset(self, index: usize) -> usize {
        (index >> self.run_shift) * self.run_stride
            + (index & ((1 << self.run_shift) - 1)) * self.stride
    }

    /// The end of the evenly spaced run that holds `index`.
    #[inline(always)]
    fn run_end(self, index: usize) -> usize {
        (index | ((1 << self.run_shift) - 1)) + 1
    }

    /// Splits `range` where runs end.
    #[inline(always)]
    fn runs(self, mut range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let run = range.start..self.run_end(range.start).min(range.end);
            range.start = run.end;
            (!run.is_empty()).then_some(run)
        })
    }

    pub(crate) fn is_cut(self) -> bool {
        self.run_shift != UNCUT
    }

    /// Whether neighbours along the whole axis are neighbours in memory.
    pub(crate) fn is_dense(self) -> bool {
        self.size == 1 || (self.stride == 1 && self.size <= self.run_end(0))
    }
}

/// How elements are read into lanes and written from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Coding {
    /// As the numbers that they are.
    Values,
    /// As their bits, which only a copy between equal types can use.
    Bits,
}

/// Where each element of a tensor lies. Kernels see it as a batch of matrices: the last two axes,
/// and all others counted in row-major order.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    dtype: DType,
    coding: Coding,
    /// At least two; a tensor of lower rank gets leading axes of size 1.
    axes: Vec<Axis>,
}

impl Layout {
    /// Quantised blocks have no address for each element, so they are laid out as their bytes.
    pub(crate) fn of(desc: &TensorDesc) -> Self {
        if desc.quantization().is_some() {
            let axes = vec![Axis::strided(1, 0), Axis::strided(desc.span_bytes(), 1)];
            return Self { dtype: DType::Bool, coding: Coding::Bits, axes };
        }
        let shape = desc.shape();
        let mut axes: Vec<_> = if let Some(strides) = desc.strides() {
            shape.iter().zip(strides).map(|(&size, &stride)| Axis::strided(size, stride)).collect()
        } else if let (Some(nz), &[ref batch @ .., rows, columns]) = (desc.nz_layout(), shape) {
            let matrices_in = |axis: usize| batch[axis + 1..].iter().product::<usize>();
            let batch = (0..batch.len())
                .map(|axis| Axis::strided(batch[axis], matrices_in(axis) * nz.matrix_elements()));
            let rows =
                Axis { padded_size: nz.padded_rows(), ..Axis::strided(rows, nz.strip_width()) };
            let columns =
                Axis::in_runs(columns, nz.strip_width(), nz.padded_rows() * nz.strip_width());
            batch.chain([rows, columns]).collect()
        } else if let (Some(packing), &[rows, depth]) = (desc.packing(), shape) {
            let width = packing.id() as usize;
            vec![Axis::in_runs(rows, width, depth * width), Axis::strided(depth, width)]
        } else {
            unreachable!("`prepare` declines formats that it does not know")
        };
        pad_rank(&mut axes, 2);
        Self { dtype: desc.dtype(), coding: Coding::Values, axes }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn rows(&self) -> Axis {
        self.axes[self.axes.len() - 2]
    }

    pub(crate) fn columns(&self) -> Axis {
        self.axes[self.axes.len() - 1]
    }

    fn batch_axes(&self) -> &[Axis] {
        &self.axes[..self.axes.len() - 2]
    }

    pub(crate) fn batch_shape(&self) -> Vec<usize> {
        self.batch_axes().iter().map(|axis| axis.size).collect()
    }

    pub(crate) fn matrices(&self) -> usize {
        self.batch_axes().iter().map(|axis| axis.size).product()
    }

    pub(crate) fn is_column_major(&self) -> bool {
        self.rows().stride == 1 && self.rows().size > 1 && self.columns().stride != 1
    }

    /// Whether it is cut into dense panels of `width` columns, as a packed weight's transpose is.
    pub(crate) fn is_in_panels(&self, width: usize) -> bool {
        self.columns().run_end(0) == width && self.rows().stride == width
    }

    pub(crate) fn has_tiny_matrices(&self) -> bool {
        self.rows().size * self.columns().size < TINY_MATRIX
    }

    /// Whether neighbouring matrices lie closer together than the ends of one.
    fn has_interleaved_matrices(&self) -> bool {
        let span = |axis: Axis| axis.offset(axis.size - 1);
        let extent = span(self.rows()).max(span(self.columns()));
        self.batch_axes().iter().any(|axis| axis.size > 1 && axis.stride < extent)
    }

    pub(crate) fn has_padding(&self) -> bool {
        self.axes.iter().any(|axis| axis.padded_size > axis.size)
    }

    /// The same, read and written as bits.
    pub(crate) fn into_bits(mut self) -> Self {
        self.coding = Coding::Bits;
        self
    }

    /// Repeated to fill `shape`, which it must broadcast to.
    pub(crate) fn broadcast_to(mut self, shape: &[usize]) -> Self {
        pad_rank(&mut self.axes, shape.len());
        for (axis, &size) in self.axes.iter_mut().rev().zip(shape.iter().rev()) {
            if axis.size != size {
                *axis = Axis::strided(size, 0);
            }
        }
        self
    }

    pub(crate) fn transposed(mut self) -> Self {
        let last = self.axes.len() - 1;
        self.axes.swap(last - 1, last);
        self
    }

    /// Makes each `count` neighbouring matrices of one row into one matrix of `count` rows.
    pub(crate) fn stack_single_rows(&mut self, count: usize) {
        let [.., matrices, rows, _] = &mut self.axes[..] else {
            unreachable!("there is a batch axis")
        };
        assert!(rows.size == 1 && !matrices.is_cut());
        *rows = Axis::strided(count, matrices.stride);
        *matrices = Axis::strided(matrices.size / count, matrices.stride * count);
    }

    /// With the innermost batch axis as the columns, so that each column is one matrix's elements.
    pub(crate) fn with_matrices_as_columns(mut self) -> Self {
        let last_batch_axis = self.axes.len() - 3;
        self.axes[last_batch_axis..].rotate_left(1);
        Self::coalesce(std::slice::from_mut(&mut self), 1);
        self
    }

    /// With the tensor's axis `axis`, of its `rank` axes, moved to the end.
    pub(crate) fn with_axis_last(mut self, axis: usize, rank: usize) -> Self {
        let padding = self.axes.len() - rank;
        self.axes[padding + axis..].rotate_left(1);
        self
    }

    /// Moves the longest axis, by the first layout's sizes, to just before the last `kept_axes`.
    /// That gives tiny matrices a long loop, and gives up row-major order.
    pub(crate) fn move_longest_axis_inward(layouts: &mut [Self], kept_axes: usize) {
        let end = layouts[0].axes.len() - kept_axes;
        let longest = (0..end).max_by_key(|&axis| layouts[0].axes[axis].size).unwrap_or(0);
        layouts.iter_mut().for_each(|layout| layout.axes[longest..end].rotate_left(1));
    }

    /// Merges neighbouring axes wherever every layout allows, so that loops are long. Row-major
    /// order is kept, and so are the last `kept_axes`, the only ones whose sizes may differ.
    pub(crate) fn coalesce(layouts: &mut [Self], kept_axes: usize) {
        for outer in (0..layouts[0].axes.len() - kept_axes).rev() {
            let has_inner = outer + 1 + kept_axes < layouts[0].axes.len();
            let merges = |Self { axes, .. }: &Self| {
                let inner = axes[outer + 1];
                let outer = axes[outer];
                !outer.is_cut() && !inner.is_cut() && outer.stride == inner.size * inner.stride
            };
            if layouts[0].axes[outer].size == 1 {
                layouts.iter_mut().for_each(|layout| _ = layout.axes.remove(outer));
            } else if has_inner && layouts.iter().all(merges) {
                for Self { axes, .. } in layouts.iter_mut() {
                    let size = axes.remove(outer).size * axes[outer].size;
                    axes[outer] = Axis::strided(size, axes[outer].stride);
                }
            }
        }
        layouts.iter_mut().for_each(|layout| pad_rank(&mut layout.axes, 2));
    }
}

fn pad_rank(axes: &mut Vec<Axis>, rank: usize) {
    axes.splice(..0, std::iter::repeat_n(Axis::strided(1, 0), rank.saturating_sub(axes.len())));
}
