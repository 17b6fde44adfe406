//! Tensors as DLPack's records, and back.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::slice;

use dlpack_ffi::*;
use tensorhal_hal::{DType, Error, ErrorKind, MAX_RANK, Platform, Result, TensorDesc};

use super::Access;
use crate::{Context, Tensor, check};

const READ_ONLY: u64 = DLPACK_FLAG_BITMASK_READ_ONLY as u64;

/// Which of DLPack's two records a pointer leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dlpack {
    /// A `DLManagedTensorVersioned`, which Python holds in a capsule named `dltensor_versioned`.
    Versioned,
    /// A `DLManagedTensor`, in a capsule named `dltensor`. It cannot say that it is read-only.
    Legacy,
}

impl Context {
    /// The tensor that a DLPack `record` describes, on the memory that it has.
    ///
    /// On success the tensor owns the record, and calls its deleter when
    /// [`import_memory`](Self::import_memory) would drop its owner. On an error the caller still
    /// owns it. Negative strides, and types and devices other than this context's, are errors.
    ///
    /// See the example of [`export_dlpack`](Self::export_dlpack).
    ///
    /// # Safety
    ///
    /// `record` is a live record of this `kind`, which the caller owns, and whose deleter may be
    /// called on any thread. Its producer has finished, or has made this context's
    /// [`stream`](Self::stream) wait. Its memory is as `import_memory` requires.
    pub unsafe fn import_dlpack(&self, record: NonNull<c_void>, kind: Dlpack) -> Result<Tensor> {
        self.operation("import_dlpack", || {
            // SAFETY: The caller vouches for the record, and for the memory that it describes.
            unsafe {
                let (tensor, access) = open(record, kind)?;
                self.check_dlpack_device(tensor.device)?;
                let address = tensor.data.wrapping_byte_add(tensor.byte_offset as usize);
                self.import(address, &describe(tensor)?, access, || ImportedRecord { record, kind })
            }
        })
    }

    /// A new DLPack record of `tensor`, which must be ND, on the memory that it has.
    ///
    /// The record keeps the memory alive until its deleter is called, on any thread. On CUDA,
    /// `stream` is the consumer's, and is made to wait for the work queued so far: 1 is the legacy
    /// default stream and 2 the thread's own, and with `u64::MAX`, which is DLPack's -1, nothing
    /// waits. With `None` this call waits.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// use tensorhal::foreign::Dlpack;
    ///
    /// let x = cpu.tensor(&[2], &[1, 2])?;
    /// // SAFETY: The record is new, and only this device uses its memory.
    /// let shared = unsafe {
    ///     let record = cpu.export_dlpack(&x, Dlpack::Versioned, None)?;
    ///     cpu.import_dlpack(record, Dlpack::Versioned)?
    /// };
    /// cpu.write(&x, &[3, 4])?;
    /// assert_eq!(shared.to_vec::<i32>()?, [3, 4]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// `stream` is live and on the same card. The consumer may not write to the memory while the
    /// device uses it, or use it while the device writes to it. Bools must stay 0 or 1.
    pub unsafe fn export_dlpack(
        &self,
        tensor: &Tensor,
        kind: Dlpack,
        stream: Option<u64>,
    ) -> Result<NonNull<c_void>> {
        self.operation("export_dlpack", || {
            self.check_ownership([tensor])?;
            let device = self.dlpack_device()?;
            let strides = tensor.strides().ok_or_else(|| check::not_nd(tensor))?;
            if kind == Dlpack::Legacy && tensor.storage().is_read_only() {
                let expected = "Versioned, which can mark a tensor as read-only";
                return Err(check::wrong_option("kind", expected, "Legacy"));
            }
            let dtype = dlpack_type(tensor.dtype())
                .ok_or_else(|| check::wrong_dtype("tensor", "that DLPack has", tensor.dtype()))?;
            // SAFETY: The caller vouches for the stream.
            unsafe { self.runtime().lock_device()?.prepare_export(tensor, stream) }?;
            Ok(export(tensor, strides, device, dtype, kind))
        })
    }

    fn dlpack_device(&self) -> Result<DLDevice> {
        self.check_shares_memory()?;
        Ok(match self.runtime().platform() {
            Platform::Cuda(card) => {
                DLDevice { device_type: DLDeviceType::kDLCUDA, device_id: card as i32 }
            }
            _ => DLDevice { device_type: DLDeviceType::kDLCPU, device_id: 0 },
        })
    }

