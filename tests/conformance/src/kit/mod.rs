//! The conformance check: everything that the kit knows, run on one device.

mod claims;
mod credit;
mod graphs;
mod report;
mod schemes;
mod search;
mod sequences;
mod settings;
mod subject;

use tensorhal::Drivers;
use tensorhal::hal::Driver;

use crate::Result;
use crate::generate::hard_cases;
use crate::operations::{FAMILIES, Family, Gradients, QUANTIZED};
pub use credit::Credit;
pub use report::{CheckReport, Failure, Report};
use search::Pass::{self, Backward, Forward};
use search::Search;
pub use settings::Kit;
use subject::Subject;

const QUANTIZED_WEIGHTS: &str = "quantized";
const GRADIENTS: &str = "gradients";
const HARD_CASES: &str = "hard_cases";
const CLAIMS: &str = "claimed_fusions";
const SEQUENCES: &str = "sequences";
const REPLAY: &str = "replay";
const LOST: &str = "; the device then stopped working, so nothing more was tried";

/// Checks device 0 of `driver` with the settings of [`Kit::from_env`].
///
/// ```
/// # use tensorhal::CpuDriver;
/// # use tensorhal::hal::{Device, Driver, Result};
/// # struct MyDriver;
/// # impl Driver for MyDriver {
/// #     fn name(&self) -> &str { "mine" }
/// #     fn count(&self) -> Result<usize> { Ok(1) }
/// #     fn open(&self, _: usize) -> Result<Box<dyn Device>> { CpuDriver::new().open(0) }
/// # }
/// # // SAFETY: The example is a process of its own, with no other thread yet.
/// # unsafe { std::env::set_var("TENSORHAL_CASES", "1") };
/// let report = tensorhal_conformance::check(MyDriver)?;
/// assert!(report.conforms(), "{report}");
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
pub fn check(driver: impl Driver + 'static) -> Result<Report> {
    let mut drivers = Drivers::new();
    let name = driver.name().to_owned();
    drivers.register(driver)?;
    Kit::from_env()?.check(&drivers, &name)
}

impl Kit {
    /// The name of each check: one for each operation, as a case file spells it, and then
    /// `quantized`, `gradients`, `hard_cases`, `claimed_fusions`, `sequences` and `replay`. Later
    /// releases may add more.
    pub fn check_names() -> impl Iterator<Item = &'static str> {
        let operations = FAMILIES.iter().map(|family| family.op);
        operations.chain([QUANTIZED_WEIGHTS, GRADIENTS, HARD_CASES, CLAIMS, SEQUENCES, REPLAY])
    }

    /// Checks the device called `device`. What it gets wrong is in the report, not an error.
    pub fn check(&self, drivers: &Drivers, device: &str) -> Result<Report> {
        self.check_with_progress(drivers, device, |_| {})
    }

    /// As [`check`](Self::check), calling `on_check` as each check ends.
    pub fn check_with_progress(
        &self,
        drivers: &Drivers,
        device: &str,
        mut on_check: impl FnMut(&CheckReport),
    ) -> Result<Report> {
        self.validate()?;
        let mut subject = Subject::open(drivers, device, self)?;
        let mut report = Report::new(subject.plain(), self.seed);
        let listed = subject.plain().info().fusions.iter();
        let claimed: Vec<_> = listed.filter(|&fusion| self.fusions.contains(fusion)).collect();
        for name in Self::check_names().filter(|name| self.includes(name)) {
            let mut check = CheckReport::new(name);
            match FAMILIES.iter().find(|family| family.op == name) {
                Some(family) => self.try_family(family, Forward, &mut subject, &mut check)?,
                None if name == QUANTIZED_WEIGHTS => {
                    check.without_kernels = subject.weights_without_kernels();
                    for family in QUANTIZED {
                        self.try_family(family, Forward, &mut subject, &mut check)?;
                    }
                }
                None if name == GRADIENTS => self.try_gradients(&mut subject, &mut check)?,
                None if name == HARD_CASES => try_hard_cases(&mut subject, &mut check)?,
                None if name == CLAIMS => claims::try_each(&claimed, &mut subject, &mut check)?,
                // Without guards, a device with stray writes could crash the process.
                None if subject.has_stray_writes() => continue,
                None if name == REPLAY => self.search().for_graphs(&subject, &mut check),
                None => self.search().for_sequences(&subject, &mut check),
            }
            let is_lost = !check.failures.is_empty() && subject.is_lost();
            if is_lost && let Some(fatal) = check.failures.last_mut() {
                fatal.reason += LOST;
            }
            on_check(&check);
            report.add(check);
            if is_lost {
                break;
            }
        }
        if self.requires(&report.device) {
            report.fail_if_the_host_did_everything();
        }
        report.kernels = subject.ledger().kernel_names();
        report.credits = subject.ledger().credits();
        Ok(report)
    }

    fn search(&self) -> Search {
        Search { seed: self.seed, cases: self.cases }
    }

    fn try_gradients(&self, subject: &mut Subject, check: &mut CheckReport) -> Result<()> {
        subject.weights_without_kernels();
        for family in FAMILIES.iter().chain(QUANTIZED) {
            if !matches!(family.gradients, Gradients::Absent) {
                self.try_family(family, Backward, subject, check)?;
            }
        }
        check.failures.iter_mut().for_each(|failure| failure.name += "-gradients");
        Ok(())
    }

    /// Does nothing once the check has a failure.
    fn try_family(
        &self,
        family: &Family,
        pass: Pass,
        subject: &mut Subject,
        check: &mut CheckReport,
    ) -> Result<()> {
        if check.failures.is_empty() {
            self.search().for_operation(family, pass, subject, check)?;
        }
        // A random case that fails has been shrunk, so it is the better report.
        if check.failures.is_empty() && self.has_clauses {
            try_clauses(family, pass, subject, check)?;
        }
        Ok(())
    }
}

/// Stops at the first failure.
fn try_clauses(
    family: &Family,
    pass: Pass,
    subject: &mut Subject,
    check: &mut CheckReport,
) -> Result<()> {
    for clause in
        if pass == Forward { family.clause_cases() } else { family.backward_clause_cases() }
    {
        if let Some((blocks, dtype)) = clause.quantized_weight()
            && !subject.keeps_blocks(blocks.scheme, dtype, clause.setup.precision)
        {
            continue;
        }
        let case = match pass {
            Forward => clause.finish(family.op)?,
            Backward => Some(clause.finish_backward(family.op)?),
        };
        let Some(case) = case else { continue };
        match subject.examine_as_set_up(&case)? {
            Ok(work) => check.count(&work),
            Err(failure) => {
                let reason = format!("{}: {}", clause.about, failure.reason);
                check.failures.push(Failure { reason, ..*failure });
                break;
            }
        }
    }
    Ok(())
}

fn try_hard_cases(subject: &mut Subject, check: &mut CheckReport) -> Result<()> {
    for (name, case) in hard_cases()? {
        let case = case.with_reference()?;
        let judged = if case.setup.layouts.is_empty() {
            let is_fused = true;
            subject.examine(&case, is_fused)?
        } else {
            subject.examine_as_set_up(&case)?
        };
        match judged {
            Ok(work) => check.count(&work),
            Err(failure) => {
                check.failures.push(Failure { name, ..*failure });
                if subject.is_lost() {
                    break;
                }
            }
        }
    }
    Ok(())
}
