//! Tensors that pass through DLPack to and from another library's streams. The stand-in runs a
//! stream only when it is waited for, and faults on freed memory, so a missing wait shows.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use cudarc::driver::result::{self, event, stream};
use cudarc::driver::sys;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
use cudarc::driver::sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
use dlpack_ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLTensor};
use stand_in_cuda::Counter::{Allocations, Downloads, Launches, Synchronizations};
use stand_in_cuda::Object;
use tensorhal::foreign::Dlpack;
use tensorhal::{Context, DType, ErrorKind, Result, Tensor};

use crate::other_library::{DEFAULT_STREAMS, OtherLibrary, handle};
use crate::{counted, gpu, on_stand_ins};

const VALUES: [i32; 9] = [0, 1, 2, 3, 4, 5, 6, 7, 8];

/// The other library's record. Its deleter frees the memory.
#[repr(C)]
struct Produced {
    record: DLManagedTensor,
    shape: [i64; 1],
}

/// # Safety
///
/// `record` came from [`produce`], and is not used again.
unsafe extern "C" fn free(record: *mut DLManagedTensor) {
    // SAFETY: The record is the start of what `produce` boxed, and its memory is live.
    unsafe {
        let produced = Box::from_raw(record.cast::<Produced>());
        result::free_sync(produced.record.dl_tensor.data.addr() as u64).unwrap();
    }
}

/// All but the first of [`VALUES`], which have yet to arrive on the library's stream. They end with
/// their block, and are aligned only as an `i32` is.
fn produce(other: &OtherLibrary) -> NonNull<c_void> {
    // SAFETY: The memory is read only as integers.
    let address = unsafe { result::malloc_sync(size_of_val(&VALUES)) }.unwrap();
    other.write(other.stream, address, &VALUES);
    let dl_tensor = DLTensor {
        data: ptr::without_provenance_mut(address as usize),
        device: DLDevice { device_type: DLDeviceType::kDLCUDA, device_id: 0 },
        ndim: 1,
        dtype: DLDataType { code: DLDataTypeCode::kDLInt.0 as u8, bits: 32, lanes: 1 },
        shape: ptr::null_mut(),
        strides: ptr::null_mut(),
        byte_offset: 4,
    };
    let record = DLManagedTensor { dl_tensor, manager_ctx: ptr::null_mut(), deleter: Some(free) };
    let produced = Box::leak(Box::new(Produced { record, shape: [8] }));
    produced.record.dl_tensor.shape = produced.shape.as_mut_ptr();
    NonNull::from(produced).cast()
}

/// As `from_dlpack` goes: the producer makes our stream wait, and then gives its record.
fn import(gpu: &Context, other: &OtherLibrary, record: NonNull<c_void>) -> Result<Tensor> {
    let ready = event::create(CU_EVENT_DISABLE_TIMING).unwrap();
    // SAFETY: The handles and the record are live, and the producer's work comes before ours.
    unsafe {
        event::record(ready, handle(other.stream)).unwrap();
        stream::wait_event(handle(gpu.stream().unwrap()), ready, CU_EVENT_WAIT_DEFAULT).unwrap();
        event::destroy(ready).unwrap();
        gpu.import_dlpack(record, Dlpack::Legacy)
    }
}

/// One of our records, as its consumer holds it.
struct Consumed(*mut DLManagedTensor);

impl Consumed {
    fn export(gpu: &Context, tensor: &Tensor, stream: Option<u64>) -> Result<Self> {
        // SAFETY: The tests' streams are live, and only read the tensor.
        let record = unsafe { gpu.export_dlpack(tensor, Dlpack::Legacy, stream) }?;
        Ok(Self(record.cast().as_ptr()))
    }

    fn address(&self) -> u64 {
        // SAFETY: The record is live.
        let tensor = unsafe { &(*self.0).dl_tensor };
        tensor.data.addr() as u64 + tensor.byte_offset
    }
}

impl Drop for Consumed {
    fn drop(&mut self) {
        // SAFETY: The record is live, and this is its only owner.
        unsafe { (*self.0).deleter.unwrap()(self.0) }
    }
}

#[test]
fn an_import_is_the_producer_s_memory_with_no_copy_and_no_wait() {
    on_stand_ins(&[], |controls| {
        let other = OtherLibrary::open(0);
        let gpu = gpu();
        let record = produce(&other);
        let mut x = None;
        let counters = [Allocations, Launches, Downloads, Synchronizations];
        let counts =
            counted(controls, counters, || import(&gpu, &other, record).map(|it| x = Some(it)));
        let x = x.unwrap();
        assert_eq!(counts, [0; 4]);

        gpu.assign(&x, &gpu.cumulative_sum(&x, 0).unwrap()).unwrap();
        let back = Consumed::export(&gpu, &x, Some(other.stream)).unwrap();
        assert_eq!(other.read(other.stream, back.address() - 4), [0, 1, 3, 6, 10, 15, 21, 28, 36]);
    });
}

