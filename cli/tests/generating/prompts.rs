//! `generate --prompts`

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::*;

#[test]
fn each_line_gets_what_it_gets_alone_in_the_files_order() {
    let prompts = ["Count:", "Hello", "\"猫\""];
    let flags = "--json --chat --temperature 1.5 --top-p 0.9 --seed 7 --max-tokens 20 --stop e";
    let alone =
        prompts.map(|prompt| in_fixtures(&format!("generate chat --prompt {prompt} {flags}")));
    let file = format!("\u{feff}{}", prompts.join("\r\n"));
    for batching in ["--batch 16", "--batch 2 --no-replay --cache-tokens 1"] {
        let together = with_input(&format!("generate chat --prompts - {flags} {batching}"), &file);
        for key in ["text", "tokens", "stop"] {
            let want = alone.iter().map(|alone| alone.lines()[0][key].clone());
            assert_eq!(together.column(key), Value::from_iter(want));
        }
        assert_keys(
            &together.lines()[2],
            "text tokens decode_tokens_per_s stop prefill_tokens_per_s total_decode_tokens_per_s",
        );
    }
}

#[test]
fn a_bad_prompt_keeps_its_line_and_loses_no_other() {
    let file = format!("Count:\n{}\nThe cat\n\0\nHello\n", "word ".repeat(200));
    let finished = with_input("generate chat --prompts - --stop two", &file);
    finished.assert_refused(&[
        "input: line 2: ",
        "context of 128",
        "input: line 4: it holds a NUL",
    ]);
    assert_eq!(finished.stdout, " one two\n\n sat on the mat.\n");
    let lines = with_input("generate chat --prompts - --json", &file).lines();
    assert!(lines.len() == 3 && lines[1]["error"].as_str().unwrap().contains("context of 128"));
}

#[test]
fn a_fault_of_the_command_is_reported_once() {
    for (arguments, word) in [
        ("chat --prompts absent", "absent"),
        ("chat --prompts - --temperature -1", "temperature"),
        ("chat --prompts - --batch 0", "--batch"),
        ("chat --prompt Hello --batch 2", "--batch"),
    ] {
        let finished = with_input(&format!("generate {arguments}"), "a\nb\n");
        finished.assert_refused(&[word]);
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn a_pipe_is_answered_before_it_ends() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorhal"));
    command.args(["generate", "chat", "--prompts", "-"]).current_dir(fixtures());
    let pipes = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = pipes.spawn().unwrap();
    let mut replies = BufReader::new(child.stdout.take().unwrap()).lines();
    for _ in 0..2 {
        writeln!(child.stdin.as_mut().unwrap(), "The cat").unwrap();
        assert_eq!(replies.next().unwrap().unwrap(), " sat on the mat.");
    }
    assert!(child.wait().unwrap().success());
}
