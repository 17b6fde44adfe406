//! Queueing a kernel.

use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use stand_in_cuda_bridge::Fault;

use super::call;
use crate::driver::{Context, Error, Handle, Result, Settings, Status, Work};
use crate::machine::{Kernel, Launch};

const EXTRA_END: usize = 0;
const EXTRA_BUFFER_POINTER: usize = 1;
const EXTRA_BUFFER_SIZE: usize = 2;

const ATTRIBUTE_IGNORE: c_uint = 0;
const ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: c_uint = 6;

/// A `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    dynamic_shared_bytes: c_uint,
    stream: Handle,
    attributes: *const Attribute,
    attribute_count: c_uint,
}

/// A `CUlaunchAttribute`, whose value is a union of 64 bytes.
#[repr(C, align(8))]
struct Attribute {
    id: c_uint,
    padding: MaybeUninit<[u8; 4]>,
    value: MaybeUninit<[c_int; 16]>,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    dynamic_shared_bytes: c_uint,
    stream: Handle,
    pointers: *const *const u8,
    extra: *const *const u8,
) -> Status {
    let config = Config {
        grid: [grid_x, grid_y, grid_z],
        block: [block_x, block_y, block_z],
        dynamic_shared_bytes,
        stream,
        attributes: ptr::null(),
        attribute_count: 0,
    };
    // SAFETY: The caller's promises are passed on.
    call("cuLaunchKernel", || unsafe { launch(&config, function, pointers, extra) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernelEx(
    config: Option<&Config>,
    function: Handle,
    pointers: *const *const u8,
    extra: *const *const u8,
) -> Status {
    call("cuLaunchKernelEx", || {
        let config = config.ok_or_else(|| Error::invalid("the configuration is null"))?;
        // SAFETY: The caller's promises are passed on.
        unsafe { launch(config, function, pointers, extra) }
    })
}

/// # Safety
///
/// The arguments are as `cuLaunchKernelEx` demands.
unsafe fn launch(
    config: &Config,
    function: Handle,
    pointers: *const *const u8,
    extra: *const *const u8,
) -> Result {
    let context = Context::current()?;
    let stream = context.stream(config.stream)?;
    let loaded = context.functions.get(function)?;
    let kernel = loaded.kernel.clone();
    let parameters = match (pointers.is_null(), extra.is_null()) {
        // SAFETY: The caller gives a pointer to each parameter.
        (false, true) => unsafe { gather(&kernel, pointers) }?,
        // SAFETY: The caller gives a terminated list of settings.
        (true, false) => unsafe { copy_buffer(&kernel, extra) }?,
        (true, true) if kernel.parameters.is_empty() => Vec::new(),
        _ => return Err(Error::invalid("parameters must be given in exactly one way")),
    };
    let launch = Launch {
        kernel,
        grid: config.grid,
        block: config.block,
        dynamic_shared_bytes: config.dynamic_shared_bytes as usize,
        parameters,
        // SAFETY: The caller gives as many attributes as it says.
        starts_early: unsafe { starts_early(config) }?,
    };
    loaded.check_limits(&launch)?;
    context.submit(&stream, Work::Kernel { function, launch })
}

/// Whether the attributes ask for a programmatic dependent launch.
///
/// # Safety
///
/// The attributes are null or as many as their count, and each has the value that its kind needs.
unsafe fn starts_early(config: &Config) -> Result<bool> {
    let attributes = match config.attribute_count as usize {
        0 => &[],
        _ if config.attributes.is_null() => return Err(Error::invalid("the attributes are null")),
        // SAFETY: The caller gives this many.
        count => unsafe { slice::from_raw_parts(config.attributes, count) },
    };
    let mut allowed = false;
    for Attribute { id, value, .. } in attributes {
        match *id {
            ATTRIBUTE_IGNORE => {}
            ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                // SAFETY: This kind's value is an integer at the start of the union.
                allowed = unsafe { value.as_ptr().cast::<c_int>().read() } != 0;
            }
            _ => return Err(Error::invalid(format!("unknown attribute {id}"))),
        }
    }
    if allowed && Settings::get()?.capability < 90 {
        let reason = "a dependent launch needs compute capability 9.0";
        return Err(Error::new(Status::NOT_SUPPORTED, Fault::InvalidCall, reason));
    }
    Ok(allowed)
}

/// # Safety
///
/// `pointers` has an entry for each parameter, which is null or points to a value of its size.
unsafe fn gather(kernel: &Kernel, pointers: *const *const u8) -> Result<Vec<u8>> {
    let mut buffer = vec![0; kernel.parameter_bytes];
    for (index, place) in kernel.parameters.iter().enumerate() {
        // SAFETY: There is an entry for this parameter.
        let value = unsafe { *pointers.add(index) };
        if value.is_null() {
            return Err(Error::invalid(format!("parameter {index} of {} is null", kernel.name)));
        }
        // SAFETY: The value has the parameter's size.
        buffer[place.clone()].copy_from_slice(unsafe { slice::from_raw_parts(value, place.len()) });
    }
    Ok(buffer)
}

/// # Safety
///
/// `extra` holds keys and values in turn up to an end key, and the buffer has the size given.
unsafe fn copy_buffer(kernel: &Kernel, mut extra: *const *const u8) -> Result<Vec<u8>> {
    let mut buffer = None;
    let mut size = None;
    // SAFETY: Every key but the last is followed by its value and another key.
    unsafe {
        while (*extra).addr() != EXTRA_END {
            let value = *extra.add(1);
            match (*extra).addr() {
                EXTRA_BUFFER_POINTER => buffer = Some(value).filter(|it| !it.is_null()),
                EXTRA_BUFFER_SIZE => size = value.cast::<usize>().as_ref().copied(),
                key => return Err(Error::invalid(format!("unknown key {key} in `extra`"))),
            }
            extra = extra.add(2);
        }
    }
    let (buffer, size) = buffer.zip(size).ok_or_else(|| Error::invalid("`extra` is incomplete"))?;
    if size != kernel.parameter_bytes {
        let Kernel { name, parameter_bytes, .. } = kernel;
        let message =
            format!("kernel {name} takes {parameter_bytes} bytes of parameters, not {size}");
        return Err(Error::new(Status::LAUNCH_OUT_OF_RESOURCES, Fault::ParameterSize, message));
    }
    // SAFETY: The buffer has this size.
    Ok(unsafe { slice::from_raw_parts(buffer, size) }.to_vec())
}
