//! Rotary position embedding.

use tensorhal_hal::OpDesc;

use super::{BodyOrReason, layouts, required, shape_of};
use crate::launch::KernelBody;
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::layout::Tiling;
use crate::simd::*;

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc, interleaved: bool) -> BodyOrReason {
    let [batch, heads, length, head_size] = shape_of(required(desc, 0));
    let pairs = required(desc, 1).shape()[1];
    let mut layouts = layouts(desc);
    layouts[3] = layouts[3].clone().broadcast_to(&[batch, length]);
    let tiling = Tiling::of_lines(&layouts[0]);
    let lengths = [tiling.height() * head_size, pairs, pairs];
    Ok(KernelBody {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements().saturating_mul(2),
        scratch: scratch_for(lengths),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            let [staged, cos, sin] = split_scratch(scratch, lengths);
            let [cos_table, sin_table, positions] =
                [1, 2, 3].map(|slot| frame.input(slot).matrix(0));
            for tile in tasks.map(|task| tiling.tile(task)) {
                tile.of(frame.input(0)).read(simd, staged, head_size);
                for (token, head) in tile.rows.clone().zip(staged.chunks_exact_mut(head_size)) {
                    let position = positions.integer(tile.matrix / heads, token) as usize;
                    cos_table.row(position).read(simd, cos, pairs);
                    sin_table.row(position).read(simd, sin, pairs);
                    rotate(simd, &mut head[..2 * pairs], [cos, sin], interleaved);
                }
                // SAFETY: Tiles are disjoint.
                unsafe { tile.of(frame.output()).write(simd, staged, head_size) };
            }
        }),
    })
}

/// The compiler vectorises both loops.
#[simd]
pub(super) fn rotate<S: Isa>(_: S, values: &mut [f32], [cos, sin]: [&[f32]; 2], interleaved: bool) {
    let rotate_pair = |a: &mut f32, b: &mut f32, (&cos, &sin): (&f32, &f32)| {
        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin)
    };
    let angles = cos.iter().zip(sin);
    if interleaved {
        for ([a, b], angle) in values.as_chunks_mut().0.iter_mut().zip(angles) {
            rotate_pair(a, b, angle);
        }
    } else {
        let (firsts, seconds) = values.split_at_mut(values.len() / 2);
        for ((a, b), angle) in firsts.iter_mut().zip(seconds).zip(angles) {
            rotate_pair(a, b, angle);
        }
    }
}
