//! Results go to standard output, and everything else to standard error.
//!
//! Names come from files, so all text is [escaped](crate::escape) here, and a call prints one line.
//! `println!` is not used, because it panics when standard output is closed.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, Result};
use log::{Level, LevelFilter, Log, Metadata, Record};
use serde_json::{Value, json};
use tensorhal::Routes;

use crate::Status;
pub(crate) use crate::escape::quoted;
use crate::escape::{keeping_layout, one_line};

static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);
static IS_PROCESS_MUTED: AtomicBool = AtomicBool::new(false);
static WARNINGS_SHOWN: OnceLock<Mutex<HashSet<String>>> = OnceLock::new();

thread_local! {
    static IS_THREAD_MUTED: Cell<bool> = const { Cell::new(false) };
}

/// For a rank other than the first, which from now on prints only its final error.
pub(crate) fn mute_process() {
    IS_PROCESS_MUTED.store(true, Ordering::Relaxed);
}

/// As [`mute_process`], for a rank that runs on a thread. The libraries' warnings are still shown,
/// since they may be about this rank's device.
pub(crate) fn mute_thread() {
    IS_THREAD_MUTED.set(true);
}

pub(crate) fn is_muted() -> bool {
    IS_PROCESS_MUTED.load(Ordering::Relaxed) || IS_THREAD_MUTED.get()
}

/// Drops repeated warnings from now on, since ranks on threads would each give the same ones.
pub(crate) fn show_each_warning_once() {
    WARNINGS_SHOWN.get_or_init(Mutex::default);
}

/// Whether printing has found standard output closed, so that further results would be lost.
pub(crate) fn is_stdout_closed() -> bool {
    IS_STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// Prints a line of results. If standard output is closed the run continues, so that its exit
/// status is still right.
pub(crate) fn print(line: impl Display) -> Result<()> {
    write_results(&(one_line(line) + "\n"))
}

/// Shows a model's text at once, without ending its line. A pipe or a file gets it exactly.
pub(crate) fn print_generated(text: &str) -> Result<()> {
    if io::stdout().is_terminal() {
        write_results(&keeping_layout(text))
    } else {
        write_results(text)
    }
}

/// Quotes a model's text within a report, where the indent keeps it from passing for a result.
pub(crate) fn print_indented(text: &str) -> Result<()> {
    text.lines().try_for_each(|line| write_results(&format!("    {}\n", keeping_layout(line))))
}

fn write_results(text: &str) -> Result<()> {
    if is_muted() {
        return Ok(());
    }
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            IS_STDOUT_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => written.context("writing to standard output"),
    }
}

/// Prints a line of progress, or a warning.
pub(crate) fn note(line: impl Display) {
    if !is_muted() {
        write_note(line);
    }
}

fn write_note(line: impl Display) {
    // One write keeps the lines of several processes whole. There is nowhere left to report a
    // failure.
    let _ = io::stderr().write_all((one_line(line) + "\n").as_bytes());
}

/// Prints an error, and returns the status that it calls for.
pub(crate) fn report(error: &anyhow::Error) -> Status {
    note(format_args!("error: {error:#}"));
    status_of(error)
}

/// As [`report`], for the error that ends the run, which every rank's process prints.
pub(crate) fn report_final(error: &anyhow::Error) -> Status {
    write_note(format_args!("error: {error:#}"));
    status_of(error)
}

fn status_of(error: &anyhow::Error) -> Status {
    match operation_error(error).map(tensorhal::Error::kind) {
        Some(tensorhal::ErrorKind::NotFinite) => Status::CheckFailed,
        _ => Status::BadInput,
    }
}

/// The error of the operation behind `error`, whichever crate passed it on.
fn operation_error(error: &anyhow::Error) -> Option<&tensorhal::Error> {
    if let Some(tensorhal_conformance::Error::Device(error)) = error.downcast_ref() {
        return Some(error);
    }
    let of_model = || error.downcast_ref::<tensorhal_models::Error>()?.operation_error();
    error.downcast_ref().or_else(of_model)
}

/// The width of a column that holds these names of devices.
pub(crate) fn device_column_width<'a>(devices: impl IntoIterator<Item = &'a str>) -> usize {
    const MIN_WIDTH: usize = 7;
    devices.into_iter().map(str::len).fold(MIN_WIDTH, usize::max)
}

pub(crate) fn milliseconds(time: Option<Duration>) -> f64 {
    time.map_or(f64::NAN, |time| time.as_nanos() as f64 / 1e6)
}

pub(crate) fn routes_json(routes: Routes) -> Value {
    let Routes { native, converted, decomposed, host, .. } = routes;
    json!({"native": native, "converted": converted, "decomposed": decomposed, "host": host})
}

pub(crate) fn absence_json(device: &str, reason: &tensorhal::Error) -> Value {
    json!({"device": device, "present": false, "reason": reason.to_string()})
}

/// Sends the library's warnings, such as a fallback to the host, to standard error.
pub(crate) fn show_warnings() {
    struct Warnings;

    impl Log for Warnings {
        fn enabled(&self, metadata: &Metadata<'_>) -> bool {
            metadata.level() <= Level::Warn && metadata.target().starts_with("tensorhal")
        }

        fn log(&self, record: &Record<'_>) {
            if !self.enabled(record.metadata()) || IS_PROCESS_MUTED.load(Ordering::Relaxed) {
                return;
            }
            let line = format!("warning: {}", record.args());
            let shown = WARNINGS_SHOWN.get().and_then(|shown| shown.lock().ok());
            if shown.is_none_or(|mut shown| shown.insert(line.clone())) {
                write_note(line);
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_device_column_widens_only_for_a_long_name() {
        assert_eq!(device_column_width(["cpu", "cuda:10"]), 7);
        assert_eq!(device_column_width(["cpu", "vulkan:0"]), 8);
    }
}
