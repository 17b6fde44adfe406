//! Runs the binary.

#![allow(dead_code, reason = "each test program uses only some of this")]

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// Variables that leave the Vulkan loader with no driver.
pub(crate) const NO_VULKAN: &str = "VK_DRIVER_FILES=/missing.json VK_ICD_FILENAMES=/missing.json";

pub(crate) struct Finished {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Finished {
    pub(crate) fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn column(&self, key: &str) -> Value {
        self.lines().iter().map(|line| line[key].clone()).collect()
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, words: &[&str]) {
        assert_eq!(self.status, 2, "{}", self.stderr);
        let says_all = words.iter().all(|word| self.stderr.contains(word));
        assert!(says_all && !self.stderr.contains("panicked"), "{words:?} in {}", self.stderr);
    }
}

pub(crate) fn tensorhal(folder: &Path, arguments: &str) -> Finished {
    // As in a shell, words like `NAME=value` before the command set variables.
    let mut words = arguments.split(' ').peekable();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorhal"));
    while let Some(setting) = words.next_if(|word| word.contains('=')) {
        command.envs(setting.split_once('='));
    }
    command.args(words).current_dir(folder).output().unwrap().into()
}

pub(crate) fn here(arguments: &str) -> Finished {
    tensorhal(Path::new("."), arguments)
}

pub(crate) fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/tests/fixtures")
}

pub(crate) fn in_fixtures(arguments: &str) -> Finished {
    tensorhal(&fixtures(), arguments)
}

/// Scripts read these keys, so a release may add one but never remove or rename one.
#[track_caller]
pub(crate) fn assert_keys(object: &Value, expected: &str) {
    let keys: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(keys.join(" "), expected);
    if let Some(routes) = object.get("routes") {
        assert_keys(routes, "native converted decomposed host");
    }
}
