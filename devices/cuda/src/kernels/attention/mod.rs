//! Flash attention: which kernel runs, and how its work is shared among blocks.

mod decoding;
mod score_limits;
mod variant;

use tensorhal_hal::slots::attention::{K, KEEP, KEY_LENGTHS, MASK, Q, SEED, V, Y};
use tensorhal_hal::{Causal, Probability};

use super::UNKNOWN;
use super::random::dropping;
use crate::decline::{Planning, Stop};
use crate::layout::{Addresses, CudaView, OperandLayout};
use crate::modules::Module;
use crate::parameters::{
    AttentionCall, AttentionSizes, CHUNK, Causality, DECODING_BLOCK_ROWS, Element, PARTIAL_TAIL,
};
use crate::sequence::{Grid, Limits, Planner};
use decoding::Decoding;
pub(super) use decoding::paged_attention;
pub(super) use score_limits::ScoreLimits;
use variant::{Algorithm, GENERAL_ROWS, Variant};

/// A split with fewer keys than this would not pay for the merge.
const KEYS_PER_SPLIT: usize = 256;
/// The merge has a thread for each split.
const MERGE_THREADS: usize = 128;
/// With fewer keys than this, Hopper's kernel would spend its time filling its pipeline.
const HOPPER_KEYS: usize = 256;
/// The keys and values that all running blocks together may read and still find in the L2 cache.
const WAVE_BYTES: usize = 16 << 20;
/// Positions and heads are 32-bit in the kernels, with room to round up.
const MAX_LENGTH: usize = 1 << 30;
const TOO_LONG: Stop = Stop::Declined("it has over 2³⁰ positions or heads");

#[derive(Clone, Copy)]
struct Shape {
    batch: usize,
    key_heads: usize,
    /// The query heads that share a key head.
    group: usize,
    queries: usize,
    keys: usize,
    head_size: usize,
    value_size: usize,
}

impl Shape {
    fn new(q: &CudaView, v: &CudaView) -> Planning<Self> {
        let [batch, heads, queries, head_size] = q.sizes();
        let [_, key_heads, keys, value_size] = v.sizes();
        let group = heads / key_heads;
        if keys.max(group * queries).max(heads) > MAX_LENGTH {
            return Err(TOO_LONG);
        }
        Ok(Self { batch, key_heads, group, queries, keys, head_size, value_size })
    }

    fn largest_head(self) -> usize {
        self.head_size.max(self.value_size)
    }

    /// The query rows that read the same keys.
    fn rows(self) -> usize {
        self.group * self.queries
    }

    fn blocks(self, rows_each: usize) -> usize {
        self.batch * self.key_heads * self.rows().div_ceil(rows_each)
    }

    /// How many blocks split each row's keys (split-KV). It is above 1 where there are too few rows
    /// to occupy the card.
    fn splits(self, limits: Limits, visible_keys: usize) -> usize {
        let room = 2 * limits.multiprocessors / self.blocks(GENERAL_ROWS);
        room.min(visible_keys / KEYS_PER_SPLIT).clamp(1, MERGE_THREADS)
    }

    /// How many key heads are scheduled together. Starting the longest blocks of several heads
    /// first balances the load at the end of the grid. Doing so for all heads at once would push
    /// each one's keys out of the cache between uses.
    fn wave_heads(self, element: Element) -> usize {
        let head_bytes = self.keys * (self.head_size + self.value_size) * element.bytes();
        let all_heads = self.batch * self.key_heads;
        let most = (WAVE_BYTES / head_bytes).min(all_heads);
        (1..=most).rfind(|&heads| all_heads.is_multiple_of(heads)).unwrap_or(1)
    }

    fn for_kernel(self, splits: usize, element: Element) -> AttentionSizes {
        AttentionSizes {
            batch: self.batch as i32,
            key_heads: self.key_heads as i32,
            group: self.group as i32,
            queries: self.queries as i32,
            keys: self.keys as i32,
            head_size: self.head_size as i32,
            value_size: self.value_size as i32,
            splits: splits as i32,
            wave_heads: self.wave_heads(element) as i32,
        }
    }
}

/// The type that tensor cores run in. `F32` stands for the plain kernels, which use no tensor cores
/// and take any type and head size.
fn tensor_core_element(
    shape: Shape,
    element: Element,
    operands: &[OperandLayout],
) -> Planning<Element> {
    let is_chunked = [shape.head_size, shape.value_size].iter().all(|it| it.is_multiple_of(CHUNK));
    let element = if is_chunked { element } else { Element::F32 };
    if element != Element::F32 && !operands.iter().all(OperandLayout::is_plain_vector) {
        return Err(Stop::Declined("tensor cores need each head to be contiguous and aligned"));
    }
    Ok(element)
}

