//! The device's `Interop`. The stand-in runs a stream only when it is waited for, so a missing wait
//! shows as the poison of new memory.

use cudarc::driver::result::ctx;
use stand_in_cuda::Counter::Synchronizations;
use stand_in_cuda::Object;
use tensorhal::hal::{Device, Driver, Platform, Region};
use tensorhal::{Error, ErrorKind};
use tensorhal_cuda::CudaDriver;

use crate::other_library::{DEFAULT_STREAMS, OtherLibrary};
use crate::{CUDA_ERROR_UNKNOWN, counted, on_stand_ins};

const POISON: [i32; 1] = [-1];

fn with_an_integer(device: &dyn Device, work: impl FnOnce(Region)) {
    let memory = device.alloc(4).unwrap();
    work(Region::new(memory, 0, 4));
    device.synchronize().unwrap();
    // SAFETY: The work on it is done.
    unsafe { device.free(memory) };
}

#[test]
fn another_stream_can_be_made_to_wait_without_the_host_waiting() {
    on_stand_ins(&[], |controls| {
        let device = CudaDriver::new().open(0).unwrap();
        let other = OtherLibrary::open(0);
        let interop = device.interop().unwrap();
        for stream in [other.stream].into_iter().chain(DEFAULT_STREAMS) {
            with_an_integer(&*device, |region| {
                // SAFETY: The region and the stream are live.
                unsafe {
                    device.upload(region, &7i32.to_le_bytes()).unwrap();
                    assert_eq!(other.read(stream, region.address()), POISON);
                    let wait = || interop.make_stream_wait(stream);
                    assert_eq!(counted(controls, [Synchronizations], wait), [0]);
                    device.upload(region, &8i32.to_le_bytes()).unwrap();
                }
                assert_eq!(other.read(stream, region.address()), [7]);
            });
        }
    });
}

#[test]
fn a_wait_that_fails_says_so_and_leaks_no_event() {
    on_stand_ins(&[], |controls| {
        let device = CudaDriver::new().open(0).unwrap();
        let calls = ["cuCtxPushCurrent", "cuEventCreate", "cuEventRecord", "cuStreamWaitEvent"];
        for (nth, call) in (1..).zip(calls) {
            controls.fail_call(nth, CUDA_ERROR_UNKNOWN);
            // SAFETY: A default stream is always live.
            let outcome = unsafe { device.interop().unwrap().make_stream_wait(DEFAULT_STREAMS[0]) };
            assert!(outcome.unwrap_err().to_string().contains(call), "{call}");
            assert_eq!(controls.live(Object::Event), 0);
        }
    });
}

#[test]
fn the_device_can_wait_for_every_other_stream() {
    on_stand_ins(&[], |_| {
        let device = CudaDriver::new().open(0).unwrap();
        let other = OtherLibrary::open(0);
        let interop = device.interop().unwrap();
        for stream in [other.stream].into_iter().chain(DEFAULT_STREAMS) {
            with_an_integer(&*device, |region| {
                other.write(stream, region.address(), &[7]);
                assert_eq!(other.read(interop.stream(), region.address()), POISON);
                interop.wait_for_other_streams().unwrap();
                assert_eq!(other.read(interop.stream(), region.address()), [7]);
            });
        }
    });
}

#[test]
fn with_context_binds_the_cards_context_and_restores_the_previous_one() {
    on_stand_ins(&[("STAND_IN_CUDA_DEVICES", "2")], |_| {
        let device = CudaDriver::new().open(1).unwrap();
        let other = OtherLibrary::open(0);
        let interop = device.interop().unwrap();
        let theirs = ctx::get_current().unwrap();
        assert_eq!(interop.platform(), Platform::Cuda(1));
        with_an_integer(&*device, |region| {
            let outcome = interop.with_context(&mut || {
                other.write(interop.stream(), region.address(), &[7]);
                Err(Error::new(ErrorKind::Unsupported, "the work's own"))
            });
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unsupported);
            let mut bytes = [0; 4];
            // SAFETY: The region is live, and as long as the array.
            unsafe { device.download(region, &mut bytes) }.unwrap();
            assert_eq!((bytes, ctx::get_current().unwrap()), (7i32.to_le_bytes(), theirs));
        });
    });
}
