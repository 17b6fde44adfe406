//! Weights in quantised blocks, as GGUF has them or packed in strips. `quantized/strips.cuh`
//! describes the strips.

mod backward;
mod copies;
mod product;

use std::ops::Range;

use tensorhal_hal::{Activation, Op, Packing, Quantization, TensorDesc};

use super::function_of;
use crate::decline::{Planning, Stop};
use crate::layout::{Addresses, Slot};
use crate::parameters::{Blocks, GROUP, STRIP_LINES, Scheme, SchemeFamily};
use crate::sequence::Planner;

const STRIPS_ID: u32 = 1;
/// A decoded band grows with the card, so that its product can fill it. That makes 66 MiB on an
/// H100.
const BAND_BYTES_PER_MULTIPROCESSOR: usize = 512 << 10;
/// A band is a multiple of this GEMM tile size, unless it is too small for one tile.
const TILE_SIDE: usize = 128;
const NOT_A_WEIGHT: Stop =
    Stop::Declined("it takes quantised blocks only as a product's weight or a table");

/// `None` for a weight of floats.
pub(crate) fn strip_packing(weight: &TensorDesc) -> Option<Packing> {
    let (scheme, &[lines, depth]) = (weight.quantization()?, weight.shape()) else { return None };
    let bytes =
        scheme.bytes_for(depth).checked_mul(lines.checked_next_multiple_of(STRIP_LINES)?)?;
    Some(Packing::new(STRIPS_ID, bytes))
}

/// For a call with a quantised operand.
pub(super) fn plan(planner: &mut Planner<'_>) -> Planning {
    let desc = planner.desc;
    let input = |slot| Weight::new(Slot::Input(slot), desc.input(slot).ok_or(NOT_A_WEIGHT)?);
    let output = &desc.outputs()[0];
    let has_type_of_output = desc.input(0).is_some_and(|first| first.dtype() == output.dtype());
    match *desc.op() {
        Op::Linear { activation, .. } => {
            product::plan(planner, input(1)?, function_of(activation)?)
        }
        Op::Matmul { transpose_b: true, .. } => {
            product::plan(planner, input(1)?, function_of(Activation::None)?)
        }
        Op::Matmul { transpose_b: false, .. } => backward::plan(planner, input(1)?),
        Op::Gather { axis: 0, .. } => {
            let indices = planner.input(1)?.unsqueezed([1])?;
            let y = planner.output(0)?;
            copies::decode(planner, input(0)?, Some(&indices), 0, &y)
        }
        Op::Copy if output.quantization().is_some() => {
            copies::rearrange(planner, input(0)?, Weight::new(Slot::Output(0), output)?)
        }
        // The values are rounded to the weight's type before any other.
        Op::Copy if has_type_of_output => {
            copies::decode(planner, input(0)?, None, 0, &planner.output(0)?)
        }
        _ => Err(NOT_A_WEIGHT),
    }
}

/// Cuts `length` lines or columns, of `bytes_each` when decoded, into bands that start on multiples
/// of `granularity`, a power of two.
fn bands(
    planner: &Planner<'_>,
    length: usize,
    bytes_each: usize,
    granularity: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let fitting = planner.limits.multiprocessors * BAND_BYTES_PER_MULTIPROCESSOR / bytes_each;
    let unit = if fitting < TILE_SIDE { granularity } else { TILE_SIDE.max(granularity) };
    // Bands are about equal, as a thin last one would leave most of the card idle.
    let count = length.div_ceil((fitting / unit).max(1) * unit);
    let step = length.div_ceil(count).next_multiple_of(unit);
    (0..length).step_by(step).map(move |first| first..length.min(first + step))
}

/// A quantised operand before its address is known.
#[derive(Clone, Copy)]
struct Weight {
    slot: Slot,
    offset_bytes: usize,
    blocks: Blocks,
}

impl Weight {
    fn new(slot: Slot, desc: &TensorDesc) -> Planning<Self> {
        let (Some(name), &[lines, depth]) = (desc.quantization(), desc.shape()) else {
            return Err(NOT_A_WEIGHT);
        };
        let is_packed = desc.packing().is_some();
        if is_packed && desc.packing() != strip_packing(desc) {
            return Err(Stop::Declined("it has no kernels for this packing"));
        }
        if desc.alignment() < if is_packed { 16 } else { 2 } {
            return Err(Stop::Declined("the blocks are not aligned"));
        }
        let depth_in_kernels =
            i32::try_from(depth).map_err(|_| Stop::Declined("its rows have over 2³¹ elements"))?;
        let blocks = Blocks {
            address: 0,
            scheme: scheme(name)?,
            lines: lines as i64,
            groups: depth_in_kernels / GROUP as i32,
            line_bytes: name.bytes_for(depth) as i64,
            is_packed,
        };
        Ok(Self { slot, offset_bytes: 0, blocks })
    }

    fn at(&self, addresses: &Addresses<'_>) -> Blocks {
        Blocks { address: addresses.of(self.slot) + self.offset_bytes as u64, ..self.blocks }
    }

    /// Whole blocks of each line. The lines and the strips stay as far apart as they were.
    fn columns(&self, columns: &Range<usize>) -> Self {
        let interleaved_lines = if self.blocks.is_packed { STRIP_LINES } else { 1 };
        let skipped = columns.start / self.block_elements() * interleaved_lines;
        Self {
            slot: self.slot,
            offset_bytes: self.offset_bytes + skipped * self.blocks.scheme.block_bytes as usize,
            blocks: Blocks { groups: (columns.len() / GROUP) as i32, ..self.blocks },
        }
    }

    fn block_elements(&self) -> usize {
        GROUP << self.blocks.scheme.group_shift
    }

    fn lines(&self) -> usize {
        self.blocks.lines as usize
    }

    fn strips(&self) -> usize {
        self.lines().div_ceil(STRIP_LINES)
    }

    fn groups(&self) -> usize {
        self.blocks.groups as usize
    }
}

fn scheme(name: Quantization) -> Planning<Scheme> {
    use SchemeFamily::{Halved, Nested, Simple};
    let (family, bits, zero) = match name {
        Quantization::Q8_0 => (Simple, 8, Some(0)),
        Quantization::Q4_0 => (Simple, 4, Some(8)),
        Quantization::Q4_1 => (Simple, 4, None),
        Quantization::Q5_0 => (Simple, 5, Some(16)),
        Quantization::Q5_1 => (Simple, 5, None),
        Quantization::Q4K => (Nested, 4, None),
        Quantization::Q5K => (Nested, 5, None),
        Quantization::Q6K => (Halved, 6, Some(32)),
        _ => return Err(Stop::Declined("it has no kernels for this scheme")),
    };
    let elements = name.block_elements() as i32;
    let block_bytes = name.block_bytes() as i32;
    Ok(Scheme {
        family,
        bits,
        zero: zero.unwrap_or(0),
        has_offset: zero.is_none(),
        group_shift: (elements / GROUP as i32).ilog2() as i32,
        block_bytes,
        header_bytes: block_bytes - elements * bits / 8,
    })
}
