//! The functions in an exported table. Each turns its handle back into a Rust object and catches
//! any panic.
//!
//! They share one safety contract, that of [`ThPlugin`]: each handle came from this table and is
//! still live, and every other pointer is valid for the call.

#![allow(clippy::missing_safety_doc, reason = "the module states the one contract")]

use std::ffi::{c_char, c_void};
use std::slice;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::device::{ExportedDevice, ExportedKernel};
use super::handle::{Named, exported, into_handle, named, release};
use super::{c_string, recording};
use crate::abi::descriptors::pointers;
use crate::abi::failure::catch_panics;
use crate::abi::*;
use crate::signature::{MAX_INPUTS, MAX_OUTPUTS};
use crate::{Driver, Error, ErrorKind, Launch, Memory, Offer, Recording, Region};

pub(super) fn table_for(driver: Box<dyn Driver>) -> ThPlugin {
    let driver = into_handle(c_string(driver.name()), driver);
    ThPlugin {
        size: record_size::<ThPlugin>(),
        abi_version: TH_ABI_VERSION,
        // SAFETY: The handle was just made, and is never released.
        name: unsafe { named::<Box<dyn Driver>>(driver) }.name.as_ptr(),
        driver,
        count: Some(count),
        open: Some(open),
        close: Some(release::<ExportedDevice>),
        info: Some(info),
        alloc: Some(alloc),
        free: Some(free),
        upload: Some(upload),
        download: Some(download),
        synchronize: Some(synchronize),
        prepare: Some(prepare),
        launch: Some(launch),
        release_kernel: Some(release::<ExportedKernel>),
        kernel_name: Some(kernel_name),
        packing: Some(packing),
        stream: Some(stream),
        record: Some(recording::record),
        replay: Some(recording::replay),
        release_recording: Some(release::<Box<dyn Recording>>),
    }
}

unsafe extern "C" fn count(driver: *mut c_void, count: *mut u32, error: *mut ThError) -> ThStatus {
    // SAFETY: The module's contract.
    unsafe {
        ThError::answer(error, || {
            count.write(
                named::<Box<dyn Driver>>(driver).object.count()?.try_into().unwrap_or(u32::MAX),
            );
            Ok(TH_OK)
        })
    }
}

unsafe extern "C" fn open(
    driver: *mut c_void,
    index: u32,
    handle: *mut *mut c_void,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract.
    unsafe {
        ThError::answer(error, || {
            let device = named::<Box<dyn Driver>>(driver).object.open(index as usize)?;
            let name = c_string(&device.info().name);
            handle.write(into_handle(name, ExportedDevice { device, blocks: Arc::default() }));
            Ok(TH_OK)
        })
    }
}

unsafe extern "C" fn info(
    handle: *mut c_void,
    record: *mut ThDeviceInfo,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract.
    unsafe {
        ThError::answer(error, || {
            let Named { object, name } = named::<ExportedDevice>(handle);
            ThDeviceInfo::of(object.device.info(), name).write_to(record);
            Ok(TH_OK)
        })
    }
}

unsafe extern "C" fn alloc(
    handle: *mut c_void,
    bytes: u64,
    address: *mut u64,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract.
    unsafe {
        ThError::answer(error, || {
            let ExportedDevice { device, blocks } = exported(handle);
            let memory = device.alloc(bytes as usize)?;
            blocks.remember(memory, bytes as usize);
            address.write(memory.address());
            Ok(TH_OK)
        })
    }
}

unsafe extern "C" fn free(handle: *mut c_void, address: u64, bytes: u64) {
    // SAFETY: The module's contract. As in `release`, a panic has been reported and goes no
    // further.
    let _ = catch_panics(|| unsafe {
        let ExportedDevice { device, blocks } = exported(handle);
        device.free(blocks.forget(Memory::new(address, bytes as usize)));
    });
}

unsafe extern "C" fn upload(
    handle: *mut c_void,
    region: *const ThRegion,
    source: *const c_void,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract. The host's buffer is as long as the region.
    unsafe {
        ThError::answer(error, || {
            let ExportedDevice { device, blocks } = exported(handle);
            let region = blocks.region(region)?;
            device.upload(region, slice::from_raw_parts(source.cast(), region.bytes()))?;
            Ok(TH_OK)
        })
    }
}

