//! Arithmetic, casts, reductions, indexing, random fills and printing.

use tensorhal::{Context, DType, Result, Seed, Tensor, bf16, f16};

use crate::support::*;

#[test]
fn arithmetic_broadcasts() {
    for context in devices() {
        let column = context.tensor(&[2, 1], &[6.0f32, 2.0]).unwrap();
        let row = context.tensor(&[3], &[1.0f32, 2.0, 4.0]).unwrap();
        let of = |result: Result<Tensor>| floats(&result.unwrap());
        assert_eq!(of(context.add(&column, &row)), [7.0, 8.0, 10.0, 3.0, 4.0, 6.0]);
        assert_eq!(of(context.sub(&column, &row)), [5.0, 4.0, 2.0, 1.0, 0.0, -2.0]);
        assert_eq!(of(context.mul(&column, &row)), [6.0, 12.0, 24.0, 2.0, 4.0, 8.0]);
        assert_eq!(of(context.div(&column, &row)), [6.0, 3.0, 1.5, 2.0, 1.0, 0.5]);
        for dtype in [DType::F16, DType::I32, DType::I64] {
            let [a, b] = [&column, &row].map(|tensor| context.cast(tensor, dtype).unwrap());
            assert_eq!(of(context.maximum(&a, &b)), [6.0, 6.0, 6.0, 2.0, 2.0, 4.0]);
            assert_eq!(of(context.minimum(&a, &b)), [1.0, 2.0, 4.0, 1.0, 2.0, 2.0]);
            assert_eq!(of(context.equal(&a, &b)), [0.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
            assert_eq!(of(context.less_equal(&a, &b)), [0.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
            assert_eq!(
                of(context.select(&context.less(&b, &a).unwrap(), &a, &b)),
                [6.0, 6.0, 6.0, 2.0, 2.0, 4.0]
            );
        }
    }
}

#[test]
fn integers_stay_exact_beyond_what_a_float_holds() {
    for context in devices() {
        let start = (1 << 60) + 1;
        let x = context.arange(start..start + 3).unwrap();
        assert_eq!(
            context.add_scalar(&x, -1.0).unwrap().to_vec::<i64>().unwrap(),
            [start - 1, start, start + 1]
        );
        assert_eq!(context.sum(&x, 0).unwrap().to_vec::<i64>().unwrap(), [3 * start + 3]);
        assert_eq!(context.argmax(&x, 0).unwrap().to_vec::<i64>().unwrap(), [2]);
    }
}

#[test]
fn elementary_functions_have_a_small_relative_error() {
    // The operation, its reference, the largest input and the relative error allowed.
    type Case = (fn(&Context, &Tensor) -> Result<Tensor>, fn(f64) -> f64, f64, f64);
    let functions: [Case; 8] = [
        (Context::exp, f64::exp, 87.0, 4e-7),
        (Context::tanh, f64::tanh, 12.0, 1e-6),
        (Context::erf, libm::erf, 5.0, 1e-6),
        // The rounding of x² costs x² · 6e-8.
        (Context::erfc, libm::erfc, 9.0, 6e-6),
        (Context::sin, f64::sin, 3.0, 4e-7),
        (Context::cos, f64::cos, 1.5, 4e-7),
        (Context::log, f64::ln, 1e6, 4e-7),
        (Context::sqrt, f64::sqrt, 1e6, 4e-7),
    ];
    for context in devices() {
        for (number, (function, exact, reach, allowed)) in functions.into_iter().enumerate() {
            let x = array(DType::F32, &[20_000], noise(1).map(|unit| reach * unit.powi(3)));
            let y = floats(&function(context, &x.upload(context).unwrap()).unwrap());
            for (x, got) in x.values().zip(y.into_iter().map(f64::from)) {
                let is_close = (got - exact(x)).abs() <= allowed * exact(x).abs()
                    || (got.is_nan() && exact(x).is_nan());
                assert!(is_close, "function {number} of {x}: {got} for {}", exact(x));
            }
        }
        let extremes = context
            .tensor(&[5], &[f32::NEG_INFINITY, -200.0, -100.0, 88.8, f32::INFINITY])
            .unwrap();
        assert_eq!(
            floats(&context.exp(&extremes).unwrap()),
            [0.0, 0.0, (-100f32).exp(), f32::INFINITY, f32::INFINITY]
        );
    }
}

#[test]
fn narrowing_rounds_to_nearest_even() {
    // Every 16-bit prefix, with the low bits at and around the ties of both types.
    let tails = [0, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001];
    let values: Vec<_> =
        (0..=0xffff).flat_map(|head| tails.map(|tail| f32::from_bits(head << 16 | tail))).collect();
    for context in devices() {
        let x = context.tensor(&[values.len()], &values).unwrap();
        type Narrow = fn(f32) -> f32;
        let narrowers: [(DType, Narrow); 2] = [
            (DType::F16, |x| f16::from_f32(x).into()),
            (DType::BF16, |x| bf16::from_f32(x).into()),
        ];
        for (dtype, narrow) in narrowers {
            for (&x, got) in values.iter().zip(floats(&context.cast(&x, dtype).unwrap())) {
                assert!(
                    got.to_bits() == narrow(x).to_bits() || (got.is_nan() && x.is_nan()),
                    "{x:e} as {dtype}: {got:e}"
                );
            }
        }
    }
}

#[test]
fn casts_to_integers_truncate_and_saturate() {
    for context in devices() {
        let x = context.tensor(&[5], &[-1.9f32, 0.4, 1e20, f32::NAN, -0.0]).unwrap();
        assert_eq!(
            context.cast(&x, DType::I32).unwrap().to_vec::<i32>().unwrap(),
            [-1, 0, i32::MAX, 0, 0]
        );
        assert_eq!(
            context.cast(&x, DType::Bool).unwrap().to_vec::<bool>().unwrap(),
            [true, true, true, true, false]
        );
        let wide = context.tensor(&[2], &[1i64 << 32, -(1 << 40)]).unwrap();
        assert_eq!(
            context.cast(&wide, DType::I32).unwrap().to_vec::<i32>().unwrap(),
            [i32::MAX, i32::MIN]
        );
    }
}

#[test]
fn reductions_remove_their_axis() {
    for context in devices() {
        let x = context.tensor(&[2, 3], &[1.0f32, 5.0, 5.0, -2.0, -8.0, -5.0]).unwrap();
        assert_eq!(floats(&context.sum(&x, 0).unwrap()), [-1.0, -3.0, 0.0]);
        assert_eq!(floats(&context.mean(&x, 0).unwrap()), [-0.5, -1.5, 0.0]);
        assert_eq!(floats(&context.max(&x, -1).unwrap()), [5.0, -2.0]);
        assert_eq!(floats(&context.min(&x, -1).unwrap()), [1.0, -8.0]);
        for x in [context.cast(&x, DType::I32).unwrap(), x] {
            let best = context.argmax(&x, 1).unwrap();
            assert_eq!((best.shape(), best.to_vec::<i64>().unwrap()), (&[2][..], vec![1, 0]));
        }
        assert_eq!(
            floats(&context.sum(&context.zeros(&[2, 0], DType::F16).unwrap(), 1).unwrap()),
            [0.0, 0.0]
        );
    }
}

#[test]
fn long_reductions_accumulate_in_f32_and_find_the_first_maximum_or_nan() {
    for context in devices() {
        let ones = context.ones(&[100_000], DType::F16).unwrap();
        assert_eq!(floats(&context.mean(&ones, 0).unwrap()), [1.0]);
        assert_eq!(floats(&context.sum(&ones.slice(0, ..60_000).unwrap(), 0).unwrap()), [60_000.0]);

        let mut values = vec![f32::NEG_INFINITY; 3 * 5000];
        (values[5000 + 1500], values[5000 + 4000]) = (7.0, 7.0);
        (values[10_000 + 3], values[10_000 + 2500], values[10_000 + 4999]) =
            (9.0, f32::NAN, f32::NAN);
        let x = context.tensor(&[3, 5000], &values).unwrap();
        assert_eq!(context.argmax(&x, 1).unwrap().to_vec::<i64>().unwrap(), [0, 1500, 2500]);
        assert!(
            floats(&context.max(&x, 1).unwrap())[2].is_nan()
                && floats(&context.min(&x, 1).unwrap())[2].is_nan()
        );
    }
}

#[test]
fn gather_scatter_and_concatenate_move_slices() {
    for context in devices() {
        let x = counting(context, &[3, 2]);
        let rows = context.gather(&x, 0, &context.tensor(&[2, 2], &[2, 0, 0, 1]).unwrap()).unwrap();
        assert_eq!(
            (rows.shape(), floats(&rows)),
            (&[2, 2, 2][..], vec![4.0, 5.0, 0.0, 1.0, 0.0, 1.0, 2.0, 3.0])
        );

        let joined = context
            .concatenate(&[&x, &x.slice(1, ..0).unwrap(), &x.slice(1, 1..).unwrap()], -1)
            .unwrap();
        assert_eq!(floats(&joined), [0.0, 1.0, 1.0, 2.0, 3.0, 3.0, 4.0, 5.0, 5.0]);

        context.scatter(&joined, 1, &context.tensor(&[2], &[2i64, 0]).unwrap(), &x).unwrap();
        assert_eq!(floats(&joined), [1.0, 1.0, 0.0, 3.0, 3.0, 2.0, 5.0, 5.0, 4.0]);
    }
}

#[test]
fn random_fills_are_reproducible_and_have_their_moments() {
    let moments = |values: &[f32]| {
        let mean = values.iter().sum::<f32>() / values.len() as f32;
        (
            mean,
            (values.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / values.len() as f32).sqrt(),
        )
    };
    let uniform = |context: &Context, seed| {
        floats(&context.uniform(&[200, 200], DType::F32, -1.0..3.0, seed).unwrap())
    };
    let want = uniform(&cpu(), Seed::new(1));
    let (mean, deviation) = moments(&want);
    assert!((mean - 1.0).abs() < 0.03 && (deviation - 4.0 / 12f32.sqrt()).abs() < 0.02);
    assert!(want.iter().all(|value| (-1.0..=3.0).contains(value)));
    for context in devices() {
        assert!(uniform(context, Seed::new(1)) == want);
        assert!(
            uniform(context, Seed::new(2)) != want
                && uniform(context, Seed::new(1).with_offset(1)) != want
        );
        let normal =
            floats(&context.normal(&[40_000], DType::F32, 5.0, 2.0, Seed::new(1)).unwrap());
        let (mean, deviation) = moments(&normal);
        let within_one =
            normal.iter().filter(|value| (3.0..7.0).contains(*value)).count() as f32 / 40_000.0;
        assert!(
            (mean - 5.0).abs() < 0.05
                && (deviation - 2.0).abs() < 0.05
                && (within_one - 0.683).abs() < 0.01
        );
    }
}

#[test]
fn tensors_print_their_values_and_large_ones_their_corners() {
    let cpu = cpu();
    let small = cpu.tensor(&[2, 2], &[1.0f32, -2.5, 30.0, f32::NAN]).unwrap();
    assert_eq!(
        format!("{small:.1}"),
        "Tensor(f32 [2, 2], nd, on cpu)\n[[ 1.0, -2.5],\n [30.0,  NaN]]"
    );
    let large = cpu.arange(0..2000).unwrap().reshape(&[2, 1000]).unwrap();
    let corners =
        "[[   0,    1,    2, ...,  997,  998,  999],\n [1000, 1001, 1002, ..., 1997, 1998, 1999]]";
    assert_eq!(large.to_string(), format!("Tensor(i64 [2, 1000], nd, on cpu)\n{corners}"));
    let last_line =
        |tensor: Result<Tensor>| tensor.unwrap().to_string().lines().last().unwrap().to_owned();
    assert_eq!(last_line(cpu.tensor(&[1], &[3e-7f32])), "[3.0000e-7]");
    assert_eq!(last_line(cpu.tensor(&[], &[true])), "true");
    let vast = cpu.tensor(&[], &[7]).unwrap().broadcast_to(&[2, 1 << 40]);
    assert_eq!(last_line(vast), " [7, 7, 7, ..., 7, 7, 7]]");
    assert_eq!(last_line(cpu.zeros(&[3, 0], DType::F16)), "[]");
}
