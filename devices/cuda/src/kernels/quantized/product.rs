//! Linear layers. A few rows read the strips directly. With more rows the product is compute-bound,
//! so bands of the weight are decoded to scratch and multiplied as floats.

use tensorhal_hal::{DECODING_ROWS, DType, TensorDesc};

use super::{NOT_A_WEIGHT, Weight, bands, copies};
use crate::decline::Planning;
use crate::kernels::copy::copy_view;
use crate::kernels::matmul::Product;
use crate::layout::{Columns, CudaView, OperandLayout, walk};
use crate::modules::Module;
use crate::parameters::{
    ActivationFunction, Element, GROUP, NARROW_ROWS, QuantizedProductCall, STAGE_GROUPS,
    STRIP_LINES, STRIP_WARPS, WIDE_ROWS,
};
use crate::sequence::{Grid, Planner};

/// About this many warps fit on a multiprocessor at once, so more would only give each fewer
/// pipeline stages to work through.
const RESIDENT_WARPS: usize = 24;
/// `StageFactors` in `quantized_product.cu`.
const FACTOR_BYTES: usize = STAGE_GROUPS * STRIP_LINES * 2 * size_of::<f32>();

struct Layer {
    x: CudaView,
    weight: Weight,
    bias: Option<CudaView>,
    y: CudaView,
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
    let dtype = planner.desc.input(0).ok_or(NOT_A_WEIGHT)?.dtype();
    let rows = y.shape().iter().rev().skip(1).product::<usize>();
    let layer = Layer { x, weight, bias, y, function, dtype };
    // Decoding a weight and reading it again would move four to eight times its bytes.
    match rows <= DECODING_ROWS && weight.blocks.is_packed {
        true => layer.on_strips(planner, rows),
        false => layer.in_bands(planner),
    }
}

impl Layer {
    fn on_strips(&self, planner: &mut Planner<'_>, rows: usize) -> Planning {
        let is_wide = rows > NARROW_ROWS && self.x.element != Element::F32;
        let (size, tile_rows) = if is_wide { ("wide", WIDE_ROWS) } else { ("narrow", NARROW_ROWS) };
        let name = format!("{size}_{}", self.x.element.float_name());
        let &Self { weight, function, .. } = self;
        let x = self.evenly_spaced_rows(planner)?;
        let bias = OperandLayout::unmerged(self.bias.as_ref(), 1);
        let (space, [y]) = walk(&self.y.shape(), Columns::Kept, [Some(&self.y)]);

        let scheme = weight.blocks.scheme;
        let stage_bytes =
            STRIP_LINES * (STAGE_GROUPS >> scheme.group_shift) * scheme.block_bytes as usize;
        let warp_bytes = FACTOR_BYTES + 2 * stage_bytes;
        let blocks = weight.strips() * rows.div_ceil(tile_rows);
        let stages = weight.groups().div_ceil(STAGE_GROUPS);
        // A multiprocessor may hold only 16 blocks, so one warp each would leave it half empty. The
        // number of warps must not depend on the number of rows, since it decides the order of each
        // sum.
        let max_warps = (planner.limits.multiprocessors * RESIDENT_WARPS)
            .div_ceil(weight.strips())
            .clamp(2, STRIP_WARPS)
            .min(planner.limits.shared_bytes / warp_bytes);
        let warps = stages.div_ceil(stages.div_ceil(max_warps));
        let grid = Grid::of_warps(blocks, warps, warps * warp_bytes)?;
        planner.launch((Module::QUANTIZED_PRODUCT, &name), grid, move |at| QuantizedProductCall {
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
    fn evenly_spaced_rows(&self, planner: &mut Planner<'_>) -> Planning<OperandLayout> {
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
            planner.with_scoped_scratch(|planner| {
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
