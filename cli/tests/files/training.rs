//! What `train` leaves in its folder, however it ends.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde_json::{Value, json};

use super::Sandbox;

const TRAIN: &str = "train g --dataset conversations --json";
/// These exercise shuffling, dropout and warm-up, whose state a resumed run must restore.
const OPTIONS: &str = "--rank 2 --targets q_proj,down_proj --dropout 0.2 --batch 2 --seed 5 \
                       --warmup 5 --learning-rate 0.01";

fn with_dataset() -> Sandbox {
    let sandbox = Sandbox::with(&[("chat", "g"), ("chat+lora", "a")]);
    let conversations =
        [("Hello", "Hi"), ("What day?", "January 1"), ("Who?", "I")].map(|(user, reply)| {
            let messages = [("user", user), ("assistant", reply)]
                .map(|(role, content)| json!({"role": role, "content": content}));
            json!({"messages": messages})
        });
    fs::write(sandbox.path("conversations"), json!(conversations).to_string()).unwrap();
    sandbox
}

fn weights(sandbox: &Sandbox, folder: &str) -> Vec<u8> {
    fs::read(sandbox.path(folder).join("adapter_model.safetensors")).unwrap()
}

/// Sends `signal` to an endless run after its fourth step, and gives the last step that it printed.
fn interrupt(sandbox: &Sandbox, signal: i32, flags: &str) -> usize {
    let script = format!("exec $T {TRAIN} {OPTIONS} --steps 1000000 --out cut {flags}");
    let mut train = sandbox.shell(&script);
    let mut train = train.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(train.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.by_ref().take(4).count(), 4);
    sandbox.assert_script(&format!("kill -{signal} {}", train.id()));
    let printed = 4 + lines.count();
    assert_eq!(train.wait().unwrap().signal(), Some(signal));
    printed
}

/// Gives the number of steps that had been saved.
fn assert_resumes_exactly(sandbox: &Sandbox, steps: usize) -> usize {
    let [whole, resumed] = [&format!("{OPTIONS} --out whole"), "--resume --out cut"].map(|flags| {
        let run = sandbox.run(&format!("{TRAIN} --steps {steps} {flags}"));
        assert_eq!(run.status, 0, "{}", run.stderr);
        let outcome = |line: &Value| json!([line["step"], line["loss"]]);
        run.lines().iter().map(outcome).collect::<Vec<_>>()
    });
    assert!(whole.ends_with(&resumed), "{resumed:?} for {whole:?}");
    assert!(weights(sandbox, "cut") == weights(sandbox, "whole"));
    steps - resumed.len()
}

#[test]
fn a_killed_run_resumes_bit_for_bit() {
    let sandbox = with_dataset();
    let printed = interrupt(&sandbox, libc::SIGKILL, "--save-every 1");
    assert!(assert_resumes_exactly(&sandbox, printed + 2) >= 3);

    let before = sandbox.contents();
    let finished = sandbox.run(&format!("{TRAIN} --out cut --resume"));
    assert!(finished.status == 0 && finished.stdout.is_empty() && sandbox.contents() == before);
    sandbox.assert_refused_early(&format!("{TRAIN} --out cut --resume --seed 6"), &["seed"]);
}

#[test]
fn a_signal_saves_the_step_that_is_under_way() {
    let sandbox = with_dataset();
    let printed = interrupt(&sandbox, libc::SIGTERM, "--save-every 100000");
    assert_eq!(assert_resumes_exactly(&sandbox, printed + 2), printed);
}

#[test]
fn a_loss_that_is_not_finite_leaves_the_last_good_adapter() {
    let sandbox = with_dataset();
    // The first step's rate is 0, and the second's ruins the weights.
    let train = format!("{TRAIN} --adapter a --warmup 1 --learning-rate 1e30");
    let run = sandbox.run(&format!("{train} --steps 9 --out out"));
    run.assert_refused(&["NaN at step 3", "after step 1"]);
    assert_eq!(run.column("step"), json!([1, 2]));
    let describe = |folder| sandbox.run(&format!("describe {folder} --json")).lines();
    assert!(describe("out") == describe("a") && !describe("a").is_empty());
}

#[test]
fn conflicting_or_invalid_options_are_refused() {
    let sandbox = with_dataset();
    for (flags, cause) in [
        ("--inputs in", "--inputs"),
        ("--adapter a --rank 4", "--rank"),
        ("--adapter a --dropout 0", "--dropout"),
        ("--resume --overwrite", "--overwrite"),
        ("--rank 0", "--rank"),
        ("--steps -1", "--steps"),
        ("--schedule step", "cosine"),
        ("--learning-rate -1e-3", "learning rate"),
        ("--clip nan", "NaN"),
        ("--steps 3 --warmup 4 --schedule cosine", "warm-up"),
        ("--dropout 1", "dropout"),
        ("--targets q_proj,c_attn", "c_attn"),
    ] {
        sandbox.assert_refused_early(&format!("{TRAIN} --out out {flags}"), &[cause]);
    }
    sandbox.assert_refused_early("train g --out out", &["--dataset"]);
    sandbox.assert_refused_early("train g --out out --inputs in", &["labels"]);
    sandbox.assert_refused_early(&format!("{TRAIN} --out a"), &["exists"]);
    for out in ["g", "a --adapter a"] {
        sandbox.assert_refused_early(&format!("{TRAIN} --overwrite --out {out}"), &["an input"]);
    }
}
