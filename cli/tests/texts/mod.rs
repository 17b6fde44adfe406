//! Texts from arguments, files and pipes.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::support::*;

/// Runs `command` with `--texts` and a file of `bytes`.
fn with_file(command: &str, bytes: impl AsRef<[u8]>) -> Finished {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    in_fixtures(&format!("{command} --texts {}", file.path().display()))
}

fn embed_from_pipe() -> Child {
    Command::new(env!("CARGO_BIN_EXE_tensorhal"))
        .args(["embed", "sentences", "--texts", "-"])
        .current_dir(fixtures())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn each_line_of_a_file_gets_what_it_would_as_an_argument() {
    // Two spaces make an empty argument.
    let of_arguments = in_fixtures("embed sentences --json cat  dog,ran");
    assert_eq!(of_arguments.lines().len(), 3);
    for file in ["cat\n\ndog,ran\n", "\u{feff}cat\r\n\r\ndog,ran"] {
        let run = with_file("embed sentences --json", file);
        assert_eq!((run.status, &run.stdout, &*run.stderr), (0, &of_arguments.stdout, ""));
    }
    let empty = with_file("embed sentences", "");
    assert!(empty.status == 0 && empty.stdout.is_empty() && empty.stderr.contains("no lines"));
}

#[test]
fn lines_keep_their_order_across_chunks_and_truncations_are_summarised() {
    let file: String = (0..1100).map(|line| "a ".repeat(14 + line % 3) + "\n").collect();
    let run = with_file("embed sentences --json", file);
    assert_eq!(run.column("tokens_cut"), json!((0..1100).map(|line| line % 3).collect::<Vec<_>>()));
    let warnings: Vec<_> = run.stderr.lines().collect();
    assert_eq!(warnings.len(), 11);
    assert!(warnings[1].contains("line 3 is too long") && warnings[10].contains("733 of 1100"));
}

#[test]
fn a_bad_line_is_named_after_those_before_it_are_answered() {
    // Without its post-processor, the tokenizer gives a blank line no tokens.
    let model = TempDir::new().unwrap();
    for file in ["config.json", "model.safetensors", "tokenizer.json"] {
        fs::copy(fixtures().join("chat").join(file), model.path().join(file)).unwrap();
    }
    let path = model.path().join("tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    tokenizer["post_processor"].take();
    fs::write(path, tokenizer.to_string()).unwrap();

    for (file, problem) in [
        (&b"cat\ndog\ncaf\xe9\ncat\n"[..], "line 3: it is not valid UTF-8"),
        (b"cat\ndog\n\ncat\n", "line 3: the text has no tokens"),
    ] {
        let run = with_file(&format!("embed {} --json", model.path().display()), file);
        run.assert_refused(&[problem]);
        assert_eq!(run.lines().len(), 2);
    }
}

#[test]
fn texts_come_from_either_arguments_or_a_file() {
    in_fixtures("embed sentences").assert_refused(&["<TEXT>"]);
    in_fixtures("embed sentences cat --texts -").assert_refused(&["cannot be used with"]);
    in_fixtures("embed sentences --texts absent.txt").assert_refused(&["absent.txt"]);
    in_fixtures("embed sentences --texts chat").assert_refused(&["got a folder"]);
}

#[test]
fn an_argument_that_names_a_file_is_embedded_with_a_hint() {
    let run = in_fixtures("embed sentences chat chat/config.json --json");
    assert_eq!((run.status, run.lines().len()), (0, 2));
    assert!(run.stderr.contains("use --texts chat/config.json"), "{}", run.stderr);
}

#[test]
fn a_line_in_a_pipe_is_answered_before_the_next_is_written() {
    let mut child = embed_from_pipe();
    let mut input = child.stdin.take().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    // The first is shorter than a byte-order mark, and the second write ends within a line.
    for (written, text) in [("a\n", "a"), ("cat\ndo", "cat"), ("g\n", "dog")] {
        input.write_all(written.as_bytes()).unwrap();
        let expected = in_fixtures(&format!("embed sentences {text}")).stdout;
        assert_eq!(output.next().unwrap().unwrap(), expected.trim_end());
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn endless_input_ends_when_the_reader_has_gone() {
    let mut child = embed_from_pipe();
    drop(child.stdout.take());
    let mut input = child.stdin.take().unwrap();
    let error = std::iter::repeat_with(|| input.write_all(b"cat\n")).find_map(Result::err);
    assert_eq!(error.unwrap().kind(), ErrorKind::BrokenPipe);
    assert!(child.wait().unwrap().success());
}
