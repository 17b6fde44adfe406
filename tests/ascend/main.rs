//! What is particular to the Ascend backend, shown on the CANN stand-in and never on hardware.
//! Its results are checked by the cross-device tests.

#![cfg(target_os = "linux")]

#[path = "../accelerator/mod.rs"]
mod accelerator;
mod attention;
mod constants;
mod convolution;
mod graphs;
mod hccl;
mod inference;
mod interop;
mod loading;
mod math;
mod operators;
mod products;
mod quantized;
mod reduced;
mod refusals;
mod runtime;
mod sorting;
mod staying_on_device;
mod sums;
mod tokens;
mod training;
mod uploads;
mod warnings;
mod windows;

use stand_in_cann::{Arrangement, Controls, Installer, Live, Work};
use tensorhal::{Context, Route, Tensor};

use accelerator::{assert_agrees_with_the_cpu, in_own_process, own_folder};

const WAITS: [&str; 2] = ["aclrtSynchronizeStream", "aclrtMemcpy"];

/// Runs `body` on an installation of its own, which must end with no leak and no violation.
fn on_installation(installer: Installer, variables: &[(&str, &str)], body: impl FnOnce(Controls)) {
    let root = own_folder();
    in_own_process(
        |child| {
            installer.install(&root).unwrap();
            child.env("ASCEND_HOME_PATH", &root).envs(variables.iter().copied());
        },
        || {
            let cann = Controls::open(&root).unwrap();
            body(cann);
            assert_clean(cann);
        },
    );
}

fn on_stand_in(body: impl FnOnce(Controls)) {
    on_installation(Installer::new(Arrangement::Split), &[], body);
}

fn with_setting(variable: &str, value: &str, body: impl FnOnce(Controls)) {
    on_installation(Installer::new(Arrangement::Split), &[(variable, value)], body);
}

#[track_caller]
fn assert_clean(cann: Controls) {
    assert_eq!((cann.live(), cann.take_violations()), (Live::default(), vec![]));
}

/// How often each of `functions` is called during `work`.
fn calls_during<const N: usize, T>(
    cann: Controls,
    functions: [&str; N],
    work: impl FnOnce() -> tensorhal::Result<T>,
) -> [u64; N] {
    let before = functions.map(|function| cann.calls_to(function));
    work().unwrap();
    std::array::from_fn(|at| cann.calls_to(functions[at]) - before[at])
}

/// What the device is asked for during `work`, and moves by the time that it has finished.
fn work_during<T>(
    cann: Controls,
    npu: &Context,
    work: impl FnOnce() -> tensorhal::Result<T>,
) -> Work {
    npu.synchronize().unwrap();
    let before = cann.work();
    work().unwrap();
    let waits = cann.work().waits - before.waits;
    npu.synchronize().unwrap();
    Work { waits, ..cann.work() - before }
}

/// The name of each operator that is launched during `work`, as often as it is, without `aclnn`.
fn operators_during<T>(
    cann: Controls,
    work: impl FnOnce() -> tensorhal::Result<T>,
) -> Vec<&'static str> {
    let prototypes = include_str!("../../devices/ascend/src/sys/prototypes.txt").lines();
    let names =
        prototypes.filter_map(|line| Some(line.strip_prefix("int32_t ")?.split_once('(')?.0));
    let count = |name| cann.calls_to(&format!("aclnn{name}")) as usize;
    let before: Vec<_> = names.map(|name| (name, count(name))).collect();
    work().unwrap();
    before.into_iter().flat_map(|(name, before)| vec![name; count(name) - before]).collect()
}

/// Runs `work` on tensors that are already in place, and demands that it launches just `operators`,
/// waits for nothing once it is warm, and gives the CPU's result.
#[track_caller]
fn assert_runs_on<const N: usize>(
    cann: Controls,
    operators: &[&str],
    inputs: impl Fn(&Context) -> [Tensor; N],
    work: impl Fn(&Context, &[Tensor; N]) -> tensorhal::Result<Tensor>,
) {
    let npu = npu();
    assert_agrees_with_the_cpu(&npu, |on| work(on, &inputs(on)));
    let inputs = inputs(&npu);
    let mut launched = operators_during(cann, || work(&npu, &inputs));
    let mut expected = operators.to_vec();
    launched.sort_unstable();
    expected.sort_unstable();
    assert_eq!(launched, expected);
    assert_eq!(calls_during(cann, WAITS, || work(&npu, &inputs)), [0, 0]);
    assert_eq!(npu.declines(), []);
}

/// Demands that `work` is decomposed for a reason with these `words`, and gives the CPU's result
/// with no help from the host.
#[track_caller]
fn assert_decomposed(words: &str, work: impl Fn(&Context) -> tensorhal::Result<Tensor>) {
    let npu = npu();
    assert_agrees_with_the_cpu(&npu, work);
    let declines = npu.declines();
    let decline = declines.iter().find(|decline| decline.reason.contains(words));
    assert_eq!(decline.map(|decline| decline.route), Some(Route::Decomposed), "{declines:?}");
    assert_eq!(npu.routes().host, 0);
}

/// The same values, without a host copy.
fn copy_of(on: &Context, x: &Tensor) -> tensorhal::Result<Tensor> {
    on.concatenate(&[x], 0)
}

fn npu() -> Context {
    tensorhal::open("npu").unwrap()
}
