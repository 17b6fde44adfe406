//! What `train` learns. `files/training.rs` has what it saves.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use tensorhal::Drivers;
use tensorhal_conformance::present_devices;
use tensorhal_models::TensorFile;

use crate::support::{assert_keys, fixtures, in_fixtures, tensorhal};

const WEIGHTS: &str = "adapter_model.safetensors";

/// The largest error in a tensor's change from `before`, as a share of the change that is wanted.
fn error_in_change([before, got, want]: [&Path; 3]) -> f32 {
    let cpu = tensorhal::open("cpu").unwrap();
    let files = [before, got, want].map(|path| TensorFile::open(path).unwrap());
    assert!(files[1].names().eq(files[2].names()));
    let distance =
        |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
    let errors = files[2].names().map(|name| {
        let [before, got, want] =
            files.each_ref().map(|file| file.load(&cpu, name).unwrap().to_f32_vec().unwrap());
        // `total_cmp` puts a NaN with its sign set below every number, which would hide it.
        assert!(got.len() == want.len() && got.iter().all(|value| value.is_finite()), "{name}");
        distance(&got, &want) / distance(&before, &want)
    });
    errors.max_by(f32::total_cmp).unwrap()
}

#[track_caller]
fn assert_matches_peft(case: &Value, flags: &str) {
    let [adapter, options] = ["adapter", "options"].map(|key| case[key].as_str().unwrap());
    let (base, _) = adapter.split_once('+').unwrap();
    let out = TempDir::new().unwrap();
    let run = in_fixtures(&format!(
        "train {base} --adapter {adapter} --inputs training/inputs.safetensors {options} {flags} \
         --dtype f32 --json --out {}",
        out.path().display()
    ));
    assert_eq!(run.status, 0, "{adapter} {flags}: {}", run.stderr);

    let lines = run.lines();
    let losses = case["losses"].as_array().unwrap();
    assert_eq!(lines.len(), losses.len());
    for ((line, want), step) in lines.iter().zip(losses).zip(1..) {
        assert_keys(line, "step loss ms gradient_norm learning_rate tokens");
        let error = (line["loss"].as_f64().unwrap() - want.as_f64().unwrap()).abs();
        assert!(line["step"] == step && error < 1e-4, "{adapter} {flags}: {line} for {want}");
    }
    let error = error_in_change([
        &fixtures().join(adapter).join(WEIGHTS),
        &out.path().join(WEIGHTS),
        &fixtures().join(format!("training/{adapter}.safetensors")),
    ]);
    assert!(error < 2e-3, "{adapter} {flags}: the change is off by {error}");
}

#[test]
fn ten_steps_give_the_losses_and_the_weights_of_peft() {
    let cases = fs::read_to_string(fixtures().join("training/cases.jsonl")).unwrap();
    let cases: Vec<Value> = cases.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [llama, gpt2, embedding, head] = &cases[..] else { panic!("expected four cases") };
    for context in present_devices(&Drivers::new()).unwrap() {
        for case in [llama, gpt2] {
            assert_matches_peft(case, &format!("--device {} --deny-fallback", context.device()));
        }
    }
    assert_matches_peft(embedding, "--recompute");
    assert_matches_peft(head, "--tokens-per-pass 10");
}

/// The arguments of each of the README's commands that names the example dataset.
fn commands_of_the_readme() -> [&'static str; 3] {
    let lines = include_str!("../../../README.md").lines();
    let commands = lines.filter(|line| line.contains("--dataset examples/birthday.jsonl"));
    let arguments = commands.filter_map(|line| line.strip_prefix("tensorhal ")?.split('#').next());
    arguments.map(str::trim_end).collect::<Vec<_>>().try_into().unwrap()
}

fn assert_learns_the_birthday(flags: &str, export_to: &str) {
    let folder = TempDir::new().unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let dataset = "birthday.jsonl";
    fs::create_dir(folder.path().join("examples")).unwrap();
    fs::copy(root.join("examples").join(dataset), folder.path().join("examples").join(dataset))
        .unwrap();
    let run = |arguments: &str, status: i32| {
        let run = tensorhal(folder.path(), arguments.trim_end());
        assert_eq!(run.status, status, "{arguments}: {}{}", run.stdout, run.stderr);
        run
    };

    let [before, train, after] = commands_of_the_readme();
    run(&format!("{before} {flags}"), 1);
    assert_eq!(run(&format!("{train} {flags}"), 0).stdout.lines().count(), 60);
    run(&format!("{after} {flags}"), 0);

    let merging = after.replace("eval", "export").replace("--dataset examples/birthday.jsonl ", "");
    run(&format!("{merging} --out {export_to} {flags}"), 0);
    let merged = run(&format!("eval {export_to} --dataset examples/{dataset} --json"), 0);
    assert_eq!(merged.lines()[0]["response"], "January 1, 2058");
}

#[test]
#[ignore = "downloads a model"]
fn the_commands_of_the_readme_teach_smollm2_a_birthday() {
    assert_learns_the_birthday("", "merged");
}

#[test]
#[ignore = "downloads a model"]
fn the_commands_of_the_readme_teach_a_q4_0_smollm2_a_birthday() {
    assert_learns_the_birthday("--quantize q4_0", "merged.gguf");
}
