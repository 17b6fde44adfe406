//! Reductions, which keep their axis at size 1, cumulative sums and softmax.
//!
//! CANN does not say how its maximum and minimum treat NaN, or which of equal values its arg-max
//! takes. So NaN is looked for separately, and arg-max is the least index that holds the maximum.
//! Only for rows like those of logits is the vendor's own arg-max tried out, and used if it takes
//! the first.

use std::ops::RangeInclusive;

use tensorhal_hal::{DType, Reduction};

use super::no_operator;
use crate::arguments::Integers;
use crate::fast_paths::FastPath;
use crate::operators::{Amax, Amin, ArgMax, CumsumV2, MaxDim, NeTensor, ReduceSum, Softmax};
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

/// The shapes for which the vendor's arg-max is worth a trial, which uploads such a matrix.
const MAX_TRIED_ROWS: usize = 64;
const TRIED_LENGTHS: RangeInclusive<usize> = 32..=1 << 19;

impl Planner {
    pub(super) fn reduce(
        &mut self,
        kind: Reduction,
        x: AscendView,
        axis: usize,
    ) -> Result<AscendView, Reason> {
        Ok(match kind {
            Reduction::Sum => self.sum(x, axis),
            Reduction::Max => self.propagating_nan(x, axis, Self::max),
            Reduction::Min => self.propagating_nan(x, axis, Self::min),
            _ => return Err(no_operator()),
        })
    }

    pub(super) fn softmax(&mut self, x: AscendView, axis: usize) -> AscendView {
        let x = self.widen(x);
        let y = self.map(x, |this, out| Softmax { this, dim: axis as i64, out });
        let is_hidden = self.equal_scalar(x, f64::NEG_INFINITY);
        let is_fully_masked = self.all(is_hidden, axis);
        self.replace(y, is_fully_masked, 0.0)
    }

    /// For many long lines the first version of the operator turns to the cube unit, and does not
    /// say how that rounds or what it makes of infinities.
    pub(super) fn cumulative_sum(&mut self, x: AscendView, axis: usize) -> AscendView {
        let x = if x.dtype.is_float() { self.widen(x) } else { x };
        let dim = axis as i64;
        self.map(x, |this, out| CumsumV2 { this, dim, exclusive: false, reverse: false, out })
    }

    /// Whether every bool along `axis` is true.
    pub(super) fn all(&mut self, x: AscendView, axis: usize) -> AscendView {
        self.min(x, axis)
    }

    pub(super) fn max(&mut self, this: AscendView, axis: usize) -> AscendView {
        let dim = Integers(vec![axis]);
        let shape = this.shape.with(axis, 1);
        self.compute(this.dtype, &shape, |out| Amax { this, dim, keep_dim: true, out })
    }

    fn min(&mut self, this: AscendView, axis: usize) -> AscendView {
        let dim = Integers(vec![axis]);
        let shape = this.shape.with(axis, 1);
        self.compute(this.dtype, &shape, |out| Amin { this, dim, keep_dim: true, out })
    }

    pub(super) fn sum(&mut self, x: AscendView, axis: usize) -> AscendView {
        let this = if x.dtype.is_float() { self.widen(x) } else { x };
        let dims = Integers(vec![axis]);
        let dtype = this.dtype;
        let shape = x.shape.with(axis, 1);
        self.compute(dtype, &shape, |out| ReduceSum { this, dims, keep_dims: true, dtype, out })
    }

    /// The `extreme` of each line, or NaN if it has one.
    fn propagating_nan(
        &mut self,
        x: AscendView,
        axis: usize,
        extreme: fn(&mut Self, AscendView, usize) -> AscendView,
    ) -> AscendView {
        let extreme = extreme(self, x, axis);
        if !x.dtype.is_float() {
            return extreme;
        }
        let is_number = self.equal(x, x);
        let all_numbers = self.all(is_number, axis);
        let nan = self.constant(x.dtype, f64::NAN);
        self.select(all_numbers, extreme, nan)
    }

    /// `dtype` is that of `x`.
    pub(super) fn argmax(&mut self, x: AscendView, dtype: DType, axis: usize) -> AscendView {
        let length = x.shape[axis];
        let rows = x.elements() / length;
        let is_like_logits = dtype.is_float()
            && axis + 1 == x.rank()
            && rows <= MAX_TRIED_ROWS
            && TRIED_LENGTHS.contains(&length);
        if is_like_logits && self.try_fast_path(FastPath::ArgMax(dtype, [rows, length])) {
            let matrix = self.reshape(x, &[rows, length]);
            return self.first_nan_or_maximum(matrix);
        }
        let maximum = self.max(x, axis);
        let mut loses = self.less(x, maximum);
        if dtype.is_float() {
            let is_number = self.equal(x, x);
            let all_numbers = self.all(is_number, axis);
            loses = self.select(all_numbers, loses, is_number);
        }
        let counted = self.arange(DataType::I64, length);
        let indices = (axis + 1..x.rank()).fold(counted, |view, _| view.unsqueezed(1));
        // The others are replaced by the last index, which keeps the result in range whatever
        // happens.
        let candidates = self.replace(indices, loses, (length - 1) as f64);
        self.min(candidates, axis)
    }

    fn first_nan_or_maximum(&mut self, matrix: AscendView) -> AscendView {
        let column = matrix.shape.with(1, 1);
        let dim = 1;
        let keepdim = true;
        let first_maximum =
            self.compute(DataType::I64, &column, |out| ArgMax { this: matrix, dim, keepdim, out });
        let is_nan = self.zip(DataType::BOOL, matrix, matrix, |this, other, out| NeTensor {
            this,
            other,
            out,
        });
        let indices = self.temporary(DataType::I64, &column);
        let has_nan = self.compute(DataType::BOOL, &column, |out| MaxDim {
            this: is_nan,
            dim,
            keepdim,
            out,
            indices,
        });
        self.select(has_nan, indices, first_maximum)
    }
}
