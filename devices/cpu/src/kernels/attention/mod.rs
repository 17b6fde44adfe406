//! Tiled attention, which never holds more than a few rows of scores.
//!
//! A task takes a band of one head's queries through the keys a block at a time, keeping each
//! query's running maximum and sum (the online softmax of Milakov and Gimelshein, 2018). Keys
//! beyond a batch's length or before its first window are never read, and those that causality or a
//! window hides from a whole group are skipped.
//!
//! Where blocks end depends on the size of a page, but not on which pages or how many there are.

mod band;
pub(super) mod gradient;
mod pages;
pub(super) mod scores;
mod visibility;
mod weights;

use std::ops::Range;

use tensorhal_hal::slots::attention::{KEEP, MASK, Q, SEED, V};
use tensorhal_hal::slots::paged_attention::PAGE_TABLE;
use tensorhal_hal::{Causal, Op, OpDesc, Real};

use super::matmul::{FEW_ROWS, TILE_HEIGHT};
use super::{BodyOrReason, layouts, required, shape_of, unknown};
use crate::launch::KernelBody;
use crate::launch::scratch::scratch_for;
use crate::launch::sharing::{MULTIPLY_ADDS_PER_ELEMENT, even_part_size, tasks_for, threads_for};
use crate::layout::Tiling;
use crate::simd::Isa;
use crate::simd::philox::Dropout;
use visibility::KeyVisibility;

/// The most queries in a task. They share the cost of staging each block of keys.
const BAND_HEIGHT: usize = 768;
/// The queries whose scores exist at once.
const GROUP_HEIGHT: usize = 4 * TILE_HEIGHT;
/// The `f32`s in a block of keys and its values, which stay in the L2 cache.
const BLOCK_ELEMENTS: usize = 64 << 10;
/// The limits on the keys in a block.
const BLOCK_KEYS: [usize; 2] = [64, 256];
/// The shortest block that is read in place from a page. For a shorter one, the overhead of each
/// block would cost more than copying several pages into a longer one.
const MIN_KEYS_IN_PLACE: usize = 16;

#[derive(Clone, Copy)]
struct Attention<S> {
    simd: S,
    /// Splits `q` into bands.
    tiling: Tiling,
    heads: usize,
    heads_per_key_head: usize,
    /// The heads in a task. It divides `heads`, and if it is not 1, a head is one band.
    heads_per_task: usize,
    queries: usize,
    keys: usize,
    /// The keys in each page, if they lie in pages.
    page_size: Option<usize>,
    block_keys: usize,
    head_size: usize,
    value_size: usize,
    scale: f32,
    visibility: KeyVisibility,
    soft_cap: Option<f32>,
    /// Whether the rows are the single query of several heads that share a key head, and so have
    /// one position.
    is_stacked: bool,
    dropout: Option<Dropout>,
}

/// What plain and paged attention have in common.
struct Options {
    scale: Real,
    causal: Causal,
    dropout: Option<Dropout>,
    window: Option<usize>,
    soft_cap: Option<Real>,
}

