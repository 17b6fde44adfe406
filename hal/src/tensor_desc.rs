//! The type, shape and layout of an operand.
//!
//! Constructors check that the element count and the span in bytes fit in an `isize`, so the offset
//! of an element cannot overflow. The stride of an axis of size 1 is never used, and is not
//! checked.

use arrayvec::ArrayVec;

use crate::{ALIGNMENT, DType, Error, ErrorKind, Format, NzLayout, Packing, Quantization, Result};

/// The most axes that a tensor can have, which is CANN's limit.
pub const MAX_RANK: usize = 8;

type Dims = ArrayVec<usize, MAX_RANK>;

/// A tensor without its address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorDesc {
    dtype: DType,
    shape: Dims,
    layout: Layout,
    span_bytes: usize,
    alignment: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Layout {
    Strided(Dims),
    Nz,
    Quantized(Quantization),
    Packed(Packing, Option<Quantization>),
}

impl TensorDesc {
    /// A row-major ND tensor.
    pub fn contiguous(dtype: DType, shape: &[usize]) -> Result<Self> {
        let shape = checked_shape(dtype, shape)?;
        let mut strides = shape.clone();
        let mut stride = 1;
        for (slot, &size) in strides.iter_mut().zip(&shape).rev() {
            *slot = stride;
            stride *= size.max(1);
        }
        let span_bytes = dtype.bytes_for(shape.iter().product());
        Ok(Self::new(dtype, shape, Layout::Strided(strides), span_bytes))
    }

    /// An ND tensor with `strides` in elements. A stride of 0 repeats elements.
    pub fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
        let shape = checked_shape(dtype, shape)?;
        if strides.len() != shape.len() {
            let kind = ErrorKind::InvalidLayout;
            return Err(Error::mismatch(kind, "stride count", shape.len(), strides.len()));
        }
        let span = if shape.contains(&0) {
            Some(0)
        } else {
            let mut axes = shape.iter().zip(strides);
            axes.try_fold(1usize, |span, (size, &stride)| {
                span.checked_add((size - 1).checked_mul(stride)?)
            })
        };
        let span_bytes = checked_bytes(dtype, span, &shape)?;
        let strides = strides.iter().copied().collect();
        Ok(Self::new(dtype, shape, Layout::Strided(strides), span_bytes))
    }

    /// A FRACTAL_NZ tensor. Ranks below 2 are refused, as CANN's own tools disagree on them.
    pub fn nz(dtype: DType, shape: &[usize]) -> Result<Self> {
        let shape = checked_shape(dtype, shape)?;
        let [ref leading @ .., rows, columns] = shape[..] else {
            let kind = ErrorKind::InvalidShape;
            let actual = format!("shape {shape:?}");
            return Err(Error::mismatch(kind, "an NZ tensor", "rank 2 or more", actual));
        };
        let span = NzLayout::new(dtype, rows, columns)
            .and_then(|layout| layout.matrix_elements().checked_mul(leading.iter().product()));
        let span_bytes = checked_bytes(dtype, span, &shape)?;
        Ok(Self::new(dtype, shape, Layout::Nz, span_bytes))
    }

    /// A weight in a device's private layout.
    pub fn packed(dtype: DType, shape: &[usize], packing: Packing) -> Result<Self> {
        let shape = checked_shape(dtype, shape)?;
        if isize::try_from(packing.bytes()).is_err() {
            return Err(too_large(dtype, &shape));
        }
        Ok(Self::new(dtype, shape, Layout::Packed(packing, None), packing.bytes()))
    }

    /// A weight `[N, K]` in blocks that decode to the float type `dtype`. They must fill its rows.
    pub fn quantized(dtype: DType, shape: &[usize], scheme: Quantization) -> Result<Self> {
        let shape = checked_shape(dtype, shape)?;
        let subject = format_args!("a {scheme} weight");
        if !dtype.is_float() {
            return Err(Error::mismatch(ErrorKind::InvalidDType, subject, "a float type", dtype));
        }
        let block = scheme.block_elements();
        if !matches!(shape[..], [_, depth] if depth.is_multiple_of(block)) {
            let expected = format!("shape [N, K] with K a multiple of {block}");
            let actual = format_args!("{shape:?}");
            return Err(Error::mismatch(ErrorKind::InvalidShape, subject, expected, actual));
        }
        let span_bytes = scheme.bytes_for(shape.iter().product());
        Ok(Self::new(dtype, shape, Layout::Quantized(scheme), span_bytes))
    }

    /// The same weight, with any quantisation that it has, in a device's private layout.
    pub fn with_packing(&self, packing: Packing) -> Result<Self> {
        let packed = Self::packed(self.dtype, &self.shape, packing)?;
        Ok(Self { layout: Layout::Packed(packing, self.quantization()), ..packed })
    }

    fn new(dtype: DType, shape: Dims, layout: Layout, span_bytes: usize) -> Self {
        Self { dtype, shape, layout, span_bytes, alignment: ALIGNMENT }
    }

    /// The same tensor, starting `offset_bytes` into its block.
    #[must_use]
    pub fn at_offset(self, offset_bytes: usize) -> Self {
        Self { alignment: 1 << (offset_bytes | ALIGNMENT).trailing_zeros(), ..self }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The logical size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of logical elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The memory format.
    pub fn format(&self) -> Format {
        match self.layout {
            Layout::Strided(_) => Format::Nd,
            Layout::Nz => Format::Nz,
            Layout::Quantized(_) => Format::Quantized,
            Layout::Packed(..) => Format::Packed,
        }
    }

    /// The scheme of its blocks, if the format is quantised or it was packed from that.
    pub fn quantization(&self) -> Option<Quantization> {
        match self.layout {
            Layout::Quantized(scheme) => Some(scheme),
            Layout::Packed(_, scheme) => scheme,
            _ => None,
        }
    }

    /// The stride of each axis in elements, if the format is ND.
    pub fn strides(&self) -> Option<&[usize]> {
        match &self.layout {
            Layout::Strided(strides) => Some(strides),
            _ => None,
        }
    }

    /// The storage of each matrix, if the format is NZ.
    pub fn nz_layout(&self) -> Option<NzLayout> {
        match (&self.layout, &self.shape[..]) {
            (Layout::Nz, &[.., rows, columns]) => NzLayout::new(self.dtype, rows, columns),
            _ => None,
        }
    }

    /// The device's layout, if the format is packed.
    pub fn packing(&self) -> Option<Packing> {
        match self.layout {
            Layout::Packed(packing, _) => Some(packing),
            _ => None,
        }
    }

    /// Whether this is ND and row-major, without gaps or repeats.
    pub fn is_contiguous(&self) -> bool {
        let Some(strides) = self.strides() else { return false };
        let mut expected = 1;
        self.span_bytes == 0
            || self.shape.iter().zip(strides).rev().all(|(&size, &stride)| {
                let follows = size == 1 || stride == expected;
                expected *= size;
                follows
            })
    }

    /// The bytes from the first element to the end of the last, gaps and padding included.
    pub fn span_bytes(&self) -> usize {
        self.span_bytes
    }

    /// A power of two, at most [`ALIGNMENT`], that divides the first element's address.
    pub fn alignment(&self) -> usize {
        self.alignment
    }
}

