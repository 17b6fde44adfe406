//! CANN's status codes, and what to do about each.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::fmt::Display;

use tensorhal_hal::{Error, ErrorKind};

use crate::sys::Status;

/// Why an operation is declined.
pub(crate) type Reason = Cow<'static, str>;

pub(crate) const ALREADY_INITIALISED: Status = 100_002;
pub(crate) const OUT_OF_MEMORY: [Status; 2] = [200_000, 207_001];
pub(crate) const UNUSABLE_CARD: [Status; 3] = [107_001, 207_004, 507_033];
/// What a first phase answers for operands that fail its checks, its tiling or an inner step.
pub(crate) const REFUSALS: [Status; 3] = [161_002, 561_002, 561_103];
/// A driver that is too old for graphs or their updates, and a card whose streams are used up.
pub(crate) const NO_GRAPH: [Status; 2] = [207_000, 207_008];

/// There is no device to use, for this reason.
pub(crate) fn absent(reason: impl Display) -> Error {
    Error::new(ErrorKind::DeviceAbsent, reason)
}

/// The runtime is to take another route, for this reason.
pub(crate) fn refusal(reason: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, reason).into_refusal()
}

/// A copy of a C string, on one line.
///
/// # Safety
///
/// `pointer` is null or points to a terminated string.
pub(crate) unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: The caller vouches for a pointer that is not null.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(text.to_string_lossy().split_whitespace().collect::<Vec<_>>().join(" "))
}

/// The fault that `status` stands for, and then the remedy.
pub(crate) fn hint(status: Status) -> &'static str {
    if OUT_OF_MEMORY.contains(&status) {
        return "the device is out of memory";
    }
    if UNUSABLE_CARD.contains(&status) {
        return "the device cannot be used; see npu-smi info and ASCEND_RT_VISIBLE_DEVICES";
    }
    match status {
        500_004 | 507_899 => "the driver failed; see that npu-smi info works for this user",
        207_008 => "the device is out of streams; open it fewer times",
        507_011 | 507_014 | 507_015 | 507_018 | 507_034 | 507_035 | 507_046 => {
            "earlier work faulted or timed out; Context::with_blocking or --blocking shows which"
        }
        161_001 | 161_002 | 561_001 | 561_002 => {
            "this CANN release refuses the operands; please report it"
        }
        561_103 => {
            "an inner step refused the operands, or CANN's kernels (ops) package is not installed"
        }
        561_003 | 561_112 => {
            "a kernel is missing; install CANN's kernels (ops) package for this part"
        }
        561_107 => {
            "the kernels were not found; source CANN's set_env.sh, which sets ASCEND_OPP_PATH"
        }
        _ => "CANN's log, under ~/ascend/log, has the details",
    }
}
