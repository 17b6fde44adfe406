//! Sizes and values at which a device's own limits show.

use tensorhal::DType;

use crate::support::*;

#[test]
fn operations_take_eight_axes() {
    let shape = [2, 1, 2, 2, 1, 2, 3, 9];
    let other = [2, 1, 2, 2, 1, 1, 9];
    let x = || ("x", random(DType::F16, &shape, 1));
    let of_shapes = |a: &[usize], b: &[usize]| {
        [("a", random(DType::F16, a, 1)), ("b", random(DType::F16, b, 2))]
    };
    assert_matches_reference("binary", r#"{"kind": "max"}"#, of_shapes(&shape, &other));
    assert_matches_reference("matmul", "{}", of_shapes(&shape, &[2, 1, 2, 2, 1, 9, 4]));
    assert_matches_reference("linear", "{}", [x(), ("weight", random(DType::F16, &[5, 9], 2))]);
    assert_matches_reference(
        "rms_norm",
        r#"{"eps": 1e-6}"#,
        [x(), ("gamma", random(DType::F16, &[9], 2))],
    );
    for axis in [0, 7] {
        assert_matches_reference("softmax", &format!(r#"{{"axis": {axis}}}"#), [x()]);
        assert_matches_reference(
            "reduce",
            &format!(r#"{{"kind": "argmax", "axis": {axis}}}"#),
            [x()],
        );
        let indices = ("indices", array(DType::I32, &[3], [1.0, 0.0, 1.0]));
        assert_matches_reference("gather", &format!(r#"{{"axis": {axis}}}"#), [x(), indices]);
    }
}

#[test]
fn a_norm_takes_rows_of_any_width() {
    for width in [8192, 8200, 16_384, 16_385] {
        let inputs = [("x", &[2, width][..]), ("residual", &[2, width]), ("gamma", &[width])];
        let inputs =
            (0..).zip(inputs).map(|(salt, (name, shape))| (name, random(DType::F16, shape, salt)));
        assert_matches_reference("layer_norm", r#"{"eps": 1e-5, "store_sum": true}"#, inputs);
    }
}

#[test]
fn attention_takes_heads_of_any_size() {
    for size in [136, 256, 257, 520] {
        let inputs = (0..)
            .zip(["q", "k", "v"])
            .map(|(salt, name)| (name, random(DType::F16, &[1, 2, 5, size], salt)));
        assert_matches_reference("attention", r#"{"causal": "top_left"}"#, inputs);
    }
}

#[test]
fn integers_wrap_and_narrow_by_saturating() {
    for context in devices() {
        let x = context.tensor(&[2], &[i32::MAX, 2]).unwrap();
        let results = [context.add(&x, &x), context.mul(&x, &x), context.sum(&x, 0)];
        let results = results.map(|result| result.unwrap().to_vec::<i32>().unwrap());
        assert_eq!(results, [vec![-2, 4], vec![1, 4], vec![i32::MIN + 1]], "{context:?}");

        let wide = context.tensor(&[4], &[1 << 31, -(1 << 31) - 1, i64::MIN, -7]).unwrap();
        let narrow = context.cast(&wide, DType::I32).unwrap().to_vec::<i32>().unwrap();
        assert_eq!(narrow, [i32::MAX, i32::MIN, i32::MIN, -7], "{context:?}");
    }
}
