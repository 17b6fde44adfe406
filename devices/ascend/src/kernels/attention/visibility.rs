//! Which keys a query may see by position alone.

use tensorhal_hal::Causal;

use crate::kernels::no_operator;
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

/// A band of tokens that hides nothing.
const UNLIMITED: i64 = i32::MAX as i64;

#[derive(Clone, Copy)]
pub(super) struct ScoreShape {
    pub(super) batch: usize,
    pub(super) heads: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
}

/// How the operator reads the bool mask.
#[derive(Clone, Copy, Default)]
pub(super) enum SparseMode {
    #[default]
    AsGiven,
    TopLeftTriangle,
    BottomRightTriangle,
    /// The last query sees this many keys before and after the last key, and the others follow it.
    Band {
        before: i64,
        after: i64,
    },
}

impl SparseMode {
    /// `sparseMode`, `preTokens` and `nextTokens`.
    pub(super) fn arguments(self) -> [i64; 3] {
        match self {
            Self::AsGiven => [0, UNLIMITED, UNLIMITED],
            Self::TopLeftTriangle => [2, UNLIMITED, UNLIMITED],
            Self::BottomRightTriangle => [3, UNLIMITED, UNLIMITED],
            Self::Band { before, after } => [4, before, after],
        }
    }
}

/// How far a query sees to each side of its own position, where there is a limit. If `behind` is
/// set, so is `ahead`.
#[derive(Clone, Copy)]
pub(super) struct Visibility {
    scores: ScoreShape,
    /// Whether the last query's position is that of the last key, rather than its own index.
    is_bottom_right: bool,
    behind: Option<usize>,
    ahead: Option<usize>,
}

impl Visibility {
    pub(super) fn new(
        scores: ScoreShape,
        causal: Causal,
        window: Option<usize>,
    ) -> Result<Self, Reason> {
        // CANN calls a band that hides nothing an error.
        let window = window.filter(|&window| window < scores.queries.max(scores.keys));
        let behind = window.map(|window| window - 1);
        let ahead = match causal {
            Causal::None => behind,
            Causal::TopLeft | Causal::BottomRight => Some(0),
            _ => return Err(no_operator()),
        };
        Ok(Self { scores, is_bottom_right: causal == Causal::BottomRight, behind, ahead })
    }

    pub(super) fn is_unlimited(self) -> bool {
        self.ahead.is_none()
    }

    pub(super) fn has_window(self) -> bool {
        self.behind.is_some()
    }

    /// Whether some query lies so far before the first key, or after the last, that it sees none.
    pub(super) fn has_fully_masked_row(self) -> bool {
        let ScoreShape { queries, keys, .. } = self.scores;
        match self.is_bottom_right {
            true => queries > keys,
            false => self.behind.is_some_and(|behind| queries > keys + behind),
        }
    }

    /// The mode in which the fixed triangle stands for these limits.
    pub(super) fn sparse_mode(self) -> SparseMode {
        let ScoreShape { queries, keys, .. } = self.scores;
        let shift = if self.is_bottom_right { 0 } else { keys as i64 - queries as i64 };
        match self.behind.zip(self.ahead) {
            Some((behind, ahead)) => {
                SparseMode::Band { before: behind as i64 + shift, after: ahead as i64 - shift }
            }
            None if self.is_bottom_right => SparseMode::BottomRightTriangle,
            None => SparseMode::TopLeftTriangle,
        }
    }

    /// Which keys lie beyond a batch's length or outside a query's causal limit and window. `None`
    /// if no key can.
    pub(super) fn hidden(
        self,
        planner: &mut Planner,
        lengths: Option<AscendView>,
    ) -> Option<AscendView> {
        if self.is_unlimited() && lengths.is_none() {
            return None;
        }
        let key = planner.arange(DataType::I64, self.scores.keys);
        let is_later = self.ahead.map(|ahead| {
            let last = self.positions_plus(planner, ahead as i64, lengths);
            planner.less(last, key)
        });
        let is_earlier = self.behind.map(|behind| {
            let first = self.positions_plus(planner, -(behind as i64), lengths);
            planner.less(key, first)
        });
        let is_unused = lengths.map(|lengths| planner.less_equal(lengths, key));
        [is_later, is_earlier, is_unused].into_iter().flatten().reduce(|a, b| planner.or(a, b))
    }

    /// Each query's position plus `shift`, as a column.
    fn positions_plus(
        self,
        planner: &mut Planner,
        shift: i64,
        lengths: Option<AscendView>,
    ) -> AscendView {
        let ScoreShape { queries, keys, .. } = self.scores;
        let (lengths, shift) = match (self.is_bottom_right, lengths) {
            (false, _) => (None, shift),
            (true, None) => (None, shift + keys as i64 - queries as i64),
            (true, Some(_)) => (lengths, shift - queries as i64),
        };
        let indices = planner.arange(DataType::I64, queries).unsqueezed(1);
        let shift = (shift != 0).then(|| planner.constant(DataType::I64, shift as f64));
        [shift, lengths].into_iter().flatten().fold(indices, |sum, term| planner.add(sum, term))
    }
}
