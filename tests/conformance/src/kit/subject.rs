//! The device under test, and every comparison that one case is put through.

use std::iter;

use tensorhal::{Context, DType, Drivers, Format, Fusions, Precision, Quantization, Route};

use super::credit::{KernelLedger, Work};
use super::schemes::Schemes;
use super::{Failure, Kit};
use crate::guard::is_working;
use crate::setup::Placement;
use crate::{Case, Guard, Outcome, Result};

/// Fails with what the device got wrong, where [`Result`] fails with the kit's own errors.
pub(super) type Judged<T> = Result<T, Box<Failure>>;

pub(super) struct Subject {
    guard: Guard,
    /// The same device without guards.
    plain: Context,
    cpu: Context,
    fusions: Fusions,
    identical_to_cpu: bool,
    ledger: KernelLedger,
    schemes: Schemes,
}

/// One way of running a case, and its outcome.
struct Run {
    case: Case,
    label: String,
    outcome: Outcome,
}

impl Subject {
    pub(super) fn open(drivers: &Drivers, device: &str, kit: &Kit) -> Result<Self> {
        Ok(Self {
            guard: Guard::open(drivers, device, kit.fallback)?,
            plain: drivers.open(device)?.with_fallback(kit.fallback).with_fusions(kit.fusions),
            cpu: tensorhal::open("cpu")?,
            fusions: kit.fusions,
            identical_to_cpu: kit.identical_to_cpu,
            ledger: KernelLedger::default(),
            schemes: Schemes::default(),
        })
    }

    /// Whether any kernel has written where it should not.
    pub(super) fn has_stray_writes(&self) -> bool {
        self.guard.has_stray_writes()
    }

    pub(super) fn plain(&self) -> &Context {
        &self.plain
    }

    pub(super) fn ledger(&self) -> &KernelLedger {
        &self.ledger
    }

    /// Asks the device which quantised weights it has kernels for, and names the others.
    pub(super) fn weights_without_kernels(&mut self) -> Vec<String> {
        self.schemes = Schemes::of(&self.guard);
        self.schemes.declined()
    }

    /// Whether such a weight reaches the device's kernels, rather than being decoded beforehand.
    pub(super) fn keeps_blocks(
        &self,
        scheme: Quantization,
        dtype: DType,
        precision: Option<Precision>,
    ) -> bool {
        self.schemes.keeps(scheme, dtype, precision.unwrap_or_default())
    }

    /// Whether a fault has left the device unusable, as one in a CUDA kernel does. Every
    /// later case would then fail, and hide the one that did it.
    pub(super) fn is_lost(&self) -> bool {
        !self.guard.is_working() || !is_working(&self.plain)
    }

    /// Runs a case in plain ND, in NZ and in its own layouts, and each unfused too if `is_fused`.
    ///
    /// Every run must agree with the reference, with the CPU, and with the device's first run.
    pub(super) fn examine(&mut self, case: &Case, is_fused: bool) -> Result<Judged<Work>> {
        let fusions: Vec<_> =
            iter::once(self.fusions).chain(is_fused.then(Fusions::none)).collect();
        self.examine_in(&layouts_of(case), &fusions)
    }

    /// As [`examine`](Self::examine), but only as its setup says. If that places no input, the case
    /// runs in ND and in NZ.
    pub(super) fn examine_as_set_up(&mut self, case: &Case) -> Result<Judged<Work>> {
        let fusions = case.setup.fusion.as_deref().map_or(Ok(self.fusions), str::parse)?;
        let is_alias = |placement: &Placement| matches!(placement, Placement::SameAs(_));
        if case.setup.layouts.values().all(is_alias) {
            return self.examine_in(&layouts_of(case), &[fusions]);
        }
        self.examine_in(&[("its own layouts", case.clone())], &[fusions])
    }

    fn examine_in(
        &mut self,
        layouts: &[(&str, Case)],
        fusions: &[Fusions],
    ) -> Result<Judged<Work>> {
        let mut work = Work::default();
        let judged = self.compare_runs(layouts, fusions, &mut work)?;
        if judged.is_ok() {
            self.ledger.credit(&work.kernels);
        } else {
            self.ledger.note(work.kernels.clone());
            self.ledger.suspect(self.guard.take_launched());
        }
        Ok(judged.map(|()| work))
    }

    /// Adds to `work` each run that is right.
    fn compare_runs(
        &mut self,
        layouts: &[(&str, Case)],
        fusions: &[Fusions],
        work: &mut Work,
    ) -> Result<Judged<()>> {
        let on_cpu = layouts[0].1.replay(&self.cpu, Format::Nd, 0)?;
        let mut first = None::<Run>;
        for &fusions in fusions {
            for (layout, case) in layouts {
                let precision = case.setup.precision.map(|it| format!(", {it} precision"));
                let label = format!("{layout}, fusion {fusions}{}", precision.unwrap_or_default());
                let run = match self.run(case.clone().with_fusions(fusions), label) {
                    Ok(run) => run,
                    Err(failure) => return Ok(Err(failure)),
                };
                let earlier = first.as_ref().map(|first| (first.label.as_str(), &first.outcome));
                let mut peers = iter::once(("the CPU", &on_cpu)).chain(earlier);
                if let Some(failure) = peers.find_map(|(peer, theirs)| run.against(peer, theirs)) {
                    return Ok(Err(failure));
                }
                if self.identical_to_cpu
                    && let Some(failure) = run.against_bits_of(&self.cpu)?
                {
                    return Ok(Err(failure));
                }
                work.add(&run.outcome, self.guard.take_launched());
                first.get_or_insert(run);
            }
        }
        Ok(Ok(()))
    }

