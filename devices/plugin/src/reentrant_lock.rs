//! A lock that its holder may take again. The standard library's is not stable yet, and
//! `parking_lot`'s would add five crates to the library's dependencies.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub(crate) struct ReentrantLock {
    mutex: Mutex<()>,
    /// The thread that holds the mutex, or 0. Only that thread can find its own number here.
    holder: AtomicUsize,
}

/// Guards must be dropped in the reverse of their order, as those of nested calls are.
pub(crate) struct Guard<'a> {
    lock: &'a ReentrantLock,
    /// Only the outermost guard has it.
    mutex: Option<MutexGuard<'a, ()>>,
}

impl ReentrantLock {
    pub(crate) fn lock(&self) -> Guard<'_> {
        // Its address tells the threads apart, even while they exit.
        thread_local!(static MARKER: u8 = const { 0 });
        let this_thread = MARKER.with(|marker| ptr::from_ref(marker).addr());
        if self.holder.load(Relaxed) == this_thread {
            return Guard { lock: self, mutex: None };
        }
        let mutex = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        self.holder.store(this_thread, Relaxed);
        Guard { lock: self, mutex: Some(mutex) }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if self.mutex.is_some() {
            self.lock.holder.store(0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_held_until_the_outermost_guard_is_dropped() {
        let lock = ReentrantLock::default();
        for _ in 0..2 {
            let outer = lock.lock();
            drop(lock.lock());
            assert!(lock.mutex.try_lock().is_err());
            drop(outer);
            assert!(lock.mutex.try_lock().is_ok());
        }
    }
}
