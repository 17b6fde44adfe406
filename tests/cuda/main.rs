//! What is particular to the CUDA backend, shown on the stand-ins and never on hardware. Its
//! results are checked by the cross-device tests.

#![cfg(target_os = "linux")]

#[path = "../accelerator/mod.rs"]
mod accelerator;
mod budgets;
mod cublaslt;
mod kernels;
mod loading;
mod other_library;
mod runtime;
mod sizes;
mod streams;

use std::path::Path;
use std::process::Command;

use stand_in_cuda::{Controls, Counter};
use tensorhal::{Context, Fallback};

use accelerator::{in_own_process, own_folder};

/// Runs `body` on the stand-ins, after `alter` has had its way with their folder. It must end with
/// no leak and no mistake reported.
fn on_altered(alter: impl FnOnce(&Path), variables: &[(&str, &str)], body: impl FnOnce(Controls)) {
    let folder = own_folder();
    in_own_process(
        |child| {
            _ = std::fs::remove_dir_all(&folder);
            stand_in_cuda::install(&folder).unwrap();
            stand_in_cublaslt::install(&folder).unwrap();
            alter(&folder);
            child.env("LD_LIBRARY_PATH", &folder).envs(variables.iter().copied());
        },
        || {
            let controls = Controls::open(&folder).unwrap();
            body(controls);
            assert_clean(controls);
        },
    );
}

fn on_stand_ins(variables: &[(&str, &str)], body: impl FnOnce(Controls)) {
    on_altered(|_| {}, variables, body);
}

#[track_caller]
fn assert_clean(controls: Controls) {
    let reports: Vec<_> =
        controls.take_reports().into_iter().map(|report| report.message).collect();
    assert_eq!((controls.live_objects(), reports), (vec![], vec![]));
}

/// How far each of `counters` moves during `work`.
fn counted<const N: usize, T>(
    controls: Controls,
    counters: [Counter; N],
    work: impl FnOnce() -> tensorhal::Result<T>,
) -> [u64; N] {
    let before = counters.map(|counter| controls.count(counter));
    work().unwrap();
    std::array::from_fn(|at| controls.count(counters[at]) - before[at])
}

/// Puts a library with no functions at `path`.
fn hollow_out(path: &Path) {
    _ = std::fs::remove_file(path);
    let made =
        Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(path).status();
    assert!(made.unwrap().success());
}

fn gpu() -> Context {
    tensorhal::open("cuda").unwrap().with_fallback(Fallback::Deny)
}
