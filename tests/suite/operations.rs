//! The fused operations against the reference, at sizes either side of each tile and block.

use tensorhal::{Activation, DType, Format, Seed};
use tensorhal_conformance::Array;

use crate::support::*;

#[test]
fn linear_matches_at_awkward_sizes() {
    let sizes = [
        [1, 1, 1],
        [1, 300, 37],
        [2, 5000, 3],
        [4, 17, 65],
        [5, 257, 15],
        [7, 31, 33],
        [12, 256, 64],
        [13, 513, 129],
        [295, 20, 70],
        [3, 0, 5],
        [0, 8, 5],
        [3, 8, 0],
    ];
    for dtype in FLOATS {
        for ([rows, depth, width], activation) in
            sizes.into_iter().zip(Activation::ALL.iter().cycle())
        {
            let x = ("x", random(dtype, &[rows, depth], 1));
            let weight = ("weight", random(dtype, &[width, depth], 2));
            let attrs = format!(r#"{{"activation": "{activation}"}}"#);
            assert_matches_reference("linear", "{}", [x.clone(), weight.clone()]);
            assert_matches_reference(
                "linear",
                &attrs,
                [x, weight, ("bias", random(dtype, &[width], 3))],
            );
        }
    }
}

#[test]
fn linear_takes_any_number_of_leading_axes() {
    for shape in [&[19][..], &[2, 1, 19], &[2, 3, 16, 19], &[3, 1, 1, 19]] {
        let inputs =
            [("x", random(DType::F16, shape, 1)), ("weight", random(DType::F16, &[40, 19], 2))];
        assert_matches_reference("linear", "{}", inputs);
    }
}

#[test]
fn matmul_broadcasts_leading_axes() {
    let shapes: [(&[usize], &[usize]); 7] = [
        (&[2, 1, 7, 9], &[3, 9, 70]),
        (&[5, 300], &[2, 300, 16]),
        (&[3, 1, 33], &[33, 1]),
        (&[1, 64], &[64, 128]),
        (&[2, 20, 8], &[1, 1, 8, 5]),
        (&[2, 3, 0], &[0, 4]),
        (&[0, 3, 2], &[1, 2, 4]),
    ];
    for dtype in FLOATS {
        for (a, b) in shapes {
            assert_matches_reference(
                "matmul",
                "{}",
                [("a", random(dtype, a, 1)), ("b", random(dtype, b, 2))],
            );
        }
    }
}

#[test]
fn a_long_sum_of_equal_terms_keeps_its_accuracy() {
    for rows in [1, 7] {
        let constant = |rows| array(DType::F32, &[rows, 100_000], std::iter::repeat(0.1));
        assert_matches_reference("linear", "{}", [("x", constant(rows)), ("weight", constant(2))]);
    }
    let line = array(DType::F32, &[1, 1_000_000], [0.0, -0.3].into_iter().cycle());
    assert_matches_reference("softmax", "{}", [("x", line)]);
}

#[test]
fn activations_match_near_zero_in_the_tails_and_at_special_values() {
    let infinity = f64::INFINITY;
    let nan = f64::NAN;
    for kind in Activation::ALL {
        let attrs = format!(r#"{{"kind": "{kind}"}}"#);
        for (centre, spread) in [
            (0.0, 1e-20),
            (0.0, 1e-3),
            (0.0, 1.0),
            (0.0, 8.0),
            (-4.5, 0.5),
            (0.0, 200.0),
            (0.0, 1e30),
        ] {
            let x = array(DType::F32, &[3, 67], noise(1).map(|unit| centre + unit * spread));
            assert_matches_reference("activation", &attrs, [("x", x)]);
        }
        let special = array(DType::F32, &[6], [nan, infinity, -infinity, 0.0, -0.0, 1.0]);
        assert_matches_reference("activation", &attrs, [("x", special)]);
    }
}

#[test]
fn a_gated_activation_reads_the_halves_of_one_projection() {
    for context in contexts() {
        let both = context.tensor(&[2, 4], &[1.0f32, -1.0, 2.0, 3.0, 0.0, 2.0, 5.0, -1.0]).unwrap();
        let gate = both.slice(1, ..2).unwrap();
        let up = both.slice(1, 2..).unwrap();
        let want =
            context.tensor(&[2, 2], &[1.462_117_2f32, -0.806_824_3, 0.0, -1.761_594_2]).unwrap();
        assert_close(&context.gated_activation(&gate, &up, Activation::Silu).unwrap(), &want);
    }
}

#[test]
fn softmax_matches_on_every_axis() {
    for dtype in FLOATS {
        for (shape, axis) in [
            (&[1][..], 0),
            (&[5, 3, 37], 0),
            (&[5, 3, 37], 1),
            (&[130, 17], -1),
            (&[2100, 33], -2),
            (&[2, 0], 1),
        ] {
            let x = array(dtype, shape, noise(1).map(|unit| 30.0 * unit));
            assert_matches_reference("softmax", &format!(r#"{{"axis": {axis}}}"#), [("x", x)]);
        }
    }
}

#[test]
fn softmax_gives_zeros_for_a_fully_masked_row_and_keeps_nan_in_its_row() {
    let hidden = f64::NEG_INFINITY;
    let lowest = f32::MIN.into();
    let nan = f64::NAN;
    let x = array(
        DType::F32,
        &[6, 2],
        [hidden, hidden, lowest, lowest, hidden, 3.0, nan, 1.0, nan, nan, -hidden, 0.0],
    );
    for context in contexts() {
        let y = floats(&context.softmax(&x.upload(&context).unwrap(), -1).unwrap());
        assert_eq!(y[..6], [0.0, 0.0, 0.5, 0.5, 0.0, 1.0]);
        assert!(y[6..].iter().all(|value| value.is_nan()), "{y:?}");
    }
}

#[test]
fn norms_match_with_each_optional_operand() {
    for dtype in FLOATS {
        for shape in [&[3][..], &[2, 3, 15], &[3, 64], &[130, 17], &[2, 2500], &[0, 4], &[2, 0]] {
            let width = &shape[shape.len() - 1..];
            let operands = [
                ("x", shape),
                ("gamma", width),
                ("residual", shape),
                ("beta", width),
                ("bias", width),
            ];
            let first = |count| {
                (0..)
                    .zip(operands)
                    .take(count)
                    .map(|(salt, (name, shape))| (name, random(dtype, shape, salt)))
            };
            for count in 2..=5 {
                let attrs = format!(r#"{{"eps": 1e-5, "store_sum": {}}}"#, count % 2 == 1);
                assert_matches_reference("layer_norm", &attrs, first(count));
                assert_matches_reference("rms_norm", &attrs, first(count.min(3)));
            }
        }
    }
}

#[test]
fn layer_norm_is_not_swamped_by_a_large_mean_or_an_outlier() {
    let gamma = ("gamma", random(DType::F32, &[203], 1));
    let constant = array(DType::F32, &[2, 203], std::iter::repeat(0.1));
    let offset = array(DType::F32, &[2, 203], noise(2).map(|unit| 1e6 + unit));
    let outlier = array(DType::F32, &[2, 4096], [3000.123].into_iter().chain(noise(3)));
    let quiet_first = array(DType::F32, &[4096], [0.01].into_iter().chain(std::iter::repeat(1.0)));
    assert_matches_reference(
        "layer_norm",
        r#"{"eps": 1e-5}"#,
        [("x", outlier), ("gamma", quiet_first)],
    );
    for x in [constant, offset] {
        assert_matches_reference("layer_norm", r#"{"eps": 1e-12}"#, [("x", x), gamma.clone()]);
    }
}

#[test]
fn layer_norm_normalises_the_unrounded_sum() {
    // In f16 each of these sums rounds to 2048, whose norm is zero.
    let x = ("x", array(DType::F16, &[1, 4], [2048.0; 4]));
    let residual = ("residual", array(DType::F16, &[1, 4], [0.0, 0.25, 0.5, 0.75]));
    let gamma = ("gamma", array(DType::F16, &[4], [1.0; 4]));
    assert_matches_reference(
        "layer_norm",
        r#"{"eps": 1e-5, "store_sum": true}"#,
        [x, residual, gamma],
    );
}

#[test]
fn residual_add_matches_in_every_branch_with_any_terms_absent() {
    for flags in 0..64 {
        let [after, pre, add, output, attn_bias, final_bias] =
            [0, 1, 2, 3, 4, 5].map(|bit| flags >> bit & 1 == 1);
        let attrs = format!(
            r#"{{"mp_size": 3, "mlp_after_attn": {after}, "pre_layer_norm": {pre}, "add_bias": {add}}}"#
        );
        let full = &[2, 3, 21][..];
        let vector = &[21][..];
        let terms = [
            ("hidden", full, true),
            ("residual", full, true),
            ("attn_output", full, output),
            ("attn_bias", vector, attn_bias),
            ("final_bias", vector, final_bias),
        ];
        let present = (0..).zip(terms).filter(|(_, (.., is_present))| *is_present);
        let inputs =
            present.map(|(salt, (name, shape, _))| (name, random(FLOATS[flags % 3], shape, salt)));
        assert_matches_reference("residual_add", &attrs, inputs);
    }
}

#[test]
fn residual_add_writes_into_the_residual_in_any_layout() {
    for context in contexts() {
        let hidden = context.ones(&[2, 3], DType::F32).unwrap();
        let nz = context.to_format(&counting(&context, &[2, 3]), Format::Nz).unwrap();
        for residual in [counting(&context, &[2, 3]), nz] {
            context.residual_add(&hidden, &residual).mp_size(2).run_in_place().unwrap();
            assert_eq!(floats(&residual), [1.0, 1.5, 2.0, 2.5, 3.0, 3.5]);
        }
        let wide = counting(&context, &[2, 4]);
        let shifted = wide.slice(1, ..3).unwrap();
        let residual = wide.slice(1, 1..).unwrap();
        context.residual_add(&shifted, &residual).run_in_place().unwrap();
        assert_eq!(floats(&wide), [0.0, 1.0, 3.0, 5.0, 4.0, 9.0, 11.0, 13.0]);
    }
}

#[test]
fn a_separate_residual_is_used_only_with_a_bias_and_no_pre_norm() {
    for context in contexts() {
        let run = |has_bias: bool, pre_layer_norm| {
            let [hidden, residual, other, bias] = [1.0, 10.0, 100.0, 1000.0]
                .map(|value| context.full(&[1], DType::F32, value).unwrap());
            let call = context
                .residual_add(&hidden, &residual)
                .residual_add(&other)
                .final_bias(has_bias.then_some(&bias));
            let written =
                call.mlp_after_attn(true).pre_layer_norm(pre_layer_norm).run_in_place().unwrap();
            [written, residual, other].map(|tensor| floats(&tensor)[0])
        };
        for (has_bias, pre_layer_norm, expected) in [
            (true, false, [1101.0, 10.0, 1101.0]),
            (true, true, [1011.0, 1011.0, 100.0]),
            (false, false, [11.0, 11.0, 100.0]),
        ] {
            assert_eq!(run(has_bias, pre_layer_norm), expected);
        }
    }
}

#[test]
fn rope_matches_in_both_pairings_and_leaves_the_tail() {
    for (dtype, table_dtype) in
        [(DType::F32, DType::F32), (DType::F16, DType::F32), (DType::BF16, DType::BF16)]
    {
        for (size, pairs, batches) in [(2, 1, 2), (7, 2, 1), (64, 32, 2), (80, 17, 2), (4, 0, 2)] {
            for interleaved in [false, true] {
                let inputs = [
                    ("x", random(dtype, &[2, 3, 5, size], 1)),
                    ("cos", random(table_dtype, &[40, pairs], 2)),
                    ("sin", random(table_dtype, &[40, pairs], 3)),
                    (
                        "positions",
                        array(DType::I32, &[batches, 5], noise(4).map(|unit| 40.0 * unit.abs())),
                    ),
                ];
                assert_matches_reference(
                    "rope",
                    &format!(r#"{{"interleaved": {interleaved}}}"#),
                    inputs,
                );
            }
        }
    }
}

#[test]
fn dropout_matches_the_reference_for_any_probability() {
    for p in [0.0, 0.1, 0.5, 1.0] {
        for shape in [&[][..], &[19, 37], &[3, 35, 70], &[5001]] {
            let attrs = format!(r#"{{"p": {p}, "seed": {}, "offset": 8589934597}}"#, u64::MAX - 5);
            assert_matches_reference("dropout", &attrs, [("x", random(DType::F16, shape, 1))]);
        }
    }
}

#[test]
fn dropout_has_the_same_bits_on_every_route_and_in_every_layout() {
    let x = array(
        DType::F32,
        &[70, 45],
        noise(1).map(|unit| if unit > 0.9 { f64::INFINITY } else { unit }),
    );
    let mut results = Vec::new();
    for context in contexts() {
        let nd = x.upload(&context).unwrap();
        let column_major =
            context.contiguous(&nd.transpose(0, 1).unwrap()).unwrap().transpose(0, 1).unwrap();
        for x in [context.to_format(&nd, Format::Nz).unwrap(), column_major, nd] {
            results
                .push(Array::download(&context.dropout(&x, 0.3, Seed::new(9)).unwrap()).unwrap());
        }
    }
    assert!(results.iter().all(|result| *result == results[0]));
    assert!(!results[0].values().any(f64::is_nan));
}

#[test]
fn nz_storage_matches_the_published_example_and_the_reference() {
    for context in devices() {
        let x = array(DType::F16, &[20, 18], (1..).map(f64::from)).upload(context).unwrap();
        let storage = floats(&context.nz_storage(&x).unwrap());
        let found = [0, 15, 16, 256, 319, 512, 785, 817].map(|offset| storage[offset]);
        assert_eq!(found, [1.0, 16.0, 19.0, 289.0, 358.0, 17.0, 324.0, 360.0]);
        assert_eq!(storage.iter().filter(|&&value| value == 0.0).count(), 664);
    }
    for dtype in DType::ALL {
        for shape in [&[1, 1][..], &[16, 32], &[2, 3, 10], &[2, 2, 33, 70], &[0, 5]] {
            let x = array(*dtype, shape, noise(1).map(|unit| (100.0 * unit).round()));
            assert_matches_reference("to_nz", "{}", [("x", x)]);
        }
    }
}
