//! `tensorhal run`: replays case files on one device.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde_json::json;
use tensorhal::{Context, Format};
use tensorhal_conformance::{Case, Guard, Outcome, Verdict};

use crate::output::{milliseconds, note, print, report, routes_json};
use crate::settings::{input_format, positive};
use crate::{Settings, Status, case_files};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Case files, or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The memory layout for float inputs of rank 2 or more: nd (strided) or nz (tiled)
    #[arg(long, value_name = "nd|nz", value_parser = input_format, default_value_t = Format::Nd)]
    format: Format,
    /// How many calls to time after the first; their median is reported
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = 1)]
    repeat: usize,
    /// Write each case's outputs to DIR/<its file name>
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    unchecked: usize,
    bad: usize,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let context = settings.open()?;
    let cases = case_files::find(&arguments.paths);
    // They are read one at a time, and no output may replace one whose turn is yet to come.
    for case in cases.iter().flatten() {
        tensorhal_files::note_input(case).with_context(|| case.display().to_string())?;
    }
    if let Some(folder) = &arguments.out {
        case_files::prepare_outputs(folder, &cases.iter().flatten().collect::<Vec<_>>())?;
    }

    let mut tally = Tally::default();
    for path in cases {
        let ran = path.and_then(|path| {
            let outcome = run_case(&path, &context, arguments, settings);
            Ok((outcome.with_context(|| path.display().to_string())?, path))
        });
        match ran {
            Ok((outcome, path)) => {
                if settings.json {
                    print_json(&path, &context, &outcome)?
                } else {
                    print_text(&path, &outcome)?
                }
                match outcome.verdict.as_ref().map(Verdict::passed) {
                    Some(true) => tally.passed += 1,
                    Some(false) => tally.failed += 1,
                    None => tally.unchecked += 1,
                }
            }
            Err(error) => match report(&error) {
                Status::CheckFailed => tally.failed += 1,
                _ => tally.bad += 1,
            },
        }
    }
    let summary = format!("{} on {}: {}", tally.summary(), context.device(), context.info().name);
    if settings.json {
        note(summary)
    } else {
        print(summary)?
    }
    Ok(tally.status())
}

fn run_case(
    path: &Path,
    context: &Context,
    arguments: &Arguments,
    settings: &Settings,
) -> Result<Outcome> {
    let mut case = Case::load(path)?;
    if let Some(fusions) = settings.fusion {
        case = case.with_fusions(fusions);
    }
    let outcome = if case.wants_guard() {
        let mut guard = Guard::open(settings.drivers(), context.device(), settings.fallback())?;
        guard.replay(&case, arguments.format, arguments.repeat)?
    } else {
        case.replay(context, arguments.format, arguments.repeat)?
    };
    if let Some(folder) = &arguments.out {
        let output = case_files::output_path(folder, path);
        outcome.save_outputs(&output).with_context(|| format!("writing {}", output.display()))?;
    }
    Ok(outcome)
}

fn print_json(path: &Path, context: &Context, outcome: &Outcome) -> Result<()> {
    let verdict = outcome.verdict.as_ref();
    print(json!({
        "case": path.to_string_lossy(),
        "device": context.device(),
        "name": context.info().name,
        "passed": verdict.map(Verdict::passed),
        "error": verdict.map(|verdict| verdict.error),
        "tolerance": verdict.map(|verdict| verdict.tolerance),
        "reason": verdict.and_then(|verdict| verdict.reason.as_ref()),
        "median_ms": milliseconds(outcome.median),
        "routes": routes_json(outcome.routes),
    }))
}

fn print_text(path: &Path, outcome: &Outcome) -> Result<()> {
    let (result, error) = match &outcome.verdict {
        Some(verdict) => {
            (if verdict.passed() { "pass" } else { "FAIL" }, format!("error {:.1e}", verdict.error))
        }
        None => ("ran", "unchecked".to_owned()),
    };
    let time = milliseconds(outcome.median);
    let path = path.display();
    let routes = outcome.routes;
    print(format_args!("{result:<4}  {error:<13} {time:>9.3} ms  {path}  ({routes})"))?;
    if let Some(Verdict { reason: Some(reason), tolerance, .. }) = &outcome.verdict {
        print(format_args!("      over the tolerance of {tolerance:e}: {reason}"))?;
    }
    Ok(())
}

impl Tally {
    fn summary(&self) -> String {
        let mut summary = format!("{} passed, {} failed", self.passed, self.failed);
        for (count, what) in
            [(self.unchecked, "ran with nothing expected"), (self.bad, "could not be run")]
        {
            if count > 0 {
                summary += &format!(", {count} {what}");
            }
        }
        summary
    }

    fn status(&self) -> Status {
        match (self.bad, self.failed) {
            (0, 0) => Status::Success,
            (0, _) => Status::CheckFailed,
            _ => Status::BadInput,
        }
    }
}
