//! Integer division, remainders, powers and logic, at values that the `f64` reference cannot judge.

use tensorhal::{DType, ErrorKind, Tensor};

use crate::support::spy::Spy;
use crate::support::*;

fn same(got: f32, want: f32) -> bool {
    got == want || (got.is_nan() && want.is_nan())
}

#[test]
fn integers_divide_exactly_up_to_their_limits() {
    macro_rules! check {
        ($integer:ty) => {{
            let min = <$integer>::MIN;
            let max = <$integer>::MAX;
            let sizes =
                [1, 2, 3, 7, 16_777_217, 46_341, max / 3, max / 2, max / 2 + 1, max - 1, max];
            let divisors: Vec<$integer> =
                sizes.iter().flat_map(|&it| [it, -it]).chain([min]).collect();
            let dividends = [&divisors[..], &[0]].concat();
            let pairs = || {
                dividends
                    .iter()
                    .flat_map(|&a| divisors.iter().map(move |&b| (a as i128, b as i128)))
            };
            let floored = |a: i128, b: i128| (a * b.signum()).div_euclid(b.abs());
            let quotients: Vec<_> = pairs().map(|(a, b)| floored(a, b) as $integer).collect();
            let remainders: Vec<_> =
                pairs().map(|(a, b)| (a - b * floored(a, b)) as $integer).collect();
            for context in contexts() {
                let a = context.tensor(&[dividends.len(), 1], &dividends).unwrap();
                let b = context.tensor(&[divisors.len()], &divisors).unwrap();
                let read = |result: tensorhal::Result<Tensor>| {
                    result.unwrap().to_vec::<$integer>().unwrap()
                };
                assert_eq!(read(context.floor_div(&a, &b)), quotients, "{context:?}");
                assert_eq!(read(context.remainder(&a, &b)), remainders, "{context:?}");
                let edges = context.tensor(&[4], &[min, -5, 0, max]).unwrap();
                assert_eq!(read(context.neg(&edges)), [min, 5, 0, -max]);
                assert_eq!(read(context.abs(&edges)), [min, 5, 0, max]);
            }
        }};
    }
    check!(i32);
    check!(i64);
}

#[test]
fn an_integer_divisor_of_zero_is_an_error_even_if_it_was_computed() {
    for context in contexts() {
        let a = context.tensor(&[3], &[4i64, 5, 6]).unwrap();
        let with_zero = context.add_scalar(&a, -5.0);
        let without = context.tensor(&[3], &[-1i64, 1, 2]);
        assert_refused(
            context.floor_div(&a, &with_zero.unwrap()),
            ErrorKind::InvalidIndex,
            "0 at element 1",
        );
        assert_eq!(
            context.floor_div(&a, &without.unwrap()).unwrap().to_vec::<i64>().unwrap(),
            [-4, 5, 3]
        );
    }
}

#[test]
fn bounds_follow_divisions_sums_and_sorts_so_that_indices_are_not_read_back() {
    let mut spy = Spy::accepting(|_| true);
    spy.info.revision = tensorhal::hal::Revision::CONVOLUTION_AND_SORT;
    let (context, record) = spy.open();
    let table = counting(&context, &[10]);
    let counted = context.arange(0..100).unwrap();
    let ten = context.full(&[], DType::I64, 10.0).unwrap();
    let ones = context.ones(&[9], DType::I64).unwrap();
    let indices = [
        context.floor_div(&counted, &ten),
        context.remainder(&counted, &ten),
        context.cumulative_sum(&ones, 0),
        context.top_k(&table, 0, 3).map(|(_, indices)| indices),
        context.with_fusions(tensorhal::Fusions::none()).top_k(&table, 0, 3).map(|(_, it)| it),
    ];
    for indices in indices {
        context.gather_elements(&table, 0, &indices.unwrap()).unwrap();
    }
    assert_eq!(record.downloads.load(std::sync::atomic::Ordering::Relaxed), 0);
    let beyond = context.cumulative_sum(&context.ones(&[10], DType::I64).unwrap(), 0).unwrap();
    assert_refused(context.gather(&table, 0, &beyond), ErrorKind::InvalidIndex, "10 at element 9");
}

#[test]
fn a_float_remainder_is_exact_whatever_the_quotient() {
    let sizes =
        [0.0, 1e-30, 0.1, 1.0, 3.0, 6.7, 1e7, 3.3e8, 1e30, f32::MAX, f32::INFINITY, f32::NAN];
    let values: Vec<_> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    for context in contexts() {
        let b = context.tensor(&[values.len()], &values).unwrap();
        let got = floats(&context.remainder(&b.unsqueeze(1).unwrap(), &b).unwrap());
        let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
        for ((a, b), got) in pairs.zip(got) {
            let remainder = f64::from(a) % f64::from(b);
            let want = if remainder != 0.0 && (remainder < 0.0) != (b < 0.0) {
                remainder + f64::from(b)
            } else {
                remainder
            };
            assert!(same(got, want as f32), "{a} % {b} gave {got} on {context:?}");
        }
    }
}

