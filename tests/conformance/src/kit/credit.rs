//! Which of a device's kernels ran, and whether the cases that they ran in were right.

use std::collections::{BTreeMap, BTreeSet};

use tensorhal::{Context, Decline, Route, Routes};

use crate::Outcome;
use crate::guard::KernelUse;

/// A kernel that ran and was right, whether or not its cases also needed the host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credit {
    /// The operation, as [`Op::name`](tensorhal::hal::Op::name) has it.
    pub operation: String,
    /// The function of a `unary`, `binary`, `reduce` or `math` operation, such as `exp`, or the
    /// scheme of a quantised operand, such as `q4_0`.
    pub function: Option<String>,
    /// The name of its first input's dtype, or of its output's for `select` and for an operation
    /// that has no input.
    pub dtype: String,
    /// The device's name for the kernel.
    pub kernel: String,
    /// How many cases it ran in.
    pub cases: u64,
}

/// What the device and the host each ran for one case.
#[derive(Default)]
pub(super) struct Work {
    pub(super) routes: Routes,
    pub(super) kernels: BTreeSet<KernelUse>,
    /// The primitives that the host ran.
    pub(super) on_host: BTreeSet<&'static str>,
}

impl Work {
    /// All that `context` has counted. Only a guard sees which kernels run.
    pub(super) fn of_unguarded(context: &Context) -> Self {
        let on_host = on_host(&context.declines()).collect();
        Self { routes: context.routes(), kernels: BTreeSet::new(), on_host }
    }

    pub(super) fn add(&mut self, outcome: &Outcome, kernels: BTreeSet<KernelUse>) {
        self.routes += outcome.routes;
        self.kernels.extend(kernels);
        self.on_host.extend(on_host(&outcome.declines));
    }
}

fn on_host(declines: &[Decline]) -> impl Iterator<Item = &'static str> {
    let on_host = declines.iter().filter(|decline| decline.route == Route::Host);
    on_host.map(|decline| decline.operation)
}

/// Every kernel that a check has launched.
#[derive(Default)]
pub(super) struct KernelLedger {
    right_cases: BTreeMap<KernelUse, u64>,
    /// Any kernel of a run that failed may be the cause.
    suspects: BTreeSet<KernelUse>,
}

impl KernelLedger {
    /// Records that these kernels ran, without counting them as right or wrong.
    pub(super) fn note(&mut self, kernels: BTreeSet<KernelUse>) {
        kernels.into_iter().for_each(|kernel| _ = self.right_cases.entry(kernel).or_default());
    }

    pub(super) fn credit(&mut self, kernels: &BTreeSet<KernelUse>) {
        kernels.iter().for_each(|kernel| *self.right_cases.entry(kernel.clone()).or_default() += 1);
    }

    pub(super) fn suspect(&mut self, kernels: BTreeSet<KernelUse>) {
        self.suspects.extend(kernels.iter().cloned());
        self.note(kernels);
    }

    /// In alphabetical order.
    pub(super) fn kernel_names(&self) -> Vec<String> {
        let names = self.right_cases.keys().map(|used| used.kernel.clone());
        BTreeSet::from_iter(names).into_iter().collect()
    }

    pub(super) fn credits(&self) -> Vec<Credit> {
        let uses = self.right_cases.iter();
        let right = uses.filter(|&(used, &cases)| cases > 0 && !self.suspects.contains(used));
        let credit = |(used, &cases): (&KernelUse, &u64)| Credit {
            operation: used.operation.to_owned(),
            function: used.function.map(str::to_owned),
            dtype: used.dtype.to_owned(),
            kernel: used.kernel.clone(),
            cases,
        };
        right.map(credit).collect()
    }
}
