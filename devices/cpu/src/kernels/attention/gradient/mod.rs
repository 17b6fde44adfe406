//! Attention's backward pass, in memory that is linear in the sequence length.
//!
//! A task takes one key head through the queries that share it, a band at a time. A band holds
//! whole rows of scores, so it needs nothing from the forward pass and computes no product twice.
//!
//! Where key heads are few, each one's bands are divided among several tasks. How many depends on
//! the shapes alone, and so the results do not depend on the threads.

mod band;
mod merge;
mod softmax;

use tensorhal_hal::slots::attention_gradient::{KEEP, KEY_LENGTHS, MASK, Q, SEED, V};
use tensorhal_hal::{DType, Op, OpDesc, TensorDesc};

use super::visibility::KeyVisibility;
use crate::kernels::matmul::{TILE_HEIGHT, staging_pitch};
use crate::kernels::{layouts, required, shape_of, unknown};
use crate::launch::scratch::scratch_for;
use crate::launch::sharing::MULTIPLY_ADDS_PER_ELEMENT;
use crate::launch::{Frame, KernelBody, Merge};
use crate::simd::philox::Dropout;
use crate::simd::{Isa, MAX_LANES};

/// The queries in a band. A short one spends less on keys that causality hides, and a tall one
/// makes fewer passes over keys that the cache cannot keep.
const BAND_HEIGHTS: [usize; 2] = [8 * TILE_HEIGHT, 16 * TILE_HEIGHT];
/// With more keys than this, bands are tall.
const MANY_KEYS: usize = 1024;
/// The keys in one product, which stay in the cache while its tiles pass over them.
const BLOCK_KEYS: usize = 256;
/// Key heads are split only while that makes at most this many tasks in all, since each task has
/// its own partial sums.
const MAX_TASKS: usize = 16;
/// Fewer queries in a task would not pay for staging the keys and merging the sums.
const MIN_QUERIES: usize = 384;

#[derive(Clone, Copy)]
struct Backward<S> {
    simd: S,
    key_heads: usize,
    heads_per_key_head: usize,
    /// The tasks of each key head.
    parts: usize,
    band_height: usize,
    queries: usize,
    keys: usize,
    head_size: usize,
    value_size: usize,
    scale: f32,
    visibility: KeyVisibility,
    soft_cap: Option<f32>,
    dropout: Option<Dropout>,
}

pub(crate) fn prepare<S: Isa>(simd: S, desc: &OpDesc) -> Result<(KernelBody, Merge), String> {
    let Op::AttentionGradient { scale, causal, dropout, window, soft_cap, .. } = *desc.op() else {
        return Err(unknown(desc.op()));
    };
    let [batch, heads, queries, head_size] = shape_of(required(desc, Q));
    let [_, key_heads, keys, value_size] = shape_of(required(desc, V));
    let mut layouts = layouts(desc);
    let masks = (MASK..=KEEP).filter_map(|slot| desc.input(slot)).count();
    for mask in &mut layouts[MASK..MASK + masks] {
        *mask = mask.clone().broadcast_to(&[batch, heads, queries, keys]);
    }
    let all_key_heads = batch * key_heads;
    let heads_per_key_head = heads / key_heads;
    let useful_parts = heads_per_key_head * queries / MIN_QUERIES;
    let backward = Backward {
        simd,
        key_heads,
        heads_per_key_head,
        parts: useful_parts.min(MAX_TASKS / all_key_heads).max(1),
        band_height: BAND_HEIGHTS[usize::from(keys > MANY_KEYS)].min(queries),
        queries,
        keys,
        head_size,
        value_size,
        scale: scale.get() as f32,
        visibility: KeyVisibility::new(causal, window, queries)?,
        soft_cap: soft_cap.map(|cap| cap.get() as f32),
        dropout: desc.input(SEED).map(|_| Dropout::new(dropout)),
    };

    let tasks = all_key_heads * backward.parts;
    // A task's matrix is the transposes of `dk` and `dv`, one above the other. A product writes
    // whole vectors, from any key on.
    let shape = [tasks, head_size + value_size, staging_pitch::<S>(keys + MAX_LANES)];
    let partial_sums = TensorDesc::contiguous(DType::F32, &shape).map_err(|it| it.to_string())?;
    let per_key = batch * heads * queries.div_ceil(MULTIPLY_ADDS_PER_ELEMENT);
    let body = KernelBody {
        layouts,
        tasks,
        work: per_key.saturating_mul(keys).saturating_mul(3 * head_size + 2 * value_size),
        scratch: scratch_for(backward.buffer_lengths()).max(backward.merge_scratch_length()),
        run_tasks: Box::new(move |frame, scratch, tasks| {
            tasks.for_each(|task| backward.run(frame, task, scratch))
        }),
    };
    let merge_tasks = all_key_heads * keys.div_ceil(BLOCK_KEYS);
    let merge = Merge::new(
        &partial_sums,
        merge_tasks,
        Box::new(move |frame, scratch, tasks| {
            tasks.for_each(|task| backward.merge(frame, task, scratch))
        }),
    );
    Ok((body, merge))
}

impl<S> Backward<S> {
    /// How many keys there are for `key_head`, which is an index over the batch and the key heads.
    fn key_length(&self, frame: &Frame<'_>, key_head: usize) -> usize {
        let lengths = frame.optional_input(KEY_LENGTHS);
        let batch = key_head / self.key_heads;
        lengths.map_or(self.keys, |it| it.matrix(0).integer(0, batch) as usize)
    }
}
