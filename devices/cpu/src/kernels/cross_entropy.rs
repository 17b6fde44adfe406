//! The cross-entropy of rows of logits, and its gradient. Each logit is read once, and costs one
//! `exp`.
//!
//! A row is taken in stretches that fit the first-level cache, each relative to its own peak. The
//! label's logit is kept out of the sum, so a loss and a gradient near 0 keep their digits.

use tensorhal_hal::OpDesc;
use tensorhal_hal::slots::cross_entropy::{LABELS, LOGITS};

use super::attention::scores::{STRETCH, exponentiate_all, multiply_by};
use super::{Prepared, layouts};
use crate::layout::Tiling;
use crate::plan::scratch::{carve, room_for};
use crate::plan::sharing::chunks;
use crate::plan::{Frame, Plan};
use crate::simd::*;

pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc) -> Prepared {
    let layouts = layouts(desc);
    let tiling = Tiling::of_lines(&layouts[0]);
    let lengths = [tiling.width(), tiling.width().div_ceil(STRETCH)];
    Ok(Plan {
        layouts,
        tasks: tiling.count(),
        work: tiling.elements().saturating_mul(2),
        scratch: room_for(lengths),
        body: Box::new(move |frame, scratch, tasks| {
            for token in tasks.flat_map(|task| tiling.tile(task).rows) {
                run_row(simd, frame, token, carve(scratch, lengths));
            }
        }),
    })
}

fn run_row<S: Isa>(simd: S, frame: &Frame<'_>, token: usize, [weights, peaks]: [&mut [f32]; 2]) {
    let logits = frame.input(LOGITS).line(token);
    let label = frame.input(LABELS).matrix(0).integer(0, token) as usize;
    let mut own_logit = f32::NAN;
    let mut peak = f32::MIN;
    let mut total = 0.0;
    for (stretch, own_peak) in chunks(logits.width(), STRETCH).zip(peaks.iter_mut()) {
        logits.block(0..1, stretch.clone()).read(simd, &mut weights[stretch.start..], STRETCH);
        if stretch.contains(&label) {
            own_logit = std::mem::replace(&mut weights[label], f32::NEG_INFINITY);
        }
        let whole = stretch.start..stretch.end.next_multiple_of(S::LANES);
        let sum;
        (*own_peak, sum) = exponentiate_all(simd, &mut weights[whole], stretch.len());
        let higher = own_peak.max(peak);
        total = total * relative(peak, higher) + sum * relative(*own_peak, higher);
        peak = higher;
    }
    // The logarithm of the odds against the label. A logit that overflowed must not pass for a win.
    let odds = match own_logit {
        f32::INFINITY => f64::NAN,
        _ => f64::from(peak) - f64::from(own_logit) + total.ln(),
    };
    let loss = odds.max(0.0) + (-odds.abs()).exp().ln_1p();
    // SAFETY: Rows are disjoint.
    unsafe {
        frame.output().matrix(0).block(0..1, token..token + 1).write(simd, &[loss as f32], 1)
    };

    let Some(gradient) = frame.second_output().map(|it| it.line(token)) else { return };
    let others = 1.0 / (1.0 + (-odds).exp());
    let share = if total == 0.0 { others } else { others / total };
    for (stretch, &own_peak) in chunks(logits.width(), STRETCH).zip(peaks.iter()) {
        let whole = stretch.start..stretch.end.next_multiple_of(S::LANES);
        scale(simd, &mut weights[whole], (share * relative(own_peak, peak)) as f32);
        if stretch.contains(&label) {
            weights[label] = -others as f32;
        }
        let staged = &weights[stretch.start..];
        // SAFETY: Rows are disjoint.
        unsafe { gradient.block(0..1, stretch).write(simd, staged, STRETCH) };
    }
}

/// The weight of a logit, where that of `peak` is 1.
fn relative(logit: f32, peak: f32) -> f64 {
    (f64::from(logit) - f64::from(peak)).exp()
}

#[simd]
fn scale<S: Isa>(simd: S, weights: &mut [f32], factor: f32) {
    multiply_by(simd, weights, factor);
}
