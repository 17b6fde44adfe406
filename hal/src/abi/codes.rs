//! The numbers that stand for enums in C.
//!
//! A value's code is its position in its enum's `ALL`, so those lists only grow at the end.

use crate::{Error, ErrorKind, Format, Result};

/// Changes only if the records ever have to change incompatibly.
pub const TH_ABI_VERSION: u32 = 1;
/// The most axes that a tensor has.
pub const TH_MAX_RANK: usize = 8;
/// Every block starts on a multiple of this many bytes.
pub const TH_ALIGNMENT: usize = 64;
/// The size of the buffer for a message, with its terminating NUL.
pub const TH_MESSAGE_BYTES: usize = 1024;

const _: () = assert!(TH_MAX_RANK == crate::MAX_RANK && TH_ALIGNMENT == crate::ALIGNMENT);

/// What a call returns. Any code but `TH_OK` should come with a message in its `ThError`.
pub type ThStatus = u32;
/// The call succeeded.
pub const TH_OK: ThStatus = 0;
/// From `prepare` or `record` only: the device will not do this, for the reason in the message.
pub const TH_DECLINED: ThStatus = 1;
/// The device failed while doing valid work. Unknown codes count as this.
pub const TH_FAULT: ThStatus = 2;
/// There is too little memory. After `alloc`, the runtime frees what it can and asks once more.
pub const TH_OUT_OF_MEMORY: ThStatus = 3;
/// The device, or its vendor's library, is not there.
pub const TH_ABSENT: ThStatus = 4;
/// A setting of the driver is invalid.
pub const TH_INVALID_OPTION: ThStatus = 5;
/// The device cannot do what was asked. It is an error: `prepare` declines with `TH_DECLINED`.
pub const TH_UNSUPPORTED: ThStatus = 6;

/// By code, with those that `Format::ALL` leaves out.
///
/// cbindgen:ignore
pub const FORMATS: &[Format] = &[Format::Nd, Format::Nz, Format::Packed, Format::Quantized];

/// The value among `all` that has `code`.
pub(super) fn decode<T: Copy>(all: &[T], code: u32) -> Result<T> {
    all.get(code as usize).copied().ok_or_else(|| {
        let message =
            format!("code {code} of {} is newer than this build", std::any::type_name::<T>());
        Error::new(ErrorKind::Unsupported, message)
    })
}

/// A bit for each of `all` that is chosen.
pub(super) fn to_mask<T: Copy>(all: &[T], is_chosen: impl Fn(T) -> bool) -> u64 {
    all.iter().enumerate().map(|(code, &value)| u64::from(is_chosen(value)) << code).sum()
}

/// Those of `all` whose bit is set. Bits that this release does not know are ignored.
pub(super) fn from_mask<T: Copy>(all: &[T], mask: u64) -> impl Iterator<Item = T> {
    all.iter().enumerate().filter(move |(code, _)| mask >> code & 1 == 1).map(|(_, &value)| value)
}
