//! Adds up the partial sums of a key head's tasks, and writes them as `dk` and `dv`.

use tensorhal_hal::slots::attention_gradient::{DK, DV};

use super::{BLOCK_KEYS, Backward};
use crate::kernels::matmul::staging_pitch;
use crate::launch::Frame;
use crate::simd::Isa;
use crate::simd::slices::add;

impl<S: Isa> Backward<S> {
    pub(super) fn merge_scratch_length(&self) -> usize {
        self.merge_pitch().saturating_mul(self.keys.min(BLOCK_KEYS))
    }

    fn merge_pitch(&self) -> usize {
        staging_pitch::<S>(self.head_size.max(self.value_size))
    }

    /// A task is a block of one key head's keys.
    pub(super) fn merge(&self, frame: &Frame<'_>, task: usize, staged: &mut [f32]) {
        let Self { simd, parts, head_size, value_size, .. } = *self;
        let blocks = self.keys.div_ceil(BLOCK_KEYS);
        let key_head = task / blocks;
        let start = task % blocks * BLOCK_KEYS;
        let keys = start..self.keys.min(start + BLOCK_KEYS);
        let pitch = self.merge_pitch();
        let present = self.key_length(frame, key_head).clamp(start, keys.end) - start;
        for (slot, top, size) in [(DK, 0, head_size), (DV, head_size, value_size)] {
            let sums = |part: usize| {
                let all = frame.partial_sums().matrix(key_head * parts + part);
                all.block(top..top + size, keys.clone())
            };
            let total = sums(0);
            for addend in (1..parts).map(sums) {
                for row in 0..size {
                    // SAFETY: These keys of this key head are this task's alone.
                    add(
                        simd,
                        unsafe { total.row(row).stored_mut() },
                        addend.row(row).stored(keys.len()),
                    );
                }
            }
            total.transposed().read(simd, staged, pitch);
            // Keys beyond the length have zero weight, but zero times a query or a `dy` that is not
            // finite is NaN.
            staged[present * pitch..keys.len() * pitch].fill(0.0);
            let output = frame.output_in(slot).matrix(key_head).block(keys.clone(), 0..size);
            // SAFETY: As above.
            unsafe { output.write(simd, staged, pitch) };
        }
    }
}