fn checked_shape(dtype: DType, shape: &[usize]) -> Result<Dims> {
    let dims = Dims::try_from(shape).map_err(|_| {
        let expected = format!("at most {MAX_RANK} axes");
        Error::mismatch(ErrorKind::InvalidShape, "shape", expected, format_args!("{shape:?}"))
    })?;
    // Zeros are skipped so that the strides of an empty tensor cannot overflow either.
    let elements = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    checked_bytes(dtype, elements, shape)?;
    Ok(dims)
}

fn checked_bytes(dtype: DType, elements: Option<usize>, shape: &[usize]) -> Result<usize> {
    let bytes = elements.map(|elements| dtype.bytes_for(elements));
    bytes.filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(|| too_large(dtype, shape))
}

fn too_large(dtype: DType, shape: &[usize]) -> Error {
    let expected = "a size that can be addressed";
    let actual = format!("{dtype} {shape:?}");
    Error::mismatch(ErrorKind::OutOfMemory, "tensor too large for memory", expected, actual)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nz_strips_are_32_bytes_wide_and_padded_to_16_rows() {
        let half = TensorDesc::nz(DType::F16, &[20, 18]).unwrap();
        assert_eq!(half.span_bytes(), 1024 * 2);
        let single = TensorDesc::nz(DType::F32, &[2, 3, 10]).unwrap();
        assert_eq!(single.span_bytes(), 512 * 4);
        assert_eq!(single.nz_layout().unwrap().strip_width(), 8);
    }

    #[test]
    fn sizes_that_overflow_are_errors() {
        let huge = 1 << 40;
        for result in [
            TensorDesc::contiguous(DType::F32, &[huge, huge]),
            TensorDesc::contiguous(DType::F32, &[0, huge, huge]),
            TensorDesc::strided(DType::F32, &[huge], &[huge]),
            TensorDesc::nz(DType::F32, &[1 << 58, 1, 1]),
            TensorDesc::packed(DType::F32, &[1, 1], Packing::new(0, usize::MAX)),
        ] {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);
        }
    }

    #[test]
    fn axes_of_size_one_do_not_break_contiguity() {
        let desc = |strides| TensorDesc::strided(DType::F32, &[2, 1, 3], strides).unwrap();
        assert!(desc(&[3, 99, 1]).is_contiguous());
        assert!(!desc(&[4, 3, 1]).is_contiguous());
    }

    #[test]
    fn alignment_follows_the_offset() {
        let desc = TensorDesc::contiguous(DType::F16, &[4]).unwrap();
        let alignments = [0, 2, 48, 4096].map(|bytes| desc.clone().at_offset(bytes).alignment());
        assert_eq!(alignments, [64, 2, 16, 64]);
    }
}
