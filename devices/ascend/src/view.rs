//! Strided views of a sequence's operands and temporaries. Making one copies nothing and queues
//! nothing.

use std::ops::{Deref, DerefMut, Range};

use tensorhal_hal::MAX_RANK;

use crate::sys::DataType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Buffer {
    Input(usize),
    Output(usize),
    Temporary(usize),
}

/// Sizes or strides. Unlike an `ArrayVec` it is `Copy`, so views can be passed about as values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Dims {
    values: [usize; MAX_RANK],
    rank: usize,
}

impl Dims {
    /// The shape that this and `other` broadcast to.
    pub(crate) fn broadcast(self, other: Self) -> Self {
        let from_end = |dims: &Self, back| dims.rank.checked_sub(back).map_or(1, |at| dims[at]);
        let backs = (1..=self.rank.max(other.rank)).rev();
        backs.map(|back| from_end(&self, back).max(from_end(&other, back))).collect()
    }

    pub(crate) fn with(mut self, axis: usize, value: usize) -> Self {
        self[axis] = value;
        self
    }
}

impl FromIterator<usize> for Dims {
    fn from_iter<I: IntoIterator<Item = usize>>(values: I) -> Self {
        values.into_iter().fold(Self::default(), |dims, value| {
            Self { rank: dims.rank + 1, ..dims }.with(dims.rank, value)
        })
    }
}

impl From<&[usize]> for Dims {
    fn from(values: &[usize]) -> Self {
        values.iter().copied().collect()
    }
}

impl Deref for Dims {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.values[..self.rank]
    }
}

impl DerefMut for Dims {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.values[..self.rank]
    }
}

/// The elements of `shape`. No allocation can hold a count that saturates, so a temporary of absurd
/// size ends as "out of memory".
pub(crate) fn elements_in(shape: &[usize]) -> usize {
    shape.iter().copied().fold(1, usize::saturating_mul)
}

/// Strides and the offset count elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AscendView {
    pub(crate) buffer: Buffer,
    pub(crate) dtype: DataType,
    pub(crate) shape: Dims,
    pub(crate) strides: Dims,
    pub(crate) offset: usize,
}

impl AscendView {
    /// A row-major view from the start of `buffer`.
    pub(crate) fn new(buffer: Buffer, dtype: DataType, shape: &[usize]) -> Self {
        let strides = (1..=shape.len()).map(|next| elements_in(&shape[next..])).collect();
        Self { buffer, dtype, shape: shape.into(), strides, offset: 0 }
    }

    pub(crate) fn rank(self) -> usize {
        self.shape.len()
    }

    pub(crate) fn elements(self) -> usize {
        elements_in(&self.shape)
    }

    /// The sizes of a view whose rank the operation has fixed.
    pub(crate) fn sizes<const RANK: usize>(self) -> [usize; RANK] {
        std::array::from_fn(|axis| self.shape[axis])
    }

    pub(crate) fn is_contiguous(self) -> bool {
        self.has_strides_of(Self::new(self.buffer, self.dtype, &self.shape))
    }

    /// Along every axis that has more than one element.
    pub(crate) fn has_strides_of(self, other: Self) -> bool {
        let agrees = |axis| self.shape[axis] == 1 || self.strides[axis] == other.strides[axis];
        (0..self.rank()).all(agrees)
    }

    /// The same elements under another shape, if they are contiguous.
    pub(crate) fn reshaped(self, shape: &[usize]) -> Option<Self> {
        let view = Self { offset: self.offset, ..Self::new(self.buffer, self.dtype, shape) };
        self.is_contiguous().then_some(view)
    }

    pub(crate) fn transposed(mut self, first: usize, second: usize) -> Self {
        self.shape.swap(first, second);
        self.strides.swap(first, second);
        self
    }

    pub(crate) fn sliced(self, axis: usize, range: Range<usize>) -> Self {
        let offset = self.offset + range.start * self.strides[axis];
        Self { shape: self.shape.with(axis, range.len()), offset, ..self }
    }

    /// The first slice along the first axis, without that axis.
    pub(crate) fn first(self) -> Self {
        Self { shape: self.shape[1..].into(), strides: self.strides[1..].into(), ..self }
    }

    /// With a new axis of size 1 at `axis`.
    pub(crate) fn unsqueezed(self, axis: usize) -> Self {
        let insert =
            |dims: Dims, value| [&dims[..axis], &[value], &dims[axis..]].concat()[..].into();
        Self { shape: insert(self.shape, 1), strides: insert(self.strides, 0), ..self }
    }

    /// With `axis` split into two axes, of which the second has size `inner`. That must divide the
    /// size of `axis`.
    pub(crate) fn split(self, axis: usize, inner: usize) -> Self {
        let size = self.shape[axis];
        let stride = self.strides[axis];
        let Self { shape, strides, .. } = self.unsqueezed(axis);
        let shape = shape.with(axis, size / inner).with(axis + 1, inner);
        Self { shape, strides: strides.with(axis, stride * inner), ..self }
    }

    /// With leading axes of size 1, up to `rank`.
    pub(crate) fn of_rank(self, rank: usize) -> Self {
        (self.rank()..rank).fold(self, |view, _| view.unsqueezed(0))
    }

    /// Repeated to fill `shape`, to which it broadcasts.
    pub(crate) fn expanded(self, shape: &[usize]) -> Self {
        let view = self.of_rank(shape.len());
        let axes = view.shape.iter().zip(view.strides.iter());
        let strides = axes.map(|(&size, &stride)| if size == 1 { 0 } else { stride }).collect();
        Self { shape: shape.into(), strides, ..view }
    }
}
