//! How the C arguments of phase 1 become values.

use std::ffi::{CStr, c_char};
use std::ops::Deref;

use super::nz::NzMatrix;
use crate::descriptors::{DESCRIPTORS, Descriptor, TensorDescriptor};
use crate::executor::Operands;
use crate::failure::{BAD_ARGUMENT, Failure, NULL_ARGUMENT, Result, modelled, require, uphold};
use crate::handles::Handle;
use crate::runtime::memory::Span;
use crate::tensor::{DType, Layout, Scalar, Tensor};

const NCHW: i32 = 0;
const ND: i32 = 2;
const FRACTAL_NZ: i32 = 29;

pub(super) trait Argument: Sized {
    /// The parameter's type in C.
    type Raw;

    fn receive(raw: Self::Raw, name: &'static str, operands: &mut Operands) -> Result<Self>;
}

macro_rules! passed_by_value {
    ($($type:ty),+) => {$(
        impl Argument for $type {
            type Raw = Self;

            fn receive(raw: Self, _: &'static str, _: &mut Operands) -> Result<Self> {
                Ok(raw)
            }
        }
    )+};
}

passed_by_value!(bool, i8, i32, i64, f64);

impl Argument for DType {
    type Raw = i32;

    fn receive(code: i32, _: &'static str, _: &mut Operands) -> Result<Self> {
        Self::from_code(code)
    }
}

/// Null or a NUL-terminated string. Only a C caller can make one.
#[repr(transparent)]
pub(super) struct RawString(*const c_char);

impl Argument for String {
    type Raw = RawString;

    fn receive(RawString(text): RawString, name: &'static str, _: &mut Operands) -> Result<Self> {
        require!(!text.is_null(), NULL_ARGUMENT, "{name} is null");
        // SAFETY: a `RawString` that is not null is NUL-terminated.
        Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
    }
}

impl<T: Argument<Raw = Handle>> Argument for Option<T> {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        (handle != Handle::NULL).then(|| T::receive(handle, name, operands)).transpose()
    }
}

fn look_up(handle: Handle, name: &str, operands: &mut Operands) -> Result<Option<Descriptor>> {
    require!(handle != Handle::NULL, NULL_ARGUMENT, "{name} is null");
    operands.descriptors.push(handle);
    Ok(DESCRIPTORS.all().get(&handle).cloned())
}

fn not_a(kind: &str, name: &str) -> Failure {
    Failure::violation(BAD_ARGUMENT, format!("{name} is not a live {kind} descriptor"))
}

impl Argument for Scalar {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        match look_up(handle, name, operands)? {
            Some(Descriptor::Scalar(scalar)) => Ok(scalar),
            _ => Err(not_a("scalar", name)),
        }
    }
}

impl Argument for Vec<i64> {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        match look_up(handle, name, operands)? {
            Some(Descriptor::IntArray(values)) => Ok(values),
            _ => Err(not_a("array", name)),
        }
    }
}

/// Finds a tensor descriptor of any format, and its storage.
fn look_up_tensor(
    handle: Handle,
    name: &str,
    operands: &mut Operands,
) -> Result<(TensorDescriptor, Span)> {
    let Some(Descriptor::Tensor(tensor)) = look_up(handle, name, operands)? else {
        return Err(not_a("tensor", name));
    };
    let stored = tensor.storage_dims.iter().copied().fold(1, usize::saturating_mul);
    let storage = Span { address: tensor.address, length: tensor.dtype.bytes_for(stored) };
    if tensor.view.count() > 0 {
        operands.note(&tensor, storage, tensor.format != FRACTAL_NZ);
    }
    Ok((tensor, storage))
}

