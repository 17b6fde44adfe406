//! `tensorhal check`, and devices named by `--plugin`.

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use support::{NO_VULKAN, assert_keys, here, tensorhal};

/// A folder with the C example built as `toy.so`, after replacing one piece of its kernels.
fn with_toy(old: &str, new: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let kernels = fs::read_to_string(root.join("examples/c-plugin/kernels.c")).unwrap();
    assert!(kernels.contains(old));
    fs::write(folder.path().join("kernels.c"), kernels.replacen(old, new, 1)).unwrap();
    let mut command = Command::new("cc");
    command.args(["-shared", "-fPIC", "-Ihal/include", "-Iexamples/c-plugin"]);
    command.arg("examples/c-plugin/device.c").arg(folder.path().join("kernels.c"));
    command.args(["-lm", "-o"]).arg(folder.path().join("toy.so"));
    assert!(command.current_dir(root).status().unwrap().success());
    folder
}

fn report_in(folder: &TempDir) -> Value {
    serde_json::from_slice(&fs::read(folder.path().join("report.json")).unwrap()).unwrap()
}

#[test]
fn a_plugin_joins_every_command_and_shows_its_routes() {
    let folder = with_toy("", "");
    let run =
        |arguments: &str| tensorhal(folder.path(), &format!("{arguments} --plugin toy.so --json"));
    assert_eq!(run("devices").lines().last().unwrap()["name"], "toy device in C");

    let mha = run("mha --embed-dim 32 --heads 2 --batch 2 --repeat 1 --device toy");
    assert_eq!((mha.status, mha.column("passed")), (0, json!([true, true, true, true])));
    assert_eq!(mha.stderr.matches("declined matmul").count(), 1, "{}", mha.stderr);

    let check = run("check --only binary,softmax --cases 8 --report report.json");
    let toy = check.lines().pop().unwrap();
    assert_eq!((check.status, &toy["device"], &toy["failed"]), (0, &json!("toy:0"), &json!(0)));
    for count in [
        &toy["passed"],
        &toy["routes"]["native"],
        &toy["routes"]["decomposed"],
        &toy["routes"]["host"],
    ] {
        assert!(count.as_u64().unwrap() > 0, "{toy}");
    }
    let report = report_in(&folder);
    let devices = report["devices"].as_array().unwrap();
    assert_eq!(devices.last().unwrap()["checks"][1]["check"], "softmax");
    assert!(devices.iter().all(|device| device["present"] == true || device["reason"].is_string()));
    assert!(!folder.path().join("tensorhal-failures").exists());

    assert_eq!(run("check --only matmul --device toy --deny-fallback").status, 1);
    run("check --only arange --report ./toy.so").assert_refused(&["toy.so", "an input"]);
}

#[test]
fn a_failure_is_saved_as_a_case_that_the_printed_command_replays() {
    let wrong = ("return a - b;", "return b - a;", "binary", "expected");
    let stray = (
        "walk(kernel, 0, start);",
        "walk(kernel, 0, start); output[-1] = 0;",
        "fill",
        "before the start",
    );
    for (old, new, check, cause) in [wrong, stray] {
        let folder = with_toy(old, new);
        let run =
            tensorhal(folder.path(), &format!("check --plugin toy.so --device toy --only {check}"));
        assert!(run.status == 1 && run.stdout.contains(cause), "{}", run.stdout);
        let command =
            run.stdout.lines().find_map(|line| line.trim().strip_prefix("tensorhal ")).unwrap();
        let replayed = tensorhal(folder.path(), command);
        assert!(replayed.status == 1 && replayed.stdout.contains(cause), "{}", replayed.stdout);
        assert_eq!(tensorhal(folder.path(), "run tensorhal-failures").status, 0);
    }
}

