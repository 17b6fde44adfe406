//! The pool's atomics, locks, parking and clock.
//!
//! Under `cfg(loom)`, the package in `devices/cpu/loom` compiles `pool.rs` against its own version
//! of this module. So the pool must take every such primitive from here.

pub(super) use std::sync::Mutex;
pub(super) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub(super) use std::thread::{Builder, JoinHandle, park};
pub(super) use std::time::Instant;

pub(super) use tensorhal_hal::fork::Process;

/// A spinning thread yields this often, in case there are more threads than cores.
const SPINS_PER_YIELD: u32 = 128;

/// One step of a busy wait. Returns whether it yielded.
pub(super) fn spin(spins: &mut u32) -> bool {
    *spins = (*spins + 1) % SPINS_PER_YIELD;
    if *spins == 0 {
        std::thread::yield_now()
    } else {
        std::hint::spin_loop()
    }
    *spins == 0
}