#[test]
fn the_cpu_rounds_a_power_correctly_over_the_whole_range() {
    let bases: Vec<_> = noise(1).take(400).map(|unit| (unit * 103.0).exp() as f32).collect();
    let bases = [&bases[..], &[-2.0, -0.5, 10.0, 1.000_000_1]].concat();
    let exponents = [-7.0f32, -1.5, -0.3, 0.5, 1.0, 3.0, 10.0, 1e6, 16_777_215.0];
    for context in devices().iter().filter(|context| context.device() == "cpu") {
        let a = context.tensor(&[bases.len()], &bases).unwrap();
        for b in exponents {
            for (&a, got) in bases.iter().zip(floats(&context.pow_scalar(&a, b.into()).unwrap())) {
                let want = f64::from(a).powf(b.into());
                let is_near = |got: f32| (f64::from(got) - want).abs() <= want.abs() * 6.1e-8;
                assert!(same(got, want as f32) || is_near(got), "{a}^{b} gave {got}");
            }
        }
    }
}

#[test]
fn comparisons_and_logic_follow_their_tables() {
    for context in devices() {
        let bits = |result: tensorhal::Result<Tensor>| -> String {
            result
                .unwrap()
                .to_vec::<bool>()
                .unwrap()
                .iter()
                .map(|&bit| if bit { '1' } else { '0' })
                .collect()
        };
        let a = context.tensor(&[4], &[1.0, 2.0, 3.0, f32::NAN]).unwrap();
        let b = context.tensor(&[], &[2.0f32]).unwrap();
        assert_eq!(bits(context.greater(&a, &b)), "0010");
        assert_eq!(bits(context.greater_equal(&a, &b)), "0110");
        assert_eq!(bits(context.not_equal(&a, &b)), "1011");

        let q = context.tensor(&[2], &[false, true]).unwrap();
        let p = q.unsqueeze(1).unwrap();
        assert_eq!(bits(context.logical_not(&q)), "10");
        assert_eq!(bits(context.logical_and(&p, &q)), "0001");
        assert_eq!(bits(context.logical_or(&p, &q)), "0111");
        assert_eq!(bits(context.logical_xor(&p, &q)), "0110");
    }
}

#[test]
fn the_wrong_type_is_refused_with_what_to_use_instead() {
    let cpu = cpu();
    let [x, n, flag] = [DType::F32, DType::I32, DType::Bool].map(|it| cpu.ones(&[2], it).unwrap());
    let refusals = [
        (cpu.div(&n, &n), "floor_div divides integers"),
        (cpu.floor_div(&x, &x), "the floor of div"),
        (cpu.pow(&n, &n), "pow on cpu: a: expected dtype f32"),
        (cpu.greater(&x, &n), "greater on cpu: b: expected dtype f32, got i32"),
        (cpu.logical_and(&x, &x), "a: expected dtype bool"),
        (cpu.abs(&flag), "abs on cpu: x:"),
        (cpu.cumulative_sum(&flag, 0), "expected a numeric dtype"),
    ];
    for (result, words) in refusals {
        assert_refused(result, ErrorKind::InvalidDType, words);
    }
}

#[test]
fn integer_division_is_exact_on_a_device_that_underestimates_float_quotients() {
    let (spy, record) = Spy::accepting(|_| true).open();
    record.underestimate_quotients.store(true, std::sync::atomic::Ordering::Relaxed);
    let divisors = (1..=200i64).chain([(1 << 31) + 1, (1 << 40) - 1]).flat_map(|b| [b, -b]);
    let near_multiples = |b: i64| {
        [b, b - 1, b + 1, -b, 2 * b, 8_000_001 * b, i64::MAX, i64::MIN + 1].map(|a| (a, b))
    };
    let (a, b): (Vec<_>, Vec<_>) = divisors.flat_map(near_multiples).unzip();
    let floored = |(&a, &b): (&i64, &i64)| {
        (i128::from(a) * i128::from(b.signum())).div_euclid(b.abs().into()) as i64
    };
    let expected: Vec<_> = a.iter().zip(&b).map(floored).collect();
    for context in contexts().chain([spy]) {
        let [a, b] = [&a, &b].map(|values| context.tensor(&[values.len()], values).unwrap());
        assert!(
            context.floor_div(&a, &b).unwrap().to_vec::<i64>().unwrap() == expected,
            "{context:?}"
        );
    }
}
