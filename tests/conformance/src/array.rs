//! Tensors held on the host.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tensorhal::hal::Driver;
use tensorhal::{Context, CpuDriver, DType, Quantization, Tensor, bf16, f16};

use crate::block_format::BlockFormat;
use crate::{Error, Result};

/// Fails unless the system can really supply `bytes`, which the CPU device knows. A `Vec` that is
/// too large aborts the process, or gets it killed.
pub(crate) fn check_host_room(bytes: usize) -> Result<()> {
    const UNCHECKED_BYTES: usize = 16 << 20;
    if bytes > UNCHECKED_BYTES {
        CpuDriver::new().open(0)?.alloc(bytes)?;
    }
    Ok(())
}

/// Where each element lies, in row-major order and in the unit of `strides`.
pub(crate) fn strided_offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    if shape.contains(&0) {
        return Vec::new();
    }
    shape.iter().zip(strides).fold(vec![0], |starts, (&size, &stride)| {
        let mut offsets = Vec::with_capacity(starts.len() * size);
        for start in starts {
            offsets.extend((0..size).map(|at| start + at * stride));
        }
        offsets
    })
}

fn encode<T, const BYTES: usize>(
    values: impl Iterator<Item = T>,
    bytes_of: impl Fn(T) -> [u8; BYTES],
) -> Vec<u8> {
    values.map(bytes_of).collect::<Vec<_>>().into_flattened()
}

/// Row-major, little-endian elements with their type and shape. Clones share their bytes.
///
/// A quantised weight stays in its blocks, and its values are those of the kit's own decoder.
///
/// ```
/// use tensorhal::DType;
/// use tensorhal_conformance::Array;
///
/// let cpu = tensorhal::open("cpu")?;
/// let x = Array::from_values(DType::F16, &[3], [1.0, 4.0, 9.0])?.upload(&cpu)?;
/// let y = Array::download(&cpu.sqrt(&x)?)?;
/// assert!(y.values().eq([1.0, 2.0, 3.0]));
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    blocks: Option<BlockFormat>,
    /// Often a whole file, shared by all its tensors.
    buffer: Arc<Vec<u8>>,
    range: Range<usize>,
}

impl Array {
    /// `range` must hold exactly the elements of `shape`.
    pub(crate) fn within(
        dtype: DType,
        shape: Vec<usize>,
        buffer: Arc<Vec<u8>>,
        range: Range<usize>,
    ) -> Self {
        Self { dtype, shape, blocks: None, buffer, range }
    }

