//! Work on either side of every size at which the CPU changes its vectors, tiles or blocks. Sizes
//! this large would be slow on a stand-in, and mean nothing to it.
//!
//! They run in exact memory, so that `scripts/test-under-valgrind` sees any access beyond an operand.

use std::f64::consts::FRAC_PI_2;
use std::sync::LazyLock;

use tensorhal::{Context, CpuDriver, DType, Format, Seed, Tensor};
use tensorhal_conformance::{Array, Case, Kit};

use crate::support::*;

pub(crate) static CPUS: LazyLock<Vec<Context>> =
    LazyLock::new(|| exact::each_cpu().map(|drivers| drivers.open(exact::NAME).unwrap()).collect());

#[track_caller]
pub(crate) fn assert_cpus_match_reference<const N: usize>(
    op: &str,
    attrs: &str,
    inputs: [(&'static str, Array); N],
) {
    let case = Case::new(op, attrs, inputs).unwrap().with_reference().unwrap();
    for (cpu, format) in CPUS.iter().flat_map(|cpu| [(cpu, Format::Nd), (cpu, Format::Nz)]) {
        let verdict = case.replay(cpu, format, 0).unwrap().verdict.unwrap();
        assert!(verdict.passed(), "{verdict:?} on {}, {format}, for {case:#?}", cpu.info().name);
    }
}

#[test]
fn every_height_of_tile_meets_every_width() {
    for (rows, &dtype) in (1..=31).zip(FLOATS.iter().cycle()) {
        for columns in [7, 40, 123, 467] {
            let x = random(dtype, &[rows, 23], 1);
            let bias = random(dtype, &[columns], 3);
            let weight = random(dtype, &[columns, 23], 2);
            assert_cpus_match_reference(
                "linear",
                r#"{"activation": "gelu"}"#,
                [("x", x), ("weight", weight), ("bias", bias)],
            );
        }
    }
}

#[test]
fn products_cross_chains_blocks_and_bands() {
    for [rows, depth, columns] in
        [[1, 4101, 272], [3, 515, 130], [14, 1027, 80], [53, 2051, 35], [1063, 9, 21]]
    {
        for dtype in FLOATS {
            let x = || random(dtype, &[rows, depth], 1);
            assert_cpus_match_reference(
                "linear",
                "{}",
                [("x", x()), ("weight", random(dtype, &[columns, depth], 2))],
            );
            assert_cpus_match_reference(
                "matmul",
                "{}",
                [("a", x()), ("b", random(dtype, &[depth, columns], 2))],
            );
        }
    }
}

#[test]
fn batches_of_tiny_products_end_at_any_lane() {
    let sizes = [[2, 2, 2], [3, 3, 1], [1, 64, 1], [5, 7, 6], [16, 16, 16], [16, 17, 16]];
    for ([rows, depth, columns], &dtype) in sizes.into_iter().zip(FLOATS.iter().cycle()) {
        for (of_a, of_b) in [([1, 15], [1, 15]), ([1, 531], [1, 531]), ([19, 1], [19, 3])] {
            let a = random(dtype, &[of_a[0], of_a[1], rows, depth], 1);
            let b = random(dtype, &[of_b[0], of_b[1], depth, columns], 2);
            assert_cpus_match_reference("matmul", "{}", [("a", a), ("b", b)]);
        }
    }
}

/// Whole numbers, which every type holds and sums exactly, and among which some tie.
fn small_numbers(dtype: DType, shape: &[usize], salt: u64) -> Array {
    array(dtype, shape, noise(salt).map(|value| (value * 6.0).round()))
}

#[test]
fn integers_meet_values_that_are_broadcast_along_short_and_long_rows() {
    for (dtype, width) in [(DType::I32, 255), (DType::I32, 257), (DType::I64, 2051)] {
        for (kind, of_b) in [("sub", [9, 1]), ("less", [9, 1]), ("mul", [1, 1])] {
            let a = small_numbers(dtype, &[9, width], 1);
            let b = small_numbers(dtype, &of_b, 2);
            let attrs = format!(r#"{{"kind": "{kind}"}}"#);
            assert_cpus_match_reference("binary", &attrs, [("a", a), ("b", b)]);
        }
    }
}

#[test]
fn short_lines_are_reduced_along_any_axis() {
    let shapes = [[1, 1031, 1], [1, 1031, 3], [3, 2, 517], [517, 3, 2], [2, 17, 32], [2, 17, 33]];
    for (shape, axis) in shapes.iter().flat_map(|shape| (0..3).map(move |axis| (shape, axis))) {
        for dtype in [DType::F32, DType::F16, DType::I32, DType::I64] {
            for kind in ["sum", "max", "min", "argmax"] {
                let attrs = format!(r#"{{"kind": "{kind}", "axis": {axis}}}"#);
                let x = small_numbers(dtype, shape, 1);
                assert_cpus_match_reference("reduce", &attrs, [("x", x)]);
            }
        }
    }
}

#[test]
fn short_slices_are_gathered_and_scattered_along_any_axis() {
    let shapes = [[1, 9, 1033], [1033, 4, 2], [3, 1033, 1], [2, 2, 4099]];
    for (shape, axis) in shapes.iter().flat_map(|shape| (0..3).map(move |axis| (shape, axis))) {
        // Every other slice, backwards.
        let places = (0..shape[axis]).rev().step_by(2);
        let mut listed = *shape;
        listed[axis] = places.len();
        let attrs = format!(r#"{{"axis": {axis}}}"#);
        for (dtype, index) in
            [(DType::F32, DType::I64), (DType::BF16, DType::I32), (DType::I64, DType::I32)]
        {
            let x = || small_numbers(dtype, shape, 1);
            let indices = || array(index, &[places.len()], places.clone().map(|at| at as f64));
            assert_cpus_match_reference("gather", &attrs, [("x", x()), ("indices", indices())]);
            let source = small_numbers(dtype, &listed, 2);
            assert_cpus_match_reference(
                "scatter",
                &attrs,
                [("destination", x()), ("indices", indices()), ("source", source)],
            );
        }
    }
}

#[test]
fn many_tiny_matrices_are_transposed() {
    for (cpu, dtype) in CPUS.iter().flat_map(|cpu| DType::ALL.iter().map(move |&it| (cpu, it))) {
        for [count, rows, columns] in [[1031, 2, 2], [517, 3, 5], [67, 8, 8], [1, 2, 4099]] {
            let x = small_numbers(dtype, &[count, rows, columns], 1);
            let values: Vec<f64> = x.values().collect();
            let turned = x.upload(cpu).unwrap().transpose(1, 2).unwrap();
            let got = Array::download(&cpu.contiguous(&turned).unwrap()).unwrap();
            let want = values.chunks(rows * columns).flat_map(|matrix| {
                (0..columns).flat_map(move |column| matrix[column..].iter().step_by(columns))
            });
            assert!(got.values().eq(want.copied()), "{count}×{rows}×{columns} of {dtype}");
        }
    }
}

#[test]
fn sines_cosines_and_logarithms_are_within_two_ulps_at_every_magnitude() {
    let every_magnitude = (0..f32::INFINITY.to_bits()).step_by(9973).map(f32::from_bits);
    // Here a result is nearly zero, and shows any error in reducing the angle.
    let quarter_turns =
        (1..1 << 24).step_by(257).map(|turns| (f64::from(turns) * FRAC_PI_2) as f32);
    let near_one = (0..2000).map(|step| f32::from_bits(1f32.to_bits() - 1000 + step));
    let magnitudes = every_magnitude.chain(quarter_turns).chain(near_one);
    let x: Vec<f32> = magnitudes.chain([f32::INFINITY, f32::NAN]).flat_map(|x| [x, -x]).collect();
    for cpu in CPUS.iter() {
        let tensor = cpu.tensor(&[x.len()], &x).unwrap();
        for (name, got, exact) in [
            ("sin", cpu.sin(&tensor), f64::sin as fn(f64) -> f64),
            ("cos", cpu.cos(&tensor), f64::cos),
            ("log", cpu.log(&tensor), f64::ln),
        ] {
            for (&x, got) in x.iter().zip(floats(&got.unwrap())) {
                let want = exact(x.into()) as f32;
                let is_close = got.to_bits().abs_diff(want.to_bits()) <= 2;
                assert!(is_close || (got.is_nan() && want.is_nan()), "{name} {x:e} gave {got:e}");
            }
        }
    }
}

#[test]
fn attention_crosses_bands_whose_first_queries_see_nothing() {
    for dtype in FLOATS {
        let [q, k, v] = [(800, 1), (270, 2), (270, 3)]
            .map(|(length, salt)| random(dtype, &[1, 1, length, 16], salt));
        assert_cpus_match_reference(
            "attention",
            r#"{"causal": "bottom_right"}"#,
            [("q", q), ("k", k), ("v", v)],
        );
    }
}

#[test]
fn rows_end_at_every_place_in_a_vector() {
    for (width, &dtype) in (2..=68).zip(FLOATS.iter().cycle()) {
        let x = random(dtype, &[3, width], 1);
        let gamma = random(dtype, &[width], 2);
        let heads = |length, salt| random(dtype, &[1, 1, length, width], salt);
        let [q, k, v] = [heads(70 - width, 1), heads(width, 2), heads(width, 3)];
        assert_cpus_match_reference("softmax", "{}", [("x", x.clone())]);
        assert_cpus_match_reference("rms_norm", r#"{"eps": 1e-5}"#, [("x", x), ("gamma", gamma)]);
        assert_cpus_match_reference("attention", "{}", [("q", q), ("k", k), ("v", v)]);
    }
}

#[test]
fn a_norm_too_large_for_the_cache_gives_what_its_rows_give_alone() {
    let cpu = cpu_with(CpuDriver::new().with_threads(1));
    let rows = 30_000;
    for (dtype, width) in [(DType::F32, 1024), (DType::F32, 1000), (DType::BF16, 1024)] {
        let x = cpu.uniform(&[rows, width], dtype, -1.0..1.0, Seed::new(1)).unwrap();
        let gamma = random_on(&cpu, dtype, &[width], 2);
        let norm = |x: &Tensor| cpu.layer_norm(x, &gamma, 1e-5).residual(x).run().unwrap();
        let whole = norm(&x);
        for start in [0, rows - 32] {
            let some_rows = |of: &Tensor| of.slice(0, start..start + 32).unwrap();
            assert_eq!(floats(&some_rows(&whole)), floats(&norm(&some_rows(&x))));
        }
    }
}

#[test]
#[ignore = "without valgrind it only repeats tests/equivalence.rs"]
fn every_operation_stays_within_its_operands() {
    for drivers in exact::each_cpu() {
        // The clauses' largest cases are too slow under valgrind.
        let kit = Kit::from_env().unwrap().without_clauses();
        let report = kit.check(&drivers, exact::NAME).unwrap();
        assert!(report.conforms() && report.routes.host == 0, "{report}");
    }
}
