//! The cost of a warm call, ownership and failure.

use stand_in_cuda::Counter::*;
use tensorhal::hal::{Driver, Region};
use tensorhal::{DType, ErrorKind, Format};
use tensorhal_cuda::CudaDriver;

use crate::accelerator::{
    Attention, assert_f32_is_rounded_only_on_request, assert_two_devices_take_turns,
    open_run_and_close, random, while_synchronizing,
};
use crate::{CUDA_ERROR_UNKNOWN, assert_clean, counted, gpu, on_stand_ins};

#[test]
fn a_warm_attention_test_is_five_launches_and_one_for_each_nz_matrix() {
    let counters = [Launches, Fills, Allocations, Synchronizations, Downloads, HeuristicQueries];
    on_stand_ins(&[], |controls| {
        // The mask is read in NZ as it is. The query, key, value and result are converted.
        for (format, launches) in [(Format::Nd, 5), (Format::Nz, 9)] {
            for dropout in [0.0, 0.1] {
                let gpu = gpu();
                let attention = Attention::new(&gpu, format, dropout).unwrap();
                attention.run(&gpu).unwrap();
                let counts = counted(controls, counters, || attention.run(&gpu));
                assert_eq!(counts, [launches, 0, 0, 0, 0, 0], "{format}, dropout {dropout}");
            }
        }
    });
}

#[test]
fn a_fused_norm_reads_and_writes_each_byte_of_a_row_once() {
    on_stand_ins(&[], |controls| {
        let gpu = gpu();
        for (dtype, width) in [(DType::F16, 1024), (DType::F32, 12_288), (DType::BF16, 1001)] {
            let [x, residual, vector] =
                [&[3, width][..], &[3, width], &[width]].map(|shape| random(&gpu, dtype, shape));
            gpu.synchronize().unwrap();
            let counts = counted(controls, [Launches, BytesRead, BytesWritten], || {
                let norm = gpu.layer_norm(&x, &vector, 1e-5).beta(&vector).input_bias(&vector);
                norm.residual(&residual).run_with_sum().and_then(|_| gpu.synchronize())
            });
            // Each row reads the three vectors too, which a real card keeps in its cache.
            let bytes = dtype.bytes_for(3 * width) as u64;
            assert_eq!(counts, [1, (2 + 3) * bytes, 2 * bytes], "{dtype}");
        }
    });
}

#[test]
fn f32_products_are_rounded_only_on_request() {
    on_stand_ins(&[], |_| assert_f32_is_rounded_only_on_request(&gpu()));
}

#[test]
fn the_device_works_after_running_out_of_memory() {
    on_stand_ins(&[("STAND_IN_CUDA_MEMORY", "1000000")], |_| {
        let gpu = gpu();
        let error = gpu.zeros(&[1 << 20], DType::F32).unwrap_err();
        assert_eq!((error.kind(), error.vendor_code()), (ErrorKind::OutOfMemory, Some(2)));
        assert!(error.vendor_message().unwrap().contains("CUDA_ERROR_OUT_OF_MEMORY"), "{error}");
        assert_eq!(gpu.ones(&[2], DType::F32).unwrap().to_vec::<f32>().unwrap(), [1.0, 1.0]);
    });
}

#[test]
fn a_failure_at_each_call_in_turn_leaks_nothing_and_is_never_a_wrong_result() {
    on_stand_ins(&[], |controls| {
        let expected = open_run_and_close("cuda").unwrap();
        let [calls] = counted(controls, [Calls], || open_run_and_close("cuda"));
        let mut errors = 0;
        for nth in 1..=calls {
            controls.fail_call(nth, CUDA_ERROR_UNKNOWN);
            match open_run_and_close("cuda") {
                Ok(result) => assert_eq!(result, expected, "call {nth}"),
                Err(_) => errors += 1,
            }
            assert_clean(controls);
        }
        // Only a failed release goes unreported.
        assert!(errors > calls / 2, "{errors} errors in {calls} calls");
    });
}

#[test]
fn two_devices_take_turns_on_one_thread_and_end_on_another() {
    on_stand_ins(&[("STAND_IN_CUDA_DEVICES", "2")], |_| assert_two_devices_take_turns("cuda"));
}

#[test]
fn the_thread_keeps_the_context_that_another_library_gave_it() {
    type Handle = usize;
    on_stand_ins(&[("STAND_IN_CUDA_DEVICES", "2")], |_| {
        drop(gpu());
        // SAFETY: These are the signatures in `cuda.h`, and the pointers are to live variables.
        unsafe {
            let driver = libloading::Library::new("libcuda.so.1").unwrap();
            let retain: unsafe extern "C" fn(*mut Handle, i32) -> u32 =
                *driver.get("cuDevicePrimaryCtxRetain").unwrap();
            let release: unsafe extern "C" fn(i32) -> u32 =
                *driver.get("cuDevicePrimaryCtxRelease_v2").unwrap();
            let set_current: unsafe extern "C" fn(Handle) -> u32 =
                *driver.get("cuCtxSetCurrent").unwrap();
            let get_current: unsafe extern "C" fn(*mut Handle) -> u32 =
                *driver.get("cuCtxGetCurrent").unwrap();
            let mut theirs = 0;
            assert_eq!(retain(&mut theirs, 1), 0);
            for before in [theirs, 0] {
                assert_eq!(set_current(before), 0);
                open_run_and_close("cuda:0").unwrap();
                let mut after = usize::MAX;
                assert_eq!((get_current(&mut after), after), (0, before));
            }
            assert_eq!(release(1), 0);
        }
    });
}

#[test]
fn a_wait_on_another_thread_never_frees_the_source_of_an_upload() {
    on_stand_ins(&[], |_| {
        let device = CudaDriver::new().open(0).unwrap();
        let round_trips = |value: u8| {
            let sent = [value; 4096];
            let mut read = [0; 4096];
            let region = Region::new(device.alloc(sent.len()).unwrap(), 0, sent.len());
            // SAFETY: The region is live and as long as both arrays, and each download waits.
            unsafe {
                for _ in 0..20_000 {
                    device.upload(region, &sent).unwrap();
                    device.download(region, &mut read).unwrap();
                    assert!(read == sent, "another thread's bytes arrived");
                }
                device.free(region.memory());
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| round_trips(1));
            while_synchronizing(&*device, || round_trips(2));
        });
    });
}
