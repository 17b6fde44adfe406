//! Work on either side of every size at which the CPU changes its vectors, tiles or blocks. Sizes
//! this large would be slow on a stand-in, and mean nothing to it.
//!
//! They run in exact memory, so that `scripts/test-under-valgrind` sees any access beyond an operand.

use std::sync::LazyLock;

use tensorhal::{Context, Format};
use tensorhal_conformance::{Array, Case, Kit};

use crate::support::*;

static CPUS: LazyLock<Vec<Context>> =
    LazyLock::new(|| exact::each_cpu().map(|drivers| drivers.open(exact::NAME).unwrap()).collect());

#[track_caller]
fn assert_cpus_match_reference<const N: usize>(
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
            let (x, bias) = (random(dtype, &[rows, 23], 1), random(dtype, &[columns], 3));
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
        let (x, gamma) = (random(dtype, &[3, width], 1), random(dtype, &[width], 2));
        let heads = |length, salt| random(dtype, &[1, 1, length, width], salt);
        let [q, k, v] = [heads(70 - width, 1), heads(width, 2), heads(width, 3)];
        assert_cpus_match_reference("softmax", "{}", [("x", x.clone())]);
        assert_cpus_match_reference("rms_norm", r#"{"eps": 1e-5}"#, [("x", x), ("gamma", gamma)]);
        assert_cpus_match_reference("attention", "{}", [("q", q), ("k", k), ("v", v)]);
    }
}

#[test]
#[ignore = "without valgrind it only repeats tests/equivalence.rs"]
fn every_operation_stays_within_its_operands() {
    for drivers in exact::each_cpu() {
        let report = Kit::from_env().unwrap().check(&drivers, exact::NAME).unwrap();
        assert!(report.conforms() && report.routes.host == 0, "{report}");
    }
}
