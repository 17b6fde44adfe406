//! The clauses of `reduce` and `softmax`.

use tensorhal::hal::Reduction;

use super::prelude::*;

/// Each axis of each rank, every length, and every layout along each axis.
pub(super) fn shapes_and_layouts(of: impl Fn(&[usize], usize) -> ClauseCase) -> Vec<ClauseCase> {
    let axes =
        shapes_and_axes().into_iter().map(|(shape, axis)| of(&shape, axis).about("every axis"));
    let odd = (0..3).flat_map(|axis| of(&[2, 3, 5], axis).in_each_layout(&[]));
    axes.chain(odd).chain(of(&[2, 16, 16], 2).in_each_layout(&[])).collect()
}

/// The same lines along the last axis and along the first. `value` takes a line and a place in it.
pub(super) fn both_ways(
    plain: &ClauseCase,
    dtype: DType,
    [lines, length]: [usize; 2],
    value: impl Fn(usize, usize) -> f64,
) -> [ClauseCase; 2] {
    let rows =
        plain.clone().with("x", dtype, &[lines, length], |at| value(at / length, at % length));
    let columns =
        plain.clone().with("x", dtype, &[length, lines], |at| value(at % lines, at / lines));
    [rows.option("axis", 1), columns.option("axis", 0)]
}

/// Five places in a line: at its ends, beside them and in the middle.
fn place(turn: usize, length: usize) -> usize {
    [0, 1, length / 2, length - 2, length - 1][turn % 5]
}

pub(crate) fn reduce(list: &mut Vec<ClauseCase>) {
    for (turn, &kind) in Reduction::ALL.iter().enumerate() {
        let is_sum = kind == Reduction::Sum;
        let plain = ClauseCase::new(json!({"kind": kind.name()}));
        let plain = if is_sum { plain } else { plain.exact() };
        let of = |dtype: DType, shape: &[usize], axis: usize| {
            let case = plain.clone().option("axis", axis);
            if is_sum && dtype.is_float() {
                // Mostly positive, so that no sum cancels.
                return case.with("x", dtype, shape, |at| 0.5 + noise(1, at));
            }
            case.any("x", dtype, shape)
        };
        for &dtype in if is_sum { &NUMBERS[..] } else { &DTYPES } {
            list.extend(subset_for(
                shapes_and_layouts(|shape, axis| of(dtype, shape, axis)),
                dtype,
                turn,
            ));
            for length in [5, 70, 1100] {
                list.extend(marked_lines(&plain, dtype, length));
            }
            if dtype.is_float() && !is_sum {
                let values = [extremes(dtype), vec![1.0]].concat();
                let count = values.len();
                let pair = |line: usize, at: usize| values[[line / count, line % count][at]];
                let pairs = both_ways(&plain, dtype, [count * count, 2], pair);
                list.extend(pairs.map(|case| case.about("neighbours and extremes")));
            }
        }
        // Whole numbers, whose sum is exact in any order. The extremes come last.
        let last = |at: usize| if at + 2 < LARGE { (at % 3) as f64 } else { [9.0, -9.0][at % 2] };
        list.push(plain.clone().with("x", F32, &[LARGE], last).large());
        if matches!(kind, Reduction::Sum | Reduction::ArgMax) {
            list.push(of(F32, &[LARGE, 2], 1).large());
        }
    }
}

/// Lines of one value, with others at each two of five places.
fn marked_lines(plain: &ClauseCase, dtype: DType, length: usize) -> Vec<ClauseCase> {
    let mut marks = vec![
        ("ties, and lines of one sign", -2.0, [-1.0, -1.0]),
        ("ties, and lines of one sign", 2.0, [1.0, 1.0]),
    ];
    if dtype == Bool {
        marks = vec![("ties", 0.0, [1.0, 1.0]), ("ties", 1.0, [0.0, 0.0])];
    } else if dtype.is_float() {
        marks.push(("the first NaN wins", 1.0, [NAN, NAN]));
        marks.push(("NaN beside infinity", 1.0, [INFINITY, NAN]));
        marks.push(("infinities", 1.0, [INFINITY, -INFINITY]));
    }
    let lines = |(about, usual, [first, second]): (&str, f64, [f64; 2])| {
        // Long lines are there for kernels that split them, and five are enough for that.
        let count = if length > 100 { 5 } else { 25 };
        let value = |line: usize, at: usize| {
            if at == place(line, length) {
                first
            } else if at == place(line + 3 + line / 5, length) {
                second
            } else {
                usual
            }
        };
        both_ways(plain, dtype, [count, length], value).map(|case| case.about(about))
    };
    marks.into_iter().flat_map(lines).collect()
}

pub(crate) fn softmax(list: &mut Vec<ClauseCase>) {
    let plain = ClauseCase::new(json!({}));
    let of = |dtype, shape: &[usize], axis: usize| {
        plain.clone().option("axis", axis).with("x", dtype, shape, |at| 2.0 * noise(1, at))
    };
    for dtype in FLOATS {
        list.extend(shapes_and_layouts(|shape, axis| of(dtype, shape, axis)));
        let single = both_ways(&plain, dtype, [3, 1], |line, _| [-INFINITY, 3.0, NAN][line]);
        list.extend(single.map(|case| case.about("lines of one element")));
        let most = largest(dtype);
        for length in [5, 70, 1100] {
            // Whole numbers, so that taking off the peak is exact however large they are.
            let small = |line: usize, at: usize| (2.0 * noise(line as u64, at)).round();
            let mut add = |about, value: &dyn Fn(usize, usize) -> f64| {
                let lines = both_ways(&plain, dtype, [5, length], value);
                list.extend(lines.map(|case| case.assume_stable().about(about)));
            };
            add("a line of -∞ gives zeros, and -∞ has no weight", &|line, at| {
                let is_hidden = [true, at < length - 1, at > 0, at % 2 == 0, false][line];
                if is_hidden { -INFINITY } else { small(line, at) }
            });
            add("each line has its own peak, however far from 0", &|line, at| {
                [0.0, 120.0, -120.0, -2000.0, -most][line] + small(line, at)
            });
            add("the peak may be anywhere", &|line, at| {
                let peak = if line == 2 { most } else { 200.0 };
                if at == place(line, length) { peak } else { small(line, at) }
            });
            add("NaN spoils its own line alone", &|line, at| {
                if line % 2 == 0 && at == place(line, length) { NAN } else { small(line, at) }
            });
        }
    }
    list.extend([[1, LARGE], [LARGE, 2]].map(|shape| of(F32, &shape, 1).large()));
}
