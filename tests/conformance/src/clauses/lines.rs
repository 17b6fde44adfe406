//! The clauses of `sort` and `cumulative_sum`.

use super::prelude::*;
use super::reductions::{both_ways, shapes_and_layouts};

pub(crate) fn sort(list: &mut Vec<ClauseCase>) {
    let plain = ClauseCase::new(json!({})).exact();
    for (turn, dtype) in NUMBERS.into_iter().enumerate() {
        let of = |shape: &[usize], axis: usize| {
            // Half the ranks and sizes in each direction, and a third with only their first half.
            let total = shape.iter().sum::<usize>() + axis;
            let case = plain.clone().any("x", dtype, shape).option("axis", axis);
            let kept = total.is_multiple_of(3).then_some(shape[axis].div_ceil(2));
            case.option("descending", total % 2 == 1).option("k", kept)
        };
        list.extend(subset_for(shapes_and_layouts(of), dtype, turn));
        let mut odd = extremes(dtype);
        odd.extend([1.0, -odd[odd.len() - 1]]);
        for (descending, length) in [false, true].into_iter().flat_map(|it| [(it, 23), (it, 70)]) {
            for kept in [None, Some(1), Some(length - 9)] {
                let plain = plain.clone().option("descending", descending).option("k", kept);
                let value = |line: usize, at: usize| match line {
                    0 => odd[((1.0 + noise(1, at)) / 2.0 * odd.len() as f64) as usize],
                    1 => (1.4 * noise(2, at)).round(),
                    2 => at as f64,
                    _ => 3.0,
                };
                let lines = both_ways(&plain, dtype, [4, length], value);
                let lines =
                    lines.map(|it| it.about("equal values keep their order, and NaN is largest"));
                list.extend(subset_for(lines.into(), dtype, turn % 2));
            }
        }
    }
}

pub(crate) fn cumulative_sum(list: &mut Vec<ClauseCase>) {
    let plain = ClauseCase::new(json!({}));
    for (turn, dtype) in NUMBERS.into_iter().enumerate() {
        // Mostly positive, so that no sum cancels.
        let scale = if dtype.is_float() { 1.0 } else { 1e5 };
        let of = |shape: &[usize], axis: usize| {
            plain
                .clone()
                .option("axis", axis)
                .with("x", dtype, shape, |at| scale * (0.5 + noise(1, at)))
        };
        list.extend(subset_for(shapes_and_layouts(of), dtype, turn));
        if dtype.is_float() {
            let odd = |line: usize, at: usize| match (line, at) {
                (0, 9) => NAN,
                (1 | 2, 9) => INFINITY,
                (2, 33) => -INFINITY,
                _ => 1.0,
            };
            let lines = both_ways(&plain, dtype, [4, 70], odd);
            list.extend(lines.map(|it| it.about("NaN and infinity reach only what follows them")));
            let stalling = plain.clone().cycle("x", dtype, &[4200], &[1.0]).assume_stable();
            list.push(stalling.about("the total is kept in f32"));
        }
    }
    list.push(plain.with("x", F32, &[LARGE], |at| (at % 3) as f64).exact().large());
}
