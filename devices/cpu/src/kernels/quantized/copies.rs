//! Copies into blocks, out of them and between their layouts, and the gathering of their rows.

use tensorhal_hal::OpDesc;

use super::{Weight, encode, floats, required};
use crate::kernels::layouts;
use crate::launch::KernelBody;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::chunks;
use crate::layout::{Matrix, Operand};
use crate::simd::Isa;

/// This many elements of each row of a panel stay in the L1 cache as floats.
const DEPTH_AT_ONCE: usize = 64;

/// Between two layouts of one scheme, a panel at a time.
pub(super) fn rearrange<S: Isa>(desc: &OpDesc) -> KernelBody {
    let from = Weight::of(required(desc, 0));
    let to = Weight::of(&desc.outputs()[0]);
    KernelBody {
        layouts: layouts(desc),
        tasks: from.rows.div_ceil(S::PANEL_WIDTH),
        work: desc.outputs()[0].span_bytes() / size_of::<f32>(),
        scratch: 0,
        run_tasks: Box::new(move |frame, _, tasks| {
            for panel in tasks {
                let source = frame.input(0).bytes(from.bytes_of::<S>(panel));
                // SAFETY: Panels are disjoint, and blocks are never written in place.
                let destination = unsafe { frame.output().bytes_mut(to.bytes_of::<S>(panel)) };
                match (from.is_packed, to.is_packed) {
                    (false, true) => from.pack::<S>(source, &(0..from.depth), destination),
                    (true, false) => from.unpack::<S>(source, destination),
                    _ => destination.copy_from_slice(source),
                }
            }
        }),
    }
}

/// From contiguous `f32`s to GGUF's layout, a row at a time.
pub(super) fn encode(desc: &OpDesc) -> KernelBody {
    let weight = Weight::of(&desc.outputs()[0]);
    KernelBody {
        layouts: layouts(desc),
        tasks: weight.rows,
        work: weight.rows * weight.depth,
        scratch: 0,
        run_tasks: Box::new(move |frame, _, tasks| {
            for row in tasks {
                let values = frame.input(0).line(row).stored(weight.depth);
                let bytes = row * weight.row_bytes()..(row + 1) * weight.row_bytes();
                // SAFETY: Rows are disjoint, and blocks are never written in place.
                let blocks = unsafe { frame.output().bytes_mut(bytes) };
                encode::encode(weight.scheme, values, blocks);
            }
        }),
    }
}

/// Into floats of any layout, a panel at a time.
pub(super) fn decode<S: Isa>(simd: S, desc: &OpDesc) -> KernelBody {
    let decoder = Decoder { simd, weight: Weight::of(required(desc, 0)) };
    let Weight { rows, depth, .. } = decoder.weight;
    KernelBody {
        layouts: layouts(desc),
        tasks: rows.div_ceil(S::PANEL_WIDTH),
        work: rows * depth,
        scratch: scratch_for(decoder.buffer_lengths()),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            for first in tasks.map(|panel| panel * S::PANEL_WIDTH) {
                let y = frame
                    .output()
                    .matrix(0)
                    .block(first..rows.min(first + S::PANEL_WIDTH), 0..depth);
                // SAFETY: Panels are disjoint.
                unsafe { decoder.write_rows(frame.input(0), first, &y, scratch) };
            }
        }),
    }
}

/// An embedding lookup. Each row decodes its whole strip, which is still cheap compared with the
/// layers that follow.
pub(super) fn gather<S: Isa>(simd: S, desc: &OpDesc) -> KernelBody {
    let decoder = Decoder { simd, weight: Weight::of(required(desc, 0)) };
    let y = &desc.outputs()[0];
    KernelBody {
        layouts: layouts(desc),
        tasks: y.shape()[0],
        work: y.elements().saturating_mul(S::LANES),
        scratch: scratch_for(decoder.buffer_lengths()),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            for position in tasks {
                let row = frame.input(1).matrix(0).integer(0, position) as usize;
                let y = frame.output().line(position);
                // SAFETY: Each position has its own row of the output.
                unsafe { decoder.write_rows(frame.input(0), row, &y, scratch) };
            }
        }),
    }
}

#[derive(Clone, Copy)]
struct Decoder<S> {
    simd: S,
    weight: Weight,
}

impl<S: Isa> Decoder<S> {
    /// The scratch for a panel and for its floats.
    fn buffer_lengths(self) -> [usize; 2] {
        [self.weight.scratch_length::<S>(), DEPTH_AT_ONCE * S::PANEL_WIDTH]
    }

    /// Fills `y` with the rows from `first` on, which are one row or the first of a panel.
    ///
    /// # Safety
    ///
    /// No other thread may touch `y`.
    unsafe fn write_rows(
        self,
        table: Operand<'_>,
        first: usize,
        y: &Matrix<'_>,
        scratch: &mut [f32],
    ) {
        let Self { simd, weight } = self;
        let [panel, staged] = split_scratch(scratch, self.buffer_lengths());
        let panel = weight.panel::<S>(table, first / S::PANEL_WIDTH, panel);
        let place = first % S::PANEL_WIDTH;
        let strips = place / S::LANES..(place + y.height()).div_ceil(S::LANES);
        for steps in chunks(weight.depth, DEPTH_AT_ONCE) {
            floats::decode(simd, weight.scheme, panel, strips.clone(), steps.clone(), staged);
            let across = y.block(0..y.height(), steps).transposed();
            // SAFETY: The caller promises exclusive use.
            unsafe { across.write(simd, &staged[place..], S::PANEL_WIDTH) };
        }
    }
}
