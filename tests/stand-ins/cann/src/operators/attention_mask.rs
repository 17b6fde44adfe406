//! Which keys attention hides from which queries. In a mask, true hides.

use crate::failure::{CORE_EXCEPTION, Result, TILING_FAILED, modelled, require, uphold};
use crate::tensor::{DType, Tensor};

/// The side of the triangle that stands for a causal mask or a band of any size.
pub(super) const COMPRESSED: usize = 2048;

/// The arguments that decide what is hidden.
pub(super) struct Sparsity {
    pub(super) mask: Option<Tensor>,
    pub(super) mode: i64,
    pub(super) tokens_before: i64,
    pub(super) tokens_after: i64,
}

pub(super) enum Mask {
    Absent,
    /// A `[B, N, Sq, Skv]` view, which must hide all that lies outside the band.
    Full {
        mask: Tensor,
        before: i64,
        after: i64,
    },
    /// Query `i` sees the keys from `i - before` to `i + after`.
    Compressed {
        triangle: Tensor,
        before: i64,
        after: i64,
    },
}

impl Sparsity {
    /// Without a mask nothing is hidden, whatever the mode.
    pub(super) fn check(self, scores: [usize; 4]) -> Result<Mask> {
        let Self { mask, mode, tokens_before, tokens_after } = self;
        require!((0..=6).contains(&mode), TILING_FAILED, "sparse mode {mode} does not exist");
        modelled!(mode <= 4, "sparse mode {mode}");
        let Some(mask) = mask else { return Ok(Mask::Absent) };
        mask.expect_dtype(&[DType::Bool])?;
        let [batch, _, queries, keys] = scores;
        let dims = mask.dims();
        if mode >= 2 {
            require!(dims == [COMPRESSED; 2], TILING_FAILED, "a causal mask is {dims:?}");
            let shift = keys as i64 - queries as i64;
            let [before, after] = match mode {
                2 => [i64::MAX, 0],
                3 => [i64::MAX, shift],
                // A band is given from the bottom right.
                _ => check_band(
                    [tokens_before.saturating_sub(shift), tokens_after.saturating_add(shift)],
                    [queries as i64, keys as i64],
                )?,
            };
            return Ok(Mask::Compressed { triangle: mask, before, after });
        }
        let allowed: [&[usize]; 4] =
            [&scores, &[batch, 1, queries, keys], &[1, 1, queries, keys], &[queries, keys]];
        require!(allowed.contains(&dims), TILING_FAILED, "the mask is {dims:?} for {scores:?}");
        let (before, after) =
            if mode == 0 { (tokens_before, tokens_after) } else { (i64::MAX, i64::MAX) };
        require!(before.saturating_add(after) >= 0, TILING_FAILED, "the band is empty");
        Ok(Mask::Full { mask: mask.broadcast(&scores)?, before, after })
    }
}

/// The rules of the vendor's tiling, for a band that is counted from the top left.
fn check_band([before, after]: [i64; 2], [queries, keys]: [i64; 2]) -> Result<[i64; 2]> {
    let has_scores = before.saturating_add(after) >= 0 && before > -keys && after > -queries;
    require!(has_scores, TILING_FAILED, "the band is empty");
    // The vendor only logs that this is an error, and goes on.
    uphold!(before < queries || after < keys, TILING_FAILED, "the band is wider than the scores");
    Ok([before, after])
}

/// How far past its query the key of each score lies.
fn leads([queries, keys]: [usize; 2]) -> impl Iterator<Item = i64> {
    (0..queries as i64).flat_map(move |query| (0..keys as i64).map(move |key| key - query))
}

impl Mask {
    /// Samples a corner and the far edges of a compressed mask; all of it would take too long.
    pub(super) fn check_contents(&self) -> Result {
        let Self::Compressed { triangle, .. } = self else { return Ok(()) };
        let last = COMPRESSED - 1;
        for (row, column, dims) in
            [(0, 0, [64, 64]), (last, 0, [1, COMPRESSED]), (0, last, [COMPRESSED, 1])]
        {
            let part = triangle.narrow(0, row, dims[0]).narrow(1, column, dims[1]).integers()?;
            let expected = leads(dims).map(|lead| i64::from(lead + column as i64 > row as i64));
            let is_causal = expected.eq(part);
            uphold!(is_causal, CORE_EXCEPTION, "a causal mask is not true just above its diagonal");
        }
        Ok(())
    }

    /// Whether each of one head's `[Sq, Skv]` scores is hidden.
    pub(super) fn hidden(&self, batch: usize, head: usize, dims: [usize; 2]) -> Result<Vec<bool>> {
        Ok(match self {
            Self::Absent => vec![false; dims[0] * dims[1]],
            Self::Compressed { before, after, .. } => {
                leads(dims).map(|lead| -lead > *before || lead > *after).collect()
            }
            Self::Full { mask, before, after } => {
                let bits = mask.narrow(0, batch, 1).narrow(1, head, 1).bits()?;
                let hidden: Vec<_> = bits.iter().map(|&bits| bits != 0).collect();
                let in_band = |lead: i64| -lead <= *before && lead <= *after;
                let agrees =
                    leads(dims).zip(&hidden).all(|(lead, &hidden)| hidden || in_band(lead));
                uphold!(agrees, CORE_EXCEPTION, "the mask shows a key outside the band of tokens");
                hidden
            }
        })
    }
}
