//! No kernel ships that has not been run and checked.

use std::collections::BTreeSet;
use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};
use tensorhal::{Drivers, Fallback};
use tensorhal_conformance::Kit;

use crate::{LARGE_CARD, on_stand_ins};

/// Modules with kernels for sizes that the kit may lack. Their own tests launch every kernel.
#[derive(Clone, Copy)]
pub(crate) struct Family(&'static str);

impl Family {
    pub(crate) const CONVOLUTION: Self = Self("convolution.");
    pub(crate) const DECODING_ATTENTION: Self = Self("attention_decoding.");
    pub(crate) const GRADIENTS: Self = Self("gradients.");
    pub(crate) const LIMITED_ATTENTION: Self = Self("attention_limited_");
    pub(crate) const MATH: Self = Self("math.");
    pub(crate) const MATVEC: Self = Self("matvec.");
    pub(crate) const QUANTIZED: Self = Self("quantized_");
    pub(crate) const SCAN: Self = Self("scan.");
    pub(crate) const SCATTER_ADD: Self = Self("scatter_add.");
    pub(crate) const SORT: Self = Self("sort.");
    const ALL: [Self; 10] = [
        Self::CONVOLUTION,
        Self::LIMITED_ATTENTION,
        Self::DECODING_ATTENTION,
        Self::GRADIENTS,
        Self::MATH,
        Self::MATVEC,
        Self::QUANTIZED,
        Self::SCAN,
        Self::SCATTER_ADD,
        Self::SORT,
    ];

    fn has(self, kernel: &str) -> bool {
        kernel.starts_with(self.0)
    }

    #[track_caller]
    pub(crate) fn assert_all_launched_by(self, work: impl FnOnce()) {
        let launched =
            BTreeSet::from_iter(steps_during(work).into_iter().filter(|it| self.has(it)));
        assert_eq!(launched, shipped().into_iter().filter(|it| self.has(it)).collect());
    }
}

/// Each as `module.kernel`.
fn shipped() -> BTreeSet<String> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/devices/cuda/ptx"));
    let mut kernels = BTreeSet::new();
    for path in files.unwrap().map(|file| file.unwrap().path()) {
        let module = path.file_stem().unwrap().display();
        let text = std::fs::read_to_string(&path).unwrap();
        let names = text
            .lines()
            .filter_map(|line| line.strip_prefix(".visible .entry ")?.strip_suffix('('));
        kernels.extend(names.map(|name| format!("{module}.{name}")));
    }
    kernels
}

/// From a launch sequence's name, such as `cuda.f16.linear(cublaslt+fused.activate)`.
fn steps_of(sequence: &str) -> Vec<String> {
    let (_, steps) = sequence.trim_end_matches(')').split_once('(').unwrap();
    steps.split('+').map(str::to_owned).collect()
}

struct Trace(Mutex<Vec<String>>);

impl Log for Trace {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        if let Some((_, sequence)) = record.args().to_string().split_once(" launches cuda.") {
            self.0.lock().unwrap().extend(steps_of(sequence));
        }
    }

    fn flush(&self) {}
}

/// The steps that `work` queues on CUDA, in order.
pub(crate) fn steps_during<T>(work: impl FnOnce() -> T) -> Vec<String> {
    static TRACE: Trace = Trace(Mutex::new(Vec::new()));
    // It fails only when an earlier call has done it.
    _ = log::set_logger(&TRACE);
    log::set_max_level(LevelFilter::Trace);
    let before = TRACE.0.lock().unwrap().len();
    work();
    TRACE.0.lock().unwrap()[before..].to_vec()
}

/// The kernels that the kit never launches, apart from those of a [`Family`].
fn never_launched() -> Vec<String> {
    let kit = Kit::default().with_cases(4).without_clauses().with_fallback(Fallback::Deny);
    let report = kit.check(&Drivers::new(), "cuda").unwrap();
    assert!(report.conforms(), "{report}");
    let launched: BTreeSet<_> =
        report.kernels.iter().flat_map(|sequence| steps_of(sequence)).collect();
    let mut shipped = shipped();
    shipped.retain(|kernel| !Family::ALL.iter().any(|family| family.has(kernel)));
    assert!(shipped.len() > 40);
    shipped.difference(&launched).cloned().collect()
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn the_kit_launches_every_kernel_outside_the_families_on_a_large_hopper() {
    on_stand_ins(&[LARGE_CARD], |_| {
        assert_eq!(never_launched(), [""; 0]);
    });
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn the_kit_misses_only_the_hopper_kernels_on_a_small_ampere() {
    on_stand_ins(&[("STAND_IN_CUDA_CAPABILITY", "8.0")], |_| {
        let hoppers = shipped().into_iter().filter(|kernel| kernel.contains("hopper"));
        assert_eq!(never_launched(), Vec::from_iter(hoppers));
    });
}
