//! Wraps the real loader, to count a thread's calls and to make them fail.

#![allow(clippy::missing_safety_doc, reason = "each wrapper has its Vulkan function's contract")]

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::io::Write;
use std::mem::transmute;
use std::sync::OnceLock;

use ash::vk;

use crate::instance::{Instance, load_entry_point};

#[derive(Default)]
pub(super) struct Script {
    pub(super) submissions: usize,
    pub(super) allocations: usize,
    pub(super) compilations: usize,
    /// A larger allocation fails.
    pub(super) free_bytes: Option<u64>,
    pub(super) submit_status: Option<vk::Result>,
    pub(super) wait_status: Option<vk::Result>,
    pub(super) hides_int64: bool,
}

thread_local!(pub(super) static SCRIPT: RefCell<Script> = RefCell::default());

/// An instance of its own. Without a driver it says why, or fails if Vulkan is required.
pub(super) fn instance() -> Option<Instance> {
    // SAFETY: The wrapper passes every call on to the loader.
    let started = load_entry_point().and_then(|_| unsafe { Instance::new(instance_function) });
    let reason = match started {
        Ok(instance) if instance.card_count() > 0 => return Some(instance),
        Ok(_) => "no driver found a GPU".to_owned(),
        Err(reason) => reason.to_string(),
    };
    let required = std::env::var("TENSORHAL_REQUIRE").unwrap_or_default();
    assert!(!required.contains("vulkan"), "vulkan is required, and absent: {reason}");
    // A test harness does not capture this.
    _ = writeln!(std::io::stderr(), "vulkan is absent: {reason}");
    None
}

/// Defines `wrap`, which puts these functions in place of the loader's. Each body calls the
/// loader's own as `$real`.
macro_rules! wrappers {
    ($real:ident; $($name:literal ($($argument:ident: $type:ty),*) -> $result:ty $body:block)+) => {
        /// # Safety
        ///
        /// `function` is the loader's answer for `name`.
        unsafe fn wrap(name: &CStr, function: vk::PFN_vkVoidFunction) -> vk::PFN_vkVoidFunction {
            $(if name == $name {
                type Function = unsafe extern "system" fn($($type),*) -> $result;
                static REAL: OnceLock<Function> = OnceLock::new();
                unsafe extern "system" fn wrapper($($argument: $type),*) -> $result {
                    let $real = REAL.get().unwrap();
                    // SAFETY: The arguments are passed on as they came.
                    unsafe { $body }
                }
                // SAFETY: Vulkan gives the function of this name this type.
                unsafe {
                    _ = REAL.set(transmute::<unsafe extern "system" fn(), Function>(function?));
                    return Some(transmute::<Function, unsafe extern "system" fn()>(wrapper));
                }
            })+
            function
        }
    };
}

wrappers! {
    real;
    c"vkGetDeviceProcAddr" (device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
        wrap(CStr::from_ptr(name), real(device, name))
    }
    c"vkGetPhysicalDeviceFeatures2" (card: vk::PhysicalDevice, all: *mut vk::PhysicalDeviceFeatures2<'_>) -> () {
        real(card, all);
        if SCRIPT.with_borrow(|script| script.hides_int64) {
            (*all).features.shader_int64 = vk::FALSE;
        }
    }
    c"vkAllocateMemory" (
        device: vk::Device, request: *const vk::MemoryAllocateInfo<'_>,
        allocator: *const vk::AllocationCallbacks<'_>, memory: *mut vk::DeviceMemory
    ) -> vk::Result {
        if SCRIPT.with_borrow(|script| script.free_bytes).is_some_and(|free| (*request).allocation_size > free) {
            return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
        }
        SCRIPT.with_borrow_mut(|script| script.allocations += 1);
        real(device, request, allocator, memory)
    }
    c"vkCreateComputePipelines" (
        device: vk::Device, cache: vk::PipelineCache, count: u32,
        settings: *const vk::ComputePipelineCreateInfo<'_>,
        allocator: *const vk::AllocationCallbacks<'_>, pipelines: *mut vk::Pipeline
    ) -> vk::Result {
        SCRIPT.with_borrow_mut(|script| script.compilations += 1);
        real(device, cache, count, settings, allocator, pipelines)
    }
    c"vkQueueSubmit" (queue: vk::Queue, count: u32, work: *const vk::SubmitInfo<'_>, fence: vk::Fence) -> vk::Result {
        SCRIPT.with_borrow_mut(|script| script.submissions += 1);
        SCRIPT.with_borrow(|script| script.submit_status).unwrap_or_else(|| real(queue, count, work, fence))
    }
    c"vkWaitForFences" (device: vk::Device, count: u32, fences: *const vk::Fence, all: u32, timeout: u64) -> vk::Result {
        let status = real(device, count, fences, all, timeout);
        SCRIPT.with_borrow(|script| script.wait_status).unwrap_or(status)
    }
}

unsafe extern "system" fn instance_function(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    static REAL: OnceLock<vk::PFN_vkGetInstanceProcAddr> = OnceLock::new();
    let real = REAL.get_or_init(|| load_entry_point().unwrap());
    // SAFETY: The arguments are passed on as they came.
    unsafe { wrap(CStr::from_ptr(name), real(instance, name)) }
}
