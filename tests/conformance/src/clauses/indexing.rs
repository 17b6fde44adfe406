//! The clauses of `arange`, `select`, `gather` and the scatters.

use super::integers::limits;
use super::prelude::*;

pub(crate) fn arange(list: &mut Vec<ClauseCase>) {
    let lengths = LENGTHS.into_iter().chain([LARGE]);
    list.extend(lengths.map(|end| ClauseCase::new(json!({"end": end})).about("sizes")));
    list.extend(ClauseCase::new(json!({"end": 17})).in_each_layout(&[]));
}

pub(crate) fn select(list: &mut Vec<ClauseCase>) {
    let of = |dtype, [condition, if_true, if_false]: [&[usize]; 3]| {
        let case = ClauseCase::new(json!({})).any("condition", Bool, condition).exact();
        case.any("if_true", dtype, if_true).any("if_false", dtype, if_false)
    };
    let full: &[usize] = &[2, 3, 4];
    for dtype in DTYPES {
        list.extend(shapes(0).iter().map(|it| of(dtype, [it, it, it]).about("ranks and sizes")));
        for (turn, shape) in broadcasting_to(full).iter().enumerate().skip(1) {
            let places = [[shape, full, full], [full, shape, full], [full, full, shape]];
            let each = places.map(|shapes| of(dtype, shapes).about("every input broadcasts"));
            list.extend(subset_for(each.into(), dtype, turn));
        }
        let crossing: [[&[usize]; 3]; 2] = [[&[4, 1, 1], &[3, 1], &[4]], [full, &[], &[]]];
        list.extend(crossing.map(|shapes| of(dtype, shapes).about("every input broadcasts")));
        list.extend(of(dtype, [full; 3]).in_each_layout(&[]));

        let values = extremes(dtype);
        let count = values.len();
        let shape = [2 * values.len() * values.len()];
        let case = of(dtype, [&shape; 3])
            .with("condition", Bool, &shape, |at| (at / count / count) as f64)
            .with("if_true", dtype, &shape, |at| values[at / count % count])
            .cycle("if_false", dtype, &shape, &values);
        list.push(case.signed_zeros().about("the value that is not chosen has no effect"));
    }
    let wide = of(I64, [&[9]; 3]).cycle("condition", Bool, &[9], &[1.0]);
    let wide =
        wide.bits("if_true", I64, &[9], limits(I64)).bits("expected.y", I64, &[9], limits(I64));
    list.extend([wide.about("integers are exact"), of(F32, [&[LARGE]; 3]).large()]);
}

/// The first and last of `length` slices, and others in no order. They differ while they can.
fn places(length: usize, count: usize) -> Vec<f64> {
    let mut inner: Vec<_> = (1..length.saturating_sub(1)).collect();
    inner.sort_by(|&a, &b| noise(3, a).total_cmp(&noise(3, b)));
    let order = [length - 1, 0].into_iter().take(length).chain(inner);
    order.cycle().take(count).map(|place| place as f64).collect()
}

pub(crate) fn gather(list: &mut Vec<ClauseCase>) {
    let of = |dtype, index_dtype, shape: &[usize], axis: usize, count| {
        let case = ClauseCase::new(json!({"axis": axis})).any("x", dtype, shape).exact();
        case.cycle("indices", index_dtype, &[count], &places(shape[axis], count))
    };
    for dtype in DTYPES {
        for (turn, index_dtype) in INDICES.into_iter().enumerate() {
            let of = |shape: &[usize], axis, count| of(dtype, index_dtype, shape, axis, count);
            let axes = shapes_and_axes().into_iter().map(|(shape, axis)| of(&shape, axis, 4));
            let mut all: Vec<_> = axes.map(|case| case.about("every axis")).collect();
            all.extend(LENGTHS.map(|count| of(&[5, 3], 0, count).about("indices may repeat")));
            all.extend((0..3).flat_map(|axis| of(&[3, 4, 5], axis, 4).in_each_layout(&[])));
            list.extend(subset_for(all, dtype, turn));
            list.extend((0..3).map(|axis| of(&[3, 4, 5], axis, 1).about("a single index")));
            // The kernel is the same for each of these, and must not remember its indices.
            for indices in [[0.0, 1.0, 2.0, 3.0], [0.0, 2.0, 1.0, 3.0], [2.0, 2.0, 2.0, 2.0]] {
                let case = of(&[4, 9], 0, 4).cycle("x", dtype, &[4, 9], &extremes(dtype));
                let case = case.cycle("indices", index_dtype, &[4], &indices).signed_zeros();
                list.push(case.about("values move unchanged"));
                let case = of(&[4, 9], 0, 4).cycle("indices", index_dtype, &[4], &indices);
                list.push(case.about("indices in order, or nearly"));
            }
        }
    }
    let wide = of(I64, I64, &[1, 9], 0, 1).bits("x", I64, &[1, 9], limits(I64));
    list.push(wide.bits("expected.y", I64, &[1, 9], limits(I64)).about("integers are exact"));
    list.extend(INDICES.map(|index_dtype| of(F32, index_dtype, &[LARGE], 0, 9).large()));
    list.push(of(F32, I64, &[5], 0, LARGE).large());
}