fn look_up_nd(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Tensor> {
    let (descriptor @ TensorDescriptor { format, .. }, storage) =
        look_up_tensor(handle, name, operands)?;
    require!(format != FRACTAL_NZ, BAD_ARGUMENT, "{name} is NZ, not ND");
    modelled!(format == ND, "format {format}");
    strided(descriptor, storage, name)
}

fn strided(descriptor: TensorDescriptor, storage: Span, name: &'static str) -> Result<Tensor> {
    let TensorDescriptor { dtype, view, .. } = descriptor;
    let reached = view.extent();
    let stored = storage.length * 8 / dtype.width_in_bits();
    uphold!(reached <= stored, BAD_ARGUMENT, "{name} spans {reached} elements of {stored}");
    let tensor = Tensor { name, dtype, layout: view, storage };
    tensor.expect_rank(0..=8)?;
    Ok(tensor)
}

impl Argument for Tensor {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        let tensor = look_up_nd(handle, name, operands)?;
        let is_narrow = matches!(tensor.dtype, DType::U8 | DType::I8 | DType::I4);
        modelled!(!is_narrow, "{name} of type {:?}", tensor.dtype);
        Ok(tensor)
    }
}

impl Argument for Vec<Tensor> {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        let Some(Descriptor::TensorList(members)) = look_up(handle, name, operands)? else {
            return Err(not_a("tensor list", name));
        };
        members.into_iter().map(|member| Tensor::receive(member, name, operands)).collect()
    }
}

/// An optional descriptor of which only the presence matters.
pub(super) struct Given(bool);

impl Given {
    pub(super) fn any(arguments: impl IntoIterator<Item = Self>) -> bool {
        arguments.into_iter().any(|Self(is_given)| is_given)
    }
}

impl Argument for Given {
    type Raw = Handle;

    fn receive(handle: Handle, _: &'static str, _: &mut Operands) -> Result<Self> {
        Ok(Self(handle != Handle::NULL))
    }
}

/// A tensor that is read bit by bit, and the only kind that may be `U8`.
pub(super) struct PackedBits(pub(super) Tensor);

impl Argument for PackedBits {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        look_up_nd(handle, name, operands).map(Self)
    }
}

/// Quantised values, the only kind of tensor that may be `I8` or `I4`.
pub(super) struct Quantized(pub(super) Tensor);

impl Argument for Quantized {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        let tensor = look_up_nd(handle, name, operands)?;
        modelled!(tensor.dtype != DType::I32, "four-bit values in words of 32");
        tensor.expect_dtype(&[DType::I8, DType::I4])?;
        // No page says what unit it has.
        modelled!(tensor.dtype == DType::I8 || tensor.layout.offset == 0, "an offset into I4");
        Ok(Self(tensor))
    }
}

/// A tensor that the operator writes.
pub(super) struct Output(pub(super) Tensor);

impl Deref for Output {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl Output {
    fn new(tensor: Tensor) -> Result<Self> {
        let name = tensor.name;
        uphold!(!tensor.layout.repeats(), BAD_ARGUMENT, "{name} is written through a zero stride");
        Ok(Self(tensor))
    }
}

impl Argument for Output {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        Self::new(Tensor::receive(handle, name, operands)?)
    }
}

/// A tensor that is laid out as an ND one, but must be labelled NCHW.
pub(super) struct Nchw<T>(pub(super) T);

impl Argument for Nchw<Tensor> {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        let (descriptor @ TensorDescriptor { format, .. }, storage) =
            look_up_tensor(handle, name, operands)?;
        let tensor = strided(descriptor, storage, name)?;
        tensor.expect_rank(3..=5)?;
        modelled!(tensor.rank() == 4, "a convolution over one axis or three");
        require!(format == NCHW, BAD_ARGUMENT, "{name} has format {format}, not NCHW");
        Ok(Self(tensor))
    }
}

impl Argument for Nchw<Output> {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        Output::new(Nchw::<Tensor>::receive(handle, name, operands)?.0).map(Self)
    }
}

impl Argument for NzMatrix {
    type Raw = Handle;

    fn receive(handle: Handle, name: &'static str, operands: &mut Operands) -> Result<Self> {
        let (TensorDescriptor { dtype, view, format, storage_dims, .. }, storage) =
            look_up_tensor(handle, name, operands)?;
        require!(format == FRACTAL_NZ, BAD_ARGUMENT, "{name} has format {format}, not NZ");
        let tiles = Tensor { name, dtype, layout: Layout::contiguous(&storage_dims), storage };
        Self::new(handle, &view, tiles)
    }
}
