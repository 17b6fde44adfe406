//! Flash attention, over whole keys or pages. `attention_rows.glsl` explains its tiles and splits.

use tensorhal_hal::{Causal, DType, Probability, Real, slots};

use super::code_of;
use super::random::{dropout_options, seed_in};
use crate::dispatch::ELEMENT_WORK;
use crate::layout::{Space, VulkanView};
use crate::pipelines::shader;
use crate::sequence::{Grid, Planner, Planning, Stop};

/// The rows of a tile, and the columns of a slice of a head.
const TILE: usize = 32;
const MAX_HEAD_SIZE: usize = 256;
/// The keys of a split. With one tile for each key head, as in decoding, only short splits give the
/// card enough workgroups.
const SPLIT_KEYS: usize = 1024;
const DECODING_SPLIT_KEYS: usize = 256;
/// It bounds the loop of the merge.
const MAX_SPLITS: usize = 1 << 14;
/// Partial results are made for a band of tiles at a time, so that they take no more than this.
const BAND_FLOATS: usize = 16 << 20;

pub(super) struct Scoring {
    pub(super) scale: Real,
    pub(super) causal: Causal,
    pub(super) dropout: Probability,
    pub(super) window: Option<usize>,
    pub(super) soft_cap: Option<Real>,
}

/// The inputs other than the queries, keys and values. Those three have the same slots in plain and
/// paged attention.
#[derive(Default)]
struct Extras {
    mask: Option<VulkanView>,
    keep: Option<VulkanView>,
    key_lengths: Option<VulkanView>,
    seed: Option<VulkanView>,
    page_table: Option<VulkanView>,
}

pub(super) fn attention(planner: &mut Planner<'_>, scoring: Scoring) -> Planning {
    use slots::attention::{KEEP, KEY_LENGTHS, MASK, SEED};
    let extras = Extras {
        mask: planner.optional(MASK)?,
        keep: planner.optional(KEEP)?,
        key_lengths: planner.optional(KEY_LENGTHS)?,
        seed: seed_in(planner, SEED)?,
        page_table: None,
    };
    plan(planner, scoring, extras)
}

pub(super) fn paged_attention(
    planner: &mut Planner<'_>,
    scale: Real,
    window: Option<usize>,
    soft_cap: Option<Real>,
) -> Planning {
    use slots::paged_attention::{KEY_LENGTHS, PAGE_TABLE};
    let scoring = Scoring {
        scale,
        causal: Causal::BottomRight,
        dropout: Probability::ZERO,
        window,
        soft_cap,
    };
    let extras = Extras {
        key_lengths: Some(planner.input(KEY_LENGTHS)?),
        // From `[B, P]` to `[B, 1, 1, P]`.
        page_table: Some(planner.input(PAGE_TABLE)?.unsqueezed([1, 1])?),
        ..Extras::default()
    };
    plan(planner, scoring, extras)
}

fn plan(planner: &mut Planner<'_>, scoring: Scoring, extras: Extras) -> Planning {
    let q = planner.input(slots::attention::Q)?;
    let k = planner.input(slots::attention::K)?;
    let v = planner.input(slots::attention::V)?;
    let y = planner.output(0)?;
    if q.width().max(v.width()) > MAX_HEAD_SIZE {
        return Err(Stop::Declined("a head is larger than 256"));
    }
    let [batch, heads, queries] = [0, 1, 2].map(|axis| q.shape[axis]);
    let [key_heads, page_size] = [1, 2].map(|axis| k.shape[axis]);
    let keys = page_size * extras.page_table.as_ref().map_or(1, VulkanView::width);
    let heads_per_group = heads / key_heads;
    let tiles_per_group = (queries * heads_per_group).div_ceil(TILE);
    let tiles = batch * key_heads * tiles_per_group;

    let window = scoring.window.unwrap_or(usize::MAX).min(keys.max(queries));
    let seen_by_query = if scoring.causal == Causal::None { 2 * window } else { window };
    // A tile's queries each start a key later, and its first key is rounded down to a chunk.
    let seen_by_tile = keys.min(seen_by_query + TILE + 4);
    let split_keys = if tiles_per_group == 1 { DECODING_SPLIT_KEYS } else { SPLIT_KEYS };
    let splits = seen_by_tile.div_ceil(split_keys);
    if splits > MAX_SPLITS || keys > i32::MAX as usize {
        return Err(Stop::Declined("it has too many keys"));
    }

    let partial_width = 4 + v.width().next_multiple_of(4);
    let mut band_tiles = tiles;
    let mut partials = None;
    if splits > 1 {
        band_tiles = (BAND_FLOATS / (TILE * splits * partial_width)).clamp(1, tiles);
        let rows = planner.scratch(DType::F32, &[band_tiles * TILE * splits, partial_width])?;
        partials = Some(rows.with_rows_along(0)?);
    }
    let key_lengths = extras.key_lengths.map(|lengths| lengths.unsqueezed(1..4)).transpose()?;
    let operands = [
        Some(&q),
        Some(&k),
        Some(&v),
        extras.mask.as_ref(),
        extras.keep.as_ref(),
        key_lengths.as_ref(),
        extras.seed.as_ref(),
        extras.page_table.as_ref(),
        Some(&y),
        partials.as_ref(),
    ];
    let space = Space::new(&y.shape, &operands);

    let causal = code_of(scoring.causal, &[Causal::None, Causal::TopLeft, Causal::BottomRight])?;
    let [dropout_threshold, kept_share] = dropout_options(scoring.dropout);
    let value_slices = v.width().div_ceil(TILE).next_power_of_two();
    let work_per_key = TILE * (q.width().next_multiple_of(TILE) + value_slices * TILE);
    for first_tile in (0..tiles).step_by(band_tiles) {
        let options = [
            heads_per_group as u32,
            keys as u32,
            page_size as u32,
            q.width() as u32,
            causal,
            window as u32,
            (scoring.scale.get() as f32).to_bits(),
            (scoring.soft_cap.map_or(0.0, Real::get) as f32).to_bits(),
            dropout_threshold,
            kept_share,
            splits as u32,
            split_keys as u32,
            first_tile as u32,
        ];
        let band = band_tiles.min(tiles - first_tile);
        let work_per_group = (work_per_key * seen_by_tile.min(split_keys).max(TILE)) as u64;
        let grid = Grid { groups: band * splits, work_per_group };
        planner.dispatch(
            shader!("attention"),
            &[y.code(), value_slices as u32],
            &space,
            &options,
            grid,
        )?;
        if splits > 1 {
            let grid = Grid {
                groups: band * TILE,
                work_per_group: (splits * partial_width) as u64 * ELEMENT_WORK,
            };
            planner.dispatch(shader!("attention_merge"), &[y.code()], &space, &options, grid)?;
        }
    }
    Ok(())
}
