//! Devices, contexts, memory and the controls.

use std::thread;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::{CudaContext, DriverError, result};
use stand_in_cuda::{Controls, Counter, Fault, Object, Traffic, install, run_alone};

use crate::support::{Gpu, bind, module, status, threads, with_gpu};

#[test]
fn the_device_is_named_as_a_stand_in_and_follows_its_settings() {
    let settings = [
        ("STAND_IN_CUDA_DEVICES", "2"),
        ("STAND_IN_CUDA_CAPABILITY", "7.5"),
        ("STAND_IN_CUDA_MEMORY", "4096"),
    ];
    run_alone(install, &settings, |_| {
        let context = CudaContext::new(1).unwrap();
        assert!(context.name().unwrap().contains("stand-in"));
        assert_eq!(context.compute_capability().unwrap(), (7, 5));
        assert_eq!(context.total_mem().unwrap(), 4096);
        assert_eq!(CudaContext::device_count().unwrap(), 2);
        assert_eq!(status(CudaContext::new(2)), CUDA_ERROR_INVALID_DEVICE);
        assert_eq!(Controls::installed().unwrap().live_objects(), [(Object::Context, 1)]);
    });
}

#[test]
fn a_failed_start_leaves_the_driver_unusable() {
    run_alone(install, &[("STAND_IN_CUDA_INIT_STATUS", "34")], |_| {
        let error = result::init().unwrap_err();
        assert_eq!(error.error_name().unwrap(), c"CUDA_ERROR_STUB_LIBRARY");
        assert_eq!(status(result::device::get_count()), CUDA_ERROR_NOT_INITIALIZED);
    });
}

#[test]
fn a_malformed_setting_is_reported() {
    run_alone(install, &[("STAND_IN_CUDA_MEMORY", "lots")], |controls| {
        assert_eq!(status(result::init()), CUDA_ERROR_INVALID_VALUE);
        assert!(controls.take_reports()[0].message.contains("STAND_IN_CUDA_MEMORY"));
    });
}

#[test]
fn each_thread_must_bind_a_context() {
    with_gpu(&[], |gpu| {
        // SAFETY: The memory is never read.
        let elsewhere = thread::spawn(|| status(unsafe { result::malloc_sync(4) }));
        assert_eq!(elsewhere.join().unwrap(), CUDA_ERROR_INVALID_CONTEXT);
        gpu.expect_report(Fault::Context, "cuMemAlloc: no context is bound");

        let mut popped = std::ptr::null_mut();
        // SAFETY: The context is live, and the result has somewhere to go.
        unsafe {
            cudarc::driver::sys::cuCtxPushCurrent_v2(gpu.context).result().unwrap();
            cudarc::driver::sys::cuCtxPopCurrent_v2(&mut popped).result().unwrap();
        }
        assert_eq!([Some(popped), result::ctx::get_current().unwrap()], [Some(gpu.context); 2]);
        bind(std::ptr::null_mut());
        assert_eq!(status(gpu.synchronize()), CUDA_ERROR_INVALID_CONTEXT);
        gpu.expect_report(Fault::Context, "no context is bound");
    });
}

