//! Reductions, running sums, softmax and norms.

use crate::support::*;

#[test]
fn sums_follow_their_axes() {
    let cann = Cann::start();
    let x = cann.input(I32, &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let columns = cann.blank(I64, &[1, 3]);
    let all = cann.blank(F32, &[]);
    assert_eq!(run!(cann, "ReduceSum", x, cann.array(&[-2]), true, I64, columns.handle), 0);
    assert_eq!(run!(cann, "ReduceSum", x, cann.array(&[]), false, F32, all.handle), 0);
    assert_eq!((cann.read(columns), cann.read(all)), (vec![5.0, 7.0, 9.0], vec![21.0]));
    assert_eq!(run!(cann, "ReduceSum", x, cann.array(&[0, -2]), true, I64, columns.handle), 161002);
}

#[test]
fn sixteen_bit_sums_stall() {
    let cann = Cann::start();
    let ones = cann.input(BF16, &[512], &[1.0; 512]);
    for (dtype, expected) in [(BF16, 256.0), (F32, 512.0)] {
        let out = cann.blank(dtype, &[]);
        assert_eq!(run!(cann, "ReduceSum", ones, cann.array(&[0]), false, dtype, out.handle), 0);
        assert_eq!(cann.read(out), [expected]);
    }
    let out = cann.blank(BF16, &[512]);
    assert_eq!(run!(cann, "Softmax", ones, 0_i64, out.handle), 0);
    assert_eq!(cann.read(out), [1.0 / 256.0; 512]);
}

#[test]
fn running_sums_round_or_wrap_at_each_step() {
    let cann = Cann::start();
    let sums = |dtype, values: [f64; 4], axis: i64| {
        let x = cann.tensor(dtype, &[2, 2], &values);
        assert_eq!(run!(cann, "CumsumV2", x.handle, axis, false, false, x.handle), 0);
        cann.read(x)
    };
    assert_eq!(sums(F32, [256.0, 1.0, 2.0, 3.0], -1), [256.0, 257.0, 2.0, 5.0]);
    assert_eq!(sums(BF16, [256.0, 1.0, 2.0, 3.0], -1), [256.0, 256.0, 2.0, 5.0]);
    let most = i32::MAX.into();
    let least = i32::MIN.into();
    assert_eq!(sums(I32, [most, 1.0, 1.0, 3.0], 0), [most, 1.0, least, 4.0]);
    let x = cann.any(F16, &[2]);
    let out = cann.any(F32, &[2]);
    assert_eq!(run!(cann, "CumsumV2", x, 0_i64, false, false, out), 161002);
}

#[test]
fn extremes_ignore_nan_and_refuse_an_empty_axis() {
    let cann = Cann::start();
    let x = cann.input(F32, &[3], &[1.0, f64::NAN, 2.0]);
    let out = cann.blank(F32, &[]);
    let axes = cann.array(&[0]);
    for (operator, expected) in [("Amax", 2.0), ("Amin", 1.0)] {
        assert_eq!(run!(cann, operator, x, axes, false, out.handle), 0);
        assert_eq!(cann.read(out), [expected]);
        assert_eq!(run!(cann, operator, cann.any(F32, &[0]), axes, false, out.handle), 161002);
    }
}

#[test]
fn a_softmax_of_nothing_is_nan() {
    let cann = Cann::start();
    let x = cann.tensor(F32, &[2, 2], &[0.0, -INF, 3_f64.ln(), -INF]);
    assert_eq!(run!(cann, "Softmax", x.handle, 0_i64, x.handle), 0);
    let y = cann.read(x);
    assert_close(&[y[0], y[2]], &[0.25, 0.75]);
    assert!(y[1].is_nan() && y[3].is_nan());
}

#[test]
fn norms_have_their_values_and_statistics() {
    let cann = Cann::start();
    let x = cann.input(F32, &[1, 2], &[1.0, 7.0]);
    let [gamma, beta] = [[2.0, 3.0], [10.0, 20.0]].map(|values| cann.input(F32, &[2], &values));
    let y = cann.blank(F32, &[1, 2]);
    let rstd = cann.blank(F32, &[1, 1]);
    let shape = cann.array(&[2]);
    assert_eq!(run!(cann, "LayerNorm", x, shape, gamma, beta, 7.0, y.handle, NULL, rstd.handle), 0);
    assert_eq!((cann.read(y), cann.read(rstd)), (vec![8.5, 22.25], vec![0.25]));
    assert_eq!(run!(cann, "RmsNorm", x, gamma, 0.0, y.handle, rstd.handle), 0);
    assert_close(&cann.read(y), &[0.4, 4.2]);
    assert_eq!(run!(cann, "RmsNorm", x, gamma, 0.0, y.handle, NULL), 161001);
    assert_eq!(run!(cann, "RmsNorm", x, gamma, 0.0, y.handle, cann.any(F16, &[1, 1])), 161002);
    assert_eq!(run!(cann, "RmsNorm", x, gamma, 0.0, y.handle, cann.any(F32, &[1])), 561002);
}

#[test]
fn a_fused_layer_norm_rounds_its_sum_and_has_one_epsilon() {
    let cann = Cann::start();
    let normalise = |dtype, epsilon: f64| {
        let [x1, x2, gamma, beta] = [[512.0, 512.0], [-1.0, 1.0], [1.0; 2], [0.0; 2]]
            .map(|values| cann.input(dtype, &[2], &values));
        let y = cann.blank(dtype, &[2]);
        let sum = cann.any(dtype, &[2]);
        let [mean, rstd] = [(); 2].map(|()| cann.any(F32, &[1]));
        let code = run!(
            cann,
            "AddLayerNorm",
            x1,
            x2,
            gamma,
            beta,
            NULL,
            epsilon,
            true,
            y.handle,
            mean,
            rstd,
            sum
        );
        (code, cann.read(y))
    };
    assert_close(&normalise(F32, 1e-5).1, &[-1.0, 1.0]);
    assert_eq!(normalise(BF16, 1e-5), (0, vec![0.0, 0.0]));
    assert_eq!(normalise(F32, 1e-6).0, 161002);
}

#[test]
fn a_fused_rms_norm_keeps_its_squares_in_f32() {
    let cann = Cann::start();
    let normalise = |dtype, gamma_dtype| {
        let x = cann.input(dtype, &[1], &[200.0]);
        let gamma = cann.input(gamma_dtype, &[1], &[1.0]);
        let y = cann.blank(dtype, &[1]);
        let sum = cann.blank(dtype, &[1]);
        let rstd = cann.any(F32, &[1]);
        let code = run!(cann, "AddRmsNorm", x, x, gamma, 1e-6, y.handle, rstd, sum.handle);
        (code, cann.read(sum)[0], cann.read(y)[0])
    };
    assert_eq!(normalise(F32, F32), (0, 400.0, 1.0));
    assert_eq!(normalise(F16, F16), (0, 400.0, 1.0));
    assert_eq!(normalise(F16, F32).0, 161002);
}

#[test]
fn the_first_maximum_wins_and_the_first_half_gates() {
    let cann = Cann::start();
    let values = [f64::NAN, 2.0, 2.0, -1.0, 0.0, 32.0, 5.0, 3.0];
    let x = cann.input(BF16, &[2, 4], &values);
    let maxima = cann.blank(BF16, &[2]);
    let places = cann.blank(I32, &[2]);
    assert_eq!(run!(cann, "MaxDim", x, 1_i64, false, maxima.handle, places.handle), 0);
    assert_eq!([cann.read(maxima), cann.read(places)], [[2.0, 32.0], [1.0, 1.0]]);
    let places = cann.blank(I64, &[1, 4]);
    assert_eq!(run!(cann, "ArgMax", x, 0_i64, true, places.handle), 0);
    assert_eq!(cann.read(places), [1.0; 4]);
    assert_eq!(run!(cann, "ArgMax", x, 1_i64, false, maxima.handle), 161002);

    let out = cann.blank(BF16, &[2, 2]);
    assert_eq!(run!(cann, "SwiGlu", x, -1_i64, out.handle), 0);
    assert_eq!(cann.read(out)[1..], [-1.7578125, 0.0, 96.0]);
    assert_eq!(run!(cann, "SwiGlu", cann.any(BF16, &[2, 5]), 1_i64, out.handle), 561002);
}
