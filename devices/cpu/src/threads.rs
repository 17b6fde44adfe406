//! A persistent pool that shares numbered tasks between the caller and its workers.
//!
//! Decoding launches a kernel every few microseconds, so workers spin briefly before they sleep
//! and the caller never waits for one to wake. A general pool such as rayon does neither.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tensorhal_hal::fork::Process;
use tensorhal_hal::{Error, ErrorKind, Result};

/// How long an idle worker stays awake.
const SPIN_TIME: Duration = Duration::from_micros(200);
/// A spinning thread yields this often, in case there are more threads than cores.
const SPINS_PER_YIELD: u32 = 128;

// The gate holds the job's serial number, whether workers may still join, and how many are inside.
const SERIAL_UNIT: u64 = 1 << 32;
const OPEN: u64 = 1 << 31;
const INSIDE: u64 = OPEN - 1;

pub(crate) struct ThreadPool {
    threads: usize,
    shared: Arc<Shared>,
    /// Started when first needed. The lock also keeps jobs from overlapping.
    workers: Mutex<Workers>,
}

struct Workers {
    handles: Vec<JoinHandle<()>>,
    process: Process,
}

impl Workers {
    /// A forked child has none of its parent's threads, and may neither join nor detach them.
    fn in_this_process(&mut self) -> &mut Vec<JoinHandle<()>> {
        if !self.process.is_current() {
            self.handles.drain(..).for_each(std::mem::forget);
            self.process = Process::current();
        }
        &mut self.handles
    }
}

#[derive(Default)]
struct Shared {
    gate: AtomicU64,
    /// A `Job` on the caller's stack, valid for a worker that is inside the gate.
    job: AtomicPtr<()>,
    stopping: AtomicBool,
}

struct Job<'a> {
    shares: &'a [Share],
    body: &'a (dyn Fn(usize, Tasks<'_>) + Sync),
    panicked: AtomicBool,
}

/// The tasks that one thread starts on. It is aligned so that shares do not share a cache line.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

/// Claims a thread's own tasks in order, which keeps neighbouring data in its cache, and then
/// whatever the others have left.
pub(crate) struct Tasks<'a> {
    shares: &'a [Share],
    current: usize,
    shares_left: usize,
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        while self.shares_left > 0 {
            let share = &self.shares[self.current];
            let task = share.next.fetch_add(1, Relaxed);
            if task < share.end {
                return Some(task);
            }
            self.current = (self.current + 1) % self.shares.len();
            self.shares_left -= 1;
        }
        None
    }
}

impl Job<'_> {
    fn work(&self, seat: usize) {
        let tasks = Tasks { shares: self.shares, current: seat, shares_left: self.shares.len() };
        if seat < self.shares.len()
            && catch_unwind(AssertUnwindSafe(|| (self.body)(seat, tasks))).is_err()
        {
            self.panicked.store(true, Relaxed);
        }
    }
}

