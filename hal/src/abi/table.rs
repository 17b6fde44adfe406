//! The table of functions that a plugin exports.

use std::ffi::{c_char, c_void};

use super::{ThDeviceInfo, ThError, ThLaunch, ThOp, ThRegion, ThStatus, ThSteps, ThTensor};

/// The type of `tensorhal_plugin`, the one symbol that a plugin exports.
///
/// It returns a table that stays valid until the process ends, or null with a message in `error`.
/// It may be called more than once.
pub type ThEntry = unsafe extern "C" fn(error: *mut ThError) -> *const ThPlugin;

/// A driver, its devices and their kernels.
///
/// An open device is one ordered queue, which may run asynchronously. Calls on one device never
/// overlap, but may come from any thread, and different devices are used at the same time. No
/// function may unwind or jump out. Whoever creates an object frees it. The slots after
/// `release_kernel` may be null, or be left off by a smaller `size`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ThPlugin {
    /// The size of this record, as the plugin was compiled.
    pub size: u32,
    /// `TH_ABI_VERSION`.
    pub abi_version: u32,
    /// Devices are called `<name>:N`. ASCII letters, digits, `-` and `_`.
    pub name: *const c_char,
    /// The first argument of `count` and `open`.
    pub driver: *mut c_void,

    /// How many devices are present. With none, return `TH_ABSENT` and say why.
    pub count: Option<
        unsafe extern "C" fn(driver: *mut c_void, count: *mut u32, error: *mut ThError) -> ThStatus,
    >,
    /// Opens an independent queue on device number `index`.
    pub open: Option<
        unsafe extern "C" fn(
            driver: *mut c_void,
            index: u32,
            device: *mut *mut c_void,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Closes a device, after its kernels have been released.
    pub close: Option<unsafe extern "C" fn(device: *mut c_void)>,
    /// Describes a device.
    pub info: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            info: *mut ThDeviceInfo,
            error: *mut ThError,
        ) -> ThStatus,
    >,

    /// Allocates `bytes`, never 0, at a multiple of `TH_ALIGNMENT`. The host never dereferences
    /// the address.
    pub alloc: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            bytes: u64,
            address: *mut u64,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Releases a block that no queued work uses.
    pub free: Option<unsafe extern "C" fn(device: *mut c_void, address: u64, bytes: u64)>,
    /// Queues a copy from the host. On return the device has finished with `source`.
    pub upload: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            destination: *const ThRegion,
            source: *const c_void,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Waits for earlier work, then copies to the host.
    pub download: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            source: *const ThRegion,
            destination: *mut c_void,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Waits for all queued work and reports its failures.
    pub synchronize:
        Option<unsafe extern "C" fn(device: *mut c_void, error: *mut ThError) -> ThStatus>,

    /// Makes a kernel for a valid operation, or returns `TH_DECLINED`, which is always allowed. The
    /// answer is remembered, so this may be slow. `op` is valid only until it returns.
    pub prepare: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            op: *const ThOp,
            kernel: *mut *mut c_void,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Queues a kernel's work. It must write all of its outputs, with zeros in NZ padding, and
    /// nothing else but its scratch. The scatters, and a write to a cache, leave the slices that
    /// they do not index as they are.
    pub launch: Option<
        unsafe extern "C" fn(
            kernel: *mut c_void,
            call: *const ThLaunch,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Frees a kernel that no queued work uses.
    pub release_kernel: Option<unsafe extern "C" fn(kernel: *mut c_void)>,

    /// A name for traces, valid until the kernel is released.
    pub kernel_name: Option<unsafe extern "C" fn(kernel: *mut c_void) -> *const c_char>,
    /// Returns 1 and sets `id` and `bytes` if the device has a private layout for a linear layer's
    /// `weight`. It must then accept copies between that layout and contiguous ND, both ways.
    pub packing: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            weight: *const ThTensor,
            id: *mut u32,
            bytes: *mut u64,
        ) -> u32,
    >,
    /// The vendor's handle on the device's queue, on which a program's own kernels may queue work.
    pub stream: Option<unsafe extern "C" fn(device: *mut c_void) -> u64>,

    /// Launches every step, keeping what they queue in a `recording` and running none of it. After
    /// `TH_DECLINED` or an error, the host replays them one by one. However it ends, the device
    /// must be left ready for ordinary work. It is used only with both of the next two slots.
    pub record: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            steps: *const ThSteps,
            recording: *mut *mut c_void,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Queues a recording's work. `steps` is for launching again any step that read a host copy.
    /// After a refusal, which says that nothing was queued, the host launches the steps one by one.
    pub replay: Option<
        unsafe extern "C" fn(
            recording: *mut c_void,
            steps: *const ThSteps,
            error: *mut ThError,
        ) -> ThStatus,
    >,
    /// Frees a recording that no queued work uses. Its kernels and its memory outlive it.
    pub release_recording: Option<unsafe extern "C" fn(recording: *mut c_void)>,
}
