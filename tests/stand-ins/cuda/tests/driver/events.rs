//! The order between streams: events, the default streams and waiting for a whole context.

use std::{ptr, thread};

use cudarc::driver::result::{self, event, stream};
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
use cudarc::driver::sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUevent, CUstream};
use stand_in_cuda::{Fault, Object};

use crate::support::{Gpu, status, threads, with_gpu};

pub(crate) const LEGACY: CUstream = ptr::without_provenance_mut(1);
pub(crate) const PER_THREAD: CUstream = ptr::without_provenance_mut(2);
const POISON: u8 = 0xff;

pub(crate) fn on(gpu: &Gpu, stream: CUstream) -> Gpu {
    Gpu { stream, ..*gpu }
}

pub(crate) fn set(gpu: &Gpu, address: u64, value: u8) {
    // SAFETY: The stand-in checks every address.
    unsafe { result::memset_d8_async(address, value, 1, gpu.stream) }.unwrap();
}

pub(crate) fn read(gpu: &Gpu, address: u64) -> u8 {
    gpu.download(address, 1).unwrap()[0]
}

pub(crate) fn record(gpu: &Gpu, event: CUevent) -> CUevent {
    // SAFETY: The stand-in checks every handle.
    unsafe { event::record(event, gpu.stream) }.unwrap();
    event
}

pub(crate) fn wait(gpu: &Gpu, event: CUevent) -> cudarc::driver::sys::CUresult {
    // SAFETY: The stand-in checks every handle.
    status(unsafe { stream::wait_event(gpu.stream, event, CU_EVENT_WAIT_DEFAULT) })
}

pub(crate) fn new_event() -> CUevent {
    event::create(CU_EVENT_DISABLE_TIMING).unwrap()
}

#[test]
fn a_wait_covers_what_the_event_held_then_and_nothing_later() {
    with_gpu(&[], |producer| {
        for stream in [Gpu::open(producer.controls, 0).stream, LEGACY, PER_THREAD] {
            let consumer = on(producer, stream);
            let byte = producer.alloc(1).unwrap();
            let event = new_event();
            set(producer, byte, 1);
            assert_eq!((wait(&consumer, event), read(&consumer, byte)), (CUDA_SUCCESS, POISON));

            assert_eq!(wait(&consumer, record(producer, event)), CUDA_SUCCESS);
            set(producer, byte, 2);
            // SAFETY: The stand-in checks every handle.
            unsafe { event::destroy(record(producer, event)) }.unwrap();
            assert_eq!([read(&consumer, byte), read(producer, byte)], [1, 2]);

            assert_eq!(producer.controls.live(Object::Event), 0);
            assert_eq!(wait(&consumer, event), CUDA_ERROR_INVALID_HANDLE);
            producer.expect_report(Fault::Context, "no live event");
        }
    });
}

#[test]
fn two_streams_may_wait_for_each_other_in_turn() {
    with_gpu(&[], |first| {
        let second = on(first, LEGACY);
        let byte = first.alloc(1).unwrap();
        let event = new_event();
        for (value, from, to) in [(1, &*first, &second), (2, &second, first), (3, first, &second)] {
            set(from, byte, value);
            wait(to, record(from, event));
        }
        // SAFETY: The stand-in checks every handle.
        unsafe { event::synchronize(event) }.unwrap();
        assert_eq!(read(&on(first, PER_THREAD), byte), 3);
    });
}

#[test]
fn each_thread_has_a_default_stream_of_its_own() {
    with_gpu(&[], |gpu| {
        let byte = gpu.alloc(1).unwrap();
        let controls = gpu.controls;
        set(&on(gpu, PER_THREAD), byte, 1);
        let elsewhere = thread::spawn(move || read(&on(&Gpu::open(controls, 0), PER_THREAD), byte));
        assert_eq!([elsewhere.join().unwrap(), read(&on(gpu, LEGACY), byte)], [POISON; 2]);
        assert_eq!(read(&on(gpu, PER_THREAD), byte), 1);
    });
}

#[test]
fn waiting_for_a_context_runs_every_stream_and_the_latest_first() {
    with_gpu(&[], |gpu| {
        let streams = [gpu.stream, LEGACY, PER_THREAD].map(|stream| on(gpu, stream));
        for order in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
            let byte = gpu.alloc(1).unwrap();
            order.into_iter().for_each(|which| set(&streams[which], byte, which as u8));
            result::ctx::synchronize().unwrap();
            assert_eq!(read(&Gpu::open(gpu.controls, 0), byte), order[0] as u8);
        }
    });
}

#[test]
fn a_fault_reaches_the_stream_that_waits_for_it() {
    with_gpu(&[], |gpu| {
        let consumer = on(gpu, LEGACY);
        gpu.launch(gpu.compile("trap;"), threads(1), &[0]);
        wait(&consumer, record(gpu, new_event()));
        assert_eq!(status(consumer.synchronize()), CUDA_ERROR_LAUNCH_FAILED);
        gpu.expect_report(Fault::Trap, "gave up");
    });
}
