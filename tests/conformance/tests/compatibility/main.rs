//! Case files written by past releases must still load, mean the same and pass.

use std::path::Path;

use serde_json::{Value, json};
use tensorhal::{Drivers, Fallback, Format};
use tensorhal_conformance::{Case, Guard, Outcome};

/// Loads a file, and checks its call and the name, type and shape of each tensor.
#[track_caller]
fn load(release: &str, op: &str, attrs: Value, tensors: &[&str]) -> Case {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility").join(release);
    let case = Case::load(folder.join(format!("{op}.safetensors"))).unwrap();
    assert_eq!((case.op(), serde_json::from_str::<Value>(case.attrs()).unwrap()), (op, attrs));
    let found =
        case.tensors().map(|(name, array)| format!("{name} {} {:?}", array.dtype(), array.shape()));
    assert_eq!(found.collect::<Vec<_>>(), tensors);
    case
}

fn values(case: &Case, name: &str) -> Vec<f64> {
    case.tensor(name).unwrap().values().collect()
}

/// The setup that was read, or null. It is private, so it is seen by saving the case again.
fn setup(case: &Case) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("case.safetensors");
    case.save(&path).unwrap();
    let (_, header) =
        safetensors::SafeTensors::read_metadata(&std::fs::read(path).unwrap()).unwrap();
    let text = header.metadata().as_ref().unwrap().get("tensorhal.setup");
    text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

/// Replays a case to a pass, as `tensorhal run` would.
#[track_caller]
fn pass(case: &Case) -> Outcome {
    let drivers = Drivers::new();
    let outcome = if case.wants_guard() {
        Guard::open(&drivers, "cpu", Fallback::Deny).unwrap().replay(case, Format::Nd, 0).unwrap()
    } else {
        case.replay(&drivers.open("cpu").unwrap(), Format::Nd, 0).unwrap()
    };
    assert!(outcome.verdict.as_ref().unwrap().passed(), "{outcome:?}");
    outcome
}

#[test]
fn a_tolerance_masks_and_dropout() {
    let attrs = json!({"causal": "bottom_right", "dropout": 0.25, "seed": 7, "offset": 3});
    let tensors = [
        "expected.y f32 [1, 2, 2, 2]",
        "k f32 [1, 1, 5, 4]",
        "keep bool [5]",
        "key_lengths i32 [1]",
        "q f32 [1, 2, 2, 4]",
        "v f32 [1, 1, 5, 2]",
    ];
    let case = load("0.1", "attention", attrs, &tensors);
    assert_eq!(values(&case, "keep"), [1.0, 0.0, 1.0, 1.0, 1.0]);
    assert_eq!(setup(&case), Value::Null);
    assert_eq!(pass(&case).verdict.unwrap().tolerance, 1e-5);
}

#[test]
fn an_expected_output_of_integers() {
    let tensors = ["expected.y i32 [2, 2]", "indices i64 [2]", "x i32 [2, 3]"];
    let case = load("0.1", "gather", json!({"axis": 1}), &tensors);
    assert_eq!(values(&case, "expected.y"), [30.0, 10.0, 60.0, 40.0]);
    assert_eq!(pass(&case).verdict.unwrap().tolerance, 0.0);
}

#[test]
fn an_expected_sum_a_view_an_alias_and_no_fusion() {
    let tensors = [
        "expected.sum f32 [2, 3]",
        "expected.y f32 [2, 3]",
        "gamma f16 [3]",
        "residual f16 [2, 3]",
        "x f16 [2, 3]",
    ];
    let case = load("0.1", "layer_norm", json!({"eps": 1e-5, "store_sum": true}), &tensors);
    assert_eq!(values(&case, "expected.sum"), [-2.5, 1.0, -1.0, 2.5, 0.5, -1.5]);
    let view = json!({"order": [1, 0], "steps": [2, 1], "margins": [0, 1]});
    let layouts = json!({"x": {"view": view}, "residual": {"same_as": "x"}});
    assert_eq!(setup(&case), json!({"layouts": layouts, "fusion": "none"}));
    let outcome = pass(&case);
    assert!(outcome.outputs.len() == 2 && outcome.routes.decomposed > 0, "{outcome:?}");
}

#[test]
fn each_format_and_a_list_of_fusions() {
    let tensors = ["bias bf16 [4]", "expected.y f32 [2, 4]", "weight bf16 [4, 3]", "x bf16 [2, 3]"];
    let case = load("0.1", "linear", json!({"activation": "gelu"}), &tensors);
    assert_eq!(values(&case, "x"), [-1.25, 0.5, -0.5, 1.25, 0.25, -0.75]);
    let layouts = json!({"x": "nz", "weight": "packed", "bias": "nd"});
    assert_eq!(setup(&case), json!({"layouts": layouts, "fusion": "linear_epilogue,norm"}));
    assert_eq!(pass(&case).routes.decomposed, 0);
}

#[test]
fn a_broadcast_in_place_under_a_guard() {
    let tensors = ["expected.y f32 [2, 3]", "hidden f32 [2, 3]", "residual f32 [2, 3]"];
    let case = load("0.1", "residual_add", json!({"mp_size": 2}), &tensors);
    assert_eq!(values(&case, "expected.y"), [2.0, 4.0, 6.0, 5.0, 7.0, 9.0]);
    let layouts =
        json!({"hidden": {"view": {"order": [0, 1], "steps": [0, 1], "margins": [0, 0]}}});
    let expected = json!({"layouts": layouts, "fusion": "all", "in_place": true, "guard": true});
    assert_eq!(setup(&case), expected);
    assert!(case.wants_guard());
    pass(&case);
}

fn load_from_0_2(name: &str) -> Case {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/0.2");
    Case::load(folder.join(format!("{name}.safetensors"))).unwrap()
}

#[test]
fn the_operations_and_options_of_0_2() {
    for (name, attrs) in [
        ("attention-soft-cap", json!({"soft_cap": 1.5})),
        ("attention-window-bottom_right", json!({"causal": "bottom_right", "window": 3})),
        ("convolution-2d", json!({"stride": [1, 2], "padding": [2, 1], "dilation": [3, 1]})),
        ("cross_entropy", json!({})),
        ("cumulative_sum", json!({"axis": 1})),
        ("gather_elements", json!({"axis": 1})),
        ("linear_cross_entropy", json!({"soft_cap": 3})),
        ("math-pow", json!({"kind": "pow"})),
        ("matmul-gradients", json!({"gradients": ["a", "b"]})),
        ("paged_attention-window", json!({"window": 2})),
        ("rope_and_cache", json!({})),
        ("scatter_add-elements", json!({"axis": 1})),
        ("sort-smallest", json!({"axis": 1, "k": 2})),
    ] {
        let case = load_from_0_2(name);
        assert_eq!(Some(case.op()), name.split('-').next());
        assert_eq!(serde_json::from_str::<Value>(case.attrs()).unwrap(), attrs);
        pass(&case);
    }
}

#[test]
fn the_setups_of_0_2() {
    let quantized = json!({
        "quantized": {"weight": {"scheme": "q4_0", "dtype": "f32"}},
        "precision": "reduced",
        "guard": true,
        "guard_scratch": true,
        "outputs": "strided",
    });
    for (name, expected) in
        [("linear-quantized", quantized), ("unary-signed-zeros", json!({"signed_zeros": true}))]
    {
        let case = load_from_0_2(name);
        assert_eq!(setup(&case), expected);
        pass(&case);
    }
}