#[test]
fn the_lines_and_the_report_keep_their_keys() {
    const DEVICE: &str = "device present name seed passed unsupported failed routes failures";
    const CHECK: &str =
        "check passed unsupported failed routes assisted set_aside on_host without_kernels";
    let folder = with_toy("return a - b;", "return b - a;");
    let flags = "--plugin toy.so --only binary --cases 8 --seed 0 --json --report report.json";
    let run = tensorhal(folder.path(), &format!("check {flags}"));
    assert_eq!(run.status, 1, "{}", run.stderr);
    run.lines().iter().for_each(|line| assert_keys(line, DEVICE));
    let failure = &run.lines().pop().unwrap()["failures"][0];
    assert_keys(failure, "name reason case");
    assert_eq!(failure["case"], "tensorhal-failures/toy-0-binary-seed0.safetensors");

    let report = report_in(&folder);
    assert_keys(&report, "tensorhal devices");
    assert_eq!(report["tensorhal"], env!("CARGO_PKG_VERSION"));
    let devices = report["devices"].as_array().unwrap();
    assert_eq!(devices.last().unwrap()["failures"][0], *failure);
    for device in devices {
        if device["present"] == true {
            assert_keys(device, &format!("{DEVICE} checks kernels assisted credits"));
            assert_keys(&device["checks"][0], CHECK);
            assert_keys(&device["credits"][0], "operation function dtype kernel cases");
        } else {
            assert_keys(device, "device present reason");
        }
    }
}

#[test]
fn a_kernel_is_credited_if_it_was_right_even_beside_the_host() {
    let folder = with_toy("return a - b;", "return b - a;");
    let flags = "--plugin toy.so --device toy --cases 8 --report report.json";
    let run = tensorhal(folder.path(), &format!("check {flags} --only binary,linear"));
    let toy = &report_in(&folder)["devices"][0];
    let linear = &toy["checks"][1];
    let [passed, assisted] = ["passed", "assisted"].map(|key| linear[key].as_u64().unwrap());
    assert!(passed < assisted, "{linear}");
    assert!(linear["on_host"].as_array().unwrap().contains(&json!("matmul")), "{linear}");
    let right = run.stdout.lines().find(|line| line.starts_with("right in f32:")).unwrap();
    // The check of binary ends at `sub`, so `mul` has run only inside linear, beside the host.
    assert!(right.contains("binary.mul") && !right.contains("binary.sub"), "{right}");
}

#[test]
fn an_absent_device_is_reported_and_fails_only_if_required() {
    // Among the stand-ins, every device would otherwise be present.
    let run = |arguments: &str| here(&format!("{NO_VULKAN} {arguments}"));
    let mut absences = run("devices --json").lines();
    absences.retain(|line| line["present"] == false);
    assert!(!absences.is_empty());
    for absent in &absences {
        let name = absent["device"].as_str().unwrap();
        let reason = absent["reason"].as_str().unwrap();
        let excused = run("TENSORHAL_REQUIRE=cpu check --only arange");
        assert!(
            excused.status == 0 && excused.stdout.contains(&format!("{name} is absent: {reason}"))
        );
        for command in ["check", "mha"] {
            let required = run(&format!("TENSORHAL_REQUIRE=cpu,{name} {command}"));
            required.assert_refused(&["TENSORHAL_REQUIRE", name, reason]);
        }
    }
    here("TENSORHAL_REQUIRE=cdua check").assert_refused(&["cdua"]);
}

#[test]
fn a_required_device_fails_if_it_leaves_everything_to_the_host() {
    let folder = with_toy("", "");
    let check = |required: &str, only: &str| {
        let flags = format!("--plugin toy.so --device toy --cases 4 --only {only}");
        tensorhal(folder.path(), &format!("TENSORHAL_REQUIRE={required} check {flags}"))
    };
    for name in ["toy", "cpu,toy:0"] {
        let idle = check(name, "gather");
        assert!(idle.status == 1 && idle.stdout.contains("left every case"), "{}", idle.stdout);
    }
    assert_eq!(check("cpu", "gather").status, 0);
    assert_eq!(check("toy", "gather,binary").status, 0);
}

#[test]
fn bad_settings_are_refused_before_anything_runs() {
    here("check --plugin absent.so").assert_refused(&["plugin absent.so"]);
    here("check --only softmin").assert_refused(&["softmin", "softmax"]);
    here("check --cases 0").assert_refused(&["cases"]);
    here("TENSORHAL_SEED=x check").assert_refused(&["TENSORHAL_SEED"]);
    here("check --report no/such/report.json").assert_refused(&["--report", "no/such"]);
}
