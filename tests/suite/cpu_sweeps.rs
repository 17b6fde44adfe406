//! As `cpu_edges`, for the kernels that sweep along lines: convolutions, sorts, cumulative sums and
//! attention's window.

use tensorhal::{CpuDriver, DType, Format};
use tensorhal_conformance::{Array, Case};

use crate::cpu_edges::assert_cpus_match_reference;
use crate::support::*;

type Inputs<const N: usize> = [(&'static str, Array); N];

/// Also asserts that the bits do not depend on the number of threads.
#[track_caller]
fn assert_right<const N: usize>(op: &str, attrs: &str, inputs: Inputs<N>) {
    let case = Case::new(op, attrs, inputs.clone()).unwrap();
    let [alone, shared] = [1, 5].map(|threads| {
        let cpu = cpu_with(CpuDriver::new().with_threads(threads));
        case.replay(&cpu, Format::Nd, 0).unwrap().outputs
    });
    assert!(alone == shared, "{op} with {attrs} depends on the threads");
    assert_cpus_match_reference(op, attrs, inputs);
}

#[test]
fn convolutions_cross_panels_blocks_bands_and_tiles() {
    let cases: [(&[usize], &[usize], &str); 7] = [
        (&[1, 370, 150], &[7, 370, 3], r#"{"stride": [2], "padding": [1]}"#),
        (&[2, 2, 70], &[550, 2, 3], r#"{"padding": [1]}"#),
        (&[1, 2, 67, 70], &[5, 2, 33, 35], r#"{"stride": [16, 16]}"#),
        (&[1, 6, 19, 90], &[9, 2, 3, 3], r#"{"padding": [1, 1], "groups": 3}"#),
        (&[2, 3, 2100], &[3, 1, 4], r#"{"padding": [3], "groups": 3}"#),
        (&[1, 2, 150, 75], &[4, 1, 7, 5], r#"{"stride": [2, 2], "padding": [3, 4], "groups": 2}"#),
        (&[1, 4, 1700], &[2, 2, 3], r#"{"stride": [3], "dilation": [5], "groups": 2}"#),
    ];
    for (x, weight, attrs) in cases {
        for dtype in [DType::F32, DType::F16] {
            let bias = ("bias", random(dtype, &weight[..1], 3));
            let inputs = [("x", random(dtype, x, 1)), ("weight", random(dtype, weight, 2)), bias];
            assert_right("convolution", attrs, inputs);
        }
    }
}

#[test]
fn top_k_is_right_however_a_line_is_ordered() {
    let patterns: [fn(usize, f64) -> f64; 4] = [
        |_, noise| (noise * 1e4).round(),
        |at, _| at as f64,
        |at, _| -(at as f64),
        |_, noise| (noise * 2.0).round(),
    ];
    let lines = patterns
        .iter()
        .flat_map(|value| noise(1).take(3001).enumerate().map(|(at, it)| value(at, it)));
    let lines: Vec<_> = lines.collect();
    for dtype in [DType::F32, DType::BF16, DType::I32, DType::I64] {
        for (k, descending) in
            [(1, true), (50, true), (129, false), (1500, true), (2900, false), (3001, true)]
        {
            let attrs = format!(r#"{{"k": {k}, "descending": {descending}}}"#);
            assert_right("sort", &attrs, [("x", array(dtype, &[4, 3001], lines.clone()))]);
        }
    }
}

#[test]
fn cumulative_sums_cross_chunks_and_keep_their_accuracy() {
    for (shape, axis) in
        [([1, 400_003], 1), ([7, 2051], 1), ([700, 5], 1), ([37, 531], 0), ([4099, 3], 0)]
    {
        for dtype in [DType::F32, DType::I32] {
            let x = array(dtype, &shape, noise(1).map(|unit| 100.1 + unit));
            assert_right("cumulative_sum", &format!(r#"{{"axis": {axis}}}"#), [("x", x)]);
        }
    }
}

#[test]
fn a_window_skips_blocks_of_keys_on_either_side() {
    for (queries, causal, window) in [
        (900, "top_left", 40),
        (900, "none", 300),
        (50, "bottom_right", 257),
        (1, "bottom_right", 9),
        (1, "none", 9),
    ] {
        let attrs = format!(r#"{{"causal": "{causal}", "window": {window}, "soft_cap": 0.8}}"#);
        let [k, v] = [2, 3].map(|salt| random(DType::F32, &[2, 1, 800, 8], salt));
        let q = random(DType::F32, &[2, 2, queries, 8], 1);
        let lengths = array(DType::I32, &[2], [800.0, 530.0]);
        assert_right("attention", &attrs, [("q", q), ("k", k), ("v", v), ("key_lengths", lengths)]);
    }
}
