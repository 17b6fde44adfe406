//! Collectives on HCCL, which is loaded when a group first asks for it.
//!
//! HCCL has no abort. A stream that waits for a rank that has died is aborted instead.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, fs};

use tensorhal_hal::{
    Collective, Collectives, Communicator, DType, Error, ErrorKind, Region, Rendezvous, Result,
};

use crate::status::text;
use crate::stream::AscendStream;
use crate::sys::functions::Hccl;
use crate::sys::{
    CopyKind, HcclComm, HcclDataType, HcclReduceOp, HcclResult, HcclRootInfo, pointer,
};

pub(crate) struct HcclCollectives {
    pub(crate) stream: Arc<AscendStream>,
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

impl Collectives for HcclCollectives {
    fn name(&self) -> &str {
        "hccl"
    }

    /// Identifies the card by host name, boot ID and physical number. Containers on one machine may
    /// each call their card 0, and only their host names tell them apart.
    fn card(&self) -> Result<String> {
        self.stream.cann.hccl()?;
        let machine = ["hostname", "random/boot_id"]
            .map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default());
        let visible = env::var("ASCEND_RT_VISIBLE_DEVICES").unwrap_or_default();
        let listed = visible.split(',').nth(self.index).and_then(|it| it.trim().parse().ok());
        Ok(format!("{machine:?} {}", listed.unwrap_or(self.index)))
    }

    fn new_id(&self) -> Result<Vec<u8>> {
        let hccl = self.stream.cann.hccl()?;
        let _bound = self.stream.bind()?;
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
        let hccl = self.stream.cann.hccl()?;
        let _bound = self.stream.bind()?;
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
        let stream = self.stream.clone();
        let is_aborted = AtomicBool::new(false);
        Ok(Box::new(HcclCommunicator { stream, hccl, handle, rank, is_aborted }))
    }
}

struct HcclCommunicator {
    stream: Arc<AscendStream>,
    hccl: &'static Hccl,
    handle: *mut HcclComm,
    rank: usize,
    is_aborted: AtomicBool,
}

// SAFETY: The handle may be used from any thread that binds the context first.
unsafe impl Send for HcclCommunicator {}
// SAFETY: Launches never overlap, and the asynchronous error is meant to be read by another
// thread.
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
        let bound = self.stream.bind()?;
        let from = pointer(source.address());
        let to = pointer(destination.address());
        let bytes = source.bytes();
        let count = (bytes / dtype.bytes_for(1)) as u64;
        let dtype = type_of(dtype);
        let mut state = self.stream.state();
        let raw_stream = state.target_stream(&self.stream);
        // SAFETY: The context is bound, the handle is live, and the caller vouches for the rest.
        unsafe {
            match collective {
                Collective::AllReduce => {
                    let sum = HcclReduceOp::SUM;
                    let result =
                        (hccl.HcclAllReduce)(from, to, count, dtype, sum, handle, raw_stream);
                    hccl.check("HcclAllReduce", result)
                }
                Collective::AllGather => {
                    let result = (hccl.HcclAllGather)(from, to, count, dtype, handle, raw_stream);
                    hccl.check("HcclAllGather", result)
                }
                Collective::Broadcast(root) => {
                    // HCCL's broadcast works in place, so the root copies its source first.
                    if self.rank == root {
                        let copy = bound.cann.runtime.aclrtMemcpyAsync;
                        let status =
                            copy(to, bytes, from, bytes, CopyKind::WITHIN_DEVICE, raw_stream);
                        bound.cann.check("aclrtMemcpyAsync", status)?;
                    }
                    let result =
                        (hccl.HcclBroadcast)(to, count, dtype, root as u32, handle, raw_stream);
                    hccl.check("HcclBroadcast", result)
                }
                other => Err(Error::new(ErrorKind::Unsupported, format_args!("{other:?} on HCCL"))),
            }
        }
    }

    fn check(&self) -> Result<()> {
        let _bound = self.stream.bind()?;
        let mut state = HcclResult::SUCCESS;
        // SAFETY: The handle is live, and the pointer is to a live variable.
        let result = unsafe { (self.hccl.HcclGetCommAsyncError)(self.handle, &mut state) };
        self.hccl.check("HcclGetCommAsyncError", result).and(self.hccl.check("HCCL's work", state))
    }

    fn abort(&self) {
        self.is_aborted.store(true, SeqCst);
        if let Some(aborts) = self.stream.cann.aborts.as_ref().filter(|_| !self.stream.is_idle())
            && let Some(bound) = self.stream.bind_for_release()
        {
            // SAFETY: The stream is live, and this call is meant for one that another thread waits
            // for.
            let status = unsafe { (aborts.aclrtStreamAbort)(self.stream.handle) };
            _ = bound.cann.check("aclrtStreamAbort", status);
        }
    }
}

impl Drop for HcclCommunicator {
    fn drop(&mut self) {
        if let Some(_bound) = self.stream.bind_for_release() {
            // SAFETY: The handle is released once, before its context. A failure leaves nothing to
            // be done.
            unsafe { (self.hccl.HcclCommDestroy)(self.handle) };
        }
    }
}
