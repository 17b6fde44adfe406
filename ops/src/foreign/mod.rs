//! Sharing memory with other code, without a copy: a program's own buffers, and any library that
//! speaks [DLPack](https://dmlc.github.io/dlpack/latest/).
//!
//! It works on the CPU and on CUDA. For another device, import on the CPU and
//! [transfer](Context::transfer).
//!
//! ```
//! use tensorhal::foreign::Access;
//! use tensorhal::{DType, hal::TensorDesc};
//!
//! let cpu = tensorhal::open("cpu")?;
//! let values = vec![1.0f32, 2.0, 3.0];
//! let address = values.as_ptr();
//! let desc = TensorDesc::contiguous(DType::F32, &[3])?;
//! // SAFETY: The tensor keeps the vector, and nothing writes to it.
//! let x = unsafe { cpu.import_memory(address.cast(), &desc, Access::ReadOnly, values) }?;
//! assert_eq!(cpu.sum(&x, 0)?.to_vec::<f32>()?, [6.0]);
//! # Ok::<(), tensorhal::Error>(())
//! ```

mod dlpack;

use std::ffi::c_void;

use tensorhal_hal::{ALIGNMENT, Error, ErrorKind, Memory, Platform, Result, TensorDesc};

pub use dlpack::Dlpack;

pub use crate::runtime::Access;
use crate::runtime::Storage;
use crate::tensor::may_overlap;
use crate::{Context, Tensor};

impl Context {
    /// The vendor's handle on the device's queue, such as a `CUstream`, if it has one.
    ///
    /// Give it to whoever produces a tensor for this device, as in `__dlpack__(stream=…)`, so that
    /// it makes this queue wait for its work.
    ///
    /// See the example of [`device`](Self::device).
    pub fn stream(&self) -> Option<u64> {
        self.runtime().lock_device().ok()?.stream()
    }

    /// The ND tensor `desc`, whose first element lies at `address` in memory that the device did
    /// not allocate.
    ///
    /// `owner` is dropped once the tensor and all its views have been, and the device has finished
    /// with them: at once on the CPU, and on CUDA at the next wait. It is dropped on an error too.
    ///
    /// See the example of the [module](crate::foreign).
    ///
    /// # Safety
    ///
    /// Until then, the whole span of `desc` must be initialised memory of this device, and writable
    /// if `access` says so. Bools must be 0 or 1. Nothing else may write to it while the device
    /// uses it, or use it while the device writes to it.
    pub unsafe fn import_memory(
        &self,
        address: *const c_void,
        desc: &TensorDesc,
        access: Access,
        owner: impl Send + Sync + 'static,
    ) -> Result<Tensor> {
        // SAFETY: The caller's promise is passed on.
        self.operation("import_memory", || unsafe { self.import(address, desc, access, || owner) })
    }

    /// # Safety
    ///
    /// As for [`import_memory`](Self::import_memory). The owner is made only on success.
    unsafe fn import<ForeignOwner: Send + Sync + 'static>(
        &self,
        address: *const c_void,
        desc: &TensorDesc,
        access: Access,
        make_owner: impl FnOnce() -> ForeignOwner,
    ) -> Result<Tensor> {
        self.check_shares_memory()?;
        let refuse = |subject, expected: &str, actual: String| {
            Err(Error::mismatch(ErrorKind::InvalidLayout, subject, expected, actual))
        };
        let Some(strides) = desc.strides() else {
            return refuse("format", "nd", desc.format().to_string());
        };
        let width = desc.dtype().bytes_for(1);
        let span = desc.span_bytes();
        // An empty tensor may have any address, and is given none.
        let address = if span == 0 { 0 } else { address.expose_provenance() };
        let is_valid = address != 0 && address.checked_add(span).is_some();
        if span > 0 && !(is_valid && address.is_multiple_of(width)) {
            return refuse("address", &format!("a multiple of {width}"), format!("{address:#x}"));
        }
        self.runtime().lock_device()?.limit_retired()?;

        // Kernels learn a tensor's alignment from its offset into an aligned block.
        let offset = address % ALIGNMENT;
        let block = Memory::new((address - offset) as u64, offset + span);
        let access = if may_overlap(desc.shape(), strides) { Access::ReadOnly } else { access };
        // SAFETY: Every view lies within the span, which the caller vouches for.
        let storage =
            unsafe { Storage::borrow(self.runtime(), block, access, Box::new(make_owner())) };
        Ok(Tensor::within(storage, desc.clone(), offset))
    }

    fn check_shares_memory(&self) -> Result<()> {
        if matches!(self.runtime().platform(), Platform::Host | Platform::Cuda(_)) {
            return Ok(());
        }
        let message =
            "only the CPU and CUDA share memory; Context::transfer copies from and to them";
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}
