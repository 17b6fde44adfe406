//! The calls that a capture forbids.

use std::{ptr, thread};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::CUstreamCaptureMode::{
    CU_STREAM_CAPTURE_MODE_GLOBAL as GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED as RELAXED,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL as LOCAL,
};
use cudarc::driver::sys::CUstreamCaptureStatus::*;
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus};
use stand_in_cuda::Fault;

use crate::events::{LEGACY, PER_THREAD, new_event, on, read, record, set, wait};
use crate::page_locked::LockedWord;
use crate::support::{Gpu, module, status, threads, with_gpu};

fn capture_status(gpu: &Gpu) -> Result<CUstreamCaptureStatus, CUresult> {
    let mut capturing = CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: The stand-in checks every handle.
    let outcome = unsafe { sys::cuStreamIsCapturing(gpu.stream, &mut capturing) }.result();
    outcome.map(|()| capturing).map_err(|error| error.0)
}

/// Makes a call during a capture, which must be spoilt if and only if the call is refused.
#[track_caller]
fn during(gpu: &Gpu, mode: CUstreamCaptureMode, call: impl FnOnce() -> CUresult) -> CUresult {
    assert_eq!(gpu.begin_capture(mode), CUDA_SUCCESS);
    let outcome = call();
    let after = (capture_status(gpu).unwrap(), gpu.end_capture().err());
    if outcome == CUDA_SUCCESS {
        assert_eq!(after, (CU_STREAM_CAPTURE_STATUS_ACTIVE, None));
    } else {
        let spoilt = Some(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        assert_eq!(after, (CU_STREAM_CAPTURE_STATUS_INVALIDATED, spoilt));
        gpu.expect_report(Fault::Capture, "");
    }
    assert_eq!(capture_status(gpu), Ok(CU_STREAM_CAPTURE_STATUS_NONE));
    outcome
}

fn elsewhere(gpu: &Gpu, call: fn(&Gpu) -> CUresult) -> CUresult {
    let controls = gpu.controls;
    let stream = gpu.stream.addr();
    let there = move || call(&on(&Gpu::open(controls, 0), ptr::without_provenance_mut(stream)));
    thread::spawn(there).join().unwrap()
}

#[test]
fn no_mode_allows_a_wait_that_covers_the_capture() {
    with_gpu(&[], |gpu| {
        let byte = gpu.alloc(1).unwrap();
        let graph = gpu.capture(|| {});
        // SAFETY: The stand-in checks every handle, and the copy has one byte.
        let calls: [&dyn Fn() -> CUresult; 7] = unsafe {
            [
                &|| status(gpu.synchronize()),
                &|| sys::cuStreamQuery(gpu.stream),
                &|| sys::cuCtxSynchronize(),
                &|| elsewhere(gpu, |_| sys::cuCtxSynchronize()),
                &|| status(gpu.download::<u8>(byte, 1)),
                &|| sys::cuMemcpyHtoDAsync_v2(byte, c"".as_ptr().cast(), 1, gpu.stream),
                &|| gpu.replay(graph),
            ]
        };
        for call in calls {
            assert_eq!(during(gpu, RELAXED, call), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
    });
}

#[test]
fn unsafe_calls_are_refused_by_mode_and_thread() {
    with_gpu(&[], |gpu| {
        let refused = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        let block = gpu.alloc(4).unwrap();
        let host = LockedWord::new();
        let loaded = gpu.load(&module("")).unwrap();
        let graph = gpu.capture(|| {});
        let event = record(gpu, new_event());
        // SAFETY: The stand-in checks every handle, and the copies have one byte.
        let calls: [&dyn Fn() -> CUresult; 10] = unsafe {
            [
                &|| status(gpu.alloc(4)),
                &|| sys::cuMemAllocHost_v2(&mut ptr::null_mut(), 4),
                &|| status(on(gpu, PER_THREAD).synchronize()),
                &|| sys::cuEventSynchronize(event),
                &|| sys::cuMemcpyHtoD_v2(block, c"".as_ptr().cast(), 1),
                &|| sys::cuMemcpyDtoH_v2([0u8].as_mut_ptr().cast(), block, 1),
                &|| status(gpu.free(block)),
                &|| host.free(),
                &|| sys::cuModuleUnload(loaded),
                &|| sys::cuGraphExecDestroy(graph),
            ]
        };
        let modes = [GLOBAL, LOCAL, RELAXED];
        for call in calls {
            assert_eq!(modes.map(|it| during(gpu, it, call)), [refused, refused, CUDA_SUCCESS]);
        }
        let allocate = || elsewhere(gpu, |gpu| status(gpu.alloc(4)));
        assert_eq!(
            modes.map(|it| during(gpu, it, allocate)),
            [refused, CUDA_SUCCESS, CUDA_SUCCESS]
        );
    });
}

#[test]
fn a_capture_begins_once_and_ends_once_on_its_own_thread() {
    with_gpu(&[], |gpu| {
        let end: fn(&Gpu) -> CUresult = |gpu| gpu.end_capture().err().unwrap_or(CUDA_SUCCESS);
        let outcome = during(gpu, LOCAL, || {
            let outcome = elsewhere(gpu, end);
            let launched = gpu.launch(gpu.compile(""), threads(1), &[0]);
            assert_eq!(launched, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
            outcome
        });
        assert_eq!(outcome, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);

        gpu.begin_capture(RELAXED);
        assert_eq!(gpu.begin_capture(RELAXED), CUDA_ERROR_ILLEGAL_STATE);
        gpu.expect_report(Fault::Capture, "already capturing");
        assert_eq!([elsewhere(gpu, end), end(gpu)], [CUDA_SUCCESS, CUDA_ERROR_ILLEGAL_STATE]);
        gpu.expect_report(Fault::Capture, "not capturing");

        gpu.begin_capture(LOCAL);
        // SAFETY: The stand-in checks every handle.
        unsafe { sys::cuStreamDestroy_v2(gpu.stream) };
        gpu.expect_report(Fault::Capture, "never ended");
    });
}

#[test]
fn the_legacy_stream_is_never_captured_and_conflicts_with_a_blocking_one() {
    with_gpu(&[], |gpu| {
        let legacy = on(gpu, LEGACY);
        let kernel = gpu.compile("");
        assert_eq!(legacy.begin_capture(LOCAL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        gpu.expect_report(Fault::Capture, "legacy stream");
        let launch = || legacy.launch(kernel, threads(1), &[0]);
        assert_eq!(during(gpu, LOCAL, launch), CUDA_SUCCESS);

        let blocking = on(gpu, PER_THREAD);
        let implicit = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        assert_eq!(during(&blocking, RELAXED, launch), implicit);
        blocking.capture(|| assert_eq!(capture_status(&legacy), Err(implicit)));
    });
}

#[test]
fn an_event_does_not_cross_the_edge_of_a_capture() {
    with_gpu(&[], |gpu| {
        let other = Gpu::open(gpu.controls, 0);
        let event = new_event();
        let outside = || wait(gpu, record(&other, event));
        assert_eq!(during(gpu, LOCAL, outside), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        other.begin_capture(LOCAL);
        assert_eq!(during(gpu, LOCAL, outside), CUDA_ERROR_STREAM_CAPTURE_MERGE);
        assert_eq!(other.end_capture(), Err(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));

        // SAFETY: The stand-in checks every handle.
        let query = || unsafe { sys::cuEventQuery(record(gpu, event)) };
        assert_eq!(during(gpu, RELAXED, query), CUDA_ERROR_CAPTURED_EVENT);
        assert_eq!(wait(gpu, event), CUDA_ERROR_INVALID_VALUE);
        gpu.expect_report(Fault::Capture, "has ended");

        set(gpu, gpu.alloc(1).unwrap(), 1);
        assert_eq!([query(), query()], [CUDA_ERROR_NOT_READY, CUDA_SUCCESS]);
    });
}

#[test]
fn a_fork_is_captured_too_and_must_be_joined() {
    with_gpu(&[], |gpu| {
        let other = Gpu::open(gpu.controls, 0);
        let event = new_event();
        let byte = gpu.upload(&[0u8]);
        let fork = || {
            wait(&other, record(gpu, event));
            set(&other, byte, 1);
        };
        let graph = gpu.capture(|| {
            fork();
            wait(gpu, record(&other, event));
        });
        assert_eq!([read(gpu, byte), read(&other, byte)], [0, 0]);
        assert_eq!((gpu.replay(graph), read(gpu, byte)), (CUDA_SUCCESS, 1));

        gpu.begin_capture(LOCAL);
        fork();
        assert_eq!(gpu.end_capture(), Err(CUDA_ERROR_STREAM_CAPTURE_UNJOINED));
        gpu.expect_report(Fault::Capture, "not joined");
        let end_on_fork = || {
            fork();
            other.end_capture().unwrap_err()
        };
        assert_eq!(during(gpu, LOCAL, end_on_fork), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    });
}
