//! The gathers and the scatters, which copy or add what indices choose.
//!
//! The indexed axis is arranged as the rows of each matrix, so a slice is one row of every matrix.

use tensorhal_hal::{Op, OpDesc};

use super::reduce::lines_along;
use super::{BodyOrReason, required};
use crate::launch::KernelBody;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::chunks;
use crate::layout::{Layout, Tiling, Transfer, scratch_for_numbers};
use crate::simd::{Isa, Number, with_number};

const ELEMENTS_PER_TASK: usize = 4096;
/// The indices that are looked up together.
const INDICES_AT_ONCE: usize = 512;

pub(super) fn prepare_gather<S: Isa>(simd: S, desc: &OpDesc, axis: usize) -> BodyOrReason {
    let layouts = arrange(desc, axis, 1);
    let y = &layouts[2];
    // Where slices are strided, a task takes many indices, so that it fills whole cache lines.
    let height = match y.is_column_major() {
        true => INDICES_AT_ONCE.min(y.rows().size),
        false => (ELEMENTS_PER_TASK / y.columns().size).clamp(1, y.rows().size),
    };
    let tiling = Tiling::new(y, height, ELEMENTS_PER_TASK / height).in_the_order_of(y);
    Ok(kernel_body(simd, layouts, tiling, |position, index| [position, index], Transfer::Copy))
}

pub(super) fn prepare_scatter<S: Isa>(simd: S, desc: &OpDesc, axis: usize) -> BodyOrReason {
    let layouts = arrange(desc, axis, 0);
    let x = &layouts[0];
    let y = &layouts[2];
    let width = match y.is_column_major() {
        true => ELEMENTS_PER_TASK / INDICES_AT_ONCE.min(x.rows().size),
        false => ELEMENTS_PER_TASK,
    };
    // A task takes every index, so that two equal ones cannot race.
    let tiling = Tiling::new(x, usize::MAX, width).in_the_order_of(y);
    let adds = matches!(desc.op(), Op::ScatterAdd { .. });
    let transfer = if adds { Transfer::Add } else { Transfer::Copy };
    Ok(kernel_body(simd, layouts, tiling, |position, index| [index, position], transfer))
}

/// Here the indexed axis is the columns, and each element has an index of its own.
pub(super) fn prepare_gather_elements<S: Isa>(simd: S, desc: &OpDesc, axis: usize) -> BodyOrReason {
    let layouts = lines_along(desc, axis);
    let tiling = Tiling::of_elements(&layouts[1..]);
    Ok(KernelBody {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements(),
        scratch: scratch_for_numbers(tiling.height() * tiling.width()),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            for tile in tasks.map(|task| tiling.tile(task)) {
                let x = frame.input(0).matrix(tile.matrix);
                let indices = tile.of(frame.input(1));
                with_number!(indices.dtype(), |T| {
                    let columns = indices.numbers::<S, T>(simd, scratch);
                    // SAFETY: Tiles are disjoint.
                    unsafe { tile.of(frame.output()).pick_columns(&x, columns) };
                });
            }
        }),
    })
}

/// The layouts of `x`, the indices and the output. `listed` is the operand that has a slice for
/// each index: 0 for `x`, in a scatter, or 1 for the output, in a gather.
fn arrange(desc: &OpDesc, axis: usize, listed: usize) -> Vec<Layout> {
    let x = required(desc, 0);
    let y = &desc.outputs()[0];
    let mut pair = [x, y].map(|operand| Layout::of(operand).with_axis_last(axis, x.shape().len()));
    Layout::coalesce(&mut pair, 1);
    if pair[listed].has_tiny_matrices() {
        Layout::move_longest_axis_inward(&mut pair, 1);
    }
    let [x, y] = pair.map(Layout::transposed);
    vec![x, Layout::of(required(desc, 1)), y]
}

/// `rows` gives the destination's and the source's row, from a position and the index there.
fn kernel_body<S: Isa>(
    simd: S,
    layouts: Vec<Layout>,
    tiling: Tiling,
    rows: impl Fn(usize, usize) -> [usize; 2] + Send + Sync + 'static,
    transfer: Transfer,
) -> KernelBody {
    let batch_size = tiling.height().min(INDICES_AT_ONCE);
    let lengths = [scratch_for_numbers(batch_size), scratch_for_numbers(2 * batch_size)];
    KernelBody {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements(),
        scratch: scratch_for(lengths),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            let [buffer, pairs] = split_scratch(scratch, lengths);
            let pairs: &mut [[usize; 2]] = bytemuck::cast_slice_mut(pairs);
            for tile in tasks.map(|task| tiling.tile(task)) {
                let [x, y] = [frame.input(0), frame.output()].map(|operand| {
                    let matrix = operand.matrix(tile.matrix);
                    matrix.block(0..matrix.height(), tile.columns.clone())
                });
                for part in chunks(tile.rows.len(), batch_size) {
                    let positions = tile.rows.start + part.start..tile.rows.start + part.end;
                    let indices = frame.input(1).matrix(0).block(0..1, positions.clone());
                    with_number!(indices.dtype(), |T| {
                        let indices = positions.zip(indices.numbers::<S, T>(simd, buffer));
                        for (pair, (position, index)) in pairs.iter_mut().zip(indices) {
                            *pair = rows(position, index.to_i64() as usize);
                        }
                    });
                    // SAFETY: Tasks write different matrices or columns or, in a gather, rows.
                    unsafe { y.transfer_rows(&x, &mut pairs[..part.len()], transfer) };
                }
            }
        }),
    }
}