pub(super) fn attention(
    planner: &mut Planner<'_>,
    scale: f64,
    causal: Causal,
    dropout: Probability,
    score_limits: ScoreLimits,
) -> Planning {
    let causality = match causal {
        Causal::None => Causality::None,
        Causal::TopLeft => Causality::TopLeft,
        Causal::BottomRight => Causality::BottomRight,
        _ => return Err(UNKNOWN),
    };
    let views = [planner.input(Q)?, planner.input(K)?, planner.input(V)?, planner.output(Y)?];
    let shape = Shape::new(&views[0], &views[2])?;
    let score_limits = score_limits.for_shape(shape);
    let masks = [planner.optional(MASK)?, planner.optional(KEEP)?];
    let is_staged = masks.iter().any(Option::is_some)
        || dropout != Probability::ZERO
        || !score_limits.has_ordinary_scale(scale);
    let is_last_query = causality == Causality::BottomRight
        || (causality == Causality::None && score_limits.window.is_none());
    if shape.queries == 1 && shape.group <= DECODING_BLOCK_ROWS && is_last_query && !is_staged {
        let key_lengths = planner.optional(KEY_LENGTHS)?;
        return Decoding { views, page_table: None, key_lengths, scale, score_limits }
            .plan(planner);
    }

    Flash { views, masks, shape, scale, causality, dropout, score_limits, is_staged }.plan(planner)
}

struct Flash {
    /// `q`, `k`, `v` and `y`.
    views: [CudaView; 4],
    /// The additive mask and the bool one.
    masks: [Option<CudaView>; 2],
    shape: Shape,
    scale: f64,
    causality: Causality,
    dropout: Probability,
    score_limits: ScoreLimits,
    /// Whether masks, dropout and the scale are applied through shared memory.
    is_staged: bool,
}

impl Flash {
    fn algorithm(&self, limits: Limits, splits: usize) -> Algorithm {
        let Self { shape, score_limits, is_staged, .. } = *self;
        if score_limits.is_limited() {
            Algorithm::Limited
        } else if is_staged || splits > 1 || shape.rows() <= GENERAL_ROWS {
            Algorithm::General
        } else if limits.is_hopper && shape.keys >= HOPPER_KEYS {
            Algorithm::Hopper
        } else {
            Algorithm::Long
        }
    }

    fn plan(&self, planner: &mut Planner<'_>) -> Planning {
        let Self { ref views, shape, scale, causality, dropout, score_limits, is_staged, .. } =
            *self;
        let operands @ [q, k, v, y] =
            views.each_ref().map(|view| OperandLayout::unmerged(Some(view), 4));
        let element = tensor_core_element(shape, views[0].element, &operands)?;
        let limited_call = score_limits.for_kernel(scale)?;
        let scale = score_limits.outer_scale(scale);
        let splits = shape.splits(planner.limits, score_limits.visible_keys(shape, causality));
        let algorithm = self.algorithm(planner.limits, splits);
        let variant = Variant::new(element, shape.largest_head(), algorithm)?;
        let shared_bytes = variant.tile_bytes() + if is_staged { variant.mask_bytes() } else { 0 };
        if shared_bytes > planner.limits.shared_bytes {
            return Err(Stop::Declined(
                "this card has too little shared memory for heads of this size",
            ));
        }
        let grid = Grid::exact(shape.blocks(variant.rows) * splits, variant.threads)?
            .with_shared_bytes(shared_bytes);

        let all_rows = shape.blocks(1);
        let partial_width = variant.head + PARTIAL_TAIL;
        let partials = (splits > 1)
            .then(|| planner.scratch(all_rows * splits * partial_width * size_of::<f32>()));
        let [mask, keep] =
            self.masks.each_ref().map(|view| OperandLayout::unmerged(view.as_ref(), 4));
        let key_lengths = OperandLayout::unmerged(planner.optional(KEY_LENGTHS)?.as_ref(), 1);
        let dropping = dropping(planner, SEED, dropout)?;
        let sizes = shape.for_kernel(splits, views[0].element);
        let make_call = move |at: &Addresses<'_>| AttentionCall {
            q: q.at(at),
            k: k.at(at),
            v: v.at(at),
            mask: mask.at(at),
            keep: keep.at(at),
            key_lengths: key_lengths.at(at),
            y: y.at(at),
            dropping: dropping(at),
            partials: at.of_optional(partials),
            partial_width: partial_width as i32,
            sizes,
            scale: scale as f32,
            causality,
            is_staged,
        };
        let kernel = (variant.module, variant.name);
        match limited_call {
            Some(limited) => planner.launch(kernel, grid, move |at| limited(make_call(at)))?,
            None => planner.launch(kernel, grid, make_call)?,
        }
        if partials.is_some() {
            let grid = Grid::exact(all_rows, MERGE_THREADS)?;
            planner.launch((Module::ATTENTION_MERGE, "attention_merge"), grid, make_call)?;
        }
        Ok(())
    }
}
