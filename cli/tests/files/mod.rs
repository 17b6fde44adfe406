//! What commands do to the files around them, and what files' names do to a terminal.

mod inputs;
mod names;
mod outputs;
mod training;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tensorhal_models::save_tensors;
use walkdir::WalkDir;

use crate::support::{Finished, fixtures, tensorhal};

/// A folder with copies of fixtures, and token ids called `in`.
struct Sandbox(TempDir);

impl Sandbox {
    /// Each fixture comes with the name of its copy.
    fn with(copies: &[(&str, &str)]) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        for (fixture, name) in copies {
            let original = fixtures().join(fixture);
            for entry in WalkDir::new(&original).into_iter().map(Result::unwrap) {
                let copy = sandbox.path(name).join(entry.path().strip_prefix(&original).unwrap());
                if entry.path().is_dir() {
                    fs::create_dir_all(copy).unwrap();
                } else {
                    fs::copy(entry.path(), copy).unwrap();
                }
            }
        }
        let ids = tensorhal::open("cpu").unwrap().tensor(&[1, 3], &[3i64, 1, 4]).unwrap();
        save_tensors(sandbox.path("in"), [("input_ids", &ids)]).unwrap();
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, arguments: &str) -> Finished {
        tensorhal(self.0.path(), arguments)
    }

    /// Runs `script` under `sh -e`, with the path of the binary in `$T`.
    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("T", env!("CARGO_BIN_EXE_tensorhal")).current_dir(&self.0);
        shell
    }

    #[track_caller]
    fn assert_script(&self, script: &str) {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Every name in it, with a file's bytes.
    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let read = |path: &Path| path.is_file().then(|| fs::read(path).unwrap());
        let entries = WalkDir::new(self.0.path()).into_iter().map(Result::unwrap);
        entries.map(|entry| (entry.path().to_owned(), read(entry.path()))).collect()
    }

    /// The command must be refused, print no result and change nothing.
    #[track_caller]
    fn assert_refused_early(&self, arguments: &str, words: &[&str]) {
        let before = self.contents();
        let run = self.run(arguments);
        run.assert_refused(words);
        assert!(run.stdout.is_empty() && self.contents() == before, "{arguments}");
    }
}
