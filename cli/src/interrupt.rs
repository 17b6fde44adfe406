//! SIGINT, SIGTERM and SIGHUP end the command at once, but leave no temporary file and no
//! half-replaced output.
//!
//! A command with work to save may postpone the first signal. Either way the process dies of the
//! signal, which is how a shell knows to stop its loop.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::{Context as _, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::output::note;

/// Signals this close are one request: `timeout` signals both its command and that command's
/// process group.
const SAME_REQUEST: Duration = Duration::from_millis(250);

static POSTPONEMENT_NOTICE: OnceLock<&str> = OnceLock::new();
static PENDING: OnceLock<(c_int, Instant)> = OnceLock::new();

pub(crate) fn clean_up_on_signals() -> Result<()> {
    let fatal = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(fatal).context("watching for signals")?;
    thread::Builder::new()
        .name("signals".to_owned())
        .spawn(move || signals.forever().for_each(receive))
        .context("watching for signals")?;
    Ok(())
}

/// From now on the first signal only prints `notice`. The command should look at [`is_pending`]
/// often, and return when it is.
pub(crate) fn postpone(notice: &'static str) {
    _ = POSTPONEMENT_NOTICE.set(notice);
}

pub(crate) fn is_pending() -> bool {
    PENDING.get().is_some()
}

pub(crate) fn die_if_pending() {
    if let Some(&(signal, _)) = PENDING.get() {
        die_of(signal);
    }
}

fn receive(signal: c_int) {
    match (POSTPONEMENT_NOTICE.get(), PENDING.get()) {
        (Some(notice), None) => {
            _ = PENDING.set((signal, Instant::now()));
            // Standard error may be a full pipe, which must not keep a second signal waiting.
            _ = thread::Builder::new().spawn(move || note(notice));
        }
        (_, Some((_, received))) if received.elapsed() < SAME_REQUEST => {}
        _ => die_of(signal),
    }
}

fn die_of(signal: c_int) {
    tensorhal_files::abandon_drafts();
    _ = emulate_default_handler(signal);
}

/// Whether the process was started with `signal` ignored, as SIGHUP is under `nohup`, and SIGINT is
/// for a script's background job.
#[allow(unsafe_code)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: All zeros are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
