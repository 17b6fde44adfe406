//! The clauses of `unary`, `binary` and the activations.

use tensorhal::Activation;
use tensorhal::hal::{BinaryOp, UnaryOp};

use super::prelude::*;

/// With these, sums, products and quotients are exact.
pub(super) const SPECIALS: [f64; 9] = [0.0, -0.0, 1.0, -1.0, 2.0, -0.5, INFINITY, -INFINITY, NAN];

/// An error is measured against the whole output, so each magnitude needs a case of its own.
pub(super) const MAGNITUDES: [f64; 16] =
    [1e-20, 1e-6, 1e-3, 0.03, 0.4, 1.03, 1.5, 3.0, 5.0, 8.0, 20.0, 80.0, 88.5, 1e4, 1e7, 1e20];

/// Values a little below `magnitude`, enough to fill a vector and leave a tail.
pub(super) fn near(magnitude: f64) -> Vec<f64> {
    (0..17).map(|at| magnitude * (1.0 - f64::from(at) / 128.0)).collect()
}

/// Ranks, sizes and layouts, for one function of an operation.
pub(super) fn shapes_and_layouts(of: impl Fn(&[usize]) -> ClauseCase) -> Vec<ClauseCase> {
    let sizes = shapes(0).into_iter().map(|shape| of(&shape).about("ranks and sizes"));
    sizes.chain(ODD_AND_ROUND.iter().flat_map(|shape| of(shape).in_each_layout(&[]))).collect()
}

pub(crate) fn unary(list: &mut Vec<ClauseCase>) {
    for (turn, &kind) in UnaryOp::ALL.iter().enumerate() {
        let plain = ClauseCase::new(json!({"kind": kind.name()}));
        let of = |dtype, shape: &[usize]| {
            plain.clone().with("x", dtype, shape, |at| 0.4 + noise(1, at) / 4.0)
        };
        for dtype in FLOATS {
            list.extend(subset_for(shapes_and_layouts(|shape| of(dtype, shape)), dtype, turn));
            let listing =
                |values: &[f64]| plain.clone().cycle("x", dtype, &[17], values).assume_stable();
            list.push(listing(&SPECIALS).about("zeros, infinities and NaN"));
            if kind != UnaryOp::Log {
                list.push(listing(&[1e-40, 1.0]).about("a subnormal is itself, or 0"));
            }
            for magnitude in MAGNITUDES.into_iter().filter(|&it| it <= largest(dtype)) {
                let signs =
                    [magnitude, -magnitude].map(|value| listing(&near(value)).if_possible());
                list.extend(signs.map(|case| case.about("accuracy at each magnitude")));
            }
            if matches!(kind, UnaryOp::Neg | UnaryOp::Abs) {
                list.push(
                    listing(&extremes(dtype)).exact().signed_zeros().about("only the sign changes"),
                );
            }
        }
        if matches!(kind, UnaryOp::Neg | UnaryOp::Exp) {
            list.push(of(F32, &[LARGE]).large());
        }
    }
}

pub(crate) fn binary(list: &mut Vec<ClauseCase>) {
    for (turn, &kind) in BinaryOp::ALL.iter().enumerate() {
        let plain = ClauseCase::new(json!({"kind": kind.name()}));
        let of = |dtype: DType, a: &[usize], b: &[usize]| {
            let case = plain.clone().any("a", dtype, a).any("b", dtype, b);
            match kind {
                BinaryOp::Div => case.with("b", dtype, b, |at| 1.5 + noise(2, at)),
                // Few values, so that there are ties.
                _ if kind.is_comparison() => case
                    .with("a", dtype, a, |at| (1.4 * noise(1, at)).round())
                    .with("b", dtype, b, |at| (1.4 * noise(2, at)).round()),
                // These are correctly rounded, in `f32` and from it.
                _ => case.exact(),
            }
        };
        let dtypes: &[DType] = match kind {
            BinaryOp::Div => &FLOATS,
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul => &NUMBERS,
            _ => &DTYPES,
        };
        for &dtype in dtypes {
            let broadcasts = broadcast_pairs().into_iter().map(|(a, b)| of(dtype, &a, &b));
            let mut all: Vec<_> = broadcasts.map(|it| it.about("both sides broadcast")).collect();
            all.extend(shapes_and_layouts(|shape| of(dtype, shape, shape)));
            list.extend(subset_for(all, dtype, turn));
            list.push(
                of(dtype, &[3, 5], &[3, 5]).alias("b", "a").about("one tensor on both sides"),
            );
            if dtype.is_float() {
                list.extend(binary_limits(&plain, kind, dtype));
            }
        }
        if matches!(kind, BinaryOp::Add | BinaryOp::Mul) {
            list.push(of(F32, &[LARGE], &[LARGE]).large());
        }
    }
}

