//! Linear layers. A few rows read the strips directly. More are bound by arithmetic, so bands of the
//! weight are decoded to scratch and multiplied as floats.

use tensorhal_hal::{DECODING_ROWS, DType, TensorDesc};

use super::{MISPLACED, Weight, bands, copies};
use crate::kernels::copy::copy_view;
use crate::kernels::matmul::Product;
use crate::layout::{Columns, Planned, View, walk};
use crate::modules::Module;
use crate::parameters::{
    ActivationFunction, Element, GROUP, NARROW_ROWS, QuantizedProductCall, STAGE_GROUPS,
    STRIP_LINES, STRIP_WARPS, WIDE_ROWS,
};
use crate::plan::{Grid, Planner, Planning};

/// A multiprocessor holds about this many, so more would only shorten each one's run of stages.
const ENOUGH_WARPS: usize = 24;
/// `StageFactors` in `quantized_product.cu`.
const FACTOR_BYTES: usize = STAGE_GROUPS * STRIP_LINES * 2 * size_of::<f32>();

struct Layer {
    x: View,
    weight: Weight,
    bias: Option<View>,
    y: View,
    function: ActivationFunction,
    dtype: DType,
}

pub(super) fn plan(
    planner: &mut Planner<'_>,
    weight: Weight,
    function: ActivationFunction,
) -> Planning {
    let x = planner.input(0)?;
    let bias = planner.optional(2)?;
    let y = planner.output(0)?;
    let dtype = planner.desc.input(0).ok_or(MISPLACED)?.dtype();
    let rows = y.shape().iter().rev().skip(1).product::<usize>();
    let (name, tile_rows) = match (x.element, rows > NARROW_ROWS) {
        (Element::F16, false) => ("narrow_f16", NARROW_ROWS),
        (Element::F16, true) => ("wide_f16", WIDE_ROWS),
        (Element::Bf16, false) => ("narrow_bf16", NARROW_ROWS),
        (Element::Bf16, true) => ("wide_bf16", WIDE_ROWS),
        _ => ("narrow_f32", NARROW_ROWS),
    };
    let layer = Layer { x, weight, bias, y, function, dtype };
    // Decoding a weight and reading it again would move four to eight times its bytes.
    match rows <= DECODING_ROWS && weight.blocks.is_packed {
        true => layer.on_strips(planner, name, rows.div_ceil(tile_rows)),
        false => layer.in_bands(planner),
    }
}

impl Layer {
    fn on_strips(&self, planner: &mut Planner<'_>, name: &str, row_tiles: usize) -> Planning {
        let &Self { weight, function, .. } = self;
        let x = self.evenly_spaced_rows(planner)?;
        let bias = Planned::unmerged(self.bias.as_ref(), 1);
        let (space, [y]) = walk(&self.y.shape(), Columns::Kept, [Some(&self.y)]);

        let scheme = weight.blocks.scheme;
        let stage_bytes =
            STRIP_LINES * (STAGE_GROUPS >> scheme.group_shift) * scheme.block_bytes as usize;
        let warp_bytes = FACTOR_BYTES + 2 * stage_bytes;
        let blocks = weight.strips() * row_tiles;
        let stages = weight.groups().div_ceil(STAGE_GROUPS);
        // A multiprocessor may hold only 16 blocks, so one warp each would leave it half empty.
        // The rows have no say in it, since it decides the order of each sum.
        let most_warps = (planner.limits.multiprocessors * ENOUGH_WARPS)
            .div_ceil(weight.strips())
            .clamp(2, STRIP_WARPS)
            .min(planner.limits.shared_bytes / warp_bytes);
        let warps = stages.div_ceil(stages.div_ceil(most_warps));
        let shared_bytes = (warps * warp_bytes) as u32;
        let grid = Grid { shared_bytes, ..Grid::exact(blocks, 32 * warps)? };
        planner.launch((Module::QUANTIZED_PRODUCT, name), grid, move |at| QuantizedProductCall {
            space,
            x: x.at(at),
            weight: weight.at(at),
            bias: bias.at(at),
            y: y.at(at),
            function,
            stage_bytes: stage_bytes as i32,
            warp_bytes: warp_bytes as i32,
        })
    }

    /// `x` as aligned vectors with one stride between rows, which may take a small copy.
    fn evenly_spaced_rows(&self, planner: &mut Planner<'_>) -> Planning<Planned> {
        let shape = self.x.shape();
        let (space, [rows]) = walk(&shape, Columns::Kept, [Some(&self.x)]);
        if space.rank <= 1 && rows.is_plain_vector() {
            return Ok(rows);
        }
        let copy = planner.scratch_view(&TensorDesc::contiguous(self.dtype, &shape)?)?;
        copy_view(planner, &self.x, &copy)?;
        let (_, [rows]) = walk(&shape, Columns::Kept, [Some(&copy)]);
        Ok(rows)
    }

    fn in_bands(&self, planner: &mut Planner<'_>) -> Planning {
        let lines = self.weight.lines();
        let depth = self.weight.groups() * GROUP;
        bands(planner, lines, self.dtype.bytes_for(depth), STRIP_LINES).try_for_each(|band| {
            let first = band.start;
            let count = band.len();
            planner.with_passing_scratch(|planner| {
                let b =
                    planner.scratch_view(&TensorDesc::contiguous(self.dtype, &[count, depth])?)?;
                copies::decode(planner, self.weight, None, first, &b)?;
                let y = self.y.columns(first, count)?;
                let bias = self.bias.as_ref().map(|bias| bias.columns(first, count)).transpose()?;
                let a = self.x.clone();
                let function = self.function;
                Product { a, b, y, bias, function, is_b_transposed: true }.plan(planner)
            })
        })
    }
}
