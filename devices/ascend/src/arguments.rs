//! What operators take, and how each kind becomes its C argument during a launch.

use std::any::Any;
use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use tensorhal_hal::{NzLayout, Region, Result, bf16, f16};

use crate::descriptors::{self, Object, Owned, TensorLayout};
use crate::library::Cann;
use crate::sys::{AclIntArray, AclScalar, AclTensor, AclTensorList, DataType, StorageFormat};
use crate::view::{AscendView, Buffer};

/// The memory of a launch, and the descriptors of one of its steps.
pub(crate) struct Frame<'a> {
    pub(crate) cann: &'static Cann,
    inputs: &'a [Option<Region>],
    outputs: &'a [Region],
    temporaries: &'a [Region],
    descriptors: Vec<Box<dyn Any>>,
    /// The key lengths of this launch, which the [`Lengths`] placeholder passes.
    pub(crate) lengths: Vec<i64>,
    /// Whether one of the descriptors is of an output.
    pub(crate) reaches_output: bool,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(
        cann: &'static Cann,
        inputs: &'a [Option<Region>],
        outputs: &'a [Region],
        temporaries: &'a [Region],
    ) -> Self {
        let descriptors = Vec::new();
        let lengths = Vec::new();
        Self { cann, inputs, outputs, temporaries, descriptors, lengths, reaches_output: false }
    }

    fn region(&mut self, buffer: Buffer) -> Region {
        let region = match buffer {
            Buffer::Input(slot) => self.inputs[slot].expect("a launch has its descriptor's inputs"),
            Buffer::Output(slot) => self.outputs[slot],
            Buffer::Temporary(number) => self.temporaries[number],
        };
        self.reaches_output |= self.outputs.contains(&region);
        region
    }

    fn keep<T: Object + 'static>(&mut self, descriptor: Owned<T>) -> *mut T {
        let raw = descriptor.as_ptr();
        self.descriptors.push(Box::new(descriptor));
        raw
    }
}

pub(crate) trait Argument {
    type Raw;

    /// The result is valid for as long as `frame` lives.
    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw>;
}

macro_rules! passed_by_value {
    ($($type:ty)+) => {$(
        impl Argument for $type {
            type Raw = Self;

            fn pass(&self, _: &mut Frame<'_>) -> Result<Self> {
                Ok(*self)
            }
        }
    )+};
}

passed_by_value! { bool i8 i32 i64 f64 DataType }

impl Argument for &'static CStr {
    type Raw = *const c_char;

    fn pass(&self, _: &mut Frame<'_>) -> Result<Self::Raw> {
        Ok(self.as_ptr())
    }
}

impl<T, A: Argument<Raw = *mut T>> Argument for Option<A> {
    type Raw = *mut T;

    fn pass(&self, frame: &mut Frame<'_>) -> Result<*mut T> {
        self.as_ref().map_or(Ok(null_mut()), |argument| argument.pass(frame))
    }
}

fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

impl AscendView {
    /// CANN wants an aligned address, so a view is described within its whole block, as torch_npu
    /// does.
    fn describe(
        &self,
        format: StorageFormat,
        frame: &mut Frame<'_>,
    ) -> Result<descriptors::Tensor> {
        let region = frame.region(self.buffer);
        let width = self.dtype.bytes();
        let layout = TensorLayout {
            dtype: self.dtype,
            shape: &signed(&self.shape),
            strides: &signed(&self.strides),
            offset: region.offset_bytes() / width + self.offset,
            format,
            storage: &signed(&[region.memory().bytes() / width]),
            address: region.memory().address(),
        };
        descriptors::Tensor::new(frame.cann, &layout)
    }

    fn pass_as(&self, format: StorageFormat, frame: &mut Frame<'_>) -> Result<*mut AclTensor> {
        self.describe(format, frame).map(|tensor| frame.keep(tensor))
    }
}

impl Argument for AscendView {
    type Raw = *mut AclTensor;

    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw> {
        self.pass_as(StorageFormat::ND, frame)
    }
}

pub(crate) struct ViewList(pub(crate) Vec<AscendView>);

impl Argument for ViewList {
    type Raw = *mut AclTensorList;

    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw> {
        let members = self.0.iter().map(|view| view.describe(StorageFormat::ND, frame));
        let members = members.collect::<Result<_>>()?;
        Ok(frame.keep(descriptors::TensorList::new(frame.cann, members)?))
    }
}

/// A view of rank 4 tagged as NCHW, which a convolution requires. Its memory is that of ND.
pub(crate) struct Nchw(pub(crate) AscendView);

