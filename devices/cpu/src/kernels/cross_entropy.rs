//! The cross-entropy of rows of logits, and its gradient. Each logit is read once, and costs one
//! `exp`.
//!
//! A row is taken in chunks that fit the L1 cache, each relative to its own maximum. The
//! label's logit is kept out of the sum, so a loss and a gradient near 0 keep their digits.

use tensorhal_hal::OpDesc;
use tensorhal_hal::slots::cross_entropy::{LABELS, LOGITS};

use super::attention::scores::{CHUNK, exponentiate_all, multiply_by};
use super::{BodyOrReason, layouts};
use crate::launch::scratch::{scratch_for, split_scratch};
use crate::launch::sharing::chunks;
use crate::launch::{Frame, KernelBody};
use crate::layout::Tiling;
use crate::simd::*;

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc) -> BodyOrReason {
    let layouts = layouts(desc);
    let tiling = Tiling::of_lines(&layouts[0]);
    let lengths = [tiling.width(), tiling.width().div_ceil(CHUNK)];
    let work = tiling.elements().saturating_mul(2);
    let scratch = scratch_for(lengths);
    Ok(KernelBody::of_tiles(tiling, work, scratch, layouts, move |frame, tile, scratch| {
        for token in tile.rows {
            run_row(simd, frame, token, split_scratch(scratch, lengths));
        }
    }))
}

fn run_row<S: Isa>(simd: S, frame: &Frame<'_>, token: usize, [weights, maxima]: [&mut [f32]; 2]) {
    let logits = frame.input(LOGITS).line(token);
    let label = frame.input(LABELS).matrix(0).integer(0, token) as usize;
    let mut label_logit = f32::NAN;
    let mut max = f32::MIN;
    let mut total = 0.0;
    for (chunk, local_max) in chunks(logits.width(), CHUNK).zip(maxima.iter_mut()) {
        logits.block(0..1, chunk.clone()).read(simd, &mut weights[chunk.start..], CHUNK);
        if chunk.contains(&label) {
            label_logit = std::mem::replace(&mut weights[label], f32::NEG_INFINITY);
        }
        let whole = chunk.start..chunk.end.next_multiple_of(S::LANES);
        let (chunk_max, sum) = exponentiate_all(simd, &mut weights[whole], chunk.len());
        *local_max = chunk_max;
        let new_max = local_max.max(max);
        total = total * relative(max, new_max) + sum * relative(*local_max, new_max);
        max = new_max;
    }
    // The logarithm of the odds against the label. A logit that overflowed must not give a loss of
    // zero.
    let log_odds = match label_logit {
        f32::INFINITY => f64::NAN,
        _ => f64::from(max) - f64::from(label_logit) + total.ln(),
    };
    let loss = log_odds.max(0.0) + (-log_odds.abs()).exp().ln_1p();
    // SAFETY: Rows are disjoint.
    unsafe {
        frame.output().matrix(0).block(0..1, token..token + 1).write(simd, &[loss as f32], 1)
    };

    let Some(gradient) = frame.second_output().map(|it| it.line(token)) else { return };
    let others_probability = 1.0 / (1.0 + (-log_odds).exp());
    let normalizer = if total == 0.0 { others_probability } else { others_probability / total };
    for (chunk, &local_max) in chunks(logits.width(), CHUNK).zip(maxima.iter()) {
        let whole = chunk.start..chunk.end.next_multiple_of(S::LANES);
        scale(simd, &mut weights[whole], (normalizer * relative(local_max, max)) as f32);
        if chunk.contains(&label) {
            weights[label] = -others_probability as f32;
        }
        let staged = &weights[chunk.start..];
        // SAFETY: Rows are disjoint.
        unsafe { gradient.block(0..1, chunk).write(simd, staged, CHUNK) };
    }
}

/// The weight of a logit, where that of `max` is 1.
fn relative(logit: f32, max: f32) -> f64 {
    (f64::from(logit) - f64::from(max)).exp()
}

#[simd]
fn scale<S: Isa>(simd: S, weights: &mut [f32], factor: f32) {
    multiply_by(simd, weights, factor);
}
