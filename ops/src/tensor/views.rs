//! Views: other shapes over the same storage. None of them copies or launches anything.

use std::ops::{Bound, RangeBounds};

use tensorhal_hal::{Error, ErrorKind, Result, TensorDesc};

use super::{Tensor, check};

/// The layout of a view while it is being derived.
struct ViewLayout {
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset_elements: usize,
}

/// Views need the ND format. An axis may be negative, counting from the last.
impl Tensor {
    /// The same elements, in row-major order, under another shape.
    ///
    /// It fails if no strides can express that, as when merging transposed axes; call
    /// [`Context::contiguous`](crate::Context::contiguous) first.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        self.derive("reshape", |view| {
            let target = TensorDesc::contiguous(self.dtype(), shape)?;
            if target.elements() != self.elements() {
                let expected = format!("{} elements, as in {:?}", self.elements(), self.shape());
                let actual = format!("{shape:?}");
                return Err(Error::mismatch(ErrorKind::InvalidShape, "shape", expected, actual));
            }
            let strides = match target.strides() {
                Some(strides) if self.is_contiguous() => Some(strides.to_vec()),
                _ => reshaped_strides(view, shape),
            };
            view.strides = strides.ok_or_else(|| {
                Error::mismatch(
                    ErrorKind::InvalidLayout,
                    "tensor",
                    format_args!("strides that allow the shape {shape:?}"),
                    format_args!(
                        "{:?} on {:?}; call Context::contiguous first",
                        view.strides, view.shape
                    ),
                )
            })?;
            view.shape = shape.to_vec();
            Ok(())
        })
    }

    /// The axes in another order: axis `i` of the result is axis `order[i]` of this.
    pub fn permute(&self, order: &[isize]) -> Result<Self> {
        self.derive("permute", |view| {
            let rank = self.rank();
            let axes = order.iter().map(|&axis| check::axis(axis, rank));
            let axes = axes.collect::<Result<Vec<_>>>()?;
            if axes.len() != rank || (0..rank).any(|axis| !axes.contains(&axis)) {
                let expected = format!("each of {rank} axes once");
                let actual = format!("{order:?}");
                return Err(Error::mismatch(ErrorKind::InvalidAxis, "order", expected, actual));
            }
            view.shape = axes.iter().map(|&axis| view.shape[axis]).collect();
            view.strides = axes.iter().map(|&axis| view.strides[axis]).collect();
            Ok(())
        })
    }

    /// Two axes swapped.
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        self.derive("transpose", |view| {
            let first = check::axis(first, self.rank())?;
            let second = check::axis(second, self.rank())?;
            view.shape.swap(first, second);
            view.strides.swap(first, second);
            Ok(())
        })
    }

    /// The part of `axis` within `range`. A range beyond the axis is an error, never clamped.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.derive("slice", |view| {
            let axis = check::axis(axis, self.rank())?;
            let size = view.shape[axis];
            let start = match range.start_bound() {
                Bound::Included(&start) => start,
                Bound::Excluded(&start) => start.saturating_add(1),
                Bound::Unbounded => 0,
            };
            let end = match range.end_bound() {
                Bound::Included(&end) => end.saturating_add(1),
                Bound::Excluded(&end) => end,
                Bound::Unbounded => size,
            };
            if start > end || end > size {
                let expected = format!("a part of 0..{size}");
                let actual = format!("{start}..{end}");
                return Err(Error::mismatch(ErrorKind::InvalidIndex, "range", expected, actual));
            }
            view.offset_elements = start.saturating_mul(view.strides[axis]);
            view.shape[axis] = end - start;
            Ok(())
        })
    }

    /// `axis` cut into parts of these `sizes`, which must add up to its own.
    pub fn split(&self, axis: isize, sizes: &[usize]) -> Result<Vec<Self>> {
        self.runtime().operation("split", || {
            let size = self.shape()[check::axis(axis, self.rank())?];
            if sizes.iter().try_fold(0usize, |sum, &part| sum.checked_add(part)) != Some(size) {
                let expected = format!("a sum of {size}");
                let actual = format!("{sizes:?}");
                return Err(Error::mismatch(ErrorKind::InvalidShape, "sizes", expected, actual));
            }
            let mut end = 0;
            let parts = sizes.iter().map(|&part| {
                end += part;
                self.slice(axis, end - part..end)
            });
            parts.collect()
        })
    }

    /// Every `step`th slice along `axis`, beginning with the first.
    pub fn step_by(&self, axis: isize, step: usize) -> Result<Self> {
        self.derive("step_by", |view| {
            let axis = check::axis(axis, self.rank())?;
            check::positive("step", step)?;
            view.shape[axis] = view.shape[axis].div_ceil(step);
            if view.shape[axis] > 1 {
                view.strides[axis] *= step;
            }
            Ok(())
        })
    }

    /// The tensor repeated to fill `shape`, by NumPy's rules. The result cannot be written to.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        self.derive("broadcast_to", |view| {
            check::broadcasts_to("tensor", self, shape)?;
            let mut strides = vec![0; shape.len() - self.rank()];
            let own = view.shape.iter().zip(&view.strides);
            strides.extend(own.map(|(&size, &stride)| if size == 1 { 0 } else { stride }));
            view.shape = shape.to_vec();
            view.strides = strides;
            Ok(())
        })
    }

    /// With a new axis of size 1, which is `axis` of the result.
    pub fn unsqueeze(&self, axis: isize) -> Result<Self> {
        self.runtime().operation("unsqueeze", || {
            let mut shape = self.shape().to_vec();
            shape.insert(check::axis(axis, self.rank() + 1)?, 1);
            self.reshape(&shape)
        })
    }

    /// Without `axis`, which must have size 1.
    pub fn squeeze(&self, axis: isize) -> Result<Self> {
        self.runtime().operation("squeeze", || {
            let axis = check::axis(axis, self.rank())?;
            let mut shape = self.shape().to_vec();
            if shape.remove(axis) != 1 {
                let expected = format!("with 1 on axis {axis}");
                return Err(check::wrong_shape("tensor", expected, self));
            }
            self.reshape(&shape)
        })
    }

    fn derive(
        &self,
        name: &str,
        change: impl FnOnce(&mut ViewLayout) -> Result<()>,
    ) -> Result<Self> {
        self.runtime().operation(name, || {
            let strides = self.strides().ok_or_else(|| check::not_nd(self))?;
            let mut view = ViewLayout {
                shape: self.shape().to_vec(),
                strides: strides.to_vec(),
                offset_elements: 0,
            };
            change(&mut view)?;
            Ok(self.view(
                TensorDesc::strided(self.dtype(), &view.shape, &view.strides)?,
                view.offset_elements,
            ))
        })
    }
}

