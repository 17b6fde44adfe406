//! Ties the reference to PyTorch and `gguf`, through the results that the scripts in `anchors`
//! saved.

use std::collections::BTreeSet;

use tensorhal::{DType, Quantization};
use tensorhal_conformance::{Array, Case, Kit, relative_error};

/// Both sides are `f64` results rounded to `f32`, so they differ by one rounding at most.
const TOLERANCE: f64 = 1.2e-7;

#[test]
fn the_reference_gives_what_pytorch_gives_for_every_operation_that_pytorch_has() {
    let mut anchored = BTreeSet::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/anchors/cases")).unwrap() {
        let path = entry.unwrap().path();
        let stored = Case::load(&path).unwrap();
        let tensors = stored.tensors().map(|(name, array)| (name, array.clone()));
        let (expected, inputs): (Vec<_>, Vec<_>) =
            tensors.partition(|(name, _)| name.starts_with("expected."));
        let ours =
            Case::new(stored.op(), stored.attrs(), inputs).unwrap().with_reference().unwrap();
        for (name, want) in expected {
            let error = relative_error(ours.tensor(name).unwrap(), &want);
            assert!(error <= TOLERANCE, "{name} of {path:?} is off by {error}");
            anchored.insert(stored.op().to_owned());
        }
    }
    // Random123's known answer anchors the first two instead, and the rest are not operations.
    let others: Vec<_> = Kit::check_names().filter(|name| !anchored.contains(*name)).collect();
    let not_operations =
        ["quantized", "gradients", "hard_cases", "claimed_fusions", "sequences", "replay"];
    assert_eq!(others, [&["uniform", "dropout"][..], &not_operations].concat());
}

#[test]
fn the_decoder_gives_exactly_what_the_gguf_package_gives_for_every_scheme() {
    for &scheme in Quantization::ALL {
        let path = format!("{}/anchors/blocks/{scheme}.safetensors", env!("CARGO_MANIFEST_DIR"));
        let case = Case::load(path).unwrap();
        let [blocks, want] = ["x", "expected.y"].map(|name| case.tensor(name).unwrap());
        assert_eq!((blocks.quantization(), blocks.shape()), (Some(scheme), want.shape()));
        assert_eq!(Vec::from_iter(blocks.values()), Vec::from_iter(want.values()), "{scheme}");
    }
}

#[test]
fn an_invalid_backward_case_is_refused_by_name() {
    let refusal = |attrs: &str, names: &[&str], values: [f64; 2]| {
        let array = Array::from_values(DType::F32, &[2], values).unwrap();
        let case = Case::new("unary", attrs, names.iter().map(|&name| (name, array.clone())));
        case.and_then(Case::with_reference).unwrap_err().to_string()
    };
    let both = ["x", "gradient.y"];
    let gradient_of_x = r#"{"kind": "abs", "gradients": ["x"]}"#;
    let refusals: [(&str, &[&str], &str); 7] = [
        (gradient_of_x, &["x"], r#"missing tensor: expected "gradient.y""#),
        (gradient_of_x, &["x", "gradient.y", "expected.y"], "unknown tensor"),
        (r#"{"kind": "abs"}"#, &both, "unknown tensor"),
        (r#"{"kind": "abs", "gradients": []}"#, &both, "a list of some of x, got []"),
        (r#"{"kind": "abs", "gradients": ["x", "z"]}"#, &both, "a list of some of x"),
        (r#"{"kind": "abs", "gradients": ["x"], "kind": "abs"}"#, &both, "duplicate option"),
        (gradient_of_x, &both, "x is at a kink"),
    ];
    for (attrs, names, cause) in refusals {
        let refusal = refusal(attrs, names, [1.0, 0.0]);
        assert!(refusal.contains(cause), "{attrs}: {refusal}");
    }
}

#[test]
fn a_wrong_output_fails_beside_one_whose_larger_error_is_allowed() {
    let count = 2048;
    let array = |dtype, values: Vec<f64>| Array::from_values(dtype, &[count], values).unwrap();
    let sorted = Vec::from_iter((0..count).map(|at| at as f64));
    let slightly_off = Vec::from_iter(sorted.iter().map(|value| value * 1.002));
    let verdict_with = |indices: Vec<f64>| {
        let tensors = [
            ("x", array(DType::F16, sorted.clone())),
            ("expected.y", array(DType::F32, slightly_off.clone())),
            ("expected.indices", array(DType::I64, indices)),
        ];
        let case = Case::new("sort", r#"{"axis": 0}"#, tensors).unwrap();
        let outcome = case.replay(&tensorhal::open("cpu").unwrap(), tensorhal::Format::Nd, 0);
        outcome.unwrap().verdict.unwrap()
    };
    let allowed = verdict_with(sorted.clone());
    let mut swapped = sorted.clone();
    swapped.swap(count - 2, count - 1);
    let wrong = verdict_with(swapped);
    assert!(allowed.passed() && !wrong.passed(), "{allowed:?}, {wrong:?}");
    assert!(wrong.error < allowed.error, "{allowed:?}, {wrong:?}");
}