/// `count` slices for a destination of `shape`.
fn scattering(
    dtype: DType,
    index_dtype: DType,
    shape: &[usize],
    axis: usize,
    count: usize,
) -> ClauseCase {
    let mut source = shape.to_vec();
    source[axis] = count;
    ClauseCase::new(json!({"axis": axis}))
        .any("destination", dtype, shape)
        .any("source", dtype, &source)
        .cycle("indices", index_dtype, &[count], &places(shape[axis], count))
}

pub(crate) fn scatter(list: &mut Vec<ClauseCase>) {
    let of = |dtype, index_dtype, shape: &[usize], axis, count| {
        scattering(dtype, index_dtype, shape, axis, count).exact()
    };
    for dtype in DTYPES {
        for (turn, index_dtype) in INDICES.into_iter().enumerate() {
            let of = |shape: &[usize], axis, count| of(dtype, index_dtype, shape, axis, count);
            let axes = shapes_and_axes().into_iter().map(|(shape, axis)| {
                of(&shape, axis, (shape[axis] * 3).div_ceil(5)).about("other slices stay")
            });
            let mut all: Vec<_> = axes.collect();
            let written = ["destination", "indices"];
            all.extend((0..3).flat_map(|axis| of(&[4, 5, 6], axis, 3).in_each_layout(&written)));
            list.extend(subset_for(all, dtype, turn));
            // Slices with the same index are equal, so it does not matter which of them wins.
            let repeats: [&[f64]; 4] = [
                &[2.0, 0.0, 2.0],
                &[0.0, 2.0, 1.0, 3.0],
                &[3.0, 1.0, 1.0, 3.0],
                &[1.0, 1.0, 1.0, 3.0, 1.0, 0.0],
            ];
            for indices in repeats {
                let count = indices.len();
                let value = |at: usize| indices[at / 3] * 3.0 + (at % 3) as f64;
                let case = of(&[4, 3], 0, count).with("source", dtype, &[count, 3], value);
                let case = case.cycle("indices", index_dtype, &[count], indices);
                list.push(case.about("indices may repeat"));
            }
            let values = extremes(dtype);
            let odd = of(&[4, 11], 0, 2).cycle("destination", dtype, &[4, 11], &values);
            let odd = odd.cycle("source", dtype, &[2, 11], &values).signed_zeros();
            list.push(odd.about("values move unchanged"));
        }
    }
    let wide = of(I64, I64, &[1, 9], 0, 1).bits("source", I64, &[1, 9], limits(I64));
    list.push(wide.bits("expected.y", I64, &[1, 9], limits(I64)).about("integers are exact"));
    list.extend(
        [(I32, 9), (I64, LARGE)].map(|(by, count)| of(F32, by, &[LARGE], 0, count).large()),
    );
}

pub(crate) fn scatter_add(list: &mut Vec<ClauseCase>) {
    for (turn, dtype) in NUMBERS.into_iter().enumerate() {
        let of = |shape: &[usize], axis, count: usize| {
            scattering(dtype, INDICES[(axis + count) % 2], shape, axis, count)
        };
        let axes =
            shapes_and_axes().into_iter().map(|(shape, axis)| of(&shape, axis, shape[axis].min(4)));
        let mut all: Vec<_> = axes.map(|case| case.about("other slices stay")).collect();
        all.extend(
            (0..3).flat_map(|axis| of(&[4, 5, 3], axis, 4).in_each_layout(&["destination"])),
        );
        list.extend(subset_for(all, dtype, turn));
        for (length, count) in [(1, 2), (1, 70), (3, 8), (5, 261)] {
            let case =
                of(&[length, 3], 0, count).with("source", dtype, &[count, 3], |at| (at % 4) as f64);
            list.push(case.about("the slices of a repeated index are all added"));
        }
        if dtype.is_float() {
            let odd = of(&[4, 3], 0, 3).cycle("source", dtype, &[3, 3], &[NAN, INFINITY, 1.0, 2.0]);
            list.push(odd.about("NaN and infinity reach only their own slice"));
        }
    }
    list.push(scattering(F32, I32, &[LARGE], 0, 9).large());
}
