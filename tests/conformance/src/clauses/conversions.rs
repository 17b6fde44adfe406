//! The clauses of `copy`, `to_nz` and `fill`.

use super::prelude::*;

pub(crate) fn copy(list: &mut Vec<ClauseCase>) {
    let of = |from, to, shape: &[usize]| {
        ClauseCase::new(json!({})).any("destination", to, shape).any("source", from, shape).exact()
    };
    for from in DTYPES {
        list.extend(shapes(0).iter().map(|shape| of(from, from, shape).about("ranks and sizes")));
        for shape in ODD_AND_ROUND {
            list.extend(of(from, from, &shape).in_each_layout(&["destination"]));
        }
        list.extend(subset_for(
            of(from, from, &[67, 35]).in_each_layout(&["destination"]),
            from,
            0,
        ));
        for (turn, to) in DTYPES.into_iter().filter(|&to| to != from).enumerate() {
            list.extend(subset_for(
                of(from, to, &[3, 17]).in_each_layout(&["destination"]),
                from,
                turn,
            ));
            let values = to_convert(from);
            let shape = [values.len()];
            let converted = of(from, to, &shape).cycle("source", from, &shape, &values);
            list.push(converted.signed_zeros().about("rounding, truncation and saturation"));
        }
    }
    // Signalling NaNs, NaNs with a payload or a sign, the least subnormal, and -0.
    for (dtype, bits) in [
        (F32, [0x7f80_0001, 0x7fc1_2345, 0xffc0_0001, 1, 0x8000_0000]),
        (F16, [0x7c01, 0x7e45, 0xfe01, 1, 0x8000]),
        (BF16, [0x7f81, 0x7fc5, 0xffc1, 1, 0x8000]),
    ] {
        let bits = bits.into_iter().cycle().take(3 * 7);
        let odd = of(dtype, dtype, &[3, 7]).bits("source", dtype, &[3, 7], bits);
        let layouts = odd.in_each_layout(&["destination", "source"]).into_iter();
        list.extend(layouts.map(|case| case.about("every bit is kept")));
    }
    list.extend([[LARGE, 1], [257, 257]].map(|shape| of(F32, F32, &shape).large()));
}

/// Values on and beside each boundary of a conversion, in both signs.
fn to_convert(from: DType) -> Vec<f64> {
    let power = |exponent| 2f64.powi(exponent);
    let mut sizes = vec![0.0, 1.0, 256.0, 257.0, 259.0, 2049.0, 2051.0, 65_519.0, 65_520.0];
    sizes.extend([65_536.0, power(24) + 1.0, power(24) + 3.0, power(31), power(32), power(63)]);
    if from.is_float() {
        sizes.extend([0.25, 0.5, 0.75, 1.5, 2.5, 1e-30, largest(from), INFINITY, NAN]);
        sizes.extend([power(31) - 128.0, power(63) - power(39)]);
        // The subnormals of `f16`, and the ties among them.
        sizes.extend([1.0, 2.0, 3.0, 5.0, 6.0, 4094.0].map(|steps| steps * power(-26)));
        for step in [F16, BF16].map(epsilon) {
            let ties = [1.0 + step / 2.0, 1.0 + 1.5 * step, 2.0 - step / 2.0];
            sizes.extend(ties.iter().flat_map(|tie| [tie - power(-23), *tie, tie + power(-23)]));
        }
    }
    sizes.into_iter().flat_map(|size| [size, -size]).collect()
}

pub(crate) fn to_nz(list: &mut Vec<ClauseCase>) {
    for dtype in DTYPES {
        let of = |shape: &[usize]| ClauseCase::new(json!({})).any("x", dtype, shape).exact();
        let fractals = [[15, 3], [16, 4], [17, 8], [32, 32], [33, 33]].map(Vec::from);
        let all = shapes(2).into_iter().chain(fractals).filter(|shape| shape.len() <= 6);
        list.extend(all.map(|shape| of(&shape).about("whole and padded fractals")));
        list.extend(of(&[2, 17, 9]).in_each_layout(&[]));
    }
}

pub(crate) fn fill(list: &mut Vec<ClauseCase>) {
    let of = |dtype, shape: &[usize], value: f64| {
        let stale = f64::from(value == 0.0);
        ClauseCase::new(json!({"value": value}))
            .cycle("destination", dtype, shape, &[stale])
            .exact()
    };
    for dtype in DTYPES {
        list.extend(shapes(0).iter().map(|shape| of(dtype, shape, 1.0).about("ranks and sizes")));
        // Zero often has a path of its own.
        for (shape, value) in ODD_AND_ROUND.iter().flat_map(|shape| [(shape, 0.0), (shape, 1.0)]) {
            list.extend(of(dtype, shape, value).in_each_layout(&["destination"]));
        }
        let mut values = extremes(dtype);
        values.retain(|value| value.is_finite());
        if dtype.is_float() {
            // The first is a tie once it is an `f32`, and the last two overflow to infinities.
            values.extend([1.0 + epsilon(dtype) / 2.0 + 1e-12, -0.1, 1e-7, 65_520.0, 1e39, -1e39]);
        } else if dtype == I64 {
            values.push(i64::MIN as f64);
        }
        let each = values.into_iter().map(|value| of(dtype, &[2, 9], value).signed_zeros());
        list.extend(each.map(|case| case.about("values at the limits of the type")));
    }
    list.push(of(F32, &[LARGE], 2.5).large());
}