#[test]
fn objects_belong_to_their_context() {
    with_gpu(&[("STAND_IN_CUDA_DEVICES", "2")], |first| {
        let kernel = first.compile("");
        let buffer = first.upload(&[0u32]);
        let second = Gpu::open(first.controls, 1);
        assert_eq!(status(first.synchronize()), CUDA_ERROR_INVALID_HANDLE);
        first.expect_report(Fault::Context, "no live stream");
        assert_eq!(second.launch(kernel, threads(1), &[0]), CUDA_ERROR_INVALID_HANDLE);
        first.expect_report(Fault::Context, "no live function");
        assert_eq!(status(second.free(buffer)), CUDA_ERROR_INVALID_VALUE);
        first.expect_report(Fault::Context, "no live allocation");
        second.launch(second.compile("ld.global.u32 %r0, [%buffer];"), threads(1), &[buffer]);
        assert_eq!(status(second.synchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
        first.expect_report(Fault::OutOfBounds, "no live allocation");
    });
}

#[test]
fn work_waits_for_its_own_stream_and_new_memory_is_poison() {
    with_gpu(&[], |gpu| {
        let buffer = gpu.upload(&[1u8, 2, 3]);
        let other = Gpu::open(gpu.controls, 0);
        // SAFETY: The byte is within the buffer.
        unsafe { result::memset_d8_async(buffer + 1, 9, 1, gpu.stream) }.unwrap();
        assert_eq!(other.download::<u8>(buffer, 3).unwrap(), [0xff; 3]);
        gpu.synchronize().unwrap();
        assert_eq!(other.download::<u8>(buffer, 3).unwrap(), [1, 9, 3]);
        assert_eq!(status(gpu.download::<u8>(buffer, 4)), CUDA_ERROR_INVALID_VALUE);
        gpu.expect_report(Fault::OutOfBounds, "4 bytes at offset 0 leave the 3");
    });
}

#[test]
fn memory_runs_out_and_comes_back() {
    with_gpu(&[("STAND_IN_CUDA_MEMORY", "1000")], |gpu| {
        let block = gpu.alloc(600).unwrap();
        assert_eq!(status(gpu.alloc(600)), CUDA_ERROR_OUT_OF_MEMORY);
        assert_eq!(status(gpu.alloc(usize::MAX)), CUDA_ERROR_OUT_OF_MEMORY);
        gpu.free(block).unwrap();
        assert_ne!(gpu.alloc(1000).unwrap(), block);
        assert_eq!(status(gpu.alloc(0)), CUDA_ERROR_INVALID_VALUE);
        gpu.expect_report(Fault::InvalidCall, "the size is zero");
    });
}

#[test]
fn a_huge_allocation_is_usable_at_its_far_end() {
    with_gpu(&[], |gpu| {
        let buffer = gpu.alloc(64 << 30).unwrap();
        let kernel = gpu.compile("add.u64 %rd0, %buffer, 0xffffffffc; st.global.u32 [%rd0], 5;");
        gpu.launch(kernel, threads(1), &[buffer]);
        assert_eq!(gpu.download::<u32>(buffer + (64 << 30) - 8, 2).unwrap(), [u32::MAX, 5]);
    });
}

#[test]
fn traffic_and_calls_are_counted() {
    with_gpu(&[], |gpu| {
        let buffer = gpu.upload(&[0u64; 40]);
        let idle = gpu.upload(&[0u8]);
        let kernel = gpu.compile("ld.global.u64 %rd0, [%mine]; st.global.u16 [%mine], 1;");
        gpu.launch(kernel, threads(40), &[buffer]);
        gpu.synchronize().unwrap();
        let controls = gpu.controls;
        assert_eq!(controls.traffic(buffer + 99), Some(Traffic { read: 320, written: 80 }));
        assert_eq!(
            [controls.traffic(idle), controls.traffic(idle + 1)],
            [Some(Traffic::default()), None]
        );
        let counters = [
            Counter::Allocations,
            Counter::Launches,
            Counter::Synchronizations,
            Counter::BytesRead,
        ];
        assert_eq!(counters.map(|counter| controls.count(counter)), [2, 1, 1, 320]);
        let objects = [Object::Context, Object::Stream, Object::Allocation, Object::Module];
        assert_eq!(objects.map(|object| controls.live(object)), [1, 1, 2, 1]);
    });
}

#[test]
fn a_chosen_call_fails_once() {
    with_gpu(&[], |gpu| {
        let before = gpu.controls.count(Counter::Calls);
        gpu.controls.fail_call(2, CUDA_ERROR_UNKNOWN as u32);
        let blocks = [gpu.alloc(4), gpu.alloc(4), gpu.alloc(4)];
        assert_eq!(blocks.map(status), [CUDA_SUCCESS, CUDA_ERROR_UNKNOWN, CUDA_SUCCESS]);
        assert_eq!(gpu.controls.count(Counter::Calls), before + 3);

        gpu.controls.fail_call(1, CUDA_ERROR_UNKNOWN as u32);
        assert_eq!(gpu.free(blocks[0].unwrap()), Err(DriverError(CUDA_ERROR_UNKNOWN)));
        assert_eq!(gpu.controls.live(Object::Allocation), 1);

        gpu.controls.fail_call(1, CUDA_ERROR_UNKNOWN as u32);
        gpu.controls.cancel_failure();
        assert_eq!(status(gpu.load(&module(""))), CUDA_SUCCESS);
    });
}

#[test]
fn threads_work_at_once_on_their_own_streams() {
    const ADD: &str =
        "ld.global.u64 %rd0, [%mine]; add.u64 %rd0, %rd0, 1; st.global.u64 [%mine], %rd0;";
    with_gpu(&[], |gpu| {
        let controls = gpu.controls;
        let count_from = move |start: u64| {
            let gpu = Gpu::open(controls, 0);
            let kernel = gpu.compile(ADD);
            let buffer = gpu.upload(&[start; 64]);
            for step in 1..=5000 {
                gpu.launch(kernel, threads(64), &[buffer]);
                assert_eq!(gpu.download::<u64>(buffer, 64).unwrap(), [start + step; 64]);
            }
        };
        thread::scope(|scope| (0..4).for_each(|it| _ = scope.spawn(move || count_from(it << 32))));
        assert_eq!(controls.count(Counter::Launches), 20_000);
    });
}
