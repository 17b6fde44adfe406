//! Which weights attention drops, and what it scales the others by.
//!
//! The mask has one bit for each score, in the row-major order of `[B, N, Sq, Skv]` whatever the
//! layout of the queries, where `N` counts the heads of the queries. A 1 keeps, and the lowest bit
//! of a byte comes first. Rows are not padded, so one may begin in the middle of a byte.
//!
//! The vendor's tiling asks only for enough bytes, and its kernels read no more. The spare bytes
//! that torch_npu allocates are therefore allowed and ignored.

use std::iter::zip;

use super::argument::PackedBits;
use crate::failure::{Result, TILING_FAILED, modelled, require};
use crate::runtime::settings::BitOrder;
use crate::runtime::system;
use crate::tensor::{DType, Tensor};

/// The arguments that decide what is dropped.
pub(super) struct Dropout {
    pub(super) mask: Option<PackedBits>,
    pub(super) keep_probability: f64,
}

pub(super) struct DropMask {
    bytes: Tensor,
    order: BitOrder,
    scale: f32,
}

impl Dropout {
    /// Without a mask nothing is dropped or scaled, whatever the probability. With one, its zeros
    /// drop even at a probability of 1.
    pub(super) fn check(self, scores: [usize; 4]) -> Result<Option<DropMask>> {
        // The vendor narrows the probability before it checks the range.
        let keep = self.keep_probability as f32;
        require!(keep > 0.0 && keep <= 1.0, TILING_FAILED, "keepProb is {keep}");
        let Some(PackedBits(bytes)) = self.mask else { return Ok(None) };
        bytes.expect_dtype(&[DType::U8])?;
        bytes.expect_rank(0..=1)?;
        modelled!(bytes.rank() == 1, "a dropout mask of rank 0");
        let given = bytes.count();
        let needed = scores.iter().product::<usize>().div_ceil(8);
        require!(given >= needed, TILING_FAILED, "dropMask has {given} bytes of {needed}");
        let order = system::machine()?.drop_bit_order;
        Ok(Some(DropMask { bytes, order, scale: keep.recip() }))
    }
}

impl DropMask {
    /// Drops or scales the weights of one head, where heads are numbered through the whole batch.
    pub(super) fn apply(&self, head: usize, weights: &mut [f32]) -> Result {
        let first_score = head * weights.len();
        let skipped_bits = first_score % 8;
        let length = (skipped_bits + weights.len()).div_ceil(8);
        let bytes = self.bytes.narrow(0, first_score / 8, length).bits()?;
        for (weight, bit) in zip(weights, skipped_bits..) {
            let shift = match self.order {
                BitOrder::LowestFirst => bit % 8,
                BitOrder::HighestFirst => 7 - bit % 8,
            };
            let is_kept = (bytes[bit / 8] >> shift) & 1 == 1;
            *weight = if is_kept { *weight * self.scale } else { 0.0 };
        }
        Ok(())
    }
}
