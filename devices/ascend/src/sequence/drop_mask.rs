//! Attention's dropout mask. It is drawn on the host, because CANN cannot reproduce our Philox
//! stream, and packed as flash attention reads it: one bit for each score.

use tensorhal_cpu::fill_keep_bits;
use tensorhal_hal::slots::attention::SEED;
use tensorhal_hal::{Error, ErrorKind, Launch, Probability, Region, Result};

use super::lengths::host_bytes;
use crate::stream::BoundStream;

/// torch_npu rounds a mask up to whole blocks and adds spare bytes, so a kernel may read that far.
const BLOCK_BITS: usize = 128;
const SPARE_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct DropMask {
    pub(crate) scores: usize,
    pub(crate) p: Probability,
    /// The stride, in elements, between the seed's two values: the Philox key and offset.
    pub(crate) seed_stride: usize,
}

impl DropMask {
    pub(super) fn bytes(self) -> usize {
        self.scores.div_ceil(BLOCK_BITS) * (BLOCK_BITS / 8) + SPARE_BYTES
    }

    /// Draws the mask for the seed of `call`, and puts it in scratch.
    ///
    /// # Safety
    ///
    /// `call` is a launch in progress, of the attention that this was planned for.
    pub(super) unsafe fn upload(
        self,
        bound: &BoundStream<'_>,
        call: &mut Launch<'_>,
    ) -> Result<Region> {
        bound.refuse_in_graph("a dropout mask, which the host draws,")?;
        let bytes = self.bytes();
        let region = call.scratch(bytes)?;
        // SAFETY: The caller's promise is passed on.
        let seed = unsafe { host_bytes(bound, call, SEED) }?;
        let [key, offset] = [0, self.seed_stride]
            .map(|element| u64::from_le_bytes(std::array::from_fn(|at| seed[8 * element + at])));

        let mut bits = Vec::new();
        bits.try_reserve_exact(bytes).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, format_args!("no host memory for {bytes} bytes"))
        })?;
        bits.resize(bytes, 0);
        fill_keep_bits(&mut bits, key, offset, self.p);
        // SAFETY: The scratch is live, and as long as the bits.
        unsafe { bound.upload(region, &bits) }?;
        Ok(region)
    }
}