    fn run(&mut self, mut case: Case, label: String) -> Judged<Run> {
        case.setup.guard = true;
        let outcome = match self.guard.replay(&case, Format::Nd, 0) {
            Ok(outcome) => outcome,
            Err(error) => return Err(failure(case, format!("{label}: {error}"))),
        };
        match outcome.verdict.as_ref().and_then(|verdict| verdict.reason.as_ref()) {
            Some(reason) => Err(failure(case, format!("{label} ({}): {reason}", outcome.routes))),
            None => Ok(Run { case, label, outcome }),
        }
    }

    /// Why the device did not run a case with a kernel of its own, if it did not. The case expects
    /// nothing, so only a stray write fails it.
    pub(super) fn decline_of(&mut self, case: Case) -> Judged<Option<String>> {
        let mut case = case.with_fusions(self.fusions);
        case.setup.guard = true;
        let replayed = self.guard.replay(&case, Format::Nd, 0);
        let kernels = self.guard.take_launched();
        self.ledger.note(kernels.clone());
        let outcome = match replayed {
            Ok(outcome) => outcome,
            Err(error) => return Ok(Some(error.to_string())),
        };
        if let Some(reason) = outcome.verdict.and_then(|verdict| verdict.reason) {
            self.ledger.suspect(kernels);
            return Err(failure(case, reason));
        }
        let mut declines = outcome.declines.iter().filter(|it| it.route == Route::Decomposed);
        let decline =
            declines.find(|it| !case.is_backward() || it.operation.ends_with("_gradient"));
        Ok(decline.map(|decline| decline.reason.to_string()))
    }
}

impl Run {
    /// The failure, if this run is further from `theirs` than the tolerance allows.
    fn against(&self, peer: &str, theirs: &Outcome) -> Option<Box<Failure>> {
        // Where a gradient cancels to nothing, each run is left with rounding of its own.
        let is_zeros =
            |name| self.case.expected(name).is_some_and(|it| it.values().all(|x| x == 0.0));
        let mut theirs = theirs.outputs.clone();
        theirs.retain(|(name, _)| !(self.case.is_backward() && is_zeros(name)));
        let case = self.case.clone().expecting(&theirs);
        let difference = case.judge(&self.outcome.outputs)?.reason?;
        Some(failure(case, format!("{}, against {peer}: {difference}", self.label)))
    }

    /// The failure, if `cpu` gives other bits for the very same run.
    fn against_bits_of(&self, cpu: &Context) -> Result<Option<Box<Failure>>> {
        let theirs = self.case.replay(cpu, Format::Nd, 0)?.outputs;
        if theirs == self.outcome.outputs {
            return Ok(None);
        }
        let case = self.case.clone().expecting(&theirs).with_tolerance(0.0)?;
        Ok(Some(failure(case, format!("{}: the bits differ from the CPU's", self.label))))
    }
}

fn failure(case: Case, reason: String) -> Box<Failure> {
    Box::new(Failure { name: case.op().to_owned(), reason, case: Some(case) })
}

/// The case in ND, in NZ, and in its own layouts if they are neither, each with a label. A
/// quantised weight has no NZ, and is packed instead.
fn layouts_of(case: &Case) -> Vec<(&'static str, Case)> {
    // The gradient by a view that repeats has another shape in any other layout.
    if case.is_backward() {
        return vec![("its own layouts", case.clone())];
    }
    let mut layouts = vec![("ND", all_in(case, Format::Nd)), ("NZ", all_in(case, Format::Nz))];
    if let Some((name, _)) = case.quantized_input() {
        let mut packed = layouts[0].1.clone();
        packed.setup.layouts.insert(name.to_owned(), Placement::Packed);
        layouts = vec![("not packed", layouts.swap_remove(0).1), ("packed", packed)];
    }
    layouts.dedup_by(|(_, nz), (_, nd)| nz.setup == nd.setup);
    let is_new = layouts.iter().all(|(_, plain)| plain.setup != case.setup);
    if is_new && !case.setup.layouts.is_empty() {
        layouts.push(("mixed layouts", case.clone()));
    }
    layouts
}

/// The case with every input in `format` that can be. Aliases stay.
fn all_in(case: &Case, format: Format) -> Case {
    let mut plain = case.clone();
    for (name, array) in case.inputs() {
        if let Some(Placement::SameAs(_)) = case.setup.layouts.get(name) {
            continue;
        }
        let is_nz = format == Format::Nz && array.shape().len() >= 2;
        let placement = if is_nz { Placement::Nz } else { Placement::Nd };
        plain.setup.layouts.insert(name.to_owned(), placement);
    }
    plain
}
