//! Collectives on NCCL, which is loaded when a group first asks for it.
//!
//! Communicators are non-blocking. Only those may be aborted from another thread, and that is the
//! one way to end a wait for a rank that has died.

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut, without_provenance_mut};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use cudarc::driver::sys::CUuuid;
use cudarc::nccl::sys::ncclDataType_t::{self, *};
use cudarc::nccl::sys::ncclResult_t::{ncclInProgress, ncclSuccess};
use cudarc::nccl::sys::{ncclComm, ncclComm_t, ncclConfig_t, ncclRedOp_t, ncclUniqueId};
use tensorhal_hal::{
    Collective, Collectives, Communicator, DType, Error, ErrorKind, Region, Rendezvous, Result,
};

use crate::search;
use crate::status::{Check, absent, checked};
use crate::stream::CudaStream;
use crate::sys::{cuda, nccl};

/// Names the one file to use, or is `none`.
const OVERRIDE: &str = "TENSORHAL_NCCL";
const FILE: &str = "libnccl.so.2";
/// 2.18, whose layout of the configuration is the one that is used.
const OLDEST_VERSION: c_int = 21_800;
const CONFIG_MAGIC: u32 = 0xcafe_beef;
const UNSET: c_int = c_int::MIN;
/// How long polling yields before it starts to sleep, and how long it then sleeps. Most calls
/// finish within this, and a sleep would slow them greatly.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How long an abort waits for a call in progress. One that takes longer is blocked on the GPU.
const LONGEST_CALL: Duration = Duration::from_secs(1);

pub(crate) struct NcclCollectives(pub(crate) Arc<CudaStream>);

fn load() -> Result<()> {
    if nccl::is_loaded() {
        return Ok(());
    }
    let files: Vec<PathBuf> = match env::var_os(OVERRIDE).filter(|file| !file.is_empty()) {
        Some(file) if file == "none" => return Err(absent(format_args!("{OVERRIDE} is none"))),
        Some(file) => vec![file.into()],
        None => search::candidates(vec![FILE.into()]).collect(),
    };
    let mut reasons = Vec::new();
    for file in files {
        match load_file(&file) {
            Ok(()) => return Ok(()),
            Err(reason) => reasons.push(reason),
        }
    }
    let reasons = reasons.join("; ");
    Err(absent(format_args!("{reasons}; install NCCL, or name its file in {OVERRIDE}")))
}

fn load_file(file: &Path) -> Result<(), String> {
    let functions = nccl::Functions::load(file)?;
    let mut version = 0;
    // SAFETY: The pointer is to a live variable.
    unsafe { (functions.ncclGetVersion)(&mut version) };
    if version < OLDEST_VERSION {
        return Err(format!("{} is older than 2.18", file.display()));
    }
    functions.adopt();
    Ok(())
}

impl Collectives for NcclCollectives {
    fn name(&self) -> &str {
        "nccl"
    }

    fn card(&self) -> Result<String> {
        load()?;
        let mut uuid = CUuuid { bytes: [0; 16] };
        // SAFETY: The driver has been started, and the pointer is to a live variable.
        unsafe { checked!(cuda::cuDeviceGetUuid_v2(&mut uuid, self.0.context.device)) }?;
        Ok(format!("{:x?}", uuid.bytes))
    }

    fn new_id(&self) -> Result<Vec<u8>> {
        load()?;
        let _bound = self.0.bind()?;
        let mut id = ncclUniqueId { internal: [0; 128] };
        // SAFETY: The pointer is to a live variable.
        unsafe { checked!(nccl::ncclGetUniqueId(&mut id)) }?;
        Ok(id.internal.iter().map(|&byte| byte as u8).collect())
    }

    fn join(&self, rendezvous: &Rendezvous<'_>) -> Result<Box<dyn Communicator>> {
        load()?;
        let &Rendezvous { id, rank, size, timeout, .. } = rendezvous;
        let id: [u8; 128] = id.try_into().map_err(|_| {
            Error::mismatch(ErrorKind::InvalidOption, "NCCL's id", "128 bytes", id.len())
        })?;
        let id = ncclUniqueId { internal: id.map(|byte| byte as _) };
        let mut config = ncclConfig_t {
            size: size_of::<ncclConfig_t>(),
            magic: CONFIG_MAGIC,
            version: OLDEST_VERSION as u32,
            blocking: 0,
            cgaClusterSize: UNSET,
            minCTAs: UNSET,
            maxCTAs: UNSET,
            netName: null(),
            splitShare: UNSET,
        };
        let _bound = self.0.bind()?;
        let mut handle = null_mut();
        // SAFETY: The card's context is current, and the pointers are to live variables.
        let status = unsafe {
            nccl::ncclCommInitRankConfig(&mut handle, size as c_int, id, rank as c_int, &mut config)
        };
        let stream = self.0.clone();
        let handle = AtomicPtr::new(handle);
        let joined = NcclCommunicator { stream, handle, call_lock: Mutex::default(), timeout };
        let started =
            status.check("ncclCommInitRankConfig").and_then(|()| joined.wait_until_enqueued());
        started.inspect_err(|_| joined.abort())?;
        Ok(Box::new(joined))
    }
}