#[test]
fn a_deleter_runs_only_after_the_work_that_was_queued() {
    on_stand_ins(&[], |controls| {
        let other = OtherLibrary::open(0);
        let gpu = gpu();
        let doubled = |gpu: &Context| {
            let x = import(gpu, &other, produce(&other)).unwrap();
            gpu.add(&x, &x).unwrap()
        };
        let y = doubled(&gpu);
        assert_eq!(controls.live(Object::Allocation), 2);
        assert_eq!(y.to_vec::<i32>().unwrap(), [2, 4, 6, 8, 10, 12, 14, 16]);
        assert_eq!(controls.live(Object::Allocation), 1);

        // Closing the device is a wait too.
        doubled(&gpu);
        drop((y, gpu));
        assert_eq!(controls.live(Object::Allocation), 0);
    });
}

#[test]
fn a_record_of_another_card_is_refused_and_not_freed() {
    on_stand_ins(&[("STAND_IN_CUDA_DEVICES", "2")], |controls| {
        let other = OtherLibrary::open(0);
        let gpu = tensorhal::open("cuda:1").unwrap();
        let record = produce(&other);
        // SAFETY: The record is live, and is freed once its producer has finished.
        unsafe {
            stream::synchronize(handle(other.stream)).unwrap();
            let error = gpu.import_dlpack(record, Dlpack::Legacy).unwrap_err();
            assert_eq!(
                (error.kind(), controls.live(Object::Allocation)),
                (ErrorKind::WrongDevice, 1)
            );
            free(record.cast().as_ptr());
        }
    });
}

#[test]
fn an_export_waits_on_the_host_only_if_the_consumer_has_no_stream() {
    on_stand_ins(&[], |controls| {
        let other = OtherLibrary::open(0);
        let gpu = gpu();
        let streams = [other.stream, DEFAULT_STREAMS[0], DEFAULT_STREAMS[1]].map(Some);
        for (value, stream) in (1..).zip(streams.into_iter().chain([None])) {
            let y = gpu.full(&[3], DType::I32, value.into()).unwrap();
            let mut record = None;
            let export = || Consumed::export(&gpu, &y, stream).map(|it| record = Some(it));
            let [waits] = counted(controls, [Synchronizations], export);
            assert_eq!(waits > 0, stream.is_none());
            let record = record.unwrap();
            assert_eq!(other.read(stream.unwrap_or(other.stream), record.address()), [value; 3]);
        }
    });
}

#[test]
fn an_exported_block_is_not_reused_while_the_consumer_may_still_read_it() {
    on_stand_ins(&[], |controls| {
        let other = OtherLibrary::open(0);
        let gpu = gpu();
        let y = gpu.full(&[1], DType::I32, 7.0).unwrap();
        let record = Consumed::export(&gpu, &y, Some(other.stream)).unwrap();
        let mut seen: *mut c_void = ptr::null_mut();
        // SAFETY: A copy to page-locked memory is only queued, and that memory lives until the end.
        unsafe {
            sys::cuMemAllocHost_v2(&mut seen, 4).result().unwrap();
            let stream = handle(other.stream);
            sys::cuMemcpyDtoHAsync_v2(seen, record.address(), 4, stream).result().unwrap();
        }
        // The consumer is done with the tensor as soon as it has queued its work, as PyTorch is.
        drop((y, record));

        let overwrite = || gpu.full(&[1], DType::I32, 9.0)?.to_vec::<i32>();
        assert_eq!(counted(controls, [Allocations], overwrite), [1]);
        let two_at_once = || gpu.zeros(&[1], DType::I32).map(|held| (held, overwrite()));
        assert_eq!(counted(controls, [Allocations], two_at_once), [0]);
        // SAFETY: The copy has been waited for.
        unsafe {
            stream::synchronize(handle(other.stream)).unwrap();
            assert_eq!(seen.cast::<i32>().read(), 7);
            result::free_host(seen).unwrap();
        }
    });
}

#[test]
fn two_open_devices_pass_a_tensor_without_the_host() {
    on_stand_ins(&[], |controls| {
        let first = gpu();
        let second = gpu();
        let mut y = None;
        let counts = counted(controls, [Downloads, Synchronizations], || {
            let x = first.arange(0..3)?;
            let kind = Dlpack::Versioned;
            // SAFETY: The stream is live, the record is new, and nothing writes to the tensor again.
            let x = unsafe {
                second.import_dlpack(first.export_dlpack(&x, kind, second.stream())?, kind)
            }?;
            second.add(&x, &x).map(|sum| y = Some(sum))
        });
        drop(first);
        assert_eq!((counts, y.unwrap().to_vec::<i64>().unwrap()), ([0, 0], vec![0, 2, 4]));
    });
}
