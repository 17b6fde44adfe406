//! Which keys each band of queries works on. Under a window that is a run of fixed width, so the
//! work grows with the window and not with the keys.

use std::ops::Range;

use tensorhal_hal::{Causal, DType, Format, Result};

use super::{AttentionCall, Sizes};
use crate::{Context, Tensor, check};

/// The most scores held at once, unless one query has more.
const SCORES_PER_BAND: usize = 8 << 20;
/// A band under a narrow window has this many queries. Fewer would waste less work on hidden keys,
/// and cost more in launches.
const QUERIES_PER_NARROW_BAND: usize = 256;

/// The part of the scores that a band covers.
pub(super) struct Extent {
    pub(super) queries: Range<usize>,
    pub(super) columns: Range<usize>,
}

/// The keys that any query may see, as the columns of the scores.
pub(super) struct Bands<'a> {
    context: &'a Context,
    sizes: Sizes,
    /// The queries of a band, and its columns.
    height: usize,
    width: usize,
    /// The first column that query 0 sees, which may lie outside the columns.
    first_seen: i64,
    keys: Keys,
    /// The key of each column. It broadcasts to `[B, 1, 1, columns]`, and may be negative.
    pub(super) positions: Tensor,
}

enum Keys {
    /// The same in every batch.
    Run(Range<usize>),
    /// Each batch's last, which only the device knows. `[B, 1, 1, columns]`, with key 0 in place
    /// of those before it.
    PerBatch(Tensor),
}

impl<'a> Bands<'a> {
    /// `lengths` is `i64 [B, 1, 1, 1]`. There is at least one key and one query.
    pub(super) fn of(
        call: AttentionCall<'a>,
        sizes: Sizes,
        lengths: Option<&Tensor>,
    ) -> Result<Self> {
        let context = call.context;
        let Sizes { batch, heads, queries, keys, .. } = sizes;
        // How far a query sees before its own key, and how many keys in all.
        let behind = call.window.map_or(keys.max(queries), |window| window - 1);
        let seen = if call.causal == Causal::None { 2 * behind + 1 } else { behind + 1 };
        let width_of = |height: usize| keys.min(height + seen - 1);
        let narrow = queries.min(seen.max(QUERIES_PER_NARROW_BAND));
        let most = if width_of(narrow) < keys { narrow } else { queries };
        let fitting = SCORES_PER_BAND / (batch * heads).saturating_mul(width_of(most));
        let height = fitting.clamp(1, most);
        let width = width_of(height);

        let is_from_end = call.causal == Causal::BottomRight;
        let number = |value: usize| context.full(&[], DType::I64, value as f64);
        if let Some(lengths) = lengths.filter(|_| is_from_end && width < keys) {
            let count = queries + behind;
            let firsts = context.sub(lengths, &number(count)?)?;
            let positions = context.add(&firsts, &context.arange(0..count as i64)?)?;
            // The upper limit changes no value, but gives bounds that prove the indices safe.
            let chosen = context.maximum(&positions, &number(0)?)?;
            let keys = Keys::PerBatch(context.minimum(&chosen, &number(keys - 1)?)?);
            return Ok(Self { context, sizes, height, width, first_seen: 0, keys, positions });
        }
        let own_key = if is_from_end { keys as i64 - queries as i64 } else { 0 };
        let first_seen = own_key - behind as i64;
        let start = |query: usize| start_within(first_seen + query as i64, keys - width);
        let run = start(0)..start((queries - 1) / height * height) + width;
        let mut positions = context.arange(0..run.len() as i64)?;
        if run.start > 0 {
            positions = context.add(&positions, &number(run.start)?)?;
        }
        let first_seen = first_seen - run.start as i64;
        Ok(Self { context, sizes, height, width, first_seen, keys: Keys::Run(run), positions })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Extent> {
        let queries = self.sizes.queries;
        let columns = self.columns();
        (0..queries).step_by(self.height).map(move |query| {
            let start = start_within(self.first_seen + query as i64, columns - self.width);
            Extent {
                queries: query..queries.min(query + self.height),
                columns: start..start + self.width,
            }
        })
    }

    fn columns(&self) -> usize {
        self.positions.shape()[self.positions.rank() - 1]
    }

    /// The keys that the columns stand for, in bands that were made without lengths.
    pub(super) fn run(&self) -> Range<usize> {
        match &self.keys {
            Keys::Run(run) => run.clone(),
            Keys::PerBatch(_) => unreachable!("keys are chosen only by lengths"),
        }
    }

    /// A result of [`keys_of`](Self::keys_of) with zeros beyond each length, since a weight of 0
    /// would not cancel a NaN there.
    pub(super) fn zeroed_beyond(&self, x: Tensor, lengths: Option<&Tensor>) -> Result<Tensor> {
        let Some(lengths) = lengths else { return Ok(x) };
        let sources = match &self.keys {
            Keys::Run(_) => &self.positions,
            Keys::PerBatch(chosen) => chosen,
        };
        let in_use = self.context.less(sources, lengths)?.transpose(2, 3)?;
        self.context.select(&in_use, &x, &self.context.constant(0.0)?)
    }

    /// The part of `k` or `v` that the columns stand for, in `f32`.
    pub(super) fn keys_of(&self, x: &Tensor) -> Result<Tensor> {
        let context = self.context;
        let Sizes { batch, key_heads, keys, .. } = self.sizes;
        context.widen(&match &self.keys {
            Keys::Run(run) if run.len() == keys => x.clone(),
            Keys::Run(run) => context.to_format(x, Format::Nd)?.slice(2, run.clone())?,
            Keys::PerBatch(chosen) => {
                let heads = context.arange(0..(batch * key_heads) as i64)?;
                let starts = context.mul_scalar(&heads, keys as f64)?;
                let rows =
                    context.add(&starts.reshape(&[batch, key_heads, 1])?, &chosen.squeeze(1)?)?;
                let shape = [batch * key_heads * keys, x.shape()[3]];
                context.gather(&context.contiguous(x)?.reshape(&shape)?, 0, &rows)?
            }
        })
    }

    /// One band's part of an ND mask that broadcasts to `[B, H, Sq, Sk]`.
    pub(super) fn part_of(
        &self,
        mask: &Tensor,
        Extent { queries, columns }: &Extent,
    ) -> Result<Tensor> {
        let mask = rows(mask, queries)?;
        if mask.shape().last().is_none_or(|&keys| keys == 1) {
            return Ok(mask);
        }
        match &self.keys {
            Keys::Run(run) => mask.slice(-1, run.start + columns.start..run.start + columns.end),
            Keys::PerBatch(chosen) => {
                let shape = check::broadcast_with("mask", &mask, &[self.sizes.batch, 1, 1, 1])?;
                let chosen = chosen.slice(3, columns.clone())?;
                let chosen = chosen.broadcast_to(&check::resized(&shape, 3, columns.len()))?;
                self.context.gather_elements(&mask.broadcast_to(&shape)?, 3, &chosen)
            }
        }
    }
}

/// A band at either end is moved inwards and not cut, so that all have the same kernels and blocks.
fn start_within(start: i64, last: usize) -> usize {
    start.clamp(0, last as i64) as usize
}

/// The part of a tensor that broadcasts over `queries`.
pub(super) fn rows(tensor: &Tensor, queries: &Range<usize>) -> Result<Tensor> {
    match *tensor.shape() {
        [.., all, _] if all > 1 => tensor.slice(-2, queries.clone()),
        _ => Ok(tensor.clone()),
    }
}
