//! What the CPU's `threads/sync.rs` provides, built on loom.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use loom::sync::Mutex;
use loom::sync::Notify;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

/// Loom needs every step of a busy wait to yield.
pub(crate) fn spin(_spins: &mut u32) -> bool {
    loom::thread::yield_now();
    true
}

/// A clock by which the time to spin is always over. Workers then park at every chance, which is
/// the worst case for a lost wake-up.
pub(crate) struct Instant;

impl Instant {
    pub(crate) fn now() -> Self {
        Self
    }

    pub(crate) fn elapsed(&self) -> Duration {
        Duration::MAX
    }
}

/// A model never forks.
pub(crate) struct Process;

impl Process {
    pub(crate) fn current() -> Self {
        Self
    }

    pub(crate) fn is_current(&self) -> bool {
        true
    }
}

/// A thread's park token.
///
/// Loom's own `unpark` is not used. It forgets the token when its target yields, and it
/// synchronises with a target that has not parked, which would hide a missing `Release`.
#[derive(Clone)]
pub(crate) struct Thread(Arc<Notify>);

impl Thread {
    pub(crate) fn unpark(&self) {
        self.0.notify();
    }
}

loom::thread_local!(static CURRENT: OnceCell<Thread> = OnceCell::new());

pub(crate) fn park() {
    let current = CURRENT.with(|current| current.get().cloned());
    current.expect("only workers park").0.wait();
}

pub(crate) struct Builder;

impl Builder {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn name(self, _name: String) -> Self {
        self
    }

    pub(crate) fn spawn(self, body: impl FnOnce() + 'static) -> io::Result<JoinHandle<()>> {
        let thread = Thread(Arc::new(Notify::new()));
        let token = thread.clone();
        let handle = loom::thread::spawn(move || {
            CURRENT.with(|current| _ = current.set(token));
            body();
        });
        Ok(JoinHandle { handle, thread })
    }
}

pub(crate) struct JoinHandle<T> {
    handle: loom::thread::JoinHandle<T>,
    thread: Thread,
}

impl<T> JoinHandle<T> {
    pub(crate) fn thread(&self) -> &Thread {
        &self.thread
    }

    pub(crate) fn join(self) -> std::thread::Result<T> {
        self.handle.join()
    }
}
