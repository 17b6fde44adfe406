//! What a graph keeps, and what it needs when it is launched.

use std::ptr;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{self, CUresult};
use stand_in_cuda::{Counter, Fault, Object};

use crate::page_locked::LockedWord;
use crate::support::{function, module, threads, with_gpu};

const INCREMENT: &str =
    "ld.global.u32 %r0, [%buffer]; add.u32 %r0, %r0, 1; st.global.u32 [%buffer], %r0;";

#[test]
fn captured_work_runs_only_at_each_launch_and_is_counted_apart() {
    with_gpu(&[], |gpu| {
        let kernel = gpu.compile(INCREMENT);
        let word = gpu.upload(&[0u32]);
        let graph = gpu.capture(|| {
            let mut parameters = [word];
            gpu.launch(kernel, threads(1), &parameters);
            gpu.launch(kernel, threads(1), &parameters);
            parameters.fill(0);
        });
        assert_eq!(gpu.download::<u32>(word, 1).unwrap(), [0]);
        assert_eq!([(); 3].map(|()| gpu.replay(graph)), [CUDA_SUCCESS; 3]);
        assert_eq!(gpu.controls.live(Object::GraphExec), 1);
        // SAFETY: The stand-in checks every handle.
        unsafe { sys::cuGraphExecDestroy(graph) }.result().unwrap();
        assert_eq!(gpu.download::<u32>(word, 1).unwrap(), [6]);

        use Counter::*;
        let counters = [Launches, GraphLaunches, CapturedLaunches, ReplayedLaunches, BytesWritten];
        assert_eq!(counters.map(|it| gpu.controls.count(it)), [3, 3, 2, 6, 24]);
        assert_eq!([Object::Graph, Object::GraphExec].map(|it| gpu.controls.live(it)), [0, 0]);
        assert_eq!(gpu.replay(graph), CUDA_ERROR_INVALID_HANDLE);
        gpu.expect_report(Fault::Context, "no live executable graph");
    });
}

#[test]
fn a_captured_copy_reads_its_source_at_each_replay() {
    with_gpu(&[], |gpu| {
        let host = LockedWord::new();
        let word = gpu.alloc(4).unwrap();
        let graph = gpu.capture(|| _ = host.upload(gpu, word, 4));
        for value in [1, 2] {
            gpu.replay(graph);
            host.set(value);
            assert_eq!(gpu.download::<u32>(word, 1).unwrap(), [value]);
        }
        host.free();
        assert_eq!(gpu.replay(graph), CUDA_ERROR_INVALID_VALUE);
        gpu.expect_report(Fault::OutOfBounds, "freed page-locked memory");
    });
}

#[test]
fn a_launch_needs_the_memory_and_the_modules_that_the_graph_names() {
    with_gpu(&[], |gpu| {
        let loaded = gpu.load(&module("")).unwrap();
        let blocks = [(); 2].map(|()| gpu.alloc(16).unwrap());
        let graphs = blocks
            .map(|it| gpu.capture(|| _ = gpu.launch(function(loaded), threads(1), &[it + 8])));
        gpu.free(blocks[0]).unwrap();
        assert_eq!(graphs.map(|it| gpu.replay(it)), [CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS]);
        gpu.expect_report(Fault::OutOfBounds, "names freed memory");

        gpu.synchronize().unwrap();
        // SAFETY: The stand-in checks every handle.
        unsafe { sys::cuModuleUnload(loaded) }.result().unwrap();
        assert_eq!(gpu.replay(graphs[1]), CUDA_ERROR_INVALID_VALUE);
        gpu.expect_report(Fault::InvalidCall, "planted, which was unloaded");
    });
}

#[test]
fn any_call_can_fail_and_leave_no_capture_and_no_graph() {
    with_gpu(&[], |gpu| {
        for nth in 1..=7 {
            gpu.controls.fail_call(nth, CUDA_ERROR_UNKNOWN as u32);
            let mut graph = ptr::null_mut();
            let mut executable = ptr::null_mut();
            // SAFETY: The stand-in checks every handle, and each result has somewhere to go.
            let outcome = unsafe {
                let mut steps = || {
                    sys::cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
                        .result()?;
                    sys::cuStreamEndCapture(gpu.stream, &mut graph).result()?;
                    let made = sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result();
                    let used = made.and_then(|()| {
                        let uploaded = sys::cuGraphUpload(executable, gpu.stream);
                        let launched = sys::cuGraphLaunch(executable, gpu.stream);
                        let all = [uploaded, launched, sys::cuGraphExecDestroy(executable)];
                        all.into_iter().try_for_each(CUresult::result)
                    });
                    used.and(sys::cuGraphDestroy(graph).result())
                };
                steps()
            };
            assert_eq!(outcome.unwrap_err().0, CUDA_ERROR_UNKNOWN, "call {nth}");
            assert_eq!([Object::Graph, Object::GraphExec].map(|it| gpu.controls.live(it)), [0, 0]);
            gpu.synchronize().unwrap();
        }
    });
}
