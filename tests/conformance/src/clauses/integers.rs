//! Integers at the ends of their types. An `f64` cannot hold them, so each case brings its answer.

use tensorhal::hal::{BinaryOp, Reduction};

use super::prelude::*;

/// Both ends of the type, and neighbours that a float, or the low half alone, cannot tell apart.
pub(super) fn limits(dtype: DType) -> [i64; 9] {
    let (most, half) = if dtype == I32 { (i32::MAX.into(), 1 << 16) } else { (i64::MAX, 1 << 32) };
    [most - 1, most, -most, -most - 1, half, half + 1, -1, 0, 1]
}

pub(super) fn copy(list: &mut Vec<Sketch>) {
    let narrowed = |value: i64| value.clamp(i32::MIN.into(), i32::MAX.into());
    for (from, to) in INDICES.into_iter().flat_map(|from| INDICES.map(|to| (from, to))) {
        let values = limits(from);
        let expected = if to == I32 { values.map(narrowed) } else { values };
        let sketch = Sketch::new(json!({})).any("destination", to, &[9]);
        let sketch =
            sketch.bits("source", from, &[9], values).bits("expected.y", to, &[9], expected);
        list.push(sketch.about("integers are exact, and narrow by saturating"));
    }
}

pub(super) fn binary(list: &mut Vec<Sketch>) {
    /// The low half of an `i64` that has wrapped is the `i32` that has.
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
            let sketch = Sketch::new(json!({"kind": kind.name()}))
                .bits("a", dtype, &[81], pairs.clone().map(|(a, _)| a))
                .bits("b", dtype, &[81], pairs.clone().map(|(_, b)| b))
                .bits("expected.y", result, &[81], pairs.clone().map(|(a, b)| formula(a, b)));
            list.push(sketch.about("integers are exact, and wrap"));
        }
    }
}

pub(super) fn reduce(list: &mut Vec<Sketch>) {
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
            let sketch = Sketch::new(json!({"kind": kind.name()}))
                .bits("x", dtype, &[81, 2], lines.clone().flatten())
                .bits("expected.y", result, &[81], lines.clone().map(formula));
            list.push(sketch.about("integers are exact, and wrap"));
        }
    }
}
