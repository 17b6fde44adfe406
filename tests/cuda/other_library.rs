//! What another library in the process does with the card, through unmodified cudarc.

use std::ptr;

use cudarc::driver::result::{self, stream};
use cudarc::driver::sys::CUstream;

/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
pub(crate) const DEFAULT_STREAMS: [u64; 2] = [1, 2];

pub(crate) fn handle(stream: u64) -> CUstream {
    ptr::without_provenance_mut(stream as usize)
}

/// It has the primary context of a card bound to this thread, and a stream of its own.
pub(crate) struct OtherLibrary {
    card: i32,
    pub(crate) stream: u64,
}

impl OtherLibrary {
    pub(crate) fn open(card: i32) -> Self {
        result::init().unwrap();
        // SAFETY: The stand-in checks every handle.
        unsafe { result::ctx::set_current(result::primary_ctx::retain(card).unwrap()) }.unwrap();
        let stream = stream::create(stream::StreamKind::NonBlocking).unwrap();
        Self { card, stream: stream.addr() as u64 }
    }

    /// Queues a copy to the device.
    pub(crate) fn write<T>(&self, stream: u64, address: u64, values: &[T]) {
        // SAFETY: The stand-in checks every address, and stages pageable memory at once.
        unsafe { result::memcpy_htod_async(address, values, handle(stream)) }.unwrap();
    }

    /// Waits for `stream` alone.
    pub(crate) fn read<const N: usize>(&self, stream: u64, address: u64) -> [i32; N] {
        let mut values = [0; N];
        // SAFETY: The stand-in checks every address.
        unsafe { result::memcpy_dtoh_async(&mut values, address, handle(stream)) }.unwrap();
        values
    }
}

impl Drop for OtherLibrary {
    fn drop(&mut self) {
        // SAFETY: Neither the stream nor the context is used again.
        unsafe {
            stream::destroy(handle(self.stream)).unwrap();
            result::ctx::set_current(ptr::null_mut()).unwrap();
            result::primary_ctx::release(self.card).unwrap();
        }
    }
}
