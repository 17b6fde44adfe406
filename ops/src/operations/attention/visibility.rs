//! Which keys each query sees, and the masks that hide the rest.

use std::ops::Range;

use tensorhal_hal::{Causal, DType, MAX_MASK_SHIFT, Reduction, Result};

use super::bands::rows;
use super::{AttentionCall, Sizes};
use crate::{Tensor, check};

/// The first key that each query sees and the first after it that it does not, where there is such
/// a limit. Both broadcast to `[B, H, Sq, 1]`, and there are no starts without ends.
pub(super) struct VisibleKeys {
    starts: Option<Tensor>,
    ends: Option<Tensor>,
}

impl AttentionCall<'_> {
    pub(super) fn visible_keys(self, lengths: Option<Tensor>, sizes: Sizes) -> Result<VisibleKeys> {
        let context = self.context;
        // The shift is a fill, because an upload would make an asynchronous device wait.
        let positions_plus = |shift: i64| {
            let (first, base) = match (self.causal, &lengths) {
                (Causal::BottomRight, None) => (sizes.keys as i64 - sizes.queries as i64, None),
                (Causal::BottomRight, lengths) => (-(sizes.queries as i64), lengths.as_ref()),
                _ => (0, None),
            };
            let counted = context.arange(0..sizes.queries as i64)?;
            let shifted = context.add_scalar(&counted, (first + shift) as f64)?.unsqueeze(1)?;
            base.map_or(Ok(shifted.clone()), |base| context.add(&shifted, base))
        };
        let window = self.window.map(|window| window as i64);
        let ahead = match self.causal {
            Causal::None => window,
            Causal::TopLeft | Causal::BottomRight => Some(1),
            causal => {
                return Err(check::wrong_option("causal", "one that this release knows", causal));
            }
        };
        let ends = match (ahead.map(positions_plus).transpose()?, &lengths) {
            (Some(ends), Some(lengths)) if self.causal != Causal::BottomRight => {
                Some(context.minimum(&ends, lengths)?)
            }
            (ends, lengths) => ends.or(lengths.clone()),
        };
        // A band's columns may begin before the first key.
        let starts_of = |window: i64| {
            context.maximum(&positions_plus(1 - window)?, &context.zeros(&[], DType::I64)?)
        };
        Ok(VisibleKeys { starts: window.map(starts_of).transpose()?, ends })
    }

    /// Which of the keys at `positions` the queries in `band` see, unless they see all.
    pub(super) fn visible(
        self,
        keep: Option<Tensor>,
        VisibleKeys { starts, ends }: &VisibleKeys,
        band: &Range<usize>,
        positions: &Tensor,
    ) -> Result<Option<Tensor>> {
        let context = self.context;
        let Some(ends) = ends else { return Ok(keep) };
        let mut within = context.less(positions, &rows(ends, band)?)?;
        if let Some(starts) = starts {
            let from_start = context.less_equal(&rows(starts, band)?, positions)?;
            within = context.logical_and(&within, &from_start)?;
        }
        keep.map_or(Ok(within.clone()), |keep| context.logical_and(&keep, &within)).map(Some)
    }

    /// `mask` in `f32`, less each row's visible maximum. Softmax ignores such a shift, and without
    /// it a mask near 65504 would round the scores to 1/256.
    pub(super) fn shifted_mask(self, mask: &Tensor, visible: Option<&Tensor>) -> Result<Tensor> {
        let context = self.context;
        let mask =
            context.widen(&if mask.rank() == 0 { mask.unsqueeze(0)? } else { mask.clone() })?;
        let mut row_max =
            context.reduce(Reduction::Max, &self.mask_scores(mask.clone(), visible)?, -1)?;
        row_max = context.maximum(&row_max, &context.constant(-MAX_MASK_SHIFT)?)?;
        context.sub(&mask, &context.minimum(&row_max, &context.constant(MAX_MASK_SHIFT)?)?)
    }

    pub(super) fn mask_scores(self, scores: Tensor, visible: Option<&Tensor>) -> Result<Tensor> {
        let Some(visible) = visible else { return Ok(scores) };
        self.context.select(visible, &scores, &self.context.constant(f64::NEG_INFINITY)?)
    }
}