struct NcclCommunicator {
    stream: Arc<CudaStream>,
    /// Null once it has been aborted.
    handle: AtomicPtr<ncclComm>,
    /// Held during each call, which neither another nor an abort may overlap.
    call_lock: Mutex<()>,
    timeout: Duration,
}

impl NcclCommunicator {
    fn lock_calls(&self) -> MutexGuard<'_, ()> {
        self.call_lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn handle(&self, _: &MutexGuard<'_, ()>) -> Result<ncclComm_t> {
        let aborted = || Error::new(ErrorKind::GroupEnded, "NCCL's communicator has been aborted");
        Some(self.handle.load(SeqCst)).filter(|handle| !handle.is_null()).ok_or_else(aborted)
    }

    fn is_in_progress(&self, call_lock: MutexGuard<'_, ()>) -> Result<bool> {
        let handle = self.handle(&call_lock)?;
        let mut state = nccl::Status(ncclSuccess as u32);
        // SAFETY: The handle is live, and the pointer is to a live variable.
        unsafe { checked!(nccl::ncclCommGetAsyncError(handle, &mut state)) }?;
        state.check("NCCL's work").map(|()| state.is(ncclInProgress))
    }

    /// Waits for NCCL's own thread to finish the last call, such as by connecting to the other
    /// ranks. Until then the call's work is not on the stream.
    fn wait_until_enqueued(&self) -> Result<()> {
        let start = Instant::now();
        while self.is_in_progress(self.lock_calls())? {
            if start.elapsed() > self.timeout {
                let seconds = self.timeout.as_secs_f64();
                let message = format_args!("NCCL has not reached the other ranks in {seconds} s");
                return Err(Error::new(ErrorKind::DeviceFault, message));
            }
            if start.elapsed() < POLL_INTERVAL {
                thread::yield_now()
            } else {
                thread::sleep(POLL_INTERVAL)
            }
        }
        Ok(())
    }
}

fn type_of(dtype: DType) -> ncclDataType_t {
    match dtype {
        DType::F32 => ncclFloat32,
        DType::F16 => ncclFloat16,
        DType::BF16 => ncclBfloat16,
        DType::I32 => ncclInt32,
        DType::I64 => ncclInt64,
        _ => ncclUint8,
    }
}

// SAFETY: NCCL writes the whole of the destination, on the device's one stream.
unsafe impl Communicator for NcclCommunicator {
    unsafe fn launch(
        &self,
        collective: Collective,
        dtype: DType,
        source: Region,
        destination: Region,
    ) -> Result<()> {
        let bound = self.stream.bind()?;
        let call_lock = self.lock_calls();
        let handle = self.handle(&call_lock)?;
        let pointer = |region: Region| without_provenance_mut::<c_void>(region.address() as usize);
        let from = pointer(source);
        let to = pointer(destination);
        let stream = bound.raw_stream().cast();
        let count = source.bytes() / dtype.bytes_for(1);
        let dtype = type_of(dtype);
        // SAFETY: The context is bound, the handle is live, and the caller vouches for the rest.
        unsafe {
            match collective {
                Collective::AllReduce => {
                    let sum = ncclRedOp_t::ncclSum;
                    checked!(nccl::ncclAllReduce(from, to, count, dtype, sum, handle, stream))
                }
                Collective::AllGather => {
                    checked!(nccl::ncclAllGather(from, to, count, dtype, handle, stream))
                }
                Collective::Broadcast(root) => {
                    let root = root as c_int;
                    checked!(nccl::ncclBroadcast(from, to, count, dtype, root, handle, stream))
                }
                other => Err(Error::new(ErrorKind::Unsupported, format_args!("{other:?} on NCCL"))),
            }?;
        }
        drop(call_lock);
        self.wait_until_enqueued()
    }

    /// A launch that finds the card's queue full blocks, and must not hold this up.
    fn check(&self) -> Result<()> {
        self.call_lock
            .try_lock()
            .map_or(Ok(()), |call_lock| self.is_in_progress(call_lock).map(drop))
    }

    fn abort(&self) {
        let handle = self.handle.swap(null_mut(), SeqCst);
        let start = Instant::now();
        if handle.is_null() {
            return;
        }
        while self.call_lock.try_lock().is_err() && start.elapsed() < LONGEST_CALL {
            thread::sleep(POLL_INTERVAL);
        }
        let _bound = self.stream.bind_for_release();
        // SAFETY: No later call can get the handle. One that still has it is blocked behind a
        // collective, which only this can end. A failure leaves nothing to be done.
        unsafe { nccl::ncclCommAbort(handle) };
    }
}

impl Drop for NcclCommunicator {
    fn drop(&mut self) {
        let _bound = self.stream.bind_for_release();
        let Ok(handle) = self.handle(&self.lock_calls()) else { return };
        // SAFETY: The handle is live, and none of its work is queued or recorded.
        unsafe {
            match checked!(nccl::ncclCommFinalize(handle)).and_then(|()| self.wait_until_enqueued())
            {
                Ok(()) => _ = nccl::ncclCommDestroy(handle),
                Err(_) => self.abort(),
            }
        }
    }
}
