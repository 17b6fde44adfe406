//! Ctrl-C and its like end the command at once, but leave no draft and no half-replaced output.

use std::ffi::c_int;
use std::{ptr, thread};

use anyhow::{Context as _, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// The process still dies of the signal, which is how a shell knows to stop its loop.
pub(crate) fn clean_up_on_signals() -> Result<()> {
    let fatal = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(fatal).context("watching for signals")?;
    let watch = move || {
        if let Some(signal) = signals.forever().next() {
            tensorhal_files::abandon_drafts();
            _ = emulate_default_handler(signal);
        }
    };
    thread::Builder::new()
        .name("signals".to_owned())
        .spawn(watch)
        .context("watching for signals")?;
    Ok(())
}

/// As `nohup` leaves SIGHUP, and a script leaves SIGINT for a job in the background.
#[allow(unsafe_code)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: All zeros are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