impl ThreadPool {
    pub(crate) fn new(threads: usize) -> Self {
        let workers = Workers { handles: Vec::new(), process: Process::current() };
        Self { threads, shared: Arc::default(), workers: Mutex::new(workers) }
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `body` on up to `seats` threads, each with its own seat number below `seats`. Between
    /// them they are given each of `0..tasks` once.
    pub(crate) fn run(
        &self,
        seats: usize,
        tasks: usize,
        body: &(dyn Fn(usize, Tasks<'_>) + Sync),
    ) -> Result<()> {
        let seats = seats.clamp(1, self.threads);
        let boundary = |seat: usize| tasks / seats * seat + (tasks % seats).min(seat);
        let share =
            |seat| Share { next: AtomicUsize::new(boundary(seat)), end: boundary(seat + 1) };
        let (alone, together);
        let shares = if seats == 1 {
            alone = [share(0)];
            &alone[..]
        } else {
            together = (0..seats).map(share).collect::<Vec<_>>();
            &together[..]
        };
        let job = Job { shares, body, panicked: AtomicBool::new(false) };
        if seats == 1 {
            job.work(0)
        } else {
            self.run_together(&job)
        }
        if job.panicked.into_inner() {
            let reason = "a CPU kernel panicked, which is a bug";
            return Err(Error::new(ErrorKind::DeviceFault, reason));
        }
        Ok(())
    }

    fn run_together(&self, job: &Job<'_>) {
        let helpers = job.shares.len() - 1;
        let mut workers = self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        let workers = workers.in_this_process();
        while workers.len() < helpers {
            let shared = self.shared.clone();
            let seat = workers.len() + 1;
            let builder = thread::Builder::new().name(format!("tensorhal-{seat}"));
            // If the system has no more threads, those that exist take over the tasks.
            let Ok(worker) = builder.spawn(move || shared.serve(seat)) else { break };
            workers.push(worker);
        }

        let gate = &self.shared.gate;
        self.shared.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        gate.fetch_add(SERIAL_UNIT + OPEN, Release);
        workers.iter().take(helpers).for_each(|worker| worker.thread().unpark());
        job.work(0);
        gate.fetch_and(!OPEN, AcqRel);
        let mut spins = 0;
        while gate.load(Acquire) & INSIDE != 0 {
            relax(&mut spins);
        }
    }
}

impl Shared {
    fn serve(&self, seat: usize) {
        let mut served = 0;
        let mut spins = 0;
        let mut idle_since = Instant::now();
        while !self.stopping.load(Acquire) {
            let gate = self.gate.load(Relaxed);
            if gate & OPEN == 0 || gate / SERIAL_UNIT == served {
                if relax(&mut spins) && idle_since.elapsed() > SPIN_TIME {
                    thread::park();
                    idle_since = Instant::now();
                }
            } else if self.gate.compare_exchange_weak(gate, gate + 1, Acquire, Relaxed).is_ok() {
                // SAFETY: The job was stored before the gate opened, and its owner does not return
                // while anyone is inside.
                let job = unsafe { &*self.job.load(Relaxed).cast::<Job<'_>>() };
                let is_needed = seat < job.shares.len();
                job.work(seat);
                self.gate.fetch_sub(1, Release);
                served = gate / SERIAL_UNIT;
                if is_needed {
                    idle_since = Instant::now();
                }
            }
        }
    }
}

/// One step of a busy wait. Returns whether it yielded.
fn relax(spins: &mut u32) -> bool {
    *spins = (*spins + 1) % SPINS_PER_YIELD;
    if *spins == 0 {
        thread::yield_now()
    } else {
        std::hint::spin_loop()
    }
    *spins == 0
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Release);
        let workers = self.workers.get_mut().unwrap_or_else(PoisonError::into_inner);
        for worker in workers.in_this_process().drain(..) {
            worker.thread().unpark();
            // A worker catches every panic of a job, so it has none to report.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_task_runs_once() {
        let pool = ThreadPool::new(5);
        for round in 0..2000 {
            let counts: Vec<_> = (0..round % 37).map(|_| AtomicUsize::new(0)).collect();
            let count =
                |_, tasks: Tasks<'_>| tasks.for_each(|task| _ = counts[task].fetch_add(1, Relaxed));
            pool.run(1 + round % 5, counts.len(), &count).unwrap();
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn sleeping_workers_wake_and_take_seats_of_their_own() {
        let pool = ThreadPool::new(3);
        for _ in 0..3 {
            let everyone = Barrier::new(3);
            let seats = AtomicUsize::new(0);
            pool.run(3, 3, &|seat, _| {
                seats.fetch_add(1 << seat, Relaxed);
                everyone.wait();
            })
            .unwrap();
            assert_eq!(seats.into_inner(), 0b111);
            thread::sleep(SPIN_TIME * 20);
        }
    }

    #[test]
    fn a_panic_is_an_error_and_the_pool_goes_on() {
        let pool = ThreadPool::new(2);
        let failed = pool.run(2, 8, &|_, tasks| tasks.for_each(|task| assert_ne!(task, 6)));
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::DeviceFault);
        assert!(pool.run(2, 8, &|_, tasks| tasks.for_each(drop)).is_ok());
    }
}
