//! Collectives on HCCL, which is loaded when a group first asks for it.
//!
//! HCCL has no abort. A stream that waits for a rank that has died is aborted instead.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, fs};

use tensorhal_hal::{
    Collective, Collectives, Communicator, DType, Error, ErrorKind, Region, Rendezvous, Result,
};

use crate::queue::Queue;
use crate::status::text;
use crate::sys::functions::Hccl;
use crate::sys::{CopyKind, HcclComm, HcclDataType, HcclReduceOp, HcclResult, HcclRootInfo};

pub(crate) struct OnHccl {
    pub(crate) queue: Arc<Queue>,
    pub(crate) index: usize,
}

impl Hccl {
    fn check(&self, function: &str, result: HcclResult) -> Result<()> {
        if result == HcclResult::SUCCESS {
            return Ok(());
        }
        // SAFETY: The text is null or static.
        let message = unsafe { text((self.HcclGetErrorString)(result)) }.unwrap_or_default();
        let error = Error::new(ErrorKind::DeviceFault, format_args!("{function} failed"));
        Err(error.with_vendor(result.code(), message))
    }
}

impl Collectives for OnHccl {
    fn name(&self) -> &str {
        "hccl"
    }

    /// Containers on one machine may each call their card 0, and have names of their own.
    fn card(&self) -> Result<String> {
        self.queue.cann.hccl()?;
        let machine = ["hostname", "random/boot_id"]
            .map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default());
        let visible = env::var("ASCEND_RT_VISIBLE_DEVICES").unwrap_or_default();
        let listed = visible.split(',').nth(self.index).and_then(|it| it.trim().parse().ok());
        Ok(format!("{machine:?} {}", listed.unwrap_or(self.index)))
    }

    fn new_id(&self) -> Result<Vec<u8>> {
        let hccl = self.queue.cann.hccl()?;
        let _bound = self.queue.bind()?;
        let mut root = HcclRootInfo([0; HcclRootInfo::BYTES]);
        // SAFETY: The context is bound, and the pointer is to a live variable.
        hccl.check("HcclGetRootInfo", unsafe { (hccl.HcclGetRootInfo)(&mut root) })?;
        Ok(root.0.to_vec())
    }

    /// HCCL has a time limit of its own for this, `HCCL_CONNECT_TIMEOUT`.
    fn join(
        &self,
        &Rendezvous { id, rank, size, .. }: &Rendezvous<'_>,
    ) -> Result<Box<dyn Communicator>> {
        let hccl = self.queue.cann.hccl()?;
        let _bound = self.queue.bind()?;
        let root = HcclRootInfo(id.try_into().map_err(|_| {
            Error::mismatch(
                ErrorKind::InvalidOption,
                "bytes of root info",
                HcclRootInfo::BYTES,
                id.len(),
            )
        })?);
        let mut handle = null_mut();
        // SAFETY: The context is bound, and the pointers are to live variables.
        let joined =
            unsafe { (hccl.HcclCommInitRootInfo)(size as u32, &root, rank as u32, &mut handle) };
        hccl.check("HcclCommInitRootInfo", joined)?;
        let queue = self.queue.clone();
        let is_aborted = AtomicBool::new(false);
        Ok(Box::new(HcclCommunicator { queue, hccl, handle, rank, is_aborted }))
    }
}

struct HcclCommunicator {
    queue: Arc<Queue>,
    hccl: &'static Hccl,
    handle: *mut HcclComm,
    rank: usize,
    is_aborted: AtomicBool,
}

// SAFETY: The handle may be used from any thread that binds the context first.
unsafe impl Send for HcclCommunicator {}
// SAFETY: Launches take turns, and the asynchronous error is meant to be read by another thread.
unsafe impl Sync for HcclCommunicator {}

fn type_of(dtype: DType) -> HcclDataType {
    match dtype {
        DType::F32 => HcclDataType::F32,
        DType::F16 => HcclDataType::F16,
        DType::BF16 => HcclDataType::BF16,
        DType::I32 => HcclDataType::I32,
        DType::I64 => HcclDataType::I64,
        _ => HcclDataType::U8,
    }
}

// SAFETY: HCCL writes the whole of the destination, on the stream that has the device's other work.
unsafe impl Communicator for HcclCommunicator {
    unsafe fn launch(
        &self,
        collective: Collective,
        dtype: DType,
        source: Region,
        destination: Region,
    ) -> Result<()> {
        if self.is_aborted.load(SeqCst) {
            return Err(Error::new(ErrorKind::GroupEnded, "HCCL's communicator has been aborted"));
        }
        let &Self { hccl, handle, .. } = self;
        let bound = self.queue.bind()?;
        let pointer = |region: Region| without_provenance_mut::<c_void>(region.address() as usize);
        let from = pointer(source);
        let to = pointer(destination);
        let bytes = source.bytes();
        let count = (bytes / dtype.bytes_for(1)) as u64;
        let dtype = type_of(dtype);
        let mut backlog = self.queue.backlog();
        let stream = backlog.stream_for_work(&self.queue);
        // SAFETY: The context is bound, the handle is live, and the caller vouches for the rest.
        unsafe {
            match collective {
                Collective::AllReduce => {
                    let sum = HcclReduceOp::SUM;
                    let result = (hccl.HcclAllReduce)(from, to, count, dtype, sum, handle, stream);
                    hccl.check("HcclAllReduce", result)
                }
                Collective::AllGather => {
                    let result = (hccl.HcclAllGather)(from, to, count, dtype, handle, stream);
                    hccl.check("HcclAllGather", result)
                }
                Collective::Broadcast(root) => {
                    // It has only one buffer.
                    if self.rank == root {
                        let copy = bound.cann.runtime.aclrtMemcpyAsync;
                        let status = copy(to, bytes, from, bytes, CopyKind::WITHIN_DEVICE, stream);
                        bound.cann.check("aclrtMemcpyAsync", status)?;
                    }
                    let result =
                        (hccl.HcclBroadcast)(to, count, dtype, root as u32, handle, stream);
                    hccl.check("HcclBroadcast", result)
                }
                other => Err(Error::new(ErrorKind::Unsupported, format_args!("{other:?} on HCCL"))),
            }
        }
    }

    fn check(&self) -> Result<()> {
        let _bound = self.queue.bind()?;
        let mut state = HcclResult::SUCCESS;
        // SAFETY: The handle is live, and the pointer is to a live variable.
        let result = unsafe { (self.hccl.HcclGetCommAsyncError)(self.handle, &mut state) };
        self.hccl.check("HcclGetCommAsyncError", result).and(self.hccl.check("HCCL's work", state))
    }

    fn abort(&self) {
        self.is_aborted.store(true, SeqCst);
        if let Some(aborts) = self.queue.cann.aborts.as_ref().filter(|_| !self.queue.is_idle())
            && let Some(bound) = self.queue.bind_for_release()
        {
            // SAFETY: The stream is live, and this call is meant for one that another thread waits for.
            let status = unsafe { (aborts.aclrtStreamAbort)(self.queue.stream) };
            _ = bound.cann.check("aclrtStreamAbort", status);
        }
    }
}

impl Drop for HcclCommunicator {
    fn drop(&mut self) {
        if let Some(_bound) = self.queue.bind_for_release() {
            // SAFETY: The handle is released once, before its context. A failure leaves nothing to be done.
            unsafe { (self.hccl.HcclCommDestroy)(self.handle) };
        }
    }
}
