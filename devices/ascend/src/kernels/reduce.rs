//! Reductions, which keep their axis at size 1, cumulative sums and softmax.
//!
//! CANN does not say what its extremes make of NaN, or which of equal values its arg-max takes. So
//! NaN is looked for separately, and arg-max is the least index that holds the peak.

use tensorhal_hal::Reduction;

use super::no_operator;
use crate::plan::{Integers, Planner, Reason, View};
use crate::sys::DataType;
use crate::sys::operators::{Amax, Amin, CumsumV2, ReduceSum, Softmax};

impl Planner {
    pub(super) fn reduce(&mut self, kind: Reduction, x: View, axis: usize) -> Result<View, Reason> {
        Ok(match kind {
            Reduction::Sum => self.sum(x, axis),
            Reduction::Max => self.keeping_nan(x, axis, Self::max).0,
            Reduction::Min => self.keeping_nan(x, axis, Self::min).0,
            Reduction::ArgMax => self.argmax(x, axis),
            _ => return Err(no_operator()),
        })
    }

    pub(super) fn softmax(&mut self, x: View, axis: usize) -> View {
        let x = self.widen(x);
        let y = self.map(x, |this, out| Softmax { this, dim: axis as i64, out });
        let is_hidden = self.is(x, f64::NEG_INFINITY);
        let sees_nothing = self.all(is_hidden, axis);
        self.replace(y, sees_nothing, 0.0)
    }

    /// For many long lines the first version of the operator turns to the cube unit, and does not
    /// say how that rounds or what it makes of infinities.
    pub(super) fn cumulative_sum(&mut self, x: View, axis: usize) -> View {
        let (x, dim) = (if x.dtype.is_float() { self.widen(x) } else { x }, axis as i64);
        self.map(x, |this, out| CumsumV2 { this, dim, exclusive: false, reverse: false, out })
    }

    /// Whether every bool along `axis` is true.
    pub(super) fn all(&mut self, x: View, axis: usize) -> View {
        self.min(x, axis)
    }

    pub(super) fn max(&mut self, this: View, axis: usize) -> View {
        let (dim, shape) = (Integers(vec![axis]), this.shape.with(axis, 1));
        self.compute(this.dtype, &shape, |out| Amax { this, dim, keep_dim: true, out })
    }

    fn min(&mut self, this: View, axis: usize) -> View {
        let (dim, shape) = (Integers(vec![axis]), this.shape.with(axis, 1));
        self.compute(this.dtype, &shape, |out| Amin { this, dim, keep_dim: true, out })
    }

    fn sum(&mut self, x: View, axis: usize) -> View {
        let this = if x.dtype.is_float() { self.widen(x) } else { x };
        let (dims, dtype, shape) = (Integers(vec![axis]), this.dtype, x.shape.with(axis, 1));
        self.compute(dtype, &shape, |out| ReduceSum { this, dims, keep_dims: true, dtype, out })
    }

    /// The `extreme` of each line, or NaN if it has one, and for floats which elements are not NaN.
    fn keeping_nan(
        &mut self,
        x: View,
        axis: usize,
        extreme: fn(&mut Self, View, usize) -> View,
    ) -> (View, Option<View>) {
        let extreme = extreme(self, x, axis);
        if !x.dtype.is_float() {
            return (extreme, None);
        }
        let is_number = self.equal(x, x);
        let (all_numbers, nan) = (self.all(is_number, axis), self.constant(x.dtype, f64::NAN));
        (self.select(all_numbers, extreme, nan), Some(is_number))
    }

    fn argmax(&mut self, x: View, axis: usize) -> View {
        let (peak, is_number) = self.keeping_nan(x, axis, Self::max);
        let mut is_peak = self.equal(x, peak);
        if let Some(is_number) = is_number {
            let is_nan = self.not(is_number);
            is_peak = self.or(is_peak, is_nan);
        }
        let length = x.shape[axis];
        let counted = self.arange(DataType::I64, length);
        let indices = (axis + 1..x.rank()).fold(counted, |view, _| view.unsqueezed(1));
        // Standing in for the others, the last index keeps the result in range whatever happens.
        let last = self.constant(DataType::I64, (length - 1) as f64);
        let candidates = self.select(is_peak, indices, last);
        self.min(candidates, axis)
    }
}