    fn check_dlpack_device(&self, theirs: DLDevice) -> Result<()> {
        let name = |device: DLDevice| match device.device_type {
            DLDeviceType::kDLCPU | DLDeviceType::kDLCUDAHost => "memory of the host".to_owned(),
            DLDeviceType::kDLCUDA | DLDeviceType::kDLCUDAManaged => {
                format!("memory of cuda:{}", device.device_id)
            }
            DLDeviceType(code) => format!("memory of DLPack's device type {code}"),
        };
        let expected = name(self.dlpack_device()?);
        let actual = name(theirs);
        if expected == actual {
            return Ok(());
        }
        Err(Error::mismatch(ErrorKind::WrongDevice, "tensor", expected, actual))
    }
}

fn dlpack_type(dtype: DType) -> Option<DLDataType> {
    let code = match dtype {
        DType::F32 | DType::F16 => DLDataTypeCode::kDLFloat,
        DType::BF16 => DLDataTypeCode::kDLBfloat,
        DType::I32 | DType::I64 => DLDataTypeCode::kDLInt,
        DType::Bool => DLDataTypeCode::kDLBool,
        _ => return None,
    };
    Some(DLDataType { code: code.0 as u8, bits: dtype.bits() as u8, lanes: 1 })
}

/// # Safety
///
/// `record` is a record of this `kind`, and lives for `'a`.
unsafe fn open<'a>(record: NonNull<c_void>, kind: Dlpack) -> Result<(&'a DLTensor, Access)> {
    // SAFETY: The caller vouches for the record. Every version of it starts with its version.
    unsafe {
        if kind == Dlpack::Legacy {
            return Ok((&record.cast::<DLManagedTensor>().as_ref().dl_tensor, Access::ReadWrite));
        }
        let major = record.cast::<DLPackVersion>().as_ref().major;
        if major != DLPACK_MAJOR_VERSION {
            let subject = "DLPack's major version";
            return Err(Error::mismatch(
                ErrorKind::Unsupported,
                subject,
                DLPACK_MAJOR_VERSION,
                major,
            ));
        }
        let record = record.cast::<DLManagedTensorVersioned>().as_ref();
        let is_writable = record.flags & READ_ONLY == 0;
        Ok((&record.dl_tensor, if is_writable { Access::ReadWrite } else { Access::ReadOnly }))
    }
}

/// # Safety
///
/// Unless they are null, the shape and the strides have a value for each axis.
unsafe fn describe(tensor: &DLTensor) -> Result<TensorDesc> {
    let facts = |dtype: DLDataType| (dtype.code, dtype.bits, dtype.lanes);
    let is_theirs = |dtype: &&DType| dlpack_type(**dtype).map(facts) == Some(facts(tensor.dtype));
    let &dtype = DType::ALL.iter().find(is_theirs).ok_or_else(|| {
        let expected = "f32, f16, bf16, i32, i64 or bool";
        Error::mismatch(ErrorKind::InvalidDType, "dtype", expected, type_name(tensor.dtype))
    })?;
    let rank = usize::try_from(tensor.ndim).ok().filter(|&rank| rank <= MAX_RANK);
    let rank = rank.filter(|&rank| rank == 0 || !tensor.shape.is_null()).ok_or_else(|| {
        let expected = format!("at most {MAX_RANK}, each with a size");
        Error::mismatch(ErrorKind::InvalidShape, "axes", expected, tensor.ndim)
    })?;
    let read = |values: *mut i64| match rank == 0 || values.is_null() {
        true => &[][..],
        // SAFETY: The caller vouches for both lists.
        false => unsafe { slice::from_raw_parts(values, rank) },
    };
    let sizes = read(tensor.shape);
    let steps = read(tensor.strides);
    let shape: Result<Vec<_>, _> = sizes.iter().map(|&size| usize::try_from(size)).collect();
    let shape = shape.map_err(|_| {
        Error::mismatch(ErrorKind::InvalidShape, "shape", "no negative size", format!("{sizes:?}"))
    })?;
    if steps.is_empty() || shape.contains(&0) {
        return TensorDesc::contiguous(dtype, &shape);
    }
    // The stride of an axis of size 1 is never taken, and producers put anything there.
    let strides = steps.iter().zip(&shape).map(|(&step, &size)| match size {
        1 => Ok(0),
        _ => usize::try_from(step),
    });
    let strides = strides.collect::<Result<Vec<_>, _>>().map_err(|_| {
        let actual = format!("{steps:?}; make the array contiguous first");
        Error::mismatch(ErrorKind::InvalidLayout, "strides", "no negative one", actual)
    })?;
    TensorDesc::strided(dtype, &shape, &strides)
}

