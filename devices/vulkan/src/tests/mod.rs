//! What the device asks of the driver, and what it does when the driver fails. Its results are
//! tested through the runtime, in the workspace's `tests`.

mod loader;

use ash::vk;
use tensorhal_hal::{
    DType, Device, ErrorKind, Kernel, Launch, Offer, Op, OpDesc, Region, Result, TensorDesc,
};

use crate::device::VulkanDevice;
use crate::instance::Instance;
use loader::{SCRIPT, instance};

fn open(instance: &Instance) -> VulkanDevice {
    VulkanDevice::open(instance.gpu(0).unwrap()).unwrap()
}

fn block(device: &VulkanDevice, bytes: usize) -> Region {
    Region::new(device.alloc(bytes).unwrap(), 0, bytes)
}

fn fill(device: &VulkanDevice, count: usize, value: f64) -> Box<dyn Kernel> {
    let y = TensorDesc::contiguous(DType::I32, &[count]).unwrap();
    match device.prepare(&OpDesc::new(Op::fill(value), vec![], vec![y])).unwrap() {
        Offer::Kernel(kernel) => kernel,
        declined => panic!("{declined:?}"),
    }
}

fn launch(kernel: &dyn Kernel, y: Region) -> Result<()> {
    // SAFETY: The tests give each fill a block of its size.
    unsafe { kernel.launch(&mut Launch::new(&[], &[y], &mut |_| unreachable!())) }
}

fn read(device: &VulkanDevice, region: Region) -> Result<Vec<i32>> {
    let mut values = vec![0; region.bytes() / 4];
    // SAFETY: The region is live, and as long as the values.
    unsafe { device.download(region, bytemuck::cast_slice_mut(&mut values)) }.map(|()| values)
}

#[test]
fn launches_and_uploads_share_submissions_and_keep_their_order() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    let y = block(&device, 8);
    let kernel = fill(&device, 2, 7.0);
    for _ in 0..1000 {
        launch(&*kernel, y).unwrap();
    }
    // SAFETY: The region is the first half of a live block.
    unsafe { device.upload(Region::new(y.memory(), 0, 4), &5i32.to_ne_bytes()) }.unwrap();
    assert_eq!(read(&device, y).unwrap(), [5, 7]);
    assert_eq!(SCRIPT.take().submissions, 4);
}

#[test]
fn a_recording_runs_nothing_and_its_replay_is_one_submission() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    let y = block(&device, 4);
    let kernels = [1.0, 2.0].map(|value| fill(&device, 1, value));
    launch(&*kernels[0], y).unwrap();
    let mut launch_step = |step: usize| launch(&*kernels[step % 2], y);
    // SAFETY: The steps are this device's kernels, on a live block.
    let recording = unsafe { device.record(1000, &mut launch_step) }.unwrap().unwrap();
    assert_eq!(read(&device, y).unwrap(), [1]);

    SCRIPT.take();
    // SAFETY: As above.
    unsafe { recording.replay(&mut |_| unreachable!()) }.unwrap();
    assert_eq!(read(&device, y).unwrap(), [2]);
    assert_eq!(SCRIPT.take().submissions, 1);
}

#[test]
fn a_recording_that_runs_out_of_memory_leaves_the_device_working() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    let y = block(&device, 4);
    let kernel = fill(&device, 1, 3.0);
    SCRIPT.with_borrow_mut(|script| script.free_bytes = Some(0));
    // SAFETY: The step is this device's kernel, on a live block.
    let error = unsafe { device.record(1, &mut |_| launch(&*kernel, y)) }.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    launch(&*kernel, y).unwrap();
    assert_eq!(read(&device, y).unwrap(), [3]);
}

#[test]
fn a_pipeline_serves_every_size_and_every_device_on_its_card() {
    let Some(instance) = instance() else { return };
    let devices = [open(&instance), open(&instance)];
    for count in 1..100 {
        fill(&devices[count % 2], count, count as f64);
    }
    assert_eq!(SCRIPT.take().compilations, 1);
}

