//! The trials of the paths that a decoding step takes. The host knows their answers.

use std::sync::Arc;

use tensorhal_hal::{Causal, DType, Op, OpDesc, Probability, Reduction, Result, TensorDesc};

use super::runner::{decode, encode, run};
use crate::fast_paths::{AllowedPaths, CacheKind, InferenceVariant};
use crate::sequence::Resources;

const LENGTHS: [usize; BATCH] = [2, 0, 171];
const BATCH: usize = 3;
const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const WIDTH: usize = 16;
const PAGE_SIZE: usize = 128;
const PAGES: usize = 2;
const KEYS: usize = PAGES * PAGE_SIZE;
/// It hides the whole first page of the last batch, and part of the second.
const WINDOW: usize = 37;

pub(super) fn attention_agrees(resources: &Arc<Resources>, path: InferenceVariant) -> Result<bool> {
    Ok(averages_visible_values(resources, path, None)?
        && averages_visible_values(resources, path, Some(WINDOW))?)
}

/// With equal scores, a result is the mean of the values that its query sees. Each value has a 1 in
/// one place, so a key too many or too few changes it by a tenth. Whatever must not be read is NaN.
fn averages_visible_values(
    resources: &Arc<Resources>,
    path: InferenceVariant,
    window: Option<usize>,
) -> Result<bool> {
    /// Several roundings of `bf16`.
    const TOLERANCE: f32 = 3e-2;

    let InferenceVariant { dtype, cache, has_several_queries } = path;
    let queries = if has_several_queries { 3 } else { 1 };
    let q = TensorDesc::contiguous(dtype, &[BATCH, HEADS, queries, WIDTH])?;
    let lengths = TensorDesc::contiguous(DType::I32, &[BATCH])?;
    let head = KEYS * WIDTH;
    let row = KEY_HEADS * WIDTH;
    let (shape, strides) = match cache {
        CacheKind::Whole => ([BATCH, KEY_HEADS, KEYS, WIDTH], [KEY_HEADS * head, head, WIDTH, 1]),
        CacheKind::ByHead => ([BATCH, KEY_HEADS, KEYS, WIDTH], [head, BATCH * head, WIDTH, 1]),
        CacheKind::Paged => {
            ([BATCH * PAGES, KEY_HEADS, PAGE_SIZE, WIDTH], [PAGE_SIZE * row, WIDTH, row, 1])
        }
    };
    let kv = TensorDesc::strided(dtype, &shape, &strides)?;
    let is_paged = cache == CacheKind::Paged;
    // The table lists the pages backwards.
    let page_of = |place: usize| BATCH * PAGES - 1 - place;
    let value_of =
        |key_head: usize, key: usize, at: usize| f32::from((key + key_head) % WIDTH == at);
    let stored = encode(&kv, |offset| {
        let [first, key_head, key, at] =
            [0, 1, 2, 3].map(|axis| offset / strides[axis] % shape[axis]);
        let slot = if is_paged { page_of(first) } else { first } * shape[2] + key;
        let length = LENGTHS[slot / KEYS];
        let key = slot % KEYS;
        let is_skipped = is_paged && window.is_some() && key < PAGE_SIZE && length > PAGE_SIZE;
        if key < length && !is_skipped { value_of(key_head, key, at) } else { f32::NAN }
    });

    let words = |values: &[usize]| -> Vec<u8> {
        values.iter().flat_map(|&value| (value as i32).to_le_bytes()).collect()
    };
    let zeros = vec![0; q.span_bytes()];
    let counts = words(&LENGTHS);
    let pages = words(&Vec::from_iter((0..BATCH * PAGES).map(page_of)));
    let mut inputs = vec![Some(q.clone()), Some(kv.clone()), Some(kv)];
    let mut bytes = vec![&zeros[..], &stored, &stored];
    let op = if is_paged {
        inputs.extend([Some(TensorDesc::contiguous(DType::I32, &[BATCH, PAGES])?), Some(lengths)]);
        bytes.push(&pages);
        Op::paged_attention(1.0, window, None)
    } else {
        inputs.extend([None, None, Some(lengths), None]);
        Op::attention_with_window_and_cap(1.0, Causal::BottomRight, Probability::ZERO, window, None)
    };
    bytes.push(&counts);
    let result = decode(
        dtype,
        &run(resources, AllowedPaths::All, &OpDesc::new(op, inputs, vec![q]), &bytes)?,
    );

    Ok(result.iter().enumerate().all(|(place, got)| {
        let at = place % WIDTH;
        let query = place / WIDTH % queries;
        let head = place / WIDTH / queries;
        let end = (LENGTHS[head / HEADS] + query + 1).saturating_sub(queries);
        let seen = end.saturating_sub(window.unwrap_or(end))..end;
        let key_head = head % HEADS / (HEADS / KEY_HEADS);
        let sum: f32 = seen.clone().map(|key| value_of(key_head, key, at)).sum();
        let want = sum / seen.len().max(1) as f32;
        (got - want).abs() <= TOLERANCE * want
    }))
}

/// CANN shares the work among its cores by the shape, so the trial has the exact shape of the call.
pub(super) fn argmax_agrees(
    resources: &Arc<Resources>,
    dtype: DType,
    shape: [usize; 2],
) -> Result<bool> {
    const INFINITY: f32 = f32::INFINITY;
    const NAN: f32 = f32::NAN;
    /// For each row: the background value, the values at four marked positions, and which of the
    /// four is the arg-max.
    const ROWS: [(f32, [f32; 4], usize); 7] = [
        (-2.0, [1.0, 3.0, 3.0, 3.0], 1),
        (-2.0, [1.0, 2.0, 3.0, 3.0], 2),
        (-2.0, [-1.0, -0.0, 0.0, 0.0], 1),
        (-INFINITY, [-INFINITY; 4], 0),
        (-2.0, [INFINITY, NAN, NAN, NAN], 1),
        (-2.0, [1.0, INFINITY, 2.0, -NAN], 3),
        (-INFINITY, [NAN, 1.0, INFINITY, NAN], 0),
    ];

    let [rows, length] = shape;
    let places = [0, length / 3, length / 3 + 1, length - 1];
    let x = TensorDesc::contiguous(dtype, &shape)?;
    let y = TensorDesc::contiguous(DType::I64, &[rows, 1])?;
    let desc = OpDesc::new(Op::reduce(Reduction::ArgMax, 1), vec![Some(x.clone())], vec![y]);
    for first in (0..ROWS.len()).step_by(rows) {
        let row = |number: usize| ROWS[(first + number) % ROWS.len()];
        let values = encode(&x, |at| {
            let (rest, marked, _) = row(at / length);
            places.iter().position(|&place| place == at % length).map_or(rest, |mark| marked[mark])
        });
        let winners = (0..rows).flat_map(|number| (places[row(number).2] as i64).to_le_bytes());
        if !winners.eq(run(resources, AllowedPaths::All, &desc, &[&values])?) {
            return Ok(false);
        }
    }
    Ok(true)
}