fn type_name(DLDataType { code, bits, lanes }: DLDataType) -> String {
    let name = match DLDataTypeCode(code.into()) {
        DLDataTypeCode::kDLInt => format!("i{bits}"),
        DLDataTypeCode::kDLUInt => format!("u{bits}"),
        DLDataTypeCode::kDLFloat => format!("f{bits}"),
        DLDataTypeCode::kDLComplex => format!("complex{bits}"),
        _ => format!("DLPack's type {code} of {bits} bits"),
    };
    if lanes == 1 { name } else { format!("{lanes} lanes of {name}") }
}

/// Someone else's record, whose deleter is called when this is dropped.
struct ImportedRecord {
    record: NonNull<c_void>,
    kind: Dlpack,
}

// SAFETY: Whoever imported the record promised that any thread may call its deleter.
unsafe impl Send for ImportedRecord {}
// SAFETY: Nothing is reached through a shared reference.
unsafe impl Sync for ImportedRecord {}

impl Drop for ImportedRecord {
    fn drop(&mut self) {
        let legacy = self.record.cast::<DLManagedTensor>().as_ptr();
        let versioned = self.record.cast::<DLManagedTensorVersioned>().as_ptr();
        // SAFETY: The record is live and of this kind, and this is its only owner.
        unsafe {
            match self.kind {
                Dlpack::Legacy => (*legacy).deleter.map(|delete| delete(legacy)),
                Dlpack::Versioned => (*versioned).deleter.map(|delete| delete(versioned)),
            };
        }
    }
}

/// One of our records, with all that it points to. The record comes first, so that its address is
/// this one's.
#[repr(C)]
struct ExportedRecord<Record> {
    record: Record,
    _shape_and_strides: Vec<i64>,
    _tensor: Tensor,
}

fn export(
    tensor: &Tensor,
    strides: &[usize],
    device: DLDevice,
    dtype: DLDataType,
    kind: Dlpack,
) -> NonNull<c_void> {
    let mut axes: Vec<_> = tensor.shape().iter().chain(strides).map(|&it| it as i64).collect();
    let shape = axes.as_mut_ptr();
    // The offset goes into the address, as PyTorch and NumPy both put it.
    let address = if tensor.is_empty() { 0 } else { tensor.region().address() as usize };
    let dl_tensor = DLTensor {
        data: ptr::with_exposed_provenance_mut(address),
        device,
        ndim: tensor.rank() as i32,
        dtype,
        shape,
        strides: shape.wrapping_add(tensor.rank()),
        byte_offset: 0,
    };
    let manager_ctx = ptr::null_mut();
    match kind {
        Dlpack::Legacy => {
            leak(DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) }, axes, tensor)
        }
        Dlpack::Versioned => {
            let record = DLManagedTensorVersioned {
                version: DLPackVersion { major: DLPACK_MAJOR_VERSION, minor: DLPACK_MINOR_VERSION },
                manager_ctx,
                deleter: Some(delete),
                flags: if check::writable("", tensor).is_ok() { 0 } else { READ_ONLY },
                dl_tensor,
            };
            leak(record, axes, tensor)
        }
    }
}

fn leak<Record>(record: Record, shape_and_strides: Vec<i64>, tensor: &Tensor) -> NonNull<c_void> {
    let exported =
        ExportedRecord { record, _shape_and_strides: shape_and_strides, _tensor: tensor.clone() };
    NonNull::from(Box::leak(Box::new(exported))).cast()
}

/// # Safety
///
/// As DLPack requires of a consumer: it is called once, with the record that [`leak`] gave.
unsafe extern "C" fn delete<Record>(record: *mut Record) {
    if !record.is_null() {
        // SAFETY: The record is the start of a leaked box, which the caller gives up.
        drop(unsafe { Box::from_raw(record.cast::<ExportedRecord<Record>>()) });
    }
}
