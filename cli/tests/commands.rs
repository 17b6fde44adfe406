//! The binary as a script sees it: its JSON, its files and its exit status.

mod support;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tensorhal::DType;
use tensorhal_conformance::{Array, Case};

use support::{Finished, NO_VULKAN, assert_keys, here, tensorhal};

/// Saves the ReLU of `[[-1, 2]]`, expecting `want`.
fn save_case(folder: &TempDir, name: &str, want: Option<[f64; 2]>) {
    let x = ("x", Array::from_values(DType::F16, &[1, 2], [-1.0, 2.0]).unwrap());
    let expected =
        want.map(|want| ("expected.y", Array::from_values(DType::F32, &[1, 2], want).unwrap()));
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    Case::new("activation", r#"{"kind": "relu"}"#, expected.into_iter().chain([x]))
        .unwrap()
        .save(path)
        .unwrap();
}

/// A safetensors file with this header, followed by `data_bytes` zeros.
fn file_with(header: Value, data_bytes: usize) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; data_bytes]].concat()
}

#[test]
fn devices_lists_the_cpu_and_a_reason_for_each_absence() {
    let lines = here("devices --json").lines();
    assert_eq!((&lines[0]["device"], &lines[0]["present"]), (&json!("cpu"), &json!(true)));
    assert!(lines.len() >= 3);
    for line in &lines {
        let (keys, text) = if line["present"] == true {
            ("device present name software memory_bytes dtypes formats fusions", "name")
        } else {
            ("device present reason", "reason")
        };
        assert_keys(line, keys);
        assert!(line[text].is_string(), "{line}");
    }
}

#[test]
fn a_software_driver_is_tested_only_when_it_is_asked_for_or_required() {
    let devices = here("devices --json").lines();
    for software in devices.iter().filter(|line| line["software"] == true) {
        let device = software["device"].as_str().unwrap();
        assert!(software["name"].as_str().unwrap().contains("software"), "{software}");
        let mha = |required: &str, flags: &str| {
            let sizes = "--embed-dim 4 --heads 1 --batch 1 --format nd --fusion all --repeat 1";
            here(&format!("TENSORHAL_REQUIRE={required} mha {sizes} {flags}--json"))
        };
        let has_run = |run: Finished| run.lines().iter().any(|line| line["device"] == device);
        let unasked = mha("", "");
        assert!(unasked.stderr.contains("only if it is asked for"), "{}", unasked.stderr);
        assert!(!has_run(unasked));
        assert!(has_run(mha(device, "")));
        assert!(has_run(mha("", &format!("--device {device} "))));
    }
}

#[test]
fn without_a_vulkan_driver_the_device_is_absent_with_the_reason() {
    let run = here(&format!("{NO_VULKAN} devices --json"));
    let lines = run.lines();
    let vulkan = lines.iter().find(|line| line["device"] == "vulkan").unwrap();
    assert!(vulkan["reason"].as_str().unwrap().contains("driver"), "{vulkan}");
}

#[test]
fn mha_reports_each_format_fused_and_unfused() {
    for dtype in ["f32", "f16", "bf16"] {
        let sizes = "--embed-dim 48 --heads 3 --batch 2 --query-length 5 --key-length 19";
        let run = here(&format!("mha --device cpu {sizes} --dtype {dtype} --json"));
        assert_eq!(run.status, 0, "{}", run.stderr);
        assert_eq!(run.column("format"), json!(["nd", "nd", "nz", "nz"]));
        assert_eq!(run.column("fusion"), json!(["all", "none", "all", "none"]));
        assert_eq!(run.column("passed"), json!([true, true, true, true]));
        let fused = &run.lines()[0];
        let errors = "error huge_mask_error small_mask_error";
        assert_keys(
            fused,
            &format!(
                "device name format fusion passed {errors} median_ms gflops replayed_ms routes"
            ),
        );
        assert!(fused["replayed_ms"].as_f64().unwrap() > 0.0);
        assert_eq!(
            fused["routes"],
            json!({"native": 5, "converted": 0, "decomposed": 0, "host": 0})
        );
        assert!(
            fused["error"].as_f64().unwrap() > 0.0 && fused["median_ms"].as_f64().unwrap() > 0.0
        );
    }
}

