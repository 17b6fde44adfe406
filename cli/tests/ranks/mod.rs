//! `--device A,B,…`: each command gives what it gives on one device, once.

#[cfg(target_os = "linux")]
mod processes;

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tensorhal_conformance::{Array, relative_error};
use tensorhal_models::{TensorFile, save_tensors};

use crate::support::{Finished, fixtures, in_fixtures};

const PROGRAM: &str = env!("CARGO_BIN_EXE_tensorhal");
const LINES: &str = "Hello\nWhat day was I born?\nAnd where?\n";
/// Each with the key of its JSON that ranks must not change.
const COMMANDS_THAT_READ_LINES: [(&str, &str); 3] = [
    ("generate chat --prompts - --batch 2 --max-tokens 5 --temperature 0.8", "tokens"),
    ("chat chat --adapter chat+lora --max-tokens 4", "tokens"),
    ("classify distilbert-tokens --texts -", "labels"),
];

/// Runs `command` among the fixtures, with [`LINES`] for its input.
fn run_with_lines(command: &mut Command) -> Finished {
    command.envs([("STAND_IN_CUDA_DEVICES", "2"), ("STAND_IN_CANN_DEVICES", "2")]);
    command.current_dir(fixtures()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    // A command that reads nothing may have ended already.
    _ = child.stdin.take().unwrap().write_all(LINES.as_bytes());
    child.wait_with_output().unwrap().into()
}

fn run_directly(arguments: &str) -> Finished {
    run_with_lines(Command::new(PROGRAM).args(arguments.split(' ')))
}

/// `run` runs a command line on some ranks.
fn assert_lines_are_answered_alike(run: impl Fn(&str) -> Finished) {
    for (arguments, key) in COMMANDS_THAT_READ_LINES {
        let arguments = format!("{arguments} --dtype f32 --json");
        let got = run(&arguments);
        let want = run_directly(&arguments);
        assert_eq!((got.status, want.lines().len()), (0, 3), "{arguments}: {}", got.stderr);
        assert_eq!(got.column(key), want.column(key), "{arguments}");
    }
}

/// Gives the line of JSON that `forward` printed.
fn assert_logits_are_expected(model: &str, run: impl Fn(&str) -> Finished) -> Value {
    let folder = TempDir::new().unwrap();
    let cpu = tensorhal::open("cpu").unwrap();
    let io = TensorFile::open(fixtures().join(model).join("io.safetensors")).unwrap();
    let [inputs, out] = ["inputs", "out"].map(|name| folder.path().join(name));
    let given = ["input_ids", "attention_mask"].map(|name| (name, io.load(&cpu, name).unwrap()));
    save_tensors(&inputs, given.iter().map(|(name, tensor)| (*name, tensor))).unwrap();
    let files = format!("--inputs {} --out {}", inputs.display(), out.display());
    let finished = run(&format!("forward {model} --dtype f32 --json {files}"));
    assert_eq!((finished.status, finished.lines().len()), (0, 1), "{}", finished.stderr);
    let [got, want] = [(&TensorFile::open(out).unwrap(), "logits"), (&io, "expected.logits")]
        .map(|(file, name)| Array::download(&file.load(&cpu, name).unwrap()).unwrap());
    assert!(relative_error(&got, &want) < 2e-4, "{model}");
    finished.lines().remove(0)
}

#[test]
fn threads_give_the_results_of_one_device() {
    let on_three =
        |arguments: &str| run_directly(&format!("{arguments} --device cpu,cpu,cpu --threads 7"));
    assert_lines_are_answered_alike(on_three);
    let line = assert_logits_are_expected("llama3", on_three);
    assert_eq!((&line["ranks"], &line["collectives"]), (&3.into(), &"host".into()));
    assert!(line["name"].as_str().unwrap().ends_with("3 threads"), "{line}");
}

/// The kinds of accelerator of which there are two, each with the engine of its collectives.
fn kinds_with_two_cards() -> Vec<(&'static str, &'static str)> {
    let devices = run_directly("devices --json").column("device");
    let has_two = |kind| devices.as_array().unwrap().contains(&format!("{kind}:1").into());
    let required = std::env::var("TENSORHAL_REQUIRE").unwrap_or_default();
    let kinds = [("cuda", "nccl"), ("npu", "hccl")].into_iter();
    let is_stand_in = run_directly("devices").stdout.contains("stand-in");
    kinds.filter(|&(kind, _)| has_two(kind) || (is_stand_in && required.contains(kind))).collect()
}

/// `run` runs a command line on two cards.
fn assert_cards_agree_with_the_cpu(engine: &str, run: impl Fn(&str) -> Finished) {
    assert_eq!(assert_logits_are_expected("llama3", &run)["collectives"], engine);
    let arguments =
        "generate chat --adapter chat+lora --prompts - --max-tokens 3 --dtype f32 --json";
    let got = run(arguments);
    assert_eq!((got.status, &*got.stderr), (0, ""));
    assert_eq!(got.column("tokens"), run_directly(arguments).column("tokens"));
}

#[test]
fn two_cards_use_their_vendors_collectives() {
    for (kind, engine) in kinds_with_two_cards() {
        assert_cards_agree_with_the_cpu(engine, |arguments| {
            run_directly(&format!("{arguments} --deny-fallback --device {kind}:0,{kind}:1"))
        });
    }
}

#[test]
fn only_the_first_rank_is_profiled_and_a_warning_comes_once() {
    let run = run_directly(
        "generate chat --prompt Hi --max-tokens 2 --quantize q4_k --profile --device cpu,cpu",
    );
    assert_eq!(
        (run.status, run.stderr.matches("not whole blocks").count()),
        (0, 1),
        "{}",
        run.stderr
    );
    assert!(run.stderr.contains("all_reduce") && run.stderr.contains("as one of 2 ranks (host)"));
}

#[test]
fn an_error_is_reported_once_for_all_ranks() {
    let folder = TempDir::new().unwrap();
    let out = folder.path().join("out").display().to_string();
    for (arguments, words) in [
        (format!("train chat --dataset conversations.jsonl --out {out}"), "training across ranks"),
        (format!("export chat --out {out}"), "exporting across ranks"),
        ("generate chat --prompts missing.txt".into(), "missing.txt"),
        ("generate chat --messages missing.json".into(), "missing.json"),
        ("eval chat --dataset /dev/null".into(), "--dataset is a pipe, but every rank"),
        ("generate bert --prompt Hi".into(), "bert"),
        ("generate chat --prompt Hi --threads 0".into(), "threads"),
    ] {
        let run = in_fixtures(&format!("{arguments} --device cpu,cpu"));
        run.assert_refused(&[words]);
        assert_eq!((run.stderr.lines().count(), run.stdout.len()), (1, 0), "{}", run.stderr);
        assert!(!run.stderr.contains("rank 1"), "{}", run.stderr);
    }
    in_fixtures("generate chat --prompt Hi --device cpu,").assert_refused(&["no such device"]);
    in_fixtures("generate chat --prompt Hi --mpi").assert_refused(&["--mpi", "mpirun"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
