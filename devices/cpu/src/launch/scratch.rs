//! A thread's scratch, split into buffers. Lengths count `f32`s, and each buffer starts on a
//! multiple of [`ALIGNMENT`].

use tensorhal_hal::ALIGNMENT;

/// Splits scratch into aligned buffers of at least these lengths.
pub(crate) fn split_scratch<const N: usize>(
    mut scratch: &mut [f32],
    lengths: [usize; N],
) -> [&mut [f32]; N] {
    lengths.map(|length| {
        scratch.split_off_mut(..aligned(length)).expect("the kernel reserved enough scratch")
    })
}

/// The scratch that [`split_scratch`] needs for these lengths.
pub(crate) fn scratch_for<const N: usize>(lengths: [usize; N]) -> usize {
    lengths.into_iter().map(aligned).fold(0, usize::saturating_add)
}

pub(super) fn aligned(length: usize) -> usize {
    // No allocation can be this long, so an absurd length ends as "out of memory".
    length.min(isize::MAX as usize).next_multiple_of(ALIGNMENT / size_of::<f32>())
}
