//! A plugin's kernel as a [`Kernel`].

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use arrayvec::ArrayVec;
use tensorhal_hal::abi::{Record, TH_OK, ThError, ThLaunch, ThRegion, ThStatus, record_size};
use tensorhal_hal::signature::{MAX_INPUTS, MAX_OUTPUTS};
use tensorhal_hal::{Kernel, Launch, OpDesc, Result};

use crate::handle::Handle;
use crate::table::{read_text, slot};

/// Bounds the arrays of a launch record, so that a launch allocates nothing.
const MAX_OPERANDS: usize = MAX_INPUTS + MAX_OUTPUTS;

pub(crate) struct PluginKernel {
    handle: Arc<Handle>,
    kernel: *mut c_void,
    name: String,
}

// SAFETY: The interface lets any thread use a kernel.
unsafe impl Send for PluginKernel {}
// SAFETY: Every call holds the device's lock.
unsafe impl Sync for PluginKernel {}

impl PluginKernel {
    /// # Safety
    ///
    /// `kernel` came from this device's `prepare` for `op`, and is owned by nothing else.
    pub(crate) unsafe fn new(handle: Arc<Handle>, kernel: *mut c_void, op: &OpDesc) -> Self {
        // SAFETY: The kernel is live, and so is its name.
        let name = handle.table.0.kernel_name.and_then(|name| unsafe { read_text(name(kernel)) });
        Self { handle, kernel, name: name.unwrap_or_else(|| op.op().name().to_owned()) }
    }
}

// SAFETY: Whoever loaded the plugin vouched that it keeps the same contract, in C.
unsafe impl Kernel for PluginKernel {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let operands =
            call.inputs().iter().copied().chain(call.outputs().iter().copied().map(Some));
        let regions: ArrayVec<_, MAX_OPERANDS> =
            operands.map(|operand| operand.map(ThRegion::from)).collect();
        let pointers =
            regions.iter().map(|region| region.as_ref().map_or(ptr::null(), ptr::from_ref));
        let pointers: ArrayVec<_, MAX_OPERANDS> = pointers.collect();
        let (inputs, outputs) = pointers.split_at(call.inputs().len());
        let host_copies: [*const c_void; MAX_INPUTS] = std::array::from_fn(|slot| {
            call.host_copy(slot).map_or(ptr::null(), |bytes| bytes.as_ptr().cast())
        });
        let record = ThLaunch {
            size: record_size::<ThLaunch>(),
            input_count: inputs.len() as u32,
            output_count: outputs.len() as u32,
            reserved: 0,
            inputs: inputs.as_ptr(),
            outputs: outputs.as_ptr(),
            scratch_context: ptr::from_mut(call).cast(),
            scratch: Some(scratch),
            host_copies: host_copies.as_ptr(),
        };
        let _guard = self.handle.lock();
        // SAFETY: The caller's promise is the one that the slot asks for, and the record is live.
        ThError::check("launch", |error| unsafe {
            slot!(self.handle.table, launch)(self.kernel, &raw const record, error)
        })
    }
}

impl Drop for PluginKernel {
    fn drop(&mut self) {
        let _guard = self.handle.lock();
        // SAFETY: The kernel is ours, and its device is still open.
        unsafe { slot!(self.handle.table, release_kernel)(self.kernel) }
    }
}

/// # Safety
///
/// `context` is that of the launch in progress, and the other pointers are writable.
unsafe extern "C" fn scratch(
    context: *mut c_void,
    bytes: u64,
    region: *mut ThRegion,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The plugin vouches for the pointers, and `launch` is not using its `Launch`.
    unsafe {
        ThError::answer(error, || {
            let lent = (*context.cast::<Launch<'_>>()).scratch(bytes as usize)?;
            ThRegion::from(lent).write_to(region);
            Ok(TH_OK)
        })
    }
}
