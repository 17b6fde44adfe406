//! Rotary position embedding, with the writing of a cache.
//!
//! A task takes some heads of `q`, `k` or `v` through all the tokens in order. So no two tasks
//! write to one place, and of tokens that share a slot the last one stays.

use std::ops::Range;

use tensorhal_hal::OpDesc;
use tensorhal_hal::slots::rope_and_cache::{CACHE, COS, K, Q, SIN, SLOTS, V};

use super::rope::rotate;
use super::{BodyOrReason, layouts, required, shape_of};
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::{chunks, tasks_for};
use crate::launch::{Frame, KernelBody};
use crate::layout::Transfer;
use crate::simd::Isa;

struct Rotation<S> {
    simd: S,
    tokens: usize,
    head_size: usize,
    pairs: usize,
    /// The slots in each half of the cache.
    capacity: usize,
    interleaved: bool,
}

pub(super) fn prepare<S: Isa>(
    simd: S,
    desc: &OpDesc,
    interleaved: bool,
    threads: usize,
) -> BodyOrReason {
    let [tokens, heads, head_size] = shape_of(required(desc, Q));
    let [_, capacity, key_heads, _] = shape_of(&desc.outputs()[CACHE]);
    let pairs = required(desc, COS).shape()[1];
    let all_heads = heads + 2 * key_heads;
    let work = (tokens * head_size).saturating_mul(2 * all_heads);
    let heads_per_task = all_heads.div_ceil(tasks_for(work, threads));
    let head_ranges: Vec<_> = [(Q, heads), (K, key_heads), (V, key_heads)]
        .into_iter()
        .flat_map(|(input, heads)| chunks(heads, heads_per_task).map(move |heads| (input, heads)))
        .collect();
    let rotation = Rotation { simd, tokens, head_size, pairs, capacity, interleaved };
    let lengths = [heads_per_task * head_size, pairs, pairs];
    Ok(KernelBody {
        layouts: layouts(desc),
        tasks: head_ranges.len(),
        work,
        scratch: scratch_for(lengths),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            for (input, heads) in tasks.map(|task| head_ranges[task].clone()) {
                rotation.run(frame, input, heads, split_scratch(scratch, lengths));
            }
        }),
    })
}

impl<S: Isa> Rotation<S> {
    fn run(&self, frame: &Frame<'_>, input: usize, heads: Range<usize>, buffers: [&mut [f32]; 3]) {
        let &Self { simd, head_size, pairs, .. } = self;
        let [staged, cos, sin] = buffers;
        let [cos_table, sin_table, slots] = [COS, SIN, SLOTS].map(|it| frame.input(it).matrix(0));
        let cache = frame.second_output().expect("there is a cache");
        for token in 0..self.tokens {
            let from = frame.input(input).matrix(token);
            let slot = slots.integer(0, token) as usize;
            let to = match input {
                Q => frame.output().matrix(token),
                K => cache.matrix(slot),
                _ => cache.matrix(self.capacity + slot),
            };
            if input == V {
                for head in heads.clone() {
                    // SAFETY: The heads are this task's alone, and the cache overlaps no input.
                    unsafe { to.transfer_rows(&from, &mut [[head; 2]], Transfer::Copy) };
                }
                continue;
            }
            from.block(heads.clone(), 0..head_size).read(simd, staged, head_size);
            cos_table.row(token).read(simd, cos, pairs);
            sin_table.row(token).read(simd, sin, pairs);
            for head in staged.chunks_exact_mut(head_size).take(heads.len()) {
                rotate(simd, &mut head[..2 * pairs], [cos, sin], self.interleaved);
            }
            // SAFETY: The heads are this task's alone.
            unsafe { to.block(heads.clone(), 0..head_size).write(simd, staged, head_size) };
        }
    }
}
