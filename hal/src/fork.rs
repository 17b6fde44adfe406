//! Detects that the process is a forked child, without a system call.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::{Error, ErrorKind, Result};

/// The number of forks between this process and the ancestor that began counting.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process that something was made in.
///
/// A forked child has a copy of its parent's memory, but none of its other threads and none of its
/// connections to a vendor's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// This process.
    pub fn current() -> Self {
        #[cfg(unix)]
        count_forks();
        Self(FORKS.load(Relaxed))
    }

    /// False in a child that has been forked since. It costs one load.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    /// A number that is higher in a child than in its parent.
    pub fn generation(self) -> u32 {
        self.0
    }

    /// Fails in a forked child, which must not call a `library` that this process has started.
    pub fn require_for(self, library: &str) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        let message = format!(
            "{library} was started before this process was forked, and cannot be used in the \
             child; fork first, or start a new program"
        );
        Err(Error::new(ErrorKind::DeviceAbsent, message))
    }
}

#[cfg(unix)]
fn count_forks() {
    use std::sync::atomic::AtomicBool;

    // Not a `Once`, on which a child would wait for ever if the fork came while it ran. Two threads
    // may both register, and counting each fork twice does no harm.
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }

    if !IS_COUNTING.load(Relaxed) {
        // SAFETY: The handler only adds to an atomic, which is safe at any point of a fork.
        let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        IS_COUNTING.fetch_or(status == 0, Relaxed);
    }
}
