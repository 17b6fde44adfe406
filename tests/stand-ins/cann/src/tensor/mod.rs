//! Operands as operators see them: the checks of phase 1, and the reads and writes of a kernel.

mod dtype;
mod layout;

use std::ops::RangeInclusive;

pub(crate) use dtype::DType;
pub(crate) use layout::{Layout, common_shape};

use crate::failure::{BAD_ARGUMENT, Result, VECTOR_EXCEPTION, modelled, require};
use crate::runtime::memory::Span;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scalar {
    pub(crate) dtype: DType,
    pub(crate) bits: u64,
}

impl Scalar {
    pub(crate) fn real(self) -> f64 {
        self.dtype.real(self.bits)
    }

    pub(crate) fn integer(self) -> i64 {
        self.dtype.convert(self.bits, DType::I64) as i64
    }
}

/// An ND view that lies within its storage.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    /// The parameter that it was passed as, for messages.
    pub(crate) name: &'static str,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
    pub(crate) storage: Span,
}

/// Views.
impl Tensor {
    pub(crate) fn dims(&self) -> &[usize] {
        &self.layout.dims
    }

    pub(crate) fn rank(&self) -> usize {
        self.dims().len()
    }

    pub(crate) fn count(&self) -> usize {
        self.layout.count()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.dtype.bytes_for(self.count())
    }

    /// Cuts the last axis into `parts`, which become an axis before it.
    pub(crate) fn split_last(&self, parts: usize) -> Self {
        let mut layout = self.layout.clone();
        let last = self.rank() - 1;
        layout.dims[last] /= parts;
        layout.strides.insert(last, layout.dims[last] * layout.strides[last]);
        layout.dims.insert(last, parts);
        self.view(layout)
    }

    fn view(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub(crate) fn broadcast(&self, dims: &[usize]) -> Result<Self> {
        Ok(self.view(self.layout.broadcast(dims)?))
    }

    pub(crate) fn permute(&self, order: &[usize]) -> Self {
        self.view(self.layout.permute(order))
    }

    pub(crate) fn narrow(&self, axis: usize, start: usize, length: usize) -> Self {
        self.view(self.layout.narrow(axis, start, length))
    }

    /// Moves `axes` to the end, so that each line along them is read in one piece.
    pub(crate) fn with_last(&self, axes: &[usize]) -> Self {
        let others = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.permute(&others.chain(axes.iter().copied()).collect::<Vec<_>>())
    }

    /// Gives a scalar one axis, as operators that take an axis do.
    pub(crate) fn at_least_1d(self) -> Self {
        if self.rank() > 0 {
            return self;
        }
        self.view(Layout { offset: self.layout.offset, ..Layout::contiguous(&[1]) })
    }
}

/// Checks.
impl Tensor {
    pub(crate) fn axis(&self, axis: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        require!((-rank..rank).contains(&axis), BAD_ARGUMENT, "{} has no axis {axis}", self.name);
        Ok(axis.rem_euclid(rank) as usize)
    }

    pub(crate) fn expect_dtype(&self, allowed: &[DType]) -> Result {
        let Self { name, dtype, .. } = self;
        require!(allowed.contains(dtype), BAD_ARGUMENT, "{name} is {dtype:?}, not in {allowed:?}");
        Ok(())
    }

    /// For a type that the vendor would reach by promotion or by a cast.
    pub(crate) fn expect_unconverted(&self, expected: DType) -> Result {
        let Self { name, dtype, .. } = self;
        modelled!(*dtype == expected, "mixed types: {name} is {dtype:?}, not {expected:?}");
        Ok(())
    }

    pub(crate) fn expect_dims(&self, expected: &[usize]) -> Result {
        let name = self.name;
        let dims = self.dims();
        require!(dims == expected, BAD_ARGUMENT, "{name} is {dims:?}, not {expected:?}");
        Ok(())
    }

    pub(crate) fn expect_rank(&self, allowed: RangeInclusive<usize>) -> Result {
        let name = self.name;
        let rank = self.rank();
        require!(allowed.contains(&rank), BAD_ARGUMENT, "{name} has rank {rank}, not {allowed:?}");
        Ok(())
    }

