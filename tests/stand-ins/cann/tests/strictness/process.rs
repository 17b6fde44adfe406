//! Starting this package's own programs.

use std::ffi::OsStr;
use std::process::Command;
use std::{env, thread};

/// Goes through Cargo's runner if one is set, as an emulated test cannot start its own kind.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let architecture = env::consts::ARCH.to_uppercase();
    let runner = env::var(format!("CARGO_TARGET_{architecture}_UNKNOWN_LINUX_GNU_RUNNER"));
    let runner = runner.unwrap_or_default();
    let mut words = runner.split_whitespace().map(OsStr::new).chain([program.as_ref()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// Runs the calling test again in a process that has `settings`, and panics unless it passes
/// there. Returns false in that process, where the test goes on to its checks.
pub(crate) fn passes_in_child(settings: &[(&str, &str)]) -> bool {
    const IS_CHILD: &str = "STRICTNESS_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        return false;
    }
    let child = command(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().expect("a test's thread bears its name")])
        .envs(settings.iter().copied())
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&child.stdout);
    assert!(report.contains("ok. 1 passed"), "with {settings:?}: {report}");
    true
}