#[test]
fn thousands_of_small_blocks_are_one_allocation_and_disjoint() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    SCRIPT.take();
    let mut blocks: Vec<_> = (1..=5000).map(|bytes| device.alloc(bytes).unwrap()).collect();
    assert_eq!(SCRIPT.take().allocations, 1);
    blocks.sort_by_key(|block| block.address());
    assert!(blocks.windows(2).all(|it| it[0].address() + it[0].bytes() as u64 <= it[1].address()));
}

#[test]
fn full_memory_is_an_error_and_the_last_of_it_can_be_used() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    let too_large = device.info().max_block_bytes.unwrap() as usize + 1;
    assert_eq!(device.alloc(too_large).unwrap_err().kind(), ErrorKind::OutOfMemory);

    SCRIPT.with_borrow_mut(|script| script.free_bytes = Some(4096));
    let error = device.alloc(8192).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains("the device is out of memory"), "{error}");
    let y = block(&device, 4);
    launch(&*fill(&device, 1, 9.0), y).unwrap();
    assert_eq!(read(&device, y).unwrap(), [9]);
}

#[test]
fn more_than_the_card_has_is_refused_even_if_the_driver_would_give_it() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    // A real card's memory is not for a test to fill.
    let Some(memory_bytes) = device.info().memory_bytes.filter(|_| device.info().is_software)
    else {
        return;
    };
    let over_half = memory_bytes as usize / 2 + 1;
    let first = device.alloc(over_half).unwrap();
    assert_eq!(device.alloc(over_half).unwrap_err().kind(), ErrorKind::OutOfMemory);
    // SAFETY: No work uses the block.
    unsafe { device.free(first) };
    assert!(device.alloc(over_half).is_ok());
}

#[test]
fn the_parts_of_a_long_recording_share_their_parameters() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    let y = block(&device, 64 << 20);
    let kernel = fill(&device, 16 << 20, 1.0);
    SCRIPT.take();
    // SAFETY: The steps are this device's kernel, on a live block.
    unsafe { device.record(200, &mut |_| launch(&*kernel, y)) }.unwrap();
    assert_eq!(SCRIPT.take().allocations, 1);
}

#[test]
fn a_lost_device_fails_every_later_call_and_the_card_can_be_opened_again() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    let y = block(&device, 4);
    let kernel = fill(&device, 1, 1.0);
    launch(&*kernel, y).unwrap();
    SCRIPT.with_borrow_mut(|script| script.wait_status = Some(vk::Result::ERROR_DEVICE_LOST));
    let first = device.synchronize();
    SCRIPT.take();
    for outcome in [first, launch(&*kernel, y), read(&device, y).map(drop)] {
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.vendor_code()), (ErrorKind::DeviceFault, Some(-4)));
        assert!(error.to_string().contains("the device was lost"), "{error}");
    }

    let reopened = open(&instance);
    let y = block(&reopened, 4);
    launch(&*fill(&reopened, 1, 2.0), y).unwrap();
    assert_eq!(read(&reopened, y).unwrap(), [2]);
    assert_eq!(SCRIPT.take().compilations, 1, "it has a logical device of its own");
}

#[test]
fn work_that_could_not_be_submitted_is_never_taken_for_done() {
    let Some(instance) = instance() else { return };
    let device = open(&instance);
    let y = block(&device, 4);
    launch(&*fill(&device, 1, 1.0), y).unwrap();
    SCRIPT.with_borrow_mut(|script| {
        script.submit_status = Some(vk::Result::ERROR_OUT_OF_HOST_MEMORY)
    });
    assert_eq!(device.synchronize().unwrap_err().kind(), ErrorKind::DeviceFault);
    SCRIPT.take();
    assert_eq!(read(&device, y).unwrap_err().kind(), ErrorKind::DeviceFault);
}

#[test]
fn a_card_that_lacks_a_feature_is_absent_and_the_feature_is_named() {
    SCRIPT.with_borrow_mut(|script| script.hides_int64 = true);
    let Some(instance) = instance() else { return };
    let error = instance.gpu(0).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::DeviceAbsent);
    assert!(error.to_string().contains("lacks shaderInt64"), "{error}");
}
