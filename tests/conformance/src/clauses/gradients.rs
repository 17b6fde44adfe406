//! The clauses of the gradients of activations, norms and linear layers.
//!
//! A backward pass is dozens of launches on a device that has no kernel for it, so these are few:
//! each runs in one float type, whereas the forward clauses run in all three.

use tensorhal::{Activation, Precision};

use super::prelude::*;
use crate::block_format::BlockFormat;
use crate::generate::Filling;

/// Each of `items` with the next float type, `f32` first.
pub(super) fn cycling_floats<T>(
    items: impl IntoIterator<Item = T>,
) -> impl Iterator<Item = (T, DType)> {
    items.into_iter().zip(FLOATS.into_iter().cycle())
}

/// Every `step`-th of its layouts, and the last two, in which the outputs are not contiguous.
pub(super) fn in_some_layouts(case: ClauseCase, step: usize) -> Vec<ClauseCase> {
    let names: Vec<_> = case.tensors.iter().map(|tensor| tensor.name).collect();
    let mut all = case.in_each_layout(&names);
    let of_outputs = all.split_off(all.len() - 2);
    all.into_iter().step_by(step).chain(of_outputs).collect()
}

/// The input `first` covers the activation's nonlinear range, and values at which a naive formula
/// overflows.
fn of_each_kind(
    list: &mut Vec<ClauseCase>,
    first: &'static str,
    of: fn(DType, &[usize]) -> ClauseCase,
) {
    const FAR: [f64; 8] = [9.0, -9.0, 100.0, -100.0, 1e20, -1e20, 0.5, -0.5];
    for kind in Activation::ALL.iter().map(|kind| kind.name()) {
        // In a gated activation, the largest values would dominate the RMS of `up`'s gradient.
        let far = if first == "x" { &FAR[..] } else { &FAR[..2] };
        let value = |at: usize| far.get(at).copied().unwrap_or(at as f64 / 8.0 - 4.55);
        let case = of(F32, &[67]).with(first, F32, &[67], value).option("kind", kind);
        list.push(case.assume_stable().about("the slope at the bend and far from it"));
    }
    let shapes = cycling_floats([[3, 1025], [67, 2], [3, 33]]);
    list.extend(shapes.map(|(shape, dtype)| of(dtype, &shape).about("tails and many rows")));
    list.extend(in_some_layouts(of(F32, &[3, 17]), 4));
}

pub(crate) fn activation(list: &mut Vec<ClauseCase>) {
    of_each_kind(list, "x", |dtype, shape| {
        ClauseCase::new(json!({"kind": "gelu"})).any("x", dtype, shape)
    });
    let at_kink =
        ClauseCase::new(json!({"kind": "relu"})).cycle("x", F32, &[35], &[0.0, 1.0, -0.0]);
    list.push(at_kink.assume_stable().about("ReLU's slope is 0 at 0"));
}

pub(crate) fn gated_activation(list: &mut Vec<ClauseCase>) {
    of_each_kind(list, "gate", |dtype, shape| {
        ClauseCase::new(json!({"kind": "silu"})).any("gate", dtype, shape).any("up", dtype, shape)
    });
}

fn norm(list: &mut Vec<ClauseCase>, optional_vectors: &[&'static str]) {
    let of = |dtype, shape: &[usize]| {
        let case = ClauseCase::new(json!({"eps": 1e-5}));
        let case = case.with("x", dtype, shape, |at| 0.5 + noise(1, at)).watching(&["x"]);
        case.with("gamma", dtype, &shape[shape.len() - 1..], |at| 1.0 + noise(2, at) / 2.0)
    };
    let shapes: [&[usize]; 4] = [&[3, 1025], &[67, 5], &[2, 3, 64], &[33]];
    list.extend(
        cycling_floats(shapes).map(|(shape, dtype)| of(dtype, shape).about("tails and many rows")),
    );
    list.push(of(F32, &[3, 17]).option("eps", 0.3).about("eps is inside the root"));
    list.push(of(F32, &[3, 1]).option("eps", 0.3).assume_stable().about("rows of one element"));
    let large = of(F16, &[2, 65]).with("x", F16, &[2, 65], |at| 3e4 * noise(1, at)).assume_stable();
    list.push(large.about("squares beyond f16"));
    for dtype in [F32, BF16] {
        let whole = of(dtype, &[3, 35]).any("residual", dtype, &[3, 35]).option("store_sum", true);
        let whole = optional_vectors.iter().fold(whole, |all, name| all.any(name, dtype, &[35]));
        list.push(whole.watching(&[]).about("the sum's own gradient is added"));
    }
    list.extend(in_some_layouts(of(F32, &[3, 17]), 3));
}

pub(crate) fn layer_norm(list: &mut Vec<ClauseCase>) {
    norm(list, &["beta", "bias"]);
}

pub(crate) fn rms_norm(list: &mut Vec<ClauseCase>) {
    norm(list, &[]);
}

pub(crate) fn linear(list: &mut Vec<ClauseCase>) {
    for dtype in FLOATS {
        for [rows, depth, width] in [[1, 70, 35], [19, 35, 70]] {
            let case = ClauseCase::new(json!({})).any("x", dtype, &[rows, depth]);
            let case = case.any("weight", dtype, &[width, depth]).packed();
            list.push(case.about("a packed weight is read along its other axis"));
        }
    }
}

/// Each scheme at each precision, for few rows or for many.
pub(crate) fn quantized_linear(list: &mut Vec<ClauseCase>) {
    for (turn, &precision) in Precision::ALL.iter().enumerate() {
        for ((number, blocks), dtype) in cycling_floats(BlockFormat::ALL.into_iter().enumerate()) {
            let rows = [17, 2][(number + turn) % 2];
            let depth = blocks.elements.max(64);
            let case = ClauseCase::new(json!({})).any("x", dtype, &[rows, depth]);
            let mut case = case.blocks("weight", dtype, [35, depth], blocks, Filling::Ordinary);
            case.setup.precision = Some(precision);
            list.push(case.packed().about("a quantised weight is read along its other axis"));
        }
    }
}
