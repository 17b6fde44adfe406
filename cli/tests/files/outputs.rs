//! Where outputs can go, and what an interruption leaves.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use super::Sandbox;

#[test]
fn an_output_with_nowhere_to_go_is_refused_before_the_work() {
    let sandbox = Sandbox::with(&[("gpt2", "g"), ("gpt2", "other")]);
    sandbox.assert_script("ln -s loop loop; ln -s absent/x dangling");
    // A trace would be written if any operation ran.
    for (command, cause) in [
        ("forward g --inputs in --out absent/x", "no folder"),
        ("forward g --inputs in --out dangling", "no folder"),
        ("forward g --inputs in --out other", "got a folder"),
        ("forward g --inputs in --out new/", "got a folder"),
        ("forward g --inputs in --out new/.", "got a folder"),
        ("forward g --inputs in --out loop", "loop of links"),
        ("export g --out other", "exists already"),
        ("export g --out in/x", "Not a directory"),
        ("compare g --inputs in --out other/config.json", "got a file"),
    ] {
        sandbox.assert_refused_early(&format!("{command} --trace trace.json"), &[cause]);
    }
    sandbox.assert_refused_early("check --out in", &["--out in", "got a file"]);
}

#[test]
fn a_pipe_or_a_descriptor_gets_the_bytes_that_a_file_would() {
    Sandbox::with(&[("gpt2", "g")]).assert_script(
        "forward() { $T forward g --inputs in --out $1; }
         forward file
         mkfifo pipe; cat pipe >got & forward pipe; wait; test -p pipe; cmp file got
         ln -s /proc/self/fd/1 stdout; forward stdout | cmp file
         echo earlier >log; forward stdout >>log; echo earlier | cat - file | cmp log",
    );
}

#[test]
fn an_export_fills_the_working_folder() {
    Sandbox::with(&[("gpt2", "g")]).assert_script(
        "mkdir out; cd out; $T export ../g --out .; touch stale; $T export ../g --out . --overwrite
         test ! -e stale; $T forward . --inputs ../in --out ../logits",
    );
}

#[test]
fn an_export_may_be_named_through_a_folder_that_it_removes() {
    let sandbox = Sandbox::with(&[("gpt2", "g"), ("qwen2", "old")]);
    sandbox.assert_script("mkdir old/logs");
    sandbox.assert_refused_early(
        "export g --out old --overwrite --trace old/logs/t",
        &["would be removed"],
    );
    sandbox.assert_script(
        "$T export g --out old/logs/.. --overwrite; test ! -e old/logs
         mkdir old/logs; (cd old/logs; $T export ../../g --out .. --overwrite)
         $T export g --out new; diff -r old new",
    );
}

#[test]
fn an_export_keeps_the_folder_of_a_trace_however_that_is_named() {
    let sandbox = Sandbox::with(&[("gpt2", "g"), ("qwen2", "old")]);
    sandbox.assert_script("mkdir old/logs; ln -s old/logs/t link");
    sandbox
        .assert_refused_early("export g --out old --overwrite --trace link", &["would be removed"]);

    let before = sandbox.contents();
    let bare_name = "cd old/logs; $T export ../../g --out .. --overwrite --trace t";
    assert_eq!(sandbox.shell(bare_name).output().unwrap().status.code(), Some(2));
    assert!(sandbox.contents() == before);
}

/// The export waits at a FIFO among the files that it copies, with its draft half written.
#[test]
fn a_signal_leaves_no_draft_and_keeps_the_old_contents() {
    let sandbox = Sandbox::with(&[("gpt2", "g"), ("qwen2", "old")]);
    sandbox.assert_script("mkfifo g/vocab.txt");
    let before = sandbox.contents();
    for out in ["old", "new/model"] {
        let script = format!("trap '' HUP; exec $T export g --out {out} --overwrite");
        let mut export = sandbox.shell(&script).spawn().unwrap();
        // Opening it without blocking fails until the export is reading it.
        let mut options = File::options();
        options.write(true).custom_flags(libc::O_NONBLOCK);
        let _waiting = loop {
            assert_eq!(export.try_wait().unwrap(), None);
            match options.open(sandbox.path("g/vocab.txt")) {
                Ok(fifo) => break fifo,
                Err(_) => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        // One that was ignored, as under nohup, stays ignored.
        sandbox.assert_script(&format!("kill -HUP {0}; kill -TERM {0}", export.id()));
        assert_eq!(export.wait().unwrap().signal(), Some(libc::SIGTERM));
        assert!(sandbox.contents() == before, "{out}");
    }
}

#[test]
fn a_folder_that_is_filled_during_an_export_is_kept() {
    let sandbox = Sandbox::with(&[("gpt2", "g")]);
    sandbox.assert_script(
        "mkfifo g/vocab.txt; mkdir out; $T export g --out out &
         echo mine >g/vocab.txt 3>out/notes; wait $! || test $? = 2",
    );
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 1);
}

#[test]
fn a_write_that_fails_keeps_the_old_file() {
    let sandbox = Sandbox::with(&[("gpt2", "g")]);
    fs::write(sandbox.path("out"), "old").unwrap();
    let before = sandbox.contents();
    let script = "trap '' XFSZ; ulimit -f 0; $T forward g --inputs in --out out";
    assert_eq!(sandbox.shell(script).output().unwrap().status.code(), Some(2));
    assert!(sandbox.contents() == before);
}