/// Strides under which `shape` walks the elements of a non-empty `view` in the same order.
fn reshaped_strides(view: &ViewLayout, shape: &[usize]) -> Option<Vec<usize>> {
    // Each new axis must be cut from one run.
    let mut runs = evenly_spaced_runs(&view.shape, &view.strides);
    let mut strides = vec![0; shape.len()];
    let mut left = 1;
    let mut stride = 1;
    for (slot, &size) in strides.iter_mut().zip(shape).rev() {
        if left == 1 && size > 1 {
            (left, stride) = runs.pop()?;
        }
        if left % size != 0 {
            return None;
        }
        *slot = stride;
        left /= size;
        stride *= size;
    }
    Some(strides)
}

/// The size and stride of each axis, once all that can be merged have been.
pub(crate) fn evenly_spaced_runs(shape: &[usize], strides: &[usize]) -> Vec<(usize, usize)> {
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for (&size, &stride) in shape.iter().zip(strides).filter(|(size, _)| **size > 1) {
        match runs.last_mut() {
            Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
            _ => runs.push((size, stride)),
        }
    }
    runs
}

/// False only if each axis's stride exceeds the span of the axes with smaller strides.
pub(crate) fn may_overlap(shape: &[usize], strides: &[usize]) -> bool {
    let mut axes: Vec<_> = strides.iter().zip(shape).filter(|(_, size)| **size > 1).collect();
    axes.sort_unstable();
    let mut covered = 1usize;
    !axes.into_iter().all(|(&stride, &size)| {
        let is_clear = stride >= covered;
        covered = covered.saturating_add((size - 1).saturating_mul(stride));
        is_clear
    })
}