impl Options {
    fn of(desc: &OpDesc) -> Result<Self, String> {
        match *desc.op() {
            Op::Attention { scale, causal, dropout, window, soft_cap, .. } => {
                let dropout = desc.input(SEED).map(|_| Dropout::new(dropout));
                Ok(Self { scale, causal, dropout, window, soft_cap })
            }
            Op::PagedAttention { scale, window, soft_cap, .. } => {
                Ok(Self { scale, causal: Causal::BottomRight, dropout: None, window, soft_cap })
            }
            op => Err(unknown(op)),
        }
    }
}

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc, threads: usize) -> BodyOrReason {
    let Options { scale, causal, dropout, window, soft_cap } = Options::of(desc)?;
    let [batch, mut heads, mut queries, head_size] = shape_of(required(desc, Q));
    let [_, key_heads, keys, value_size] = shape_of(required(desc, V));
    let visibility = KeyVisibility::new(causal, window, queries)?;
    let mut layouts = layouts(desc);
    let page_size = matches!(desc.op(), Op::PagedAttention { .. }).then_some(keys);
    let (keys, mask_count) = match page_size {
        Some(size) => (size.saturating_mul(required(desc, PAGE_TABLE).shape()[1]), 0),
        None => (keys, (MASK..=KEEP).filter_map(|slot| desc.input(slot)).count()),
    };
    let masks = MASK..MASK + mask_count;
    for mask in &mut layouts[masks.clone()] {
        *mask = mask.clone().broadcast_to(&[batch, heads, queries, keys]);
    }
    // In decoding, the heads that share a key head become its queries, so that it is read once.
    let is_stacked = queries == 1;
    if is_stacked {
        queries = heads / key_heads;
        heads = key_heads;
        for operand in masks.chain([0, layouts.len() - 1]) {
            layouts[operand].stack_single_rows(queries);
        }
    }

    let per_key = batch * heads * queries.div_ceil(MULTIPLY_ADDS_PER_ELEMENT);
    let work = per_key.saturating_mul(keys).saturating_mul(head_size + value_size);
    // Bands are whole groups, so that which keys a query is multiplied by does not depend on the
    // threads.
    let bands = tasks_for(work, threads).div_ceil(batch * heads);
    // Rounding down would add a band, and each band stages the keys again.
    let queries_per_band = queries.div_ceil(bands).next_multiple_of(GROUP_HEIGHT);
    let band_height = even_part_size(queries, queries_per_band.min(BAND_HEIGHT), GROUP_HEIGHT);
    let max_heads_per_task = match page_size {
        Some(_) if is_stacked && queries <= band_height => heads / threads_for(work, threads),
        _ => 1,
    };
    let heads_per_task =
        (1..=max_heads_per_task).rfind(|&it| heads.is_multiple_of(it)).unwrap_or(1);
    let attention = Attention {
        simd,
        tiling: Tiling::new(&layouts[0], band_height, head_size),
        heads,
        heads_per_key_head: heads / key_heads,
        heads_per_task,
        queries,
        keys,
        page_size,
        block_keys: block_keys::<S>(head_size + value_size, queries, page_size).min(keys),
        head_size,
        value_size,
        scale: scale.get() as f32,
        visibility,
        soft_cap: soft_cap.map(|cap| cap.get() as f32),
        is_stacked,
        dropout,
    };
    let count = attention.tiling.count() / heads_per_task;
    Ok(KernelBody {
        layouts,
        tasks: count,
        work,
        scratch: scratch_for(attention.buffer_lengths()),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            // Late queries see the most keys, and threads finish together if they end on short
            // tasks.
            let is_even = causal == Causal::None || is_stacked;
            let bands = tasks.map(|task| if is_even { task } else { count - 1 - task });
            for band in bands {
                attention.attend(frame, attention.tiling.tile(band * heads_per_task), scratch);
            }
        }),
    })
}

/// The keys in a block, where a key and its value have `key_elements` between them.
fn block_keys<S: Isa>(key_elements: usize, queries: usize, page_size: Option<usize>) -> usize {
    let max_keys = (BLOCK_ELEMENTS / key_elements).clamp(BLOCK_KEYS[0], BLOCK_KEYS[1]);
    let max_keys = max_keys.next_multiple_of(S::PANEL_WIDTH);
    // Many queries copy a block anyway. A few read it in place, if that is within one page.
    let within_page =
        |size: usize| (MIN_KEYS_IN_PLACE..=max_keys).rfind(|&keys| size.is_multiple_of(keys));
    page_size.filter(|_| queries <= FEW_ROWS).and_then(within_page).unwrap_or(max_keys)
}

impl<S> Attention<S> {
    #[inline(always)]
    fn visible(&self, query: usize, key_length: usize) -> Range<usize> {
        self.visibility.visible(if self.is_stacked { 0 } else { query }, key_length)
    }
}