    pub(crate) fn expect_like(&self, other: &Self) -> Result {
        self.expect_dtype(&[other.dtype])?;
        self.expect_dims(other.dims())
    }

    pub(crate) fn expect_contiguous(&self) -> Result {
        require!(self.layout.is_contiguous(), BAD_ARGUMENT, "{} is not contiguous", self.name);
        Ok(())
    }

    pub(crate) fn expect_elements(&self) -> Result {
        require!(self.count() > 0, BAD_ARGUMENT, "{} is empty", self.name);
        Ok(())
    }
}

/// Contents, in row-major order.
impl Tensor {
    pub(crate) fn bits(&self) -> Result<Vec<u64>> {
        match self.dtype.bytes() {
            _ if self.dtype == DType::I4 => self.gather_half_bytes(),
            1 => self.gather::<1>(),
            2 => self.gather::<2>(),
            4 => self.gather::<4>(),
            _ => self.gather::<8>(),
        }
    }

    pub(crate) fn reals(&self) -> Result<Vec<f64>> {
        let dtype = self.dtype;
        Ok(self.bits()?.into_iter().map(|bits| dtype.real(bits)).collect())
    }

    pub(crate) fn singles(&self) -> Result<Vec<f32>> {
        let dtype = self.dtype;
        Ok(self.bits()?.iter().map(|&bits| dtype.real(bits) as f32).collect())
    }

    pub(crate) fn integers(&self) -> Result<Vec<i64>> {
        let dtype = self.dtype;
        Ok(self.bits()?.into_iter().map(|bits| dtype.integer(bits)).collect())
    }

    /// Keeps the low bits of each value, which is how integer arithmetic wraps.
    pub(crate) fn write_bits(&self, values: impl IntoIterator<Item = u64>) -> Result {
        // Collected first, so that nothing is computed under the block's lock.
        let values: Vec<_> = values.into_iter().collect();
        assert_eq!(values.len(), self.count(), "a kernel computes each element of its output");
        match self.dtype.bytes() {
            1 => self.scatter::<1>(&values),
            2 => self.scatter::<2>(&values),
            4 => self.scatter::<4>(&values),
            _ => self.scatter::<8>(&values),
        }
    }

    pub(crate) fn write_reals(&self, values: impl IntoIterator<Item = f64>) -> Result {
        let dtype = self.dtype;
        self.write_bits(values.into_iter().map(|value| dtype.encode_real(value)))
    }

    fn gather<const BYTES: usize>(&self) -> Result<Vec<u64>> {
        let mut values = Vec::with_capacity(self.count());
        self.access(|elements: &mut [[u8; BYTES]]| {
            self.layout.for_each(|position| {
                let mut wide = [0; 8];
                wide[..BYTES].copy_from_slice(&elements[position]);
                values.push(u64::from_le_bytes(wide));
            });
        })?;
        Ok(values)
    }

    fn gather_half_bytes(&self) -> Result<Vec<u64>> {
        let mut values = Vec::with_capacity(self.count());
        self.access(|bytes: &mut [[u8; 1]]| {
            let half = |position: usize| bytes[position / 2][0] >> (position % 2 * 4) & 0xF;
            self.layout.for_each(|position| values.push(half(position).into()));
        })?;
        Ok(values)
    }

    fn scatter<const BYTES: usize>(&self, values: &[u64]) -> Result {
        let mut next = 0;
        self.access(|elements: &mut [[u8; BYTES]]| {
            self.layout.for_each(|position| {
                elements[position].copy_from_slice(&values[next].to_le_bytes()[..BYTES]);
                next += 1;
            });
        })
    }

    fn access<const BYTES: usize>(&self, action: impl FnOnce(&mut [[u8; BYTES]])) -> Result {
        if self.count() == 0 {
            return Ok(());
        }
        let accessed = self.storage.access(|bytes| action(bytes.as_chunks_mut().0));
        accessed.map_err(|failure| failure.with_code(VECTOR_EXCEPTION))
    }
}
