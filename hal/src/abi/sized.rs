//! Reads and writes records that the other side owns, which may be shorter or longer than ours.

use std::mem::{self, offset_of};
use std::ptr;

use super::{ThDeviceInfo, ThError, ThLaunch, ThOp, ThRegion, ThSteps, ThTensor};
use crate::{Error, ErrorKind, Result};

/// A record that starts with its size.
///
/// # Safety
///
/// The first field is a `u32`, there is no padding, and any bytes are a valid record.
pub unsafe trait Record: Sized {
    /// The size of its required fields. A later field reads as zero where it is left off,
    /// so zero must mean what its absence did.
    const LEAST_BYTES: usize;
    /// Its size in the first release, which ignored the `size` field. Code built against that
    /// release may leave the field zero.
    const FIRST_BYTES: usize;

    /// The bytes of `record` that both sides know.
    ///
    /// # Safety
    ///
    /// `record` points to a size.
    #[inline]
    unsafe fn common_bytes(record: *const Self) -> usize {
        // SAFETY: The caller vouches for it.
        match unsafe { record.cast::<u32>().read() } {
            0 => Self::FIRST_BYTES,
            size => size_of::<Self>().min(size as usize),
        }
    }

    /// A copy of `source`, with zeros for the fields that it lacks.
    ///
    /// # Safety
    ///
    /// `source` points to as many bytes as its size says.
    #[inline]
    unsafe fn read_from(source: *const Self) -> Result<Self> {
        // SAFETY: The caller vouches for the bytes, and any bytes are a valid record.
        unsafe {
            let bytes = Self::common_bytes(source);
            if bytes == size_of::<Self>() {
                return Ok(source.read());
            } else if bytes < Self::LEAST_BYTES {
                return Err(too_short::<Self>(bytes));
            }
            let mut record: Self = mem::zeroed();
            ptr::copy_nonoverlapping(source.cast::<u8>(), (&raw mut record).cast(), bytes);
            Ok(record)
        }
    }

    /// Writes the fields that `destination` has room for. Its size stays, and so does whatever it
    /// has beyond our fields.
    ///
    /// # Safety
    ///
    /// `destination` points to as many writable bytes as its size says.
    #[inline]
    unsafe fn write_to(&self, destination: *mut Self) {
        const SIZE_BYTES: usize = size_of::<u32>();
        // SAFETY: Both records have this many bytes after their sizes.
        unsafe {
            let bytes = Self::common_bytes(destination).saturating_sub(SIZE_BYTES);
            let fields = ptr::from_ref(self).cast::<u8>().add(SIZE_BYTES);
            ptr::copy_nonoverlapping(fields, destination.cast::<u8>().add(SIZE_BYTES), bytes);
        }
    }
}

#[cold]
fn too_short<T: Record>(bytes: usize) -> Error {
    let name = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
    let expected = format!("at least {} bytes", T::LEAST_BYTES);
    Error::mismatch(ErrorKind::Unsupported, format_args!("the size of a {name}"), expected, bytes)
}

macro_rules! records {
    ($($record:ident: needs $needed:ident, first ended with $last:ident;)+) => {$(
        // SAFETY: It is `repr(C)`, and holds only numbers and pointers that may be null. Reserved
        // fields take the place of padding.
        unsafe impl Record for $record {
            const LEAST_BYTES: usize = end_of!($record, $needed);
            const FIRST_BYTES: usize = end_of!($record, $last);
        }
    )+};
}

macro_rules! end_of {
    ($record:ident, $field:ident) => {
        offset_of!($record, $field) + field_bytes(|record: &$record| &record.$field)
    };
}

const fn field_bytes<T, Field>(_: fn(&T) -> &Field) -> usize {
    size_of::<Field>()
}

records! {
    ThError: needs size, first ended with vendor_message;
    ThDeviceInfo: needs revision, first ended with fusions;
    ThRegion: needs bytes, first ended with bytes;
    ThTensor: needs span_bytes, first ended with packing_id;
    ThOp: needs outputs, first ended with reserved;
    ThLaunch: needs outputs, first ended with scratch;
    ThSteps: needs launch, first ended with launch;
}