    /// `bytes` must hold exactly the elements of `shape`.
    pub(crate) fn owning(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Self {
        let range = 0..bytes.len();
        Self::within(dtype, shape.to_vec(), Arc::new(bytes), range)
    }

    /// `bytes` must hold exactly the blocks of a weight of `shape`.
    pub(crate) fn of_blocks(
        dtype: DType,
        shape: &[usize],
        blocks: BlockFormat,
        bytes: Vec<u8>,
    ) -> Self {
        Self { blocks: Some(blocks), ..Self::owning(dtype, shape, bytes) }
    }

    /// `values`, one for each element of `shape`, converted to `dtype`.
    ///
    /// Floats are rounded by way of `f32`, and integers towards zero.
    pub fn from_values(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Self> {
        let elements = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        let mut values = values.into_iter();
        let own = values.by_ref().take(elements);
        let bytes = match dtype {
            DType::F32 => encode(own, |value| (value as f32).to_le_bytes()),
            DType::F16 => encode(own, |value| f16::from_f32_const(value as f32).to_le_bytes()),
            DType::BF16 => encode(own, |value| bf16::from_f32_const(value as f32).to_le_bytes()),
            DType::I32 => encode(own, |value| (value as i32).to_le_bytes()),
            DType::I64 => encode(own, |value| (value as i64).to_le_bytes()),
            DType::Bool => encode(own, |value| [u8::from(value != 0.0)]),
            _ => return Err(Error::Invalid(format!("an array cannot hold {dtype}"))),
        };
        let count = bytes.len() / dtype.bytes_for(1);
        let got = if count < elements {
            count.to_string()
        } else if values.next().is_some() {
            format!("more than {count}")
        } else {
            return Ok(Self::owning(dtype, shape, bytes));
        };
        Err(Error::Invalid(format!("expected values for shape {shape:?}, got {got}")))
    }

    /// Waits for a tensor and copies it to the host.
    pub fn download(tensor: &Tensor) -> Result<Self> {
        let dtype = tensor.dtype();
        let shape = tensor.shape();
        Ok(match tensor.quantization().map(BlockFormat::of).transpose()? {
            Some(blocks) => Self::of_blocks(dtype, shape, blocks, tensor.to_quantized_bytes()?),
            None => Self::owning(dtype, shape, tensor.to_bytes()?),
        })
    }

    /// Copies the array to a device, as contiguous ND or as its blocks.
    pub fn upload(&self, context: &Context) -> Result<Tensor> {
        let dtype = self.dtype;
        let shape = self.shape();
        let bytes = self.bytes();
        Ok(match self.quantization() {
            Some(scheme) => context.quantized_from_bytes(shape, dtype, scheme, bytes)?,
            None => context.tensor_from_bytes(shape, dtype, bytes)?,
        })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The scheme of its blocks, if it is a quantised weight.
    pub fn quantization(&self) -> Option<Quantization> {
        self.blocks.map(|blocks| blocks.scheme)
    }

    /// Its type, shape and any scheme, in words.
    pub(crate) fn summary(&self) -> String {
        let scheme = self.quantization().map(|it| format!(" in {it}")).unwrap_or_default();
        format!("{} {:?}{scheme}", self.dtype, self.shape)
    }

    /// The stored elements, or blocks.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    /// The elements in row-major order. Bools are 0 and 1, and integers beyond 2⁵³ are rounded.
    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> + Clone {
        let count = match self.blocks {
            Some(blocks) => self.range.len() / blocks.bytes * blocks.elements,
            None => self.range.len() / self.dtype.bytes_for(1),
        };
        (0..count).map(|index| self.value(index))
    }

    /// As [`values`](Self::values), but many times faster, since the type is looked at once.
    pub(crate) fn to_vec(&self) -> Vec<f64> {
        if self.blocks.is_some() {
            return self.values().collect();
        }
        match self.dtype {
            DType::F32 => self.decode(|bytes| f32::from_le_bytes(bytes).into()),
            DType::F16 => self.decode(|bytes| f16::from_le_bytes(bytes).to_f32_const().into()),
            DType::BF16 => self.decode(|bytes| bf16::from_le_bytes(bytes).to_f32_const().into()),
            _ => self.values().collect(),
        }
    }

    fn decode<const BYTES: usize>(&self, value: impl Fn([u8; BYTES]) -> f64) -> Vec<f64> {
        self.bytes().as_chunks().0.iter().copied().map(value).collect()
    }

    pub(crate) fn value(&self, index: usize) -> f64 {
        if let Some(value) = self.blocks.map(|blocks| blocks.decode(self.bytes(), index)) {
            return f64::from(match self.dtype {
                DType::F16 => f16::from_f32_const(value).to_f32_const(),
                DType::BF16 => bf16::from_f32_const(value).to_f32_const(),
                _ => value,
            });
        }
        match self.dtype {
            DType::F32 => f32::from_le_bytes(self.element(index)).into(),
            DType::F16 => f16::from_le_bytes(self.element(index)).into(),
            DType::BF16 => bf16::from_le_bytes(self.element(index)).into(),
            DType::I32 => i32::from_le_bytes(self.element(index)).into(),
            DType::I64 => i64::from_le_bytes(self.element(index)) as f64,
            _ => u8::from_le_bytes(self.element(index)).into(),
        }
    }

    /// An `i64` element, which [`value`](Self::value) may round.
    pub(crate) fn wide_integer(&self, index: usize) -> Option<i64> {
        (self.dtype == DType::I64).then(|| i64::from_le_bytes(self.element(index)))
    }

    fn element<const BYTES: usize>(&self, index: usize) -> [u8; BYTES] {
        self.bytes().as_chunks().0[index]
    }
}

/// Equal in type, shape, scheme and every bit.
impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.quantization()) == (other.dtype, other.quantization())
            && self.shape == other.shape
            && self.bytes() == other.bytes()
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start: Vec<_> = self.values().take(8).collect();
        write!(f, "{} starting {start:?}", self.summary())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_few_or_too_many_values_are_refused_even_if_they_never_end() {
        let refusal = |count| {
            let values = std::iter::repeat_n(1.0, count);
            Array::from_values(DType::F32, &[2, 3], values).unwrap_err().to_string()
        };
        assert_eq!(refusal(5), "expected values for shape [2, 3], got 5");
        assert_eq!(refusal(usize::MAX), "expected values for shape [2, 3], got more than 6");
    }
}
