//! Attention of a few queries for each sequence, over keys that may lie in pages.

use tensorhal_hal::slots::paged_attention::{K, KEY_LENGTHS, PAGE_TABLE, Q, V, Y};

use super::variant::kernel_head_size;
use super::{MAX_LENGTH, ScoreLimits, Shape, TOO_LONG, tensor_core_element};
use crate::decline::{Planning, Stop};
use crate::layout::{Addresses, CudaView, OperandLayout};
use crate::modules::Module;
use crate::parameters::{
    DECODING_BLOCK_ROWS, DECODING_KEYS, DECODING_SPLITS, DECODING_WARPS, DecodingCall, Divisor,
    Element, PARTIAL_TAIL,
};
use crate::sequence::{Grid, Planner};

/// Each block of rows reads every key, so more queries do better on the flash kernels.
const MAX_QUERIES: usize = 16;
/// One long sequence among many short ones would otherwise leave most blocks with nothing to do.
const MAX_BLOCKS_PER_MULTIPROCESSOR: usize = 32;

pub(super) struct Decoding {
    /// `q`, `k`, `v` and `y`.
    pub(super) views: [CudaView; 4],
    pub(super) page_table: Option<CudaView>,
    pub(super) key_lengths: Option<CudaView>,
    pub(super) scale: f64,
    pub(super) score_limits: ScoreLimits,
}

pub(crate) fn paged_attention(
    planner: &mut Planner<'_>,
    scale: f64,
    score_limits: ScoreLimits,
) -> Planning {
    let views = [planner.input(Q)?, planner.input(K)?, planner.input(V)?, planner.output(Y)?];
    if views[0].axes[2].size > MAX_QUERIES {
        return Err(Stop::Declined("over 16 queries are faster on pages that have been gathered"));
    }
    if !score_limits.has_ordinary_scale(scale) {
        return Err(Stop::Declined("its scale is not an ordinary positive number"));
    }
    let page_table = planner.optional(PAGE_TABLE)?;
    let key_lengths = planner.optional(KEY_LENGTHS)?;
    Decoding { views, page_table, key_lengths, scale, score_limits }.plan(planner)
}

impl Decoding {
    pub(super) fn plan(self, planner: &mut Planner<'_>) -> Planning {
        let Self { views, scale, score_limits, .. } = &self;
        let page = Shape::new(&views[0], &views[2])?;
        let pages = self.page_table.as_ref().map_or(1, |table| table.axes[1].size);
        let shape = Shape { keys: page.keys.saturating_mul(pages), ..page };
        if shape.keys > MAX_LENGTH {
            return Err(TOO_LONG);
        }
        let head = kernel_head_size(shape.largest_head())?;
        let operands = views.each_ref().map(|view| OperandLayout::unmerged(Some(view), 4));
        let cores = match tensor_core_element(shape, views[0].element, &operands[..3])? {
            Element::F32 => "plain",
            element => element.float_name(),
        };

        let window = score_limits.window_length();
        let visible_keys = shape.keys.min(window + shape.queries - 1);
        let splits = visible_keys.div_ceil(DECODING_KEYS).min(DECODING_SPLITS);
        let blocks = shape.blocks(DECODING_BLOCK_ROWS);
        let max_blocks = planner.limits.multiprocessors * MAX_BLOCKS_PER_MULTIPROCESSOR;
        let blocks_per_row = (max_blocks / blocks).clamp(1, splits);
        let part_bytes = (head + PARTIAL_TAIL) * size_of::<f32>();
        let partials = (splits > 1).then(|| planner.scratch(shape.blocks(1) * splits * part_bytes));
        let page_table = OperandLayout::unmerged(self.page_table.as_ref(), 2);
        let key_lengths = OperandLayout::unmerged(self.key_lengths.as_ref(), 1);
        let page_size = Divisor::new(page.keys);
        let sizes = shape.for_kernel(splits, views[0].element);
        let scale_over_cap = score_limits.scale_over_cap(*scale)?;
        let is_capped = score_limits.soft_cap.is_some();
        let scale = score_limits.outer_scale(*scale) as f32;
        let make_call = move |at: &Addresses<'_>| {
            let [q, k, v, y] = operands.map(|operand| operand.at(at));
            DecodingCall {
                q,
                k,
                v,
                y,
                page_table: page_table.at(at),
                key_lengths: key_lengths.at(at),
                page_size,
                partials: at.of_optional(partials),
                sizes,
                blocks_per_row: blocks_per_row as i32,
                window: window as i32,
                scale,
                scale_over_cap,
                is_capped,
            }
        };

        let shared_bytes = shape.rows().min(DECODING_BLOCK_ROWS) * DECODING_WARPS * part_bytes;
        let grid = Grid::of_warps(blocks * blocks_per_row, DECODING_WARPS, shared_bytes)?;
        planner.launch(
            (Module::ATTENTION_DECODING, &format!("{cores}_{head}")),
            grid,
            make_call,
        )?;
        if partials.is_some() {
            let grid = Grid::exact(blocks * DECODING_BLOCK_ROWS, head)?;
            planner.launch(
                (Module::ATTENTION_DECODING, &format!("merge_{head}")),
                grid,
                make_call,
            )?;
        }
        Ok(())
    }
}
