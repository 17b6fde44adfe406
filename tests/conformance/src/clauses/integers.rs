//! Integers at the ends of their types. An `f64` cannot hold them, so each case brings its answer.

use tensorhal::hal::{BinaryOp, Reduction};

use super::prelude::*;

/// Both ends of the type, and neighbours that a float, or the low half alone, cannot tell apart.
pub(super) fn limits(dtype: DType) -> [i64; 9] {
    let (most, half) = if dtype == I32 { (i32::MAX.into(), 1 << 16) } else { (i64::MAX, 1 << 32) };
    [most - 1, most, -most, -most - 1, half, half + 1, -1, 0, 1]
}

pub(crate) fn copy(list: &mut Vec<ClauseCase>) {
    let narrowed = |value: i64| value.clamp(i32::MIN.into(), i32::MAX.into());
    for (from, to) in INDICES.into_iter().flat_map(|from| INDICES.map(|to| (from, to))) {
        let values = limits(from);
        let expected = if to == I32 { values.map(narrowed) } else { values };
        let case = ClauseCase::new(json!({})).any("destination", to, &[9]);
        let case = case.bits("source", from, &[9], values).bits("expected.y", to, &[9], expected);
        list.push(case.about("integers are exact, and narrow by saturating"));
    }
}

pub(crate) fn binary(list: &mut Vec<ClauseCase>) {
    /// It serves `i32` too: the low half of a wrapping `i64` result is the wrapping `i32` result.
    type Formula = fn(i64, i64) -> i64;
    let formulas: [(BinaryOp, Formula); 8] = [
        (BinaryOp::Add, i64::wrapping_add),
        (BinaryOp::Sub, i64::wrapping_sub),
        (BinaryOp::Mul, i64::wrapping_mul),
        (BinaryOp::Max, i64::max),
        (BinaryOp::Min, i64::min),
        (BinaryOp::Equal, |a, b| (a == b).into()),
        (BinaryOp::Less, |a, b| (a < b).into()),
        (BinaryOp::LessEqual, |a, b| (a <= b).into()),
    ];
    for dtype in INDICES {
        let values = limits(dtype);
        let pairs = values.into_iter().flat_map(|a| values.map(|b| (a, b)));
        for (kind, formula) in formulas {
            let result = if kind.is_comparison() { Bool } else { dtype };
            let case = ClauseCase::new(json!({"kind": kind.name()}))
                .bits("a", dtype, &[81], pairs.clone().map(|(a, _)| a))
                .bits("b", dtype, &[81], pairs.clone().map(|(_, b)| b))
                .bits("expected.y", result, &[81], pairs.clone().map(|(a, b)| formula(a, b)));
            list.push(case.about("integers are exact, and wrap"));
        }
    }
}

pub(crate) fn reduce(list: &mut Vec<ClauseCase>) {
    type Formula = fn([i64; 2]) -> i64;
    let formulas: [(Reduction, Formula); 4] = [
        (Reduction::Sum, |[a, b]| a.wrapping_add(b)),
        (Reduction::Max, |[a, b]| a.max(b)),
        (Reduction::Min, |[a, b]| a.min(b)),
        (Reduction::ArgMax, |[a, b]| (b > a).into()),
    ];
    for dtype in INDICES {
        let values = limits(dtype);
        let lines = values.into_iter().flat_map(|a| values.map(|b| [a, b]));
        for (kind, formula) in formulas {
            let result = if kind == Reduction::ArgMax { I64 } else { dtype };
            let case = ClauseCase::new(json!({"kind": kind.name()}))
                .bits("x", dtype, &[81, 2], lines.clone().flatten())
                .bits("expected.y", result, &[81], lines.clone().map(formula));
            list.push(case.about("integers are exact, and wrap"));
        }
    }
}

pub(crate) fn math(list: &mut Vec<ClauseCase>) {
    // An `i128` holds the one quotient that overflows, and its low bytes are what that wraps to.
    let quotient = |a: i128, b: i128| (a * b.signum()).div_euclid(b.abs());
    let remainder = |a: i128, b: i128| a - b * quotient(a, b);
    type Formula<'a> = &'a dyn Fn(i128, i128) -> i128;
    let formulas: [(&str, Formula<'_>); 2] = [("floor_div", &quotient), ("remainder", &remainder)];
    for dtype in INDICES {
        // The runtime refuses a divisor of 0 that it knows of.
        let values = [&limits(dtype).map(|it| if it == 0 { 2 } else { it })[..], &[7, -7]].concat();
        let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
        for (kind, formula) in formulas {
            let results = pairs.clone().map(|(a, b)| formula(a.into(), b.into()) as i64);
            let case = ClauseCase::new(json!({"kind": kind}))
                .bits("a", dtype, &[121], pairs.clone().map(|(a, _)| a))
                .bits("b", dtype, &[121], pairs.clone().map(|(_, b)| b))
                .bits("expected.y", dtype, &[121], results);
            list.push(case.about("integers are exact, and wrap"));
        }
    }
}

pub(crate) fn sort(list: &mut Vec<ClauseCase>) {
    for (dtype, descending) in INDICES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut sorted = limits(dtype);
        sorted.sort_by(|a, b| if descending { b.cmp(a) } else { a.cmp(b) });
        let case = ClauseCase::new(json!({"descending": descending})).bits(
            "x",
            dtype,
            &[9],
            limits(dtype),
        );
        list.push(case.bits("expected.y", dtype, &[9], sorted).about("integers are exact"));
    }
}

pub(crate) fn cumulative_sum(list: &mut Vec<ClauseCase>) {
    for dtype in INDICES {
        let totals =
            (1..=9).map(|count| limits(dtype).into_iter().take(count).fold(0, i64::wrapping_add));
        let case = ClauseCase::new(json!({})).bits("x", dtype, &[9], limits(dtype));
        list.push(
            case.bits("expected.y", dtype, &[9], totals).about("integers are exact, and wrap"),
        );
    }
}

pub(crate) fn scatter_add(list: &mut Vec<ClauseCase>) {
    for dtype in INDICES {
        let values = limits(dtype);
        let case = ClauseCase::new(json!({}))
            .bits("destination", dtype, &[1, 9], values)
            .cycle("indices", I64, &[2], &[0.0])
            .bits("source", dtype, &[2, 9], [values, values].concat())
            .bits("expected.y", dtype, &[1, 9], values.map(|value| value.wrapping_mul(3)));
        list.push(case.about("integers are exact, and wrap"));
    }
}
