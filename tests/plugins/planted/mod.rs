//! Measures the conformance kit by planting faults in C plugins, one at a time.
//!
//! A file in `faults` has a paragraph for each: the check that must catch it and what the fault is,
//! then `- ` and a piece of the source, then `+ ` and what takes its place.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tensorhal::Drivers;
use tensorhal_conformance::Kit;

use crate::load;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A correct plugin, as sources and as the objects that a fault leaves alone.
struct Plugin {
    folder: TempDir,
    sources: Vec<String>,
}

impl Plugin {
    fn example() -> Self {
        Self::new(
            ["device", "kernels"].map(|name| read(&format!("examples/c-plugin/{name}.c"))).into(),
        )
    }

    /// The example's device with a kernel for each operation of a forward pass, in place of its own four.
    fn complete() -> Self {
        let device = read("examples/c-plugin/device.c")
            .replace("TH_REVISION_FIRST", "TH_REVISION_CONVOLUTION_AND_SORT");
        let names = ["offers", "operands", "primitives", "fused", "attention", "general"];
        let kernels = names.map(|name| read(&format!("tests/plugins/planted/{name}.c")));
        Self::new([device].into_iter().chain(kernels).collect())
    }

    fn new(sources: Vec<String>) -> Self {
        let plugin = Self { folder: TempDir::new().unwrap(), sources };
        for (number, source) in plugin.sources.iter().enumerate() {
            let mut compile = plugin.compiler(&format!("{number}"), source);
            run(compile.args(["-c", "-O1", "-Wall", "-Werror", "-o"]).arg(plugin.object(number)));
        }
        plugin
    }

    fn object(&self, number: usize) -> PathBuf {
        self.folder.path().join(format!("{number}.o"))
    }

    fn compiler(&self, name: &str, source: &str) -> Command {
        let file = self.folder.path().join(format!("{name}.c"));
        fs::write(&file, source).unwrap();
        let mut command = Command::new("cc");
        command.args(["-std=c11", "-fPIC", "-Ihal/include", "-Iexamples/c-plugin"]);
        command.arg("-Itests/plugins/planted").arg(file).current_dir(ROOT);
        command
    }

    /// Loads it with one source replaced. A library is never unloaded, so each needs its own
    /// `name`.
    fn load_with(&self, name: &str, replaced: usize, source: &str) -> Drivers {
        let library = self.folder.path().join(format!("{name}.so"));
        let others = (0..self.sources.len()).filter(|&number| number != replaced);
        let mut link = self.compiler(name, source);
        link.args(others.map(|number| self.object(number)));
        run(link.args(["-shared", "-lm", "-o"]).arg(&library));
        load(&library).unwrap()
    }

    fn load_with_fault(&self, name: &str, old: &str, new: &str) -> Drivers {
        let counts: Vec<_> = self.sources.iter().map(|it| it.matches(old).count()).collect();
        assert_eq!(counts.iter().sum::<usize>(), 1, "places that have {old:?}");
        let replaced = counts.iter().position(|&count| count == 1).unwrap();
        self.load_with(name, replaced, &self.sources[replaced].replace(old, new))
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// With one random case for each variant, little is left to luck. The default tries that case too.
fn kit() -> Kit {
    Kit::default().with_cases(1)
}

#[track_caller]
fn assert_each_is_caught(plugin: &Plugin, faults: &str) {
    let faults = read(&format!("tests/plugins/planted/faults/{faults}.txt"));
    let mut missed = Vec::new();
    for (number, paragraph) in faults.split("\n\n").enumerate() {
        let (title, change) = paragraph.trim_end().split_once("\n- ").expect(paragraph);
        let (old, new) = change.split_once("\n+ ").expect(paragraph);
        let (check, _) = title.split_once(": ").expect(paragraph);
        let drivers = plugin.load_with_fault(&format!("fault{number}"), old, new);
        if kit().with_checks([check]).check(&drivers, "toy").unwrap().conforms() {
            missed.push(title);
        }
    }
    assert!(missed.is_empty(), "missed: {missed:#?}");
}

/// Otherwise a fault would be caught whatever it was.
#[test]
#[ignore = "slow, so .ci/run runs it"]
fn without_a_fault_the_complete_plugin_conforms_and_runs_every_operation() {
    let plugin = Plugin::complete();
    let report = kit().check(&plugin.load_with("right", 0, &plugin.sources[0]), "toy").unwrap();
    assert!(report.conforms(), "{report}");
    let signatures = tensorhal::hal::signature::OpKind::ALL.iter().map(|kind| kind.signature());
    let known = signatures.filter(|it| it.since <= tensorhal::hal::Revision::CONVOLUTION_AND_SORT);
    for name in known.map(|signature| signature.name) {
        assert!(report.credits.iter().any(|credit| credit.operation == name), "{name}:\n{report}");
    }
}

#[test]
fn faults_in_the_example_are_caught() {
    assert_each_is_caught(&Plugin::example(), "example");
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn faults_in_primitives_are_caught() {
    assert_each_is_caught(&Plugin::complete(), "primitives");
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn faults_in_fast_paths_are_caught() {
    assert_each_is_caught(&Plugin::complete(), "fast_paths");
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn faults_in_fused_kernels_are_caught() {
    assert_each_is_caught(&Plugin::complete(), "fused");
}
