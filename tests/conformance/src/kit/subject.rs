//! The device under test, and every comparison that one case is put through.

use tensorhal::{Context, Drivers, Format, Fusions, Route, Routes};

use super::{Failure, Kit};
use crate::setup::Placement;
use crate::{Case, Guard, Outcome, Result};

pub(super) struct Subject {
    guard: Guard,
    cpu: Context,
    fusions: Fusions,
    identical_to_cpu: bool,
}

/// One way of running a case, and what came of it.
struct Run {
    case: Case,
    label: String,
    outcome: Outcome,
}

impl Subject {
    pub(super) fn open(drivers: &Drivers, device: &str, kit: &Kit) -> Result<Self> {
        Ok(Self {
            guard: Guard::open(drivers, device, kit.fallback)?,
            cpu: tensorhal::open("cpu")?,
            fusions: kit.fusions,
            identical_to_cpu: kit.identical_to_cpu,
        })
    }

    /// Whether any kernel has written where it should not.
    pub(super) fn has_strayed(&self) -> bool {
        self.guard.has_strayed()
    }

    /// Runs a case in plain ND, in NZ and in its own layouts, and each unfused too if `is_fused`.
    ///
    /// Every run must agree with the reference, with the CPU, and with the device's first run.
    /// Returns the routes of them all. The outer error is the kit's own.
    pub(super) fn examine(
        &mut self,
        case: &Case,
        is_fused: bool,
    ) -> Result<Result<Routes, Failure>> {
        let mut layouts = vec![("ND", all_in(case, Format::Nd)), ("NZ", all_in(case, Format::Nz))];
        if !case.setup.layouts.is_empty()
            && layouts.iter().all(|(_, plain)| plain.setup != case.setup)
        {
            layouts.push(("mixed layouts", case.clone()));
        }
        let on_cpu = layouts[0].1.replay(&self.cpu, Format::Nd, 0)?;
        let (mut runs, mut routes) = (Vec::<Run>::new(), Routes::default());
        for fusions in [self.fusions, Fusions::none()].into_iter().take(1 + usize::from(is_fused)) {
            for (layout, case) in &layouts {
                let run = match self
                    .run(case.clone().with_fusions(fusions), format!("{layout}, fusion {fusions}"))
                {
                    Ok(run) => run,
                    Err(failure) => return Ok(Err(failure)),
                };
                let peers = [("the CPU", &on_cpu)]
                    .into_iter()
                    .chain(runs.first().map(|first| (first.label.as_str(), &first.outcome)));
                for (peer, outcome) in peers {
                    let expecting = run.case.clone().expecting(&outcome.outputs);
                    if let Some(difference) =
                        expecting.judge(&run.outcome.outputs).and_then(|verdict| verdict.failure)
                    {
                        return Ok(Err(failure(
                            expecting,
                            format!("{}, against {peer}: {difference}", run.label),
                        )));
                    }
                }
                if self.identical_to_cpu {
                    let twin = run.case.replay(&self.cpu, Format::Nd, 0)?.outputs;
                    if twin != run.outcome.outputs {
                        let exact = run.case.expecting(&twin).with_tolerance(0.0)?;
                        return Ok(Err(failure(
                            exact,
                            format!("{}: the bits differ from the CPU's", run.label),
                        )));
                    }
                }
                routes += run.outcome.routes;
                runs.push(run);
            }
        }
        Ok(Ok(routes))
    }

    fn run(&mut self, mut case: Case, label: String) -> Result<Run, Failure> {
        case.setup.guard = true;
        let outcome = match self.guard.replay(&case, Format::Nd, 0) {
            Ok(outcome) => outcome,
            Err(error) => return Err(failure(case, format!("{label}: {error}"))),
        };

        match outcome.verdict.as_ref().and_then(|verdict| verdict.failure.as_ref()) {
            Some(fault) => Err(failure(case, format!("{label} ({}): {fault}", outcome.routes))),
            None => Ok(Run { case, label, outcome }),
        }
    }

    /// Why the device did not run a case with a kernel of its own, if it did not.
    pub(super) fn decline_of(&mut self, case: &Case) -> Option<String> {
        match self.guard.replay(&case.clone().with_fusions(self.fusions), Format::Nd, 0) {
            Ok(outcome) => {
                let decline =
                    outcome.declines.iter().find(|decline| decline.route == Route::Decomposed);
                decline.map(|decline| decline.reason.to_string())
            }
            Err(error) => Some(error.to_string()),
        }
    }
}

fn failure(case: Case, reason: String) -> Failure {
    Failure { name: case.op().to_owned(), reason, case: Some(Box::new(case)) }
}

/// The case with every input in `format` that can be. Aliases stay.
fn all_in(case: &Case, format: Format) -> Case {
    let mut plain = case.clone();
    for (name, array) in case.inputs() {
        if !matches!(case.setup.layouts.get(name), Some(Placement::SameAs(_))) {
            let placement = if format == Format::Nz && array.shape().len() >= 2 {
                Placement::Nz
            } else {
                Placement::Nd
            };
            plain.setup.layouts.insert(name.to_owned(), placement);
        }
    }
    plain
}
