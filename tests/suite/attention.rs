//! The attention operation against the reference.

use tensorhal::{Causal, DType, Fusions};
use tensorhal_conformance::Array;

use crate::support::*;

/// Batch, heads, key heads, queries, keys, head size and value size.
type Sizes = [usize; 7];

fn inputs(
    dtype: DType,
    [batch, heads, key_heads, queries, keys, size, value_size]: Sizes,
) -> Vec<(&'static str, Array)> {
    vec![
        ("q", array(dtype, &[batch, heads, queries, size], noise(1).map(|unit| 4.0 * unit))),
        ("k", random(dtype, &[batch, key_heads, keys, size], 2)),
        ("v", random(dtype, &[batch, key_heads, keys, value_size], 3)),
    ]
}

#[test]
fn every_causal_mode_matches_at_awkward_sizes() {
    let sizes = [
        [1, 1, 1, 1, 1, 1, 1],
        [2, 4, 2, 1, 600, 32, 32],
        [1, 3, 1, 4, 257, 17, 5],
        [2, 2, 2, 5, 15, 64, 80],
        [1, 2, 1, 13, 70, 8, 16],
        [1, 1, 1, 25, 3, 130, 65],
        [1, 1, 1, 390, 520, 16, 16],
        [1, 2, 2, 3, 0, 4, 4],
        [1, 2, 2, 0, 3, 4, 4],
        [0, 2, 2, 3, 3, 4, 4],
        [1, 2, 1, 3, 5, 0, 4],
    ];
    for dtype in FLOATS {
        for sizes in sizes {
            for causal in Causal::ALL {
                assert_matches_reference(
                    "attention",
                    &format!(r#"{{"causal": "{causal}"}}"#),
                    inputs(dtype, sizes),
                );
            }
        }
    }
}

#[test]
fn masks_broadcast_and_combine_with_causality_and_dropout() {
    let shapes: [&[usize]; 6] =
        [&[], &[301], &[9, 1], &[4, 9, 301], &[2, 1, 1, 301], &[2, 4, 9, 301]];
    for (dtype, mask_dtype) in
        [(DType::F32, DType::F32), (DType::F16, DType::F16), (DType::BF16, DType::F32)]
    {
        for (mask_shape, keep_shape) in shapes.into_iter().zip(shapes.into_iter().cycle().skip(2)) {
            let mask =
                noise(4).map(|unit| if unit < -0.8 { f64::NEG_INFINITY } else { 3.0 * unit });
            let mut inputs = inputs(dtype, [2, 4, 2, 9, 301, 8, 8]);
            inputs.push(("mask", array(mask_dtype, mask_shape, mask)));
            inputs.push((
                "keep",
                array(DType::Bool, keep_shape, noise(5).map(|unit| f64::from(unit > -0.6))),
            ));
            let attrs = r#"{"causal": "bottom_right", "scale": 0.3, "dropout": 0.25, "seed": 7, "offset": 2}"#;
            assert_matches_reference("attention", attrs, inputs);
        }
    }
}

#[test]
fn heads_that_share_keys_keep_their_own_masks_and_dropout_when_decoding() {
    for (heads, causal) in [6, 16, 30].into_iter().zip(Causal::ALL.iter().rev()) {
        let mut inputs = inputs(DType::F16, [2, heads, 2, 1, 70, 16, 24]);
        inputs.push(("mask", random(DType::F16, &[heads, 1, 70], 4)));
        inputs.push((
            "keep",
            array(DType::Bool, &[2, 1, 1, 70], noise(5).map(|unit| f64::from(unit > -0.6))),
        ));
        inputs.push(("key_lengths", array(DType::I64, &[2], [70.0, 9.0])));
        let attrs = format!(r#"{{"causal": "{causal}", "dropout": 0.25, "seed": 7}}"#);
        assert_matches_reference("attention", &attrs, inputs);
    }
}

#[test]
fn a_huge_mask_costs_no_accuracy() {
    let queries = 9;
    let keys = 600;
    let tied = |unit: f64| 65504.0 - 32.0 * (8.0 * unit.abs()).floor();
    let only_on_hidden_keys = |at: usize| if at % keys > at / keys { 65504.0 } else { 0.0 };
    let masks: [Vec<f64>; 4] = [
        noise(4).map(tied).take(queries * keys).collect(),
        (0..queries * keys).map(only_on_hidden_keys).collect(),
        vec![-1e9; queries * keys],
        vec![f32::MIN.into(); queries * keys],
    ];
    for mask in masks {
        for attrs in ["{}", r#"{"causal": "top_left"}"#] {
            let mut inputs = inputs(DType::F32, [1, 2, 1, queries, keys, 8, 8]);
            inputs.push(("mask", array(DType::F32, &[queries, keys], mask.clone())));
            assert_matches_reference("attention", attrs, inputs);
        }
    }
}

#[test]
fn slots_beyond_the_key_lengths_may_hold_nan() {
    let lengths = [0, 1, 257, 300];
    for queries in [1, 20] {
        for causal in Causal::ALL {
            let mut inputs = inputs(DType::F16, [4, 2, 1, queries, 300, 16, 16]);
            for (_, tensor) in &mut inputs[1..] {
                let poisoned = tensor.values().enumerate().map(|(at, value)| {
                    if at / 16 % 300 < lengths[at / 16 / 300] { value } else { f64::NAN }
                });
                *tensor = array(DType::F16, tensor.shape(), poisoned);
            }
            inputs.push((
                "key_lengths",
                array(DType::I32, &[4], lengths.map(|length| length as f64)),
            ));
            assert_matches_reference("attention", &format!(r#"{{"causal": "{causal}"}}"#), inputs);
        }
    }
}

#[test]
fn merging_heads_equals_transposing_afterwards() {
    for context in contexts() {
        let [q, k, v] = [1, 2, 3].map(|salt| random_on(&context, DType::F32, &[2, 3, 7, 5], salt));
        let by_head = context.attention(&q, &k, &v).run().unwrap();
        let want = context
            .contiguous(&by_head.transpose(1, 2).unwrap())
            .unwrap()
            .reshape(&[2, 7, 15])
            .unwrap();
        assert_close(&context.attention(&q, &k, &v).run_merging_heads().unwrap(), &want);
    }
}

#[test]
fn memory_does_not_grow_with_the_square_of_the_length() {
    let length = 8192;
    let results = [Fusions::all(), Fusions::none()].map(|fusions| {
        let context = cpu().with_fusions(fusions);
        let x = random_on(&context, DType::F32, &[1, 2, length, 4], 1);
        let keep = array(DType::Bool, &[length, 1], noise(2).map(|unit| f64::from(unit > -0.9)))
            .upload(&context)
            .unwrap();
        let y = context.attention(&x, &x, &x).keep(&keep).causal(Causal::TopLeft).run().unwrap();
        let score_matrix_bytes = 2 * length * length * 4;
        let allowed = score_matrix_bytes / if fusions == Fusions::all() { 50 } else { 3 };
        assert!(
            context.memory().peak_bytes < allowed,
            "{:?} with fusion {fusions}",
            context.memory()
        );
        y
    });
    assert_close(&results[0], &results[1]);
}
