//! Movement, casts, element-wise functions and indexing.

use crate::support::*;

#[test]
fn copies_follow_strides_offsets_and_broadcasts() {
    let cann = Cann::start();
    let source = cann.tensor(I32, &[6], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    let target = cann.blank(F16, &[9]);
    assert_eq!(run!(cann, "InplaceFillScalar", target.handle, cann.scalar(F64, -1.0)), 0);
    let from = cann.view(source, &[2, 2, 2], &[1, 0, 3], 1);
    assert_eq!(run!(cann, "InplaceCopy", cann.view(target, &[2, 2, 2], &[1, 2, 4], 1), from), 0);
    assert_eq!(cann.read(target), [-1.0, 1.0, 2.0, 1.0, 2.0, 4.0, 5.0, 4.0, 5.0]);
}

#[test]
fn casts_to_integers_round_and_do_not_saturate() {
    let cann = Cann::start();
    let cast = |from, to, value| {
        let out = cann.blank(to, &[1]);
        assert_eq!(run!(cann, "Cast", cann.input(from, &[1], &[value]), to, out.handle), 0);
        cann.read(out)[0]
    };
    assert_eq!([1.7, -2.5, f64::NAN].map(|x| cast(F32, I32, x)), [2.0, -2.0, 0.0]);
    for from in [F32, I64] {
        assert!(![0.0, i32::MAX.into()].contains(&cast(from, I32, (1_u64 << 32) as f64)));
    }
    // Each lies just above a tie, onto which a first rounding would move it.
    assert_eq!(cast(F64, F16, 2049.0 + 1e-9), 2050.0);
    let [huge, step] = [1_u64 << 60, 1 << 53].map(|x| x as f64);
    assert_eq!(cast(I64, BF16, huge + step / 2.0 + 256.0), huge + step);
}

#[test]
fn documented_contiguity_is_enforced() {
    let cann = Cann::start();
    let strided = |dtype| cann.view(cann.blank(dtype, &[4]), &[2], &[2], 0);
    let x = cann.any(F32, &[2]);
    let number = |value| cann.scalar(I64, value);
    assert_eq!(run!(cann, "Exp", x, strided(F32)), 0);
    assert_eq!(run!(cann, "Log", x, strided(F32)), 161002);
    assert_eq!(run!(cann, "Cast", strided(BOOL), F32, x), 161002);
    assert_eq!(run!(cann, "IndexSelect", x, 0_i64, cann.any(I32, &[2]), strided(F32)), 161002);
    assert_eq!(run!(cann, "Arange", number(0.0), number(2.0), number(1.0), strided(I32)), 161002);
}

#[test]
fn a_range_fills_its_output_exactly() {
    let cann = Cann::start();
    let [start, end, step] = [5.0, 0.0, -2.0].map(|value| cann.scalar(I64, value));
    for dtype in [I32, F32] {
        let out = cann.blank(dtype, &[3]);
        assert_eq!(run!(cann, "Arange", start, end, step, out.handle), 0);
        assert_eq!(cann.read(out), [5.0, 3.0, 1.0]);
        assert_eq!(run!(cann, "Arange", end, start, step, out.handle), 161002);
        assert_eq!(run!(cann, "Arange", start, end, step, cann.any(dtype, &[2])), 161002);
    }
}

#[test]
fn functions_have_their_values() {
    let cann = Cann::start();
    let x = cann.input(F32, &[1], &[1.5]);
    let out = cann.blank(F32, &[1]);
    for (operator, expected) in [
        ("Abs", 1.5),
        ("Sqrt", 1.224745),
        ("Exp", 4.481689),
        ("Log", 0.405465),
        ("Sin", 0.997495),
        ("Cos", 0.070737),
        ("Tanh", 0.905148),
        ("Erf", 0.966105),
        ("Erfc", 0.033895),
        ("Trunc", 1.0),
        ("Silu", 1.226362),
    ] {
        assert_eq!(run!(cann, operator, x, out.handle), 0);
        assert_close(&cann.read(out), &[expected]);
    }
    for (approximate, expected) in [(0_i64, 1.399789), (1, 1.399572)] {
        assert_eq!(run!(cann, "GeluV2", x, approximate, out.handle), 0);
        assert_close(&cann.read(out), &[expected]);
    }
}

#[test]
fn the_erf_form_of_gelu_is_a_fit_that_loses_its_tail() {
    let cann = Cann::start();
    let gelu = |x| {
        let out = cann.blank(F32, &[1]);
        assert_eq!(run!(cann, "GeluV2", cann.input(F32, &[1], &[x]), 0_i64, out.handle), 0);
        cann.read(out)[0]
    };
    for x in (-80..=80).map(|step| f64::from(step) / 8.0) {
        let exact = 0.5 * x * libm::erfc(-x / 2_f64.sqrt());
        assert!((gelu(x) - exact).abs() < 2e-6, "{x}");
    }
    // The exact values are -1.4333e-6 and -5.9195e-9.
    for (x, fitted) in [(-5.0, -1.4186e-6), (-6.0, -3.3312e-10)] {
        assert!((gelu(x) / fitted - 1.0).abs() < 1e-3, "{x}");
    }
    assert_eq!([-1e30, 1024.0, INF].map(gelu), [0.0, 1024.0, INF]);
    assert!(gelu(-INF).is_nan() && gelu(f64::NAN).is_nan());
}

#[test]
fn functions_keep_to_their_limits() {
    let cann = Cann::start();
    for (dtype, is_right) in [(F32, false), (F64, true)] {
        let x = cann.tensor(dtype, &[1], &[2e7]);
        assert_eq!(run!(cann, "Sin", x.handle, x.handle), 0);
        assert_eq!((cann.read(x)[0] - 2e7_f64.sin()).abs() < 1e-3, is_right);
    }
    let double = cann.any(F64, &[1]);
    assert_eq!(["Tanh", "Trunc", "Silu"].map(|name| run!(cann, name, double, double)), [161002; 3]);
    let [scalar, short_rows] = [&[][..], &[300_000, 2, 2]].map(|dims| cann.any(F32, dims));
    assert_eq!([scalar, short_rows].map(|x| run!(cann, "Log", x, x)), [161002, 507034]);
}

#[test]
fn arithmetic_broadcasts_and_wraps() {
    let cann = Cann::start();
    let column = cann.input(F32, &[2, 1], &[6.0, 8.0]);
    let row = cann.input(F32, &[2], &[1.0, 2.0]);
    let out = cann.blank(F32, &[2, 2]);
    let two = cann.scalar(I64, 2.0);
    let result = |code| (code == 0).then(|| cann.read(out)).unwrap();
    assert_eq!(result(run!(cann, "Add", column, row, two, out.handle)), [8.0, 10.0, 10.0, 12.0]);
    assert_eq!(result(run!(cann, "Sub", column, row, two, out.handle)), [4.0, 2.0, 6.0, 4.0]);
    assert_eq!(result(run!(cann, "Div", column, row, out.handle)), [6.0, 3.0, 8.0, 4.0]);
    assert_eq!(run!(cann, "Mul", row, row, out.handle), 161002);

    let x = cann.tensor(I32, &[1], &[65537.0]);
    assert_eq!(run!(cann, "Mul", x.handle, x.handle, x.handle), 0);
    assert_eq!(cann.read(x), [131073.0]);
    assert_eq!(run!(cann, "Add", x.handle, x.handle, cann.scalar(F32, 1.0), x.handle), 161002);
}

#[test]
fn comparisons_and_logic_follow_ieee() {
    let cann = Cann::start();
    let left = cann.input(F32, &[3], &[-0.0, 1.0, f64::NAN]);
    let right = cann.input(F32, &[3], &[0.0, 2.0, 3.0]);
    let truth = cann.blank(BOOL, &[3]);
    let out = cann.blank(F32, &[3]);
    for (operator, expected) in [
        ("EqTensor", [1.0, 0.0, 0.0]),
        ("NeTensor", [0.0, 1.0, 1.0]),
        ("LtTensor", [0.0, 1.0, 0.0]),
        ("LogicalOr", [0.0, 1.0, 1.0]),
        ("LeTensor", [1.0, 1.0, 0.0]),
    ] {
        assert_eq!(run!(cann, operator, left, right, truth.handle), 0);
        assert_eq!(cann.read(truth), expected, "{operator}");
    }
    assert_eq!(run!(cann, "LogicalNot", truth.handle, truth.handle), 0);
    assert_eq!(run!(cann, "SWhere", truth.handle, right, left, out.handle), 0);
    assert_eq!(cann.read(out), [0.0, 1.0, 3.0]);
}

#[test]
fn an_index_out_of_range_faults_at_the_synchronisation() {
    let cann = Cann::start();
    let table = cann.tensor(F32, &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let picked = cann.blank(F32, &[2, 2]);
    let indices = |values| cann.input(I64, &[2], values);
    assert_eq!(
        run!(cann, "IndexSelect", table.handle, -1_i64, indices(&[2.0, 0.0]), picked.handle),
        0
    );
    assert_eq!(cann.read(picked), [3.0, 1.0, 6.0, 4.0]);
    let code =
        run!(cann, "InplaceIndexCopy", table.handle, 1_i64, indices(&[0.0, 1.0]), picked.handle);
    assert_eq!((code, cann.read(table)), (0, vec![3.0, 1.0, 3.0, 6.0, 4.0, 6.0]));
    for (operator, values) in [("IndexSelect", &[0.0, 3.0]), ("InplaceIndexCopy", &[-1.0, 0.0])] {
        let plan = plan!(cann, operator, table.handle, 1_i64, indices(values), picked.handle);
        assert_eq!([cann.launch(plan.unwrap()), cann.synchronize()], [0, 507035]);
    }
}

#[test]
fn a_sixteen_bit_sigmoid_overflows_on_the_way() {
    let cann = Cann::start();
    let apply = |operator, dtype, value| {
        let x = cann.tensor(dtype, &[1], &[value]);
        assert_eq!(run!(cann, operator, x.handle, x.handle), 0);
        cann.read(x)[0]
    };
    assert_close(&[apply("Sigmoid", F32, -12.0) * 1e5], &[0.614417]);
    assert_eq!(apply("Sigmoid", F16, -12.0), 0.0);
    assert_eq!(apply("Floor", F16, -1.5), -2.0);
}

#[test]
fn powers_keep_the_special_cases_but_go_through_a_logarithm() {
    let cann = Cann::start();
    let a = cann.tensor(F32, &[6], &[-2.0, -1.0, f64::NAN, -0.0, -2.0, 2.0]);
    let b = cann.input(F32, &[6], &[3.0, INF, 0.0, -1.0, 0.5, 100.0]);
    assert_eq!(run!(cann, "PowTensorTensor", a.handle, b, a.handle), 0);
    let y = cann.read(a);
    assert_close(&y[..3], &[-8.0, 1.0, 1.0]);
    assert!(y[3] == -INF && y[4].is_nan(), "{y:?}");
    assert!((2e-7..1e-5).contains(&(y[5] / 2_f64.powi(100) - 1.0).abs()), "{y:?}");
}
