//! What is particular to the CUDA backend, shown on the stand-ins and never on hardware. Its
//! results are checked by the cross-device tests.

#![cfg(target_os = "linux")]

#[path = "../accelerator/mod.rs"]
mod accelerator;
mod budgets;
mod convolution;
mod coverage;
mod cublaslt;
mod custom;
mod decoding;
mod dlpack;
mod exact_regions;
mod graphs;
mod kernels;
mod limited_attention;
mod loading;
mod math;
mod nccl;
mod other_library;
mod quantized;
mod runtime;
mod sizes;
mod sort;
mod streams;
mod sums;
mod tokens;
mod training;

use std::path::Path;
use std::process::Command;

use stand_in_cuda::{Controls, Counter};
use tensorhal::{Context, DType, Fallback, Result, Tensor};

use accelerator::{in_own_process, own_folder};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
const NUMBERS: [DType; 5] = [DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64];
const CUDA_ERROR_UNKNOWN: u32 = 999;
/// As many multiprocessors as an H100 has, which decides how work is shared out.
const LARGE_CARD: (&str, &str) = ("STAND_IN_CUDA_MULTIPROCESSORS", "132");
/// The stand-in then reports a kernel that touches memory before it has waited.
const OVERLAPPING: (&str, &str) = ("TENSORHAL_CUDA_OVERLAP", "1");

/// Runs `body` on the stand-ins, after `alter` has changed their folder. It must end with
/// no leak and no mistake reported.
fn on_altered(alter: impl FnOnce(&Path), variables: &[(&str, &str)], body: impl FnOnce(Controls)) {
    let folder = own_folder();
    in_own_process(
        |child| {
            _ = std::fs::remove_dir_all(&folder);
            stand_in_cuda::install(&folder).unwrap();
            stand_in_cublaslt::install(&folder).unwrap();
            stand_in_nccl::install(&folder).unwrap();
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
    work: impl FnOnce() -> Result<T>,
) -> [u64; N] {
    let before = counters.map(|counter| controls.count(counter));
    work().unwrap();
    std::array::from_fn(|at| controls.count(counters[at]) - before[at])
}

/// Puts a library with no functions at `path`.
fn write_empty_library(path: &Path) {
    _ = std::fs::remove_file(path);
    let made =
        Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(path).status();
    assert!(made.unwrap().success());
}

fn gpu() -> Context {
    tensorhal::open("cuda").unwrap().with_fallback(Fallback::Deny)
}

/// `count` whole numbers in `-reach..=reach`, in no order.
fn scrambled(count: usize, reach: i64) -> Vec<i64> {
    let mut state = count as u64;
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((u128::from(state) * (2 * reach as u128 + 1)) >> 64) as i128 - i128::from(reach)
    };
    (0..count).map(next).map(|value| value as i64).collect()
}

/// The cast is the CPU's, so that the interpreter runs only what a test is about.
fn from_integers(on: &Context, dtype: DType, shape: &[usize], values: &[i64]) -> Tensor {
    let cpu = tensorhal::open("cpu").unwrap();
    on.transfer(&cpu.cast(&cpu.tensor(shape, values).unwrap(), dtype).unwrap()).unwrap()
}

/// The index of each element of each line along `axis`, in row-major order.
fn lines(shape: &[usize], axis: usize) -> impl Iterator<Item = Vec<usize>> + use<> {
    let length = shape[axis];
    let stride = shape[axis + 1..].iter().product::<usize>();
    (0..shape.iter().product::<usize>() / length).map(move |line| {
        (0..length).map(|at| (line / stride * length + at) * stride + line % stride).collect()
    })
}