pub(super) fn broadcast_pairs() -> Vec<(Vec<usize>, Vec<usize>)> {
    let full = vec![2, 3, 4];
    let one_side = broadcasting_to(&full).into_iter().skip(1);
    let both_sides: [(&[usize], &[usize]); 9] = [
        (&[3, 1], &[1, 4]),
        (&[3, 1], &[1, 3]),
        (&[3, 1], &[3]),
        (&[67], &[]),
        (&[2, 67], &[67]),
        (&[3, 3], &[3]),
        (&[2, 1, 4], &[3, 1]),
        (&[16, 16], &[16, 1]),
        (&[2, 1, 2, 1, 2, 1, 2, 1], &[2, 1, 3, 1, 2, 1, 2]),
    ];
    let pairs = one_side.map(|shape| (shape, full.clone()));
    let pairs = pairs.chain(both_sides.map(|(a, b)| (a.to_vec(), b.to_vec())));
    pairs.flat_map(|(a, b)| [(a.clone(), b.clone()), (b, a)]).collect()
}

/// Each of `values` as `a`, with each of them as `b`.
pub(super) fn each_pair(plain: &ClauseCase, dtype: DType, values: &[f64]) -> ClauseCase {
    let shape = [values.len() * values.len()];
    let case = plain.clone().with("a", dtype, &shape, |at| values[at / values.len()]);
    case.cycle("b", dtype, &shape, values)
}

fn binary_limits(plain: &ClauseCase, kind: BinaryOp, dtype: DType) -> Vec<ClauseCase> {
    let specials =
        each_pair(plain, dtype, &SPECIALS).assume_stable().about("zeros, infinities and NaN");
    if kind.is_comparison() || matches!(kind, BinaryOp::Max | BinaryOp::Min) {
        let close = [extremes(dtype), vec![1.0, 1e-30, -1e-30]].concat();
        return vec![
            specials,
            each_pair(plain, dtype, &close).exact().about("neighbours and extremes"),
        ];
    }
    let magnitudes = [1e-12, 1e-3, 200.0, 1e12, 1e30].map(|magnitude| {
        let case = plain.clone().cycle("a", dtype, &[17], &near(magnitude));
        let case = case.with("b", dtype, &[17], |at| magnitude * (0.4 + noise(2, at) / 8.0));
        case.if_possible().about("accuracy at each magnitude")
    });
    [specials.signed_zeros()].into_iter().chain(magnitudes).collect()
}

/// Both signs together: the formulas cancel in the negative tail, which `hard_cases` allows for.
fn activation_limits(dtype: DType, of: impl Fn(&[f64]) -> ClauseCase) -> Vec<ClauseCase> {
    let held = MAGNITUDES.into_iter().filter(|&magnitude| magnitude <= largest(dtype));
    let bands = held.map(|magnitude| of(&[near(magnitude), near(-magnitude)].concat()));
    let bands = bands.map(|case| case.if_possible().about("accuracy at each magnitude"));
    bands.chain([of(&SPECIALS).about("zeros, infinities and NaN")]).collect()
}

pub(crate) fn activation(list: &mut Vec<ClauseCase>) {
    for (turn, &kind) in Activation::ALL.iter().enumerate() {
        let plain = ClauseCase::new(json!({"kind": kind.name()}));
        for dtype in FLOATS {
            list.extend(subset_for(
                shapes_and_layouts(|shape| plain.clone().any("x", dtype, shape)),
                dtype,
                turn,
            ));
            let listing = |values: &[f64]| plain.clone().cycle("x", dtype, &[34], values);
            list.extend(activation_limits(dtype, listing));
        }
    }
    list.push(ClauseCase::new(json!({"kind": "silu"})).any("x", F32, &[LARGE]).large());
}

pub(crate) fn gated_activation(list: &mut Vec<ClauseCase>) {
    let of = |kind: Activation, dtype, shape: &[usize]| {
        ClauseCase::new(json!({"kind": kind.name()}))
            .any("gate", dtype, shape)
            .any("up", dtype, shape)
    };
    for (turn, &kind) in Activation::ALL.iter().enumerate() {
        for dtype in FLOATS {
            list.extend(subset_for(
                shapes_and_layouts(|shape| of(kind, dtype, shape)),
                dtype,
                turn,
            ));
            let listing =
                |values: &[f64]| of(kind, dtype, &[34]).cycle("gate", dtype, &[34], values);
            list.extend(activation_limits(dtype, listing));
            let odd_up = of(kind, dtype, &[34]).cycle("up", dtype, &[34], &SPECIALS);
            list.push(odd_up.about("zeros, infinities and NaN"));
        }
    }
    list.extend(FLOATS.map(|dtype| of(Activation::Silu, dtype, &[3, 128]).reduced()));
    list.push(of(Activation::Silu, F32, &[LARGE]).large());
}
