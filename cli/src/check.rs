//! `tensorhal check`: the conformance kit on each device, with its findings printed and saved.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use tensorhal::Precision;
use tensorhal_conformance::{CheckReport, Credit, Kit, Report};
use tensorhal_files::write_whole;

use crate::destination::{FAILURES, claim_failures, claim_file};
use crate::output::{absence_json, note, print, quoted, report, routes_json};
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Write everything that was found to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Where each failure is saved as a case file
    #[arg(long, value_name = "DIR", default_value = FAILURES)]
    out: PathBuf,
    /// The seed of the random cases [default: TENSORHAL_SEED, or 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Random cases for each variant of each operation [default: TENSORHAL_CASES, or 32]
    #[arg(long, value_name = "N")]
    cases: Option<u32>,
    /// Run only these checks
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    only: Option<Vec<String>>,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    ensure!(
        !settings.observers.are_enabled()
            && settings.precision.is_none_or(|given| given == Precision::Full),
        "check runs its own cases, NaNs among them, between guards and at full precision, so it \
         takes no --profile, --trace, --check-finite or --precision"
    );
    let devices = settings.open_each_for_test()?;
    let kit = arguments.kit(settings)?;
    if let Some(path) = &arguments.report {
        claim_file("--report", path)?;
    }
    devices.iter().try_for_each(|(device, _)| claim_failures(&arguments.out, device))?;
    let mut status = Status::Success;
    let mut entries = Vec::new();
    for (device, opened) in devices {
        match opened {
            Ok(context) => {
                let name = &context.info().name;
                show(settings, format_args!("{device} ({name})"));
                show(settings, CheckReport::HEADING);
                let show_row = |check: &CheckReport| show(settings, check);
                let found = kit.check_with_progress(settings.drivers(), &device, show_row)?;
                entries.push(report_device(&found, &arguments.out, settings, &mut status)?);
            }
            Err(reason) => {
                show(settings, format_args!("{device} is absent: {reason}"));
                entries.push(absence_json(&device, &reason));
            }
        }
    }
    if let Some(path) = &arguments.report {
        let whole = json!({"tensorhal": env!("CARGO_PKG_VERSION"), "devices": entries});
        let text = format!("{whole:#}\n");
        write_whole(path, text.as_bytes())
            .with_context(|| format!("--report {}", path.display()))?;
    }
    Ok(status)
}

impl Arguments {
    fn kit(&self, settings: &Settings) -> Result<Kit> {
        let mut kit = Kit::from_env()?.with_fallback(settings.fallback());
        if let Some(names) = &self.only {
            kit = kit.with_checks(names);
        }
        if let Some(seed) = self.seed {
            kit = kit.with_seed(seed);
        }
        if let Some(cases) = self.cases {
            kit = kit.with_cases(cases);
        }
        if let Some(fusions) = settings.fusion {
            kit = kit.with_fusions(fusions);
        }
        kit.validate()?;
        Ok(kit)
    }
}

/// The table is the result, or with `--json` only progress.
fn show(settings: &Settings, line: impl std::fmt::Display) {
    // A failure to write shows again, and is reported, when the summary is printed.
    if settings.json { note(line) } else { _ = print(line) }
}

/// Saves and prints the failures and the totals, and returns the device's entry in the report.
fn report_device(
    found: &Report,
    folder: &Path,
    settings: &Settings,
    status: &mut Status,
) -> Result<Value> {
    found.division_of_work().lines().for_each(|line| show(settings, line));
    let mut failures = Vec::new();
    for failure in found.failures() {
        failure.lines().iter().for_each(|line| show(settings, line));
        let saved = found
            .save_failure(failure, folder)
            .with_context(|| format!("saving to {}", folder.display()));
        // A case that cannot be saved must not cost the rest of the findings.
        let path = saved.unwrap_or_else(|error| {
            *status = report(&error);
            None
        });
        if let Some(path) = &path {
            let flags = settings.flags_for(&found.device, Precision::Full);
            show(settings, format_args!("     tensorhal run {} {flags}", quoted(path)));
        }
        *status = (*status).max(Status::CheckFailed);
        let case = path.as_deref().map(Path::to_string_lossy);
        failures.push(json!({"name": failure.name, "reason": failure.reason, "case": case}));
    }
    let mut entry = json!({
        "device": found.device,
        "present": true,
        "name": found.name,
        "seed": found.seed,
        "passed": found.passed,
        "unsupported": found.unsupported,
        "failed": failures.len(),
        "routes": routes_json(found.routes),
        "failures": failures,
    });
    if settings.json {
        print(&entry)?
    } else {
        print(found.summary())?;
        print("")?
    }
    entry["checks"] = found.checks.iter().map(check_json).collect();
    entry["kernels"] = json!(found.kernels);
    entry["assisted"] = json!(found.assisted);
    entry["credits"] = found.credits.iter().map(credit_json).collect();
    Ok(entry)
}

fn check_json(check: &CheckReport) -> Value {
    json!({
        "check": check.name,
        "passed": check.passed,
        "unsupported": check.unsupported,
        "failed": check.failures.len(),
        "routes": routes_json(check.routes),
        "assisted": check.assisted,
        "set_aside": check.set_aside,
        "on_host": check.on_host,
        "without_kernels": check.without_kernels,
    })
}

fn credit_json(credit: &Credit) -> Value {
    json!({
        "operation": credit.operation,
        "function": credit.function,
        "dtype": credit.dtype,
        "kernel": credit.kernel,
        "cases": credit.cases,
    })
}
