//! Key lengths, which the inference attention takes as an array on the host.

use std::borrow::Cow;
use std::iter::repeat_n;

use tensorhal_hal::{Launch, Result};

use crate::stream::BoundStream;
use crate::sys::DataType;

/// An input with one length for each batch, and how the operator's lengths follow from it.
#[derive(Clone, Copy)]
pub(crate) struct LengthSource {
    pub(crate) slot: usize,
    pub(crate) dtype: DataType,
    pub(crate) batch: usize,
    pub(crate) stride: usize,
    /// How many of the operator's batch entries each sequence takes.
    pub(crate) repeats: usize,
    /// A shorter length is raised to this.
    pub(crate) min_length: usize,
    /// With a sliding window, a length is counted from the first page that the window reaches.
    pub(crate) window: Option<PageWindow>,
}

#[derive(Clone, Copy)]
pub(crate) struct PageWindow {
    /// How many of a batch's last keys some query sees.
    pub(crate) keys: usize,
    pub(crate) page_size: usize,
}

impl LengthSource {
    /// # Safety
    ///
    /// `call` is a launch in progress, of the operation that this was planned for.
    pub(super) unsafe fn read(
        self,
        bound: &BoundStream<'_>,
        call: &Launch<'_>,
    ) -> Result<Vec<i64>> {
        // SAFETY: The caller's promise is passed on.
        let bytes = unsafe { host_bytes(bound, call, self.slot) }?;
        Ok(self.of(&bytes).map(|length| length as i64).collect())
    }

    /// The operator's lengths, given the bytes of the input.
    pub(super) fn of(self, bytes: &[u8]) -> impl Iterator<Item = usize> {
        let width = self.dtype.bytes();
        (0..self.batch).flat_map(move |batch| {
            // The runtime has checked that it is not negative.
            let mut word = [0; size_of::<usize>()];
            word[..width].copy_from_slice(&bytes[batch * self.stride * width..][..width]);
            let length = usize::from_le_bytes(word);
            let skipped = self.window.map_or(0, |PageWindow { keys, page_size }| {
                length.saturating_sub(keys) / page_size * page_size
            });
            repeat_n((length - skipped).max(self.min_length), self.repeats)
        })
    }
}

/// The input in `slot`, read back if the host has no copy of it.
///
/// # Safety
///
/// `call` is a launch in progress that has this input.
pub(super) unsafe fn host_bytes<'a>(
    bound: &BoundStream<'_>,
    call: &Launch<'a>,
    slot: usize,
) -> Result<Cow<'a, [u8]>> {
    if let Some(known) = call.host_copy(slot) {
        return Ok(known.into());
    }
    let region = call.inputs()[slot].expect("a launch has its descriptor's inputs");
    let mut bytes = vec![0; region.bytes()];
    // SAFETY: The region is an operand of the launch, and as long as the bytes.
    unsafe { bound.download(region, &mut bytes) }?;
    Ok(bytes.into())
}
