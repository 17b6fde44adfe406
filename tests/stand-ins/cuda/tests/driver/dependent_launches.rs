//! Kernels that may start before the work ahead of them has finished.

use std::{mem, ptr};

use cudarc::driver::sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{self, CUresult};
use stand_in_cuda::Fault;

use crate::support::{Gpu, function, hopper_module, module, status, threads, with_gpu};

const WAIT: &str = "griddepcontrol.wait;";
const RELEASE: &str = "griddepcontrol.launch_dependents;";
const READ: &str = "ld.global.u32 %r0, [%mine];";
const WRITE: &str = "st.global.u32 [%mine], 7;";

fn launch_early(gpu: &Gpu, kernel: sys::CUfunction, mut buffer: u64) -> CUresult {
    // SAFETY: Zeros are valid in every field.
    let mut attribute: sys::CUlaunchAttribute = unsafe { mem::zeroed() };
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
    let config = sys::CUlaunchConfig {
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 2,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: gpu.stream,
        attrs: &mut attribute,
        numAttrs: 1,
    };
    let mut parameters = [(&raw mut buffer).cast()];
    // SAFETY: The kernel has one parameter, and what the pointers name outlives the call.
    unsafe { sys::cuLaunchKernelEx(&config, kernel, parameters.as_mut_ptr(), ptr::null_mut()) }
}

fn compile(gpu: &Gpu, lines: &[&str]) -> sys::CUfunction {
    function(gpu.load(&hopper_module(&lines.concat())).unwrap())
}

fn settled_buffer(gpu: &Gpu) -> u64 {
    let buffer = gpu.upload(&[1u32; 4]);
    gpu.synchronize().unwrap();
    buffer
}

#[track_caller]
fn expect_fault(gpu: &mut Gpu, words: &str) {
    assert_eq!(status(gpu.synchronize()), CUDA_ERROR_LAUNCH_FAILED);
    gpu.expect_report(Fault::UnawaitedGrid, words);
    gpu.reopen();
}

#[test]
fn what_no_running_kernel_writes_may_be_read_before_the_wait() {
    with_gpu(&[], |gpu| {
        let buffer = settled_buffer(gpu);
        let early = "prefetch.global.L2 [%mine]; prefetch.global.L2 [%mine+4096];
            ld.global.nc.L1::no_allocate.L2::256B.u32 %r1, [%mine+4];";
        let add = "add.u32 %r0, %r0, %r1; st.global.u32 [%mine], %r0;";
        let kernel = compile(gpu, &[RELEASE, early, WAIT, READ, add]);
        let twice = || (0..2).for_each(|_| _ = launch_early(gpu, kernel, buffer));
        twice();
        gpu.replay(gpu.capture(twice));
        assert_eq!(gpu.download::<u32>(buffer, 4).unwrap(), [5, 1, 5, 1]);
    });
}

#[test]
fn each_thread_waits_before_it_writes_and_some_thread_waits() {
    with_gpu(&[], |gpu| {
        let only_first = "setp.eq.u32 %p0, %thread, 0; @%p0 griddepcontrol.wait;";
        for (lines, words) in [
            ([WRITE, WAIT], "thread [0, 0, 0]: a write"),
            ([only_first, WRITE], "thread [1, 0, 0]: a write"),
            ([RELEASE, READ], "ends without"),
        ] {
            let kernel = compile(gpu, &lines);
            let buffer = settled_buffer(gpu);
            gpu.launch(kernel, threads(2), &[buffer]);
            gpu.synchronize().unwrap();
            launch_early(gpu, kernel, buffer);
            expect_fault(gpu, words);
        }
    });
}

#[test]
fn an_early_read_of_an_earlier_write_is_caught_in_a_stream_and_in_a_graph() {
    with_gpu(&[], |gpu| {
        launch_early(gpu, compile(gpu, &[READ, WAIT]), gpu.upload(&[1u32; 4]));
        expect_fault(gpu, "a read");

        // A kernel in between shields the reader only if it waits before it lets the reader start.
        for (between, is_safe) in [([WAIT, RELEASE], true), ([RELEASE, WAIT], false)] {
            for is_captured in [false, true] {
                let buffer = settled_buffer(gpu);
                let chain = || {
                    gpu.launch(compile(gpu, &[WRITE]), threads(2), &[buffer]);
                    launch_early(gpu, compile(gpu, &between), buffer);
                    launch_early(gpu, compile(gpu, &[READ, WAIT]), buffer);
                };
                if is_captured {
                    _ = gpu.replay(gpu.capture(chain))
                } else {
                    chain()
                }
                if is_safe { gpu.synchronize().unwrap() } else { expect_fault(gpu, "a read") }
            }
        }
    });
}

#[test]
fn older_devices_and_targets_have_no_dependent_launch() {
    with_gpu(&[("STAND_IN_CUDA_CAPABILITY", "8.9")], |gpu| {
        assert_eq!(launch_early(gpu, gpu.compile(""), 0), CUDA_ERROR_NOT_SUPPORTED);
        gpu.expect_report(Fault::InvalidCall, "capability 9.0");
        assert_eq!(status(gpu.load(&module(WAIT))), CUDA_ERROR_INVALID_PTX);
        gpu.expect_report(Fault::InvalidPtx, "sm_90");
    });
}
