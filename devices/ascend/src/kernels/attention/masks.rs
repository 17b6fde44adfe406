//! Puts attention's masks in the form that the vendor's flash operator can be trusted with.
//!
//! It takes one bool mask, in which true means hidden, and one bias. A bias of `-∞` has been seen
//! to give NaN, and the result for a fully masked row is not documented. So infinities
//! move to the bool mask, and such a row's result is replaced by zeros.

use tensorhal_hal::MAX_MASK_SHIFT;

use super::visibility::{ScoreShape, SparseMode, Visibility};
use crate::operators::Abs;
use crate::sequence::Planner;
use crate::status::Reason;
use crate::view::{AscendView, elements_in};

const KEY_AXIS: usize = 3;
/// The side of the one triangle that stands for a causal mask or a band of any size.
pub(super) const TRIANGLE_SIDE: usize = 2048;
/// Masks are materialised in full. Beyond this size the decomposition, whose memory is linear,
/// runs.
const MAX_MASK_ELEMENTS: usize = 1 << 26;

/// The operands that hide keys or bias their scores.
#[derive(Clone, Copy)]
pub(super) struct MaskInputs {
    pub(super) mask: Option<AdditiveMask>,
    pub(super) keep: Option<AscendView>,
    /// `[B, 1, 1, 1]` in `i64`.
    pub(super) lengths: Option<AscendView>,
}

#[derive(Clone, Copy)]
pub(super) struct AdditiveMask {
    /// In `f32`.
    pub(super) values: AscendView,
    /// Whether they came from `f16`, and so can neither saturate a row nor overflow when shifted.
    pub(super) is_bounded: bool,
}

#[derive(Default)]
pub(super) struct Masks {
    pub(super) hidden: Option<AscendView>,
    pub(super) mode: SparseMode,
    /// In `f32`, finite, and with a maximum of 0 in each row.
    pub(super) bias: Option<AscendView>,
    /// The rows whose results must be zeroed.
    pub(super) fully_masked_rows: Option<AscendView>,
    /// The rows whose queries must be zeroed, so that the mask alone sets the weights. A row is
    /// saturated if the magnitude of its maximum exceeds [`MAX_MASK_SHIFT`].
    pub(super) saturated_rows: Option<AscendView>,
}

impl Masks {
    pub(super) fn new(
        planner: &mut Planner,
        scores: ScoreShape,
        visibility: Visibility,
        MaskInputs { mask, keep, lengths }: MaskInputs,
    ) -> Result<Self, Reason> {
        let ScoreShape { batch, heads, queries, keys } = scores;
        let given = [mask.map(|mask| mask.values), keep, lengths];
        let may_mask_a_whole_row =
            given.iter().any(Option::is_some) || visibility.has_fully_masked_row();
        if !may_mask_a_whole_row && visibility.is_unlimited() {
            return Ok(Self::default());
        }
        // A band lets the operator skip the blocks of scores outside it, so it serves at any size.
        if !may_mask_a_whole_row
            && (visibility.has_window() || queries * keys > TRIANGLE_SIDE.pow(2))
        {
            let hidden = Some(planner.triangle(TRIANGLE_SIDE));
            return Ok(Self { hidden, mode: visibility.sparse_mode(), ..Self::default() });
        }

        let is_bias_readable = mask.is_none() || has_readable_rows(keys, size_of::<f32>());
        if queries > 1 && !(has_readable_rows(keys, size_of::<bool>()) && is_bias_readable) {
            return Err("CANN's flash attention misreads masks with rows of this length".into());
        }

        let mut shape = [1, 1, queries, keys];
        for view in given.into_iter().flatten().map(|view| view.of_rank(4)) {
            shape[0] = shape[0].max(view.shape[0]);
            shape[1] = shape[1].max(view.shape[1]);
        }
        // A bool mask for each head must also be one for each batch, and a bias is always by head.
        let hidden_shape = if shape[1] > 1 { [batch, heads, queries, keys] } else { shape };
        let bias_shape = [shape[0], heads, queries, keys];
        let bias_elements = mask.map_or(0, |_| elements_in(&bias_shape));
        if elements_in(&hidden_shape).max(bias_elements) > MAX_MASK_ELEMENTS {
            return Err("CANN's flash attention would need a mask of over 2²⁶ elements".into());
        }

        let parts = [keep.map(|keep| planner.not(keep)), visibility.hidden(planner, lengths)];
        let hidden = parts.into_iter().flatten().reduce(|a, b| planner.or(a, b));
        let hidden = hidden.map(|hidden| hidden.of_rank(4));
        let mut masks = match (mask, hidden) {
            (Some(mask), _) => Self::with_bias(planner, mask, hidden),
            (None, Some(hidden)) if may_mask_a_whole_row => {
                let fully_masked_rows = Some(planner.all(hidden, KEY_AXIS));
                Self { hidden: Some(hidden), fully_masked_rows, ..Self::default() }
            }
            (None, _) => Self { hidden, ..Self::default() },
        };
        masks.hidden = masks.hidden.map(|view| planner.contiguous(view.expanded(&hidden_shape)));
        masks.bias = masks.bias.map(|view| planner.contiguous(view.expanded(&bias_shape)));
        Ok(masks)
    }

    /// Subtracts from each row of the mask its maximum over the visible keys. Softmax ignores such
    /// a shift, and without it a mask near 65504 would round the scores to 1/256.
    fn with_bias(planner: &mut Planner, given: AdditiveMask, hidden: Option<AscendView>) -> Self {
        let mask = given.values.of_rank(4);
        let mask = hidden.map_or(mask, |hidden| planner.replace(mask, hidden, f64::NEG_INFINITY));
        let mut hidden = planner.equal_scalar(mask, f64::NEG_INFINITY);
        let fully_masked_rows = planner.all(hidden, KEY_AXIS);
        let maximum = planner.max(mask, KEY_AXIS);
        let shifted = planner.sub(mask, maximum);
        let mut saturated_rows = None;
        if !given.is_bounded {
            let has_overflowed = planner.equal_scalar(shifted, f64::NEG_INFINITY);
            hidden = planner.or(hidden, has_overflowed);
            let limit = planner.constant(maximum.dtype, MAX_MASK_SHIFT);
            let magnitude = planner.map(maximum, |this, out| Abs { this, out });
            saturated_rows = Some(planner.less(limit, magnitude));
        }
        Self {
            hidden: Some(hidden),
            mode: SparseMode::AsGiven,
            bias: Some(planner.replace(shifted, hidden, 0.0)),
            fully_masked_rows: Some(fully_masked_rows),
            saturated_rows,
        }
    }
}

/// The vendor's kernel keeps the distance between a mask's rows in 16 bits, and nothing checks that
/// it fits. It counts blocks of 32 bytes if the rows are aligned, and otherwise bytes.
fn has_readable_rows(keys: usize, element_bytes: usize) -> bool {
    let bytes = keys * element_bytes;
    bytes <= if bytes.is_multiple_of(64) { 32 << 16 } else { 1 << 16 }
}