unsafe extern "C" fn download(
    handle: *mut c_void,
    region: *const ThRegion,
    destination: *mut c_void,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract. The host's buffer is as long as the region.
    unsafe {
        ThError::answer(error, || {
            let ExportedDevice { device, blocks } = exported(handle);
            let region = blocks.region(region)?;
            device
                .download(region, slice::from_raw_parts_mut(destination.cast(), region.bytes()))?;
            Ok(TH_OK)
        })
    }
}

unsafe extern "C" fn synchronize(handle: *mut c_void, error: *mut ThError) -> ThStatus {
    // SAFETY: The module's contract.
    unsafe { ThError::answer(error, || exported(handle).device.synchronize().map(|()| TH_OK)) }
}

unsafe extern "C" fn prepare(
    handle: *mut c_void,
    op: *const ThOp,
    kernel: *mut *mut c_void,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract.
    unsafe {
        ThError::answer(error, || {
            let ExportedDevice { device, blocks } = exported(handle);
            let desc = ThOp::read_desc(op)?;
            desc.validate()?;
            match device.prepare(&desc)? {
                Offer::Kernel(offered) => {
                    let name = c_string(offered.name());
                    let offered = ExportedKernel { kernel: offered, blocks: blocks.clone() };
                    kernel.write(into_handle(name, offered));
                    Ok(TH_OK)
                }
                Offer::Declined(reason) => {
                    ThError::write_error(error, &Error::new(ErrorKind::Unsupported, reason));
                    Ok(TH_DECLINED)
                }
            }
        })
    }
}

unsafe extern "C" fn launch(
    kernel: *mut c_void,
    call: *const ThLaunch,
    error: *mut ThError,
) -> ThStatus {
    // SAFETY: The module's contract, which includes that of `Kernel::launch`.
    unsafe {
        ThError::answer(error, || {
            let ExportedKernel { kernel, blocks } = &named(kernel).object;
            let call = ThLaunch::read_from(call)?;
            let unsupported = |what| Error::new(ErrorKind::Unsupported, what);
            if call.input_count as usize > MAX_INPUTS || call.output_count as usize > MAX_OUTPUTS {
                return Err(unsupported("a launch has too many operands"));
            }
            let mut inputs = ArrayVec::<_, MAX_INPUTS>::new();
            for &input in pointers(call.inputs, call.input_count) {
                inputs.push((!input.is_null()).then(|| blocks.region(input)).transpose()?);
            }
            let mut outputs = ArrayVec::<_, MAX_OUTPUTS>::new();
            for &output in pointers(call.outputs, call.output_count) {
                outputs.push(blocks.region(output)?);
            }
            let mut scratch = |bytes: usize| -> crate::Result<Region> {
                let lend = call.scratch.ok_or_else(|| unsupported("the host lends no scratch"))?;
                let mut region =
                    ThRegion { size: record_size::<ThRegion>(), ..ThRegion::default() };
                ThError::check("scratch", |error| {
                    lend(call.scratch_context, bytes as u64, &raw mut region, error)
                })?;
                blocks.region(&raw const region)
            };
            let mut host_copies = [None; MAX_INPUTS];
            if !call.host_copies.is_null() {
                for (slot, input) in inputs.iter().enumerate() {
                    let copy = call.host_copies.add(slot).read().cast::<u8>();
                    let known = input.filter(|_| !copy.is_null());
                    host_copies[slot] =
                        known.map(|region| std::slice::from_raw_parts(copy, region.bytes()));
                }
            }
            let launch = Launch::new(&inputs, &outputs, &mut scratch);
            kernel.launch(&mut launch.with_host_copies(&host_copies))?;
            Ok(TH_OK)
        })
    }
}

unsafe extern "C" fn kernel_name(kernel: *mut c_void) -> *const c_char {
    // SAFETY: The module's contract.
    unsafe { named::<ExportedKernel>(kernel) }.name.as_ptr()
}

unsafe extern "C" fn packing(
    handle: *mut c_void,
    weight: *const ThTensor,
    id: *mut u32,
    bytes: *mut u64,
) -> u32 {
    // SAFETY: The module's contract. After a panic the weight stays unpacked, which is always
    // right.
    unsafe {
        let ask = || exported(handle).device.packing(&ThTensor::read_desc(weight).ok()?);
        let Ok(Some(packing)) = catch_panics(ask) else { return 0 };
        id.write(packing.id());
        bytes.write(packing.bytes() as u64);
    }
    1
}

unsafe extern "C" fn stream(handle: *mut c_void) -> u64 {
    // SAFETY: The module's contract.
    let ask = || Some(unsafe { exported(handle) }.device.interop()?.stream());
    catch_panics(ask).ok().flatten().unwrap_or(0)
}