#[test]
fn mha_backward_checks_the_gradient_of_every_input_and_parameter() {
    let command = "mha --backward --device cpu --embed-dim 48 --heads 3 --batch 2 --repeat 1 \
        --query-length 5 --key-length 19";
    let run = here(&format!("{command} --json"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    assert_eq!(run.column("backward_passed"), json!([true, true, true, true]));
    let fused = &run.lines()[0];
    let parameters = "q_weight k_weight v_weight out_weight q_bias k_bias v_bias out_bias";
    assert_keys(&fused["gradient_errors"], &format!("query key value {parameters}"));
    for figure in ["backward_error", "backward_ms", "backward_gflops", "median_ms"] {
        assert!(fused[figure].as_f64().unwrap() > 0.0, "{fused}");
    }
    let text = here(&format!("{command} --dtype f32 --format nz --fusion all")).stdout;
    assert!(text.contains("  backward              pass") && text.contains("out_weight"), "{text}");
}

#[test]
fn a_bad_flag_is_named() {
    here("mha --embed-dim 10 --heads 3").assert_refused(&["multi_head_attention", "3 heads", "10"]);
    here("mha --dropout 1.5").assert_refused(&["dropout", "1.5"]);
    here("mha --dtype i32").assert_refused(&["dtype", "i32"]);
    here("mha --embed-dim 16 --batch 99999999999").assert_refused(&["memory"]);
    here("mha --fusion flash").assert_refused(&["flash", "attention"]);
    here("mha --threads 0").assert_refused(&["threads", "1 to 1024"]);
    here("run x --repeat 0").assert_refused(&["--repeat"]);
    here("run x --format packed").assert_refused(&["nd or nz"]);
}

#[test]
fn the_device_is_opened_before_any_file_is_read() {
    let run = here("run missing.safetensors --device tpu:0");
    run.assert_refused(&["tpu:0"]);
    assert!(!run.stderr.contains("missing"));
}

#[test]
fn run_tells_a_pass_from_a_failure_from_an_unchecked_case() {
    let folder = TempDir::new().unwrap();
    save_case(&folder, "a.safetensors", Some([0.0, 2.0]));
    save_case(&folder, "deeper/b.safetensors", None);
    assert_eq!(tensorhal(folder.path(), "run .").status, 0);
    save_case(&folder, "wrong.safetensors", Some([0.0, 2.1]));
    let run = tensorhal(folder.path(), "run . --json --format nz --fusion none");
    assert_eq!((run.status, run.column("passed")), (1, json!([true, null, false])));
    assert_eq!(run.column("reason"), json!([null, null, "y: element 1: expected 2.1, got 2.0"]));
    for line in run.lines() {
        assert_keys(&line, "case device name passed error tolerance reason median_ms routes");
    }
}

#[test]
fn a_bad_file_is_named_and_does_not_stop_the_others() {
    let folder = TempDir::new().unwrap();
    save_case(&folder, "good.safetensors", Some([0.0, 2.0]));
    let good = fs::read(folder.path().join("good.safetensors")).unwrap();
    let tensor = |dtype, size| json!({"dtype": dtype, "shape": [size], "data_offsets": [0, 8]});
    let holding = |metadata, name: &str, tensor| {
        file_with(json!({"__metadata__": metadata, name: tensor}), 8)
    };
    let with = |metadata| holding(metadata, "x", tensor("F32", 2));
    let case = |op, attrs| with(json!({"op": op, "attrs": attrs}));
    let with_setup =
        |setup: Value| with(json!({"op": "softmax", "tensorhal.setup": setup.to_string()}));
    let with_layout = |layout: Value| with_setup(json!({"layouts": {"x": layout}}));
    let with_view = |order, step: u64| {
        with_layout(json!({"view": {"order": [order], "steps": [step], "margins": [9]}}))
    };
    let huge = json!({"dtype": "F32", "shape": [1u64 << 24, 0], "data_offsets": [0, 0]});
    let huge_product = json!({"__metadata__": {"op": "linear"}, "x": huge, "weight": huge});
    let bad_files = [
        (vec![], "an empty file"),
        (good[..5].to_vec(), "only 5 bytes"),
        (good[..20].to_vec(), "cut"),
        (good[..good.len() - 1].to_vec(), "cut"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "Git LFS"),
        (b"{\"op\": \"softmax\"}".to_vec(), "another kind of file"),
        (file_with(json!({"x": tensor("F32", 2)}), 8), "\"op\""),
        (holding(json!({"op": "softmax"}), "x", tensor("F64", 1)), "F64"),
        (holding(json!({"op": "softmax"}), "z", tensor("F32", 2)), "unknown tensor"),
        (with(json!({"op": "softmax", "tolerance": "NaN"})), "tolerance"),
        (file_with(huge_product, 0), "out of memory"),
        (with_setup(json!({"layouts": {"z": "nz"}})), "is not an input"),
        (with_setup(json!({"fusion": "fast"})), "fast"),
        (with_setup(json!({"rounding": "tf32"})), "`rounding`"),
        (with_layout(json!("blocked")), "`blocked`"),
        (with_layout(json!({"same_as": "x"})), "another alias"),
        (with_view(1, 1), "each axis once"),
        (with_view(0, u64::MAX), "1 GiB"),
        (case("conv", "{}"), "unknown operation `conv`"),
        (case("linear", "{}"), "missing tensor"),
        (case("softmax", "[1]"), "JSON object"),
        (case("softmax", r#"{"dim": 0}"#), "unknown option `dim`"),
        (case("softmax", r#"{"axis": 0, "axis": -1}"#), "duplicate option `axis`"),
        (case("softmax", r#"{"axis": "last"}"#), "softmax.axis"),
        (case("softmax", r#"{"axis": 1}"#), "softmax on cpu: axis: expected -1 to 0, got 1"),
        (case("layer_norm", "{}"), "missing option `eps`"),
        (case("attention", r#"{"heads": 2}"#), "unknown option `heads`"),
        (case("activation", r#"{"kind": "swish"}"#), "swish"),
    ];
    for (bytes, cause) in bad_files {
        fs::write(folder.path().join("bad.safetensors"), bytes).unwrap();
        let run = tensorhal(folder.path(), "run . --json");
        run.assert_refused(&["bad.safetensors", cause]);
        assert_eq!(run.column("passed"), json!([true]));
    }
}

#[test]
fn a_missing_path_or_an_empty_folder_is_an_error() {
    let folder = TempDir::new().unwrap();
    tensorhal(folder.path(), "run absent").assert_refused(&["absent"]);
    tensorhal(folder.path(), "run .").assert_refused(&[".safetensors files"]);
}

#[test]
fn out_writes_results_in_their_own_dtype() {
    let folder = TempDir::new().unwrap();
    save_case(&folder, "cases/a.safetensors", None);
    assert_eq!(tensorhal(folder.path(), "run cases --out new/results").status, 0);
    let written = fs::read(folder.path().join("new/results/a.safetensors")).unwrap();
    let (header, data) = written[8..].split_at(written.len() - 12);
    assert_eq!(
        serde_json::from_slice::<Value>(header).unwrap(),
        json!({"y": {"dtype": "F16", "shape": [1, 2], "data_offsets": [0, 4]}})
    );
    assert_eq!(data, [0, 0, 0, 0x40]);
    assert_eq!(fs::read_dir(folder.path().join("new/results")).unwrap().count(), 1);
}

#[test]
fn out_never_replaces_a_case_or_another_result() {
    let folder = TempDir::new().unwrap();
    save_case(&folder, "one/a.safetensors", None);
    save_case(&folder, "two/a.safetensors", None);
    let clash = tensorhal(folder.path(), "run one two --out results");
    clash.assert_refused(&["one", "two", "a.safetensors"]);
    assert!(!folder.path().join("results").exists());
    tensorhal(folder.path(), "run one --out two/../one").assert_refused(&["overwrite"]);
    assert!(Case::load(folder.path().join("one/a.safetensors")).is_ok());
}