impl Argument for Nchw {
    type Raw = *mut AclTensor;

    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw> {
        self.0.pass_as(StorageFormat::NCHW, frame)
    }
}

/// An NZ matrix as the right side of a product. It starts on a multiple of 32 bytes.
#[derive(Clone, Copy)]
pub(crate) struct NzWeight {
    /// `[K, N]`, with the strides that it would have if it were ND.
    pub(crate) view: AscendView,
    pub(crate) layout: NzLayout,
}

impl Argument for NzWeight {
    type Raw = *mut AclTensor;

    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw> {
        let Self { view, layout } = self;
        let rows = NzLayout::FRACTAL_ROWS;
        let storage = [layout.strips(), layout.padded_rows() / rows, rows, layout.strip_width()];
        let layout = TensorLayout {
            dtype: view.dtype,
            shape: &signed(&view.shape),
            strides: &signed(&view.strides),
            offset: 0,
            format: StorageFormat::NZ,
            storage: &signed(&storage),
            address: frame.region(view.buffer).address(),
        };
        Ok(frame.keep(descriptors::Tensor::new(frame.cann, &layout)?))
    }
}

/// A matrix of 8-bit or 4-bit quantised values, which other operators move as 32-bit words.
#[derive(Clone, Copy)]
pub(crate) struct Quants {
    /// Contiguous, from a multiple of [`ALIGNMENT`](Self::ALIGNMENT) bytes.
    pub(crate) words: AscendView,
    pub(crate) dtype: DataType,
    pub(crate) is_transposed: bool,
}

impl Quants {
    pub(crate) const ALIGNMENT: usize = 32;
}

impl Argument for Quants {
    type Raw = *mut AclTensor;

    /// CANN does not say what an offset into four-bit values counts, so the offset is added to the
    /// address instead.
    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw> {
        let Self { words, dtype, is_transposed } = *self;
        let shape = words.shape.with(1, words.shape[1] * words.dtype.bits() / dtype.bits());
        let stored = AscendView::new(words.buffer, dtype, &shape);
        let view = if is_transposed { stored.transposed(0, 1) } else { stored };
        let skipped_bytes = words.offset * words.dtype.bytes();
        let layout = TensorLayout {
            dtype,
            shape: &signed(&view.shape),
            strides: &signed(&view.strides),
            offset: 0,
            format: StorageFormat::ND,
            storage: &signed(&shape),
            address: frame.region(words.buffer).address() + skipped_bytes as u64,
        };
        Ok(frame.keep(descriptors::Tensor::new(frame.cann, &layout)?))
    }
}

/// Axes or sizes.
pub(crate) struct Integers(pub(crate) Vec<usize>);

impl Argument for Integers {
    type Raw = *mut AclIntArray;

    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw> {
        Ok(frame.keep(descriptors::IntArray::new(frame.cann, &signed(&self.0))?))
    }
}

/// A number, rounded here so that no result depends on how CANN converts scalars.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Scalar {
    dtype: DataType,
    bits: u64,
}

impl Scalar {
    /// An integer saturates, so an infinity gives the end of its range.
    pub(crate) fn new(dtype: DataType, value: f64) -> Self {
        let bits = match dtype {
            DataType::F32 => (value as f32).to_bits().into(),
            DataType::F16 => f16::from_f32(value as f32).to_bits().into(),
            DataType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
            DataType::I32 => (value as i32).cast_unsigned().into(),
            DataType::I64 => (value as i64).cast_unsigned(),
            DataType::BOOL => (value != 0.0).into(),
            _ => value.to_bits(),
        };
        Self { dtype, bits }
    }

    /// Its bytes as an element of a tensor.
    pub(crate) fn bytes(self) -> impl Iterator<Item = u8> + Clone {
        self.bits.to_le_bytes().into_iter().take(self.dtype.bytes())
    }

    /// The factor that leaves a term of any type as it is.
    pub(crate) fn one() -> Self {
        Self::new(DataType::I64, 1.0)
    }
}

impl Argument for Scalar {
    type Raw = *mut AclScalar;

    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw> {
        Ok(frame.keep(descriptors::Scalar::new(frame.cann, self.dtype, self.bits)?))
    }
}

/// A placeholder for the key lengths, which are known only at the launch.
pub(crate) struct Lengths;

impl Argument for Lengths {
    type Raw = *mut AclIntArray;

    fn pass(&self, frame: &mut Frame<'_>) -> Result<Self::Raw> {
        Ok(frame.keep(descriptors::IntArray::new(frame.cann, &frame.lengths)?))
    }
}
