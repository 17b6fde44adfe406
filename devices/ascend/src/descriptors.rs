//! Owners of the host-side objects that describe one operator call. Each frees its object once.

use std::ptr::NonNull;

use tensorhal_hal::{Error, ErrorKind, Result};

use crate::library::Cann;
use crate::sys::{
    AclIntArray, AclOpExecutor, AclScalar, AclTensor, AclTensorList, DataType, Status,
    StorageFormat, pointer,
};

pub(crate) type Tensor = Owned<AclTensor>;
pub(crate) type TensorList = Owned<AclTensorList>;
pub(crate) type Scalar = Owned<AclScalar>;
pub(crate) type IntArray = Owned<AclIntArray>;
/// A planned call. It is consumed by its launch, and freed here only if it never gets that far.
pub(crate) type Executor = Owned<AclOpExecutor>;

pub(crate) struct Owned<T: Object> {
    cann: &'static Cann,
    object: NonNull<T>,
}

pub(crate) trait Object {
    /// # Safety
    ///
    /// `object` is live, and is not used again.
    unsafe fn destroy(cann: &Cann, object: *mut Self) -> Status;
}

macro_rules! destructors {
    ($($type:ty => $function:ident,)+) => {$(
        impl Object for $type {
            unsafe fn destroy(cann: &Cann, object: *mut Self) -> Status {
                // SAFETY: The caller vouches for the object.
                unsafe { (cann.descriptors.$function)(object) }
            }
        }
    )+};
}

destructors! {
    AclTensor => aclDestroyTensor,
    AclTensorList => aclDestroyTensorList,
    AclScalar => aclDestroyScalar,
    AclIntArray => aclDestroyIntArray,
    AclOpExecutor => aclDestroyAclOpExecutor,
}

impl<T: Object> Owned<T> {
    /// # Safety
    ///
    /// `object` has just come from `function`. It is null, or nothing else owns it.
    pub(crate) unsafe fn adopt(
        cann: &'static Cann,
        function: &str,
        object: *mut T,
    ) -> Result<Self> {
        let object = NonNull::new(object).ok_or_else(|| {
            let cause = cann.take_message().unwrap_or_else(|| "no message".to_owned());
            Error::new(ErrorKind::DeviceFault, format_args!("{function} returned null: {cause}"))
        })?;
        Ok(Self { cann, object })
    }

    pub(crate) fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub(crate) fn into_raw(self) -> *mut T {
        std::mem::ManuallyDrop::new(self).as_ptr()
    }
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: This is the object's only owner.
        let status = unsafe { T::destroy(self.cann, self.as_ptr()) };
        // A failure leaves nothing to be done, so only its message is cleared.
        _ = self.cann.check("a destructor", status);
    }
}

/// What a tensor descriptor says. Sizes, strides and the offset count elements.
pub(crate) struct TensorLayout<'a> {
    pub(crate) dtype: DataType,
    pub(crate) shape: &'a [i64],
    pub(crate) strides: &'a [i64],
    pub(crate) offset: usize,
    pub(crate) format: StorageFormat,
    pub(crate) storage: &'a [i64],
    /// A multiple of 32.
    pub(crate) address: u64,
}

impl Tensor {
    pub(crate) fn new(cann: &'static Cann, layout: &TensorLayout<'_>) -> Result<Self> {
        let &TensorLayout { dtype, shape, strides, offset, format, storage, address } = layout;
        assert_eq!(shape.len(), strides.len());
        // SAFETY: CANN copies the arrays, whose lengths it is given, and only records the address.
        unsafe {
            let tensor = (cann.descriptors.aclCreateTensor)(
                shape.as_ptr(),
                shape.len() as u64,
                dtype,
                strides.as_ptr(),
                offset as i64,
                format,
                storage.as_ptr(),
                storage.len() as u64,
                pointer(address),
            );
            Self::adopt(cann, "aclCreateTensor", tensor)
        }
    }
}

impl TensorList {
    pub(crate) fn new(cann: &'static Cann, members: Vec<Tensor>) -> Result<Self> {
        let raw: Vec<_> = members.iter().map(|member| member.as_ptr().cast_const()).collect();
        // SAFETY: CANN copies the pointers, whose number it is given.
        let list = unsafe {
            let list = (cann.descriptors.aclCreateTensorList)(raw.as_ptr(), raw.len() as u64);
            Self::adopt(cann, "aclCreateTensorList", list)?
        };
        // Destroying a list destroys its members.
        members.into_iter().for_each(|member| _ = member.into_raw());
        Ok(list)
    }
}

impl Scalar {
    /// The value is in the low bits of `bits`. Every host that CANN runs on is little-endian.
    pub(crate) fn new(cann: &'static Cann, dtype: DataType, mut bits: u64) -> Result<Self> {
        // SAFETY: CANN copies one element, and none is wider than `bits`.
        unsafe {
            let scalar = (cann.descriptors.aclCreateScalar)((&raw mut bits).cast(), dtype);
            Self::adopt(cann, "aclCreateScalar", scalar)
        }
    }
}

impl IntArray {
    pub(crate) fn new(cann: &'static Cann, values: &[i64]) -> Result<Self> {
        // SAFETY: CANN copies the values, whose number it is given.
        unsafe {
            let array = (cann.descriptors.aclCreateIntArray)(values.as_ptr(), values.len() as u64);
            Self::adopt(cann, "aclCreateIntArray", array)
        }
    }
}
