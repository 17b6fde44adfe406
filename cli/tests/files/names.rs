//! Text from files cannot drive a terminal or forge a line.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr;

use serde_json::{Value, json};
use tensorhal_models::save_tensors;

use super::Sandbox;

const HOSTILE: &str = "猫\x1b[2J\u{9b}\u{202e}\nforged";
const SHOWN: &str = r"猫\u001b[2J\u009b\u202e\nforged";

fn change_json(sandbox: &Sandbox, file: &str, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&fs::read(sandbox.path(file)).unwrap()).unwrap();
    change(&mut value);
    fs::write(sandbox.path(file), value.to_string()).unwrap();
}

#[test]
fn a_name_is_escaped_wherever_it_is_shown_and_is_exact_in_json() {
    let sandbox = Sandbox::with(&[("gpt2", "g"), ("bert-reranker", "r")]);
    let one = tensorhal::open("cpu").unwrap().tensor(&[1], &[1f32]).unwrap();
    save_tensors(sandbox.path("named"), [(HOSTILE, &one)]).unwrap();
    change_json(&sandbox, "r/config.json", |config| {
        config["id2label"]
            .as_object_mut()
            .unwrap()
            .values_mut()
            .for_each(|label| *label = json!(HOSTILE))
    });
    fs::create_dir(sandbox.path("cases")).unwrap();
    fs::write(sandbox.path(&format!("cases/{HOSTILE}.safetensors")), "").unwrap();
    for command in [
        "describe named",
        "forward g --inputs named --out out",
        "classify r Hello",
        "run cases",
        &format!("devices {HOSTILE}"),
    ] {
        let run = sandbox.run(command);
        let shown = run.stdout + &run.stderr;
        assert!(shown.contains(SHOWN) && !shown.contains(['\x1b', '\u{9b}']), "{command}: {shown}");
    }
    assert_eq!(sandbox.run("describe named --json").column("name"), json!([HOSTILE]));
}

/// The two ends of a new terminal: its screen, and what a program writes to.
fn open_terminal() -> (File, File) {
    let [mut screen, mut program] = [0; 2];
    // SAFETY: The name and the settings may be null, and the two new descriptors are ours.
    unsafe {
        let status =
            libc::openpty(&mut screen, &mut program, ptr::null_mut(), ptr::null(), ptr::null());
        assert_eq!(status, 0);
        (File::from_raw_fd(screen), File::from_raw_fd(program))
    }
}

#[test]
fn generated_text_is_exact_in_a_pipe_and_keeps_only_its_layout_on_a_terminal() {
    let sandbox = Sandbox::with(&[("chat", "g")]);
    change_json(&sandbox, "g/tokenizer.json", |tokenizer| {
        let add_controls =
            json!({"type": "Replace", "pattern": {"String": " "}, "content": "\x1b\t\n"});
        tokenizer["decoder"] =
            json!({"type": "Sequence", "decoders": [tokenizer["decoder"], add_controls]});
    });
    let command = "generate g --chat --prompt Hello --max-tokens 20";
    let piped = sandbox.run(command).stdout;
    assert!(piped.contains("\x1b\t\n"), "{piped}");

    let (mut screen, program) = open_terminal();
    assert!(
        sandbox.shell(&format!("$T {command}")).stdout(program).output().unwrap().status.success()
    );
    let expected = piped.replace('\x1b', r"\u001b").replace('\n', "\r\n");
    let mut shown = vec![0; expected.len()];
    screen.read_exact(&mut shown).unwrap();
    assert_eq!(shown, expected.as_bytes());
}
