//! Operations on floats and bools that work element by element.
//!
//! Every operand is staged a tile at a time as flat `f32`s, so one loop for each formula serves
//! all types, formats, strides and broadcasts.

mod formulas;
pub(super) mod gradient;
mod in_f64;

use tensorhal_hal::{Op, OpDesc};

use super::BodyOrReason;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::{Frame, KernelBody};
use crate::layout::{Layout, Tile, Tiling};
use crate::simd::Isa;
use formulas::Formula;

/// The most inputs that any formula has, which is the residual add's six.
const MAX_INPUTS: usize = 6;

/// The staged tiles of the inputs, by slot.
type Inputs<'a> = [Option<&'a [f32]>; MAX_INPUTS];

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc) -> BodyOrReason {
    let formula = Formula::of(desc.op())?;
    let seed_slot = formula.seed_slot();
    let (mut layouts, tiling) = tiled_layouts(desc, seed_slot);
    if *desc.op() == Op::Copy && layouts[0].dtype() == layouts[1].dtype() {
        layouts = layouts.into_iter().map(Layout::into_bits).collect();
    }
    let length = tiling.height() * tiling.width();
    let in_place = desc.op().works_in_place();
    let is_staged = |slot| desc.input(slot).is_some() && Some(slot) != seed_slot;
    let lengths: [usize; MAX_INPUTS + 1] =
        std::array::from_fn(|slot| length * usize::from(slot == MAX_INPUTS || is_staged(slot)));

    let run_tile = move |frame: &Frame<'_>, tile: Tile, scratch: &mut [f32]| {
        let [buffers @ .., result] = split_scratch(scratch, lengths);
        let count = tile.elements();
        let pitch = tile.columns.len();
        let mut inputs: Inputs<'_> = [None; MAX_INPUTS];
        for (slot, buffer) in
            buffers.into_iter().enumerate().filter(|(_, buffer)| !buffer.is_empty())
        {
            inputs[slot] = Some(tile.of(frame.input(slot)).flat_values(simd, buffer));
        }
        let compute = |y: &mut [f32]| {
            if let Some(slot) = seed_slot {
                let stream = frame.random_stream(slot);
                tiling.runs(&tile, y).for_each(|(first, run)| stream.fill(simd, first as u64, run));
            }
            formula.apply(simd, &inputs, y);
        };
        let output = tile.of(frame.output());
        // SAFETY: Tiles are disjoint. The output is borrowed only if no input can be the same
        // view, and otherwise is written after the inputs' last use.
        unsafe {
            if output.is_flat_f32() && !in_place {
                compute(output.stored_mut());
            } else if let (Formula::Copy, Some(x)) = (formula, inputs[0]) {
                output.write(simd, x, pitch);
            } else {
                compute(&mut result[..count]);
                output.write(simd, result, pitch);
            }
        }
    };
    Ok(KernelBody::of_tiles(tiling, tiling.elements(), scratch_for(lengths), layouts, run_tile))
}

/// Every operand but the seed, broadcast to the output's shape and with axes merged for long loops.
pub(super) fn tiled_layouts(desc: &OpDesc, seed_slot: Option<usize>) -> (Vec<Layout>, Tiling) {
    let mut layouts = super::layouts(desc);
    // A seed follows only inputs that are always present, so its slot is also its position.
    let seed = seed_slot.map(|slot| (slot, layouts.remove(slot)));
    let shape = desc.outputs()[0].shape();
    layouts = layouts.into_iter().map(|layout| layout.broadcast_to(shape)).collect();
    Layout::coalesce(&mut layouts, 0);
    let output = layouts.len() - 1;
    // Random words need row-major order.
    let is_tiny = seed.is_none() && layouts[output].has_tiny_matrices();
    if is_tiny {
        Layout::move_longest_axis_inward(&mut layouts, 0);
    } else if seed.is_none() && layouts[output].is_column_major() {
        // Reads can transpose in registers and writes cannot.
        layouts = layouts.into_iter().map(Layout::transposed).collect();
    }
    let mut tiling = Tiling::of_elements(&layouts);
    if is_tiny {
        tiling = tiling.in_the_order_of(&layouts[output]);
    }
    if let Some((slot, seed)) = seed {
        layouts.insert(slot, seed);
    }
    (layouts, tiling)
}
