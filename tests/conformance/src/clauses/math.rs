//! The clauses of `math`.

use tensorhal::hal::MathOp;

use super::elementwise::{
    MAGNITUDES, SPECIALS, broadcast_pairs, each_pair, near, shapes_and_layouts,
};
use super::prelude::*;

pub(crate) fn math(list: &mut Vec<ClauseCase>) {
    for (turn, &kind) in MathOp::ALL.iter().enumerate() {
        let plain = ClauseCase::new(json!({"kind": kind.name()}));
        let is_exact = !matches!(kind, MathOp::Sigmoid | MathOp::Pow);
        let plain = if is_exact { plain.exact() } else { plain };
        let of = |dtype, a: &[usize], b: &[usize]| {
            let case = plain.clone().with("a", dtype, a, |at| (200.0 * noise(1, at)).round() / 4.0);
            let divisor = |at| (6.0 * noise(2, at)).trunc() + noise(2, at).signum();
            match kind {
                MathOp::Floor => case,
                MathOp::Sigmoid => case.any("a", dtype, a),
                MathOp::Pow => case.with("a", dtype, a, |at| 1.5 + noise(1, at)).any("b", dtype, b),
                _ => case.with("b", dtype, b, divisor),
            }
        };
        let dtypes: &[DType] = match kind {
            MathOp::FloorDiv => &INDICES,
            MathOp::Remainder => &NUMBERS,
            _ => &FLOATS,
        };
        for (place, &dtype) in dtypes.iter().enumerate() {
            let mut all = shapes_and_layouts(|shape| of(dtype, shape, shape));
            if kind.is_binary() {
                let broadcasts = broadcast_pairs().into_iter().map(|(a, b)| of(dtype, &a, &b));
                all.extend(broadcasts.map(|case| case.about("both sides broadcast")));
            }
            list.extend(subset_for(all, dtype, turn + place));
            if dtype.is_float() {
                list.extend(limits(&plain, kind, dtype));
            }
        }
        if kind == MathOp::Sigmoid {
            list.push(of(F32, &[LARGE], &[]).large());
        }
    }
}

fn limits(plain: &ClauseCase, kind: MathOp, dtype: DType) -> Vec<ClauseCase> {
    let listing = |values: &[f64]| plain.clone().cycle("a", dtype, &[values.len()], values);
    match kind {
        MathOp::Floor => {
            // From `whole` up, every value of the type is an integer. `whole - 0.5` is the largest
            // that is not.
            let whole = 1.0 / epsilon(dtype);
            let sizes =
                [0.5, 1.0 - epsilon(dtype) / 2.0, 2.0, 2.5, 3e9, 1e19, whole - 0.5, whole + 1.0];
            let values = [extremes(dtype), sizes.into(), sizes.map(|size| -size).into()].concat();
            vec![listing(&values).about("rounds down, at any magnitude")]
        }
        MathOp::Sigmoid => {
            let bands = MAGNITUDES.into_iter().flat_map(|size| [near(size), near(-size)]);
            let bands = bands.map(|values| listing(&values).assume_stable().if_possible());
            let bands = bands.map(|case| case.about("accuracy at each magnitude"));
            bands.chain([listing(&SPECIALS).about("zeros, infinities and NaN")]).collect()
        }
        MathOp::Pow => {
            let values = [&SPECIALS[..], &[3.0, -3.0, 0.5]].concat();
            vec![
                each_pair(plain, dtype, &values)
                    .assume_stable()
                    .about("the special cases of C's pow"),
            ]
        }
        _ => {
            let values = [0.0, 0.375, -0.375, 3.0, -3.0, 7.0, 49_152.0, -49_152.0, INFINITY, NAN];
            let huge = listing(&[largest(dtype), -largest(dtype)]).cycle(
                "b",
                dtype,
                &[2, 1],
                &[7.0, -11.0],
            );
            vec![
                each_pair(plain, dtype, &values).about("the sign of b, and NaN for a divisor of 0"),
                huge.about("the remainder is exact, however large the quotient"),
            ]
        }
    }
}
