//! `tensorhal compare`, and `--profile`, `--trace` and `--check-finite`.

mod support;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tensorhal_models::{TensorFile, save_tensors};

use support::{assert_keys, fixtures, tensorhal};

/// A folder with a Llama as `model` and its input as `in`. The weight called `scaled`, if there is
/// one, is 50,000 times too large, though still within `f16`.
fn with_llama(scaled: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let cpu = tensorhal::open("cpu").unwrap();
    let export = format!("export {} --dtype f32 --out model", fixtures().join("llama3").display());
    assert_eq!(tensorhal(folder.path(), &export).status, 0);
    let path = folder.path().join("model/model.safetensors");
    let file = TensorFile::open(&path).unwrap();
    let weights = file.names().map(|name| {
        let factor = if name == scaled { 5e4 } else { 1.0 };
        (name, cpu.mul_scalar(&file.load(&cpu, name).unwrap(), factor).unwrap())
    });
    let weights: Vec<_> = weights.collect();
    save_tensors(&path, weights.iter().map(|(name, tensor)| (*name, tensor))).unwrap();
    let ids = cpu.tensor(&[1, 5], &[3i64, 1, 4, 1, 5]).unwrap();
    save_tensors(folder.path().join("in"), [("input_ids", &ids)]).unwrap();
    folder
}

#[test]
#[cfg(target_os = "linux")]
fn compare_names_a_fault_planted_in_the_cann_stand_in_and_saves_a_case_that_shows_it() {
    use stand_in_cann::{Arrangement, Installer};

    let folder = with_llama("");
    Installer::new(Arrangement::Split).install(folder.path().join("cann")).unwrap();
    let run = |variables: &str, command: &str| {
        let home = format!("ASCEND_HOME_PATH={}/cann", folder.path().display());
        tensorhal(folder.path(), &format!("{home} {variables}{command} --device npu --json"))
    };
    let compare = "compare model --inputs in --against cpu";
    let sound = run("", compare);
    assert_eq!((sound.status, sound.column("operation")), (0, json!([null])), "{}", sound.stderr);

    let faulty = run("STAND_IN_CANN_SABOTAGE=Silu=2 ", compare);
    let found = &faulty.lines()[0];
    assert_keys(found, "device against agreed operation scope error reason case");
    assert_eq!((faulty.status, &found["operation"]), (1, &json!("gated_activation")));
    assert_eq!(found["scope"], "layers.1/fc1");
    assert!(found["error"].as_f64().unwrap() > 0.1);
    assert!(found["agreed"].as_u64().unwrap() < sound.lines()[0]["agreed"].as_u64().unwrap());

    let replay = format!("run {}", found["case"].as_str().unwrap());
    assert_eq!(
        [run("STAND_IN_CANN_SABOTAGE=Silu=1 ", &replay).status, run("", &replay).status],
        [1, 0]
    );
}

#[test]
fn an_f16_overflow_is_named_by_check_finite_and_by_compare() {
    let folder = with_llama("model.layers.1.mlp.up_proj.weight");
    let forward = "forward model --inputs in --out out --check-finite";
    let overflowed = tensorhal(folder.path(), &format!("{forward} --dtype f16"));
    assert_eq!(overflowed.status, 1, "{}", overflowed.stderr);
    assert!(overflowed.stderr.contains("linear in layers.1/fc1 gave"), "{}", overflowed.stderr);
    assert!(!folder.path().join("out").exists());
    assert_eq!(tensorhal(folder.path(), forward).status, 0);

    let compared = tensorhal(folder.path(), "compare model --inputs in --dtype f16 --json");
    let found = &compared.lines()[0];
    assert_eq!(
        (compared.status, &found["scope"], &found["error"]),
        (1, &json!("layers.1/fc1"), &Value::Null)
    );
    assert!(folder.path().join(found["case"].as_str().unwrap()).is_file());
}

#[test]
fn a_profile_and_a_trace_leave_standard_output_to_the_results() {
    let folder = with_llama("");
    let forward = "forward model --inputs in --out out --json --profile --trace trace.json";
    let run = tensorhal(folder.path(), forward);
    assert_keys(&run.lines()[0], "device name median_ms routes");
    // Two layers, and a warm pass after the first.
    let row =
        |name| run.stderr.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim_start();
    assert!(
        row("attention ").starts_with("4 ") && row("layers.1 ").ends_with(" native"),
        "{}",
        run.stderr
    );

    assert!(!run.stderr.contains("loading"));

    let written = fs::read(folder.path().join("trace.json")).unwrap();
    let trace: Value = serde_json::from_slice(&written).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(events.iter().filter(|event| event["name"] == "layers.1").count(), 2);
    let rope = events.iter().find(|event| event["name"] == "rope").unwrap();
    assert!(rope["args"]["kernel"].as_str().unwrap().ends_with(".f32.rope"));

    // A command that fails before any operation leaves the earlier trace.
    tensorhal(folder.path(), &forward.replace("model", "./absent")).assert_refused(&["absent"]);
    assert_eq!(fs::read(folder.path().join("trace.json")).unwrap(), written);
    tensorhal(folder.path(), "mha --trace absent/trace.json")
        .assert_refused(&["--trace", "folder"]);
    tensorhal(folder.path(), "check --profile").assert_refused(&["takes no --profile"]);
    tensorhal(folder.path(), "compare model --inputs in --against gpu").assert_refused(&["gpu"]);
}
