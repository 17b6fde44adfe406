//! The pool's protocol, which `scripts/test-under-loom` checks.
//!
//! The caller keeps a job on its own stack, publishes a pointer to it, marks it open and works on
//! it. A worker may join the job only while it is open. When no task is left, the caller closes the
//! job and waits for the workers that joined. One that wakes too late finds it closed, and delays
//! nobody.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::sync::{
    AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Builder, Instant, JoinHandle, Mutex, Process,
    park, spin,
};

/// How long an idle worker stays awake.
pub(super) const SPIN_TIME: Duration = Duration::from_micros(200);

// The fields of `Shared::job_state`. They share one word so that a worker can check that a job is
// open and join it in one compare-and-swap.
/// The upper half is the job's serial number, which keeps a worker from joining a job twice.
const SERIAL_UNIT: u64 = 1 << 32;
/// Set while workers may join.
const OPEN: u64 = 1 << 31;
/// The low bits count the workers that have joined and not yet left.
const ACTIVE_WORKERS: u64 = OPEN - 1;

pub(crate) struct ThreadPool {
    threads: usize,
    shared: Arc<Shared>,
    /// Started when first needed. The lock also keeps jobs from overlapping.
    workers: Mutex<Workers>,
}

/// The first panic that a job's threads caught.
#[derive(Debug)]
pub(crate) struct Panic {
    pub(crate) message: String,
}

impl Panic {
    #[cold]
    fn new(payload: &(dyn Any + Send)) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        Self { message: message.unwrap_or("no message").to_owned() }
    }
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
    job_state: AtomicU64,
    /// A `Job` on the caller's stack, valid for a worker that is counted in `job_state`.
    job: AtomicPtr<()>,
    stopping: AtomicBool,
}

struct Job<'a> {
    /// One for each thread that the job wants.
    ranges: &'a [TaskRange],
    body: &'a (dyn Fn(usize, Tasks<'_>) + Sync),
    panic: Mutex<Option<Panic>>,
}

/// The tasks that one thread starts on. The alignment prevents false sharing.
#[repr(align(128))]
struct TaskRange {
    next: AtomicUsize,
    end: usize,
}

/// Claims a thread's own tasks in order, which keeps neighbouring data in its cache, and then
/// steals what is left of the other threads' ranges.
pub(crate) struct Tasks<'a> {
    ranges: &'a [TaskRange],
    current: usize,
    ranges_left: usize,
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        while self.ranges_left > 0 {
            let range = &self.ranges[self.current];
            let task = range.next.fetch_add(1, Relaxed);
            if task < range.end {
                return Some(task);
            }
            self.current = (self.current + 1) % self.ranges.len();
            self.ranges_left -= 1;
        }
        None
    }
}

impl Job<'_> {
    fn wants(&self, thread_index: usize) -> bool {
        thread_index < self.ranges.len()
    }

    fn work(&self, thread_index: usize) {
        let ranges = self.ranges;
        let tasks = Tasks { ranges, current: thread_index, ranges_left: ranges.len() };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (self.body)(thread_index, tasks))) {
            let mut first = self.panic.lock().unwrap_or_else(PoisonError::into_inner);
            first.get_or_insert_with(|| Panic::new(&*payload));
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

    /// Calls `body` on up to `threads` threads, each with its own index below `threads`. The caller
    /// has index 0. Between them they are given each of `0..tasks` once.
    pub(crate) fn run(
        &self,
        threads: usize,
        tasks: usize,
        body: &(dyn Fn(usize, Tasks<'_>) + Sync),
    ) -> Result<(), Panic> {
        let threads = threads.clamp(1, self.threads);
        let boundary = |index: usize| tasks / threads * index + (tasks % threads).min(index);
        let range =
            |index| TaskRange { next: AtomicUsize::new(boundary(index)), end: boundary(index + 1) };
        // A job for one thread allocates nothing.
        let ranges: &[TaskRange] =
            if threads == 1 { &[range(0)] } else { &(0..threads).map(range).collect::<Vec<_>>() };
        let job = Job { ranges, body, panic: Mutex::new(None) };
        if threads == 1 {
            job.work(0)
        } else {
            self.run_with_workers(&job)
        }
        job.panic.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    fn run_with_workers(&self, job: &Job<'_>) {
        let wanted_workers = job.ranges.len() - 1;
        let mut workers = self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        let workers = workers.in_this_process();
        while workers.len() < wanted_workers {
            let shared = self.shared.clone();
            let thread_index = workers.len() + 1;
            let builder = Builder::new().name(format!("tensorhal-{thread_index}"));
            // If the system has no more threads, those that exist take over the tasks.
            let Ok(worker) = builder.spawn(move || shared.worker_loop(thread_index)) else { break };
            workers.push(worker);
        }

        let job_state = &self.shared.job_state;
        self.shared.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        // Releases the pointer, the job and its inputs to the workers that join.
        job_state.fetch_add(SERIAL_UNIT + OPEN, Release);
        workers.iter().take(wanted_workers).for_each(|worker| worker.thread().unpark());
        job.work(0);
        job_state.fetch_and(!OPEN, AcqRel);
        let mut spins = 0;
        while job_state.load(Acquire) & ACTIVE_WORKERS != 0 {
            spin(&mut spins);
        }
    }
}

impl Shared {
    fn worker_loop(&self, thread_index: usize) {
        let mut last_serial = 0;
        let mut spins = 0;
        let mut idle_since = Instant::now();
        while !self.stopping.load(Acquire) {
            let state = self.job_state.load(Relaxed);
            if state & OPEN == 0 || state / SERIAL_UNIT == last_serial {
                if spin(&mut spins) && idle_since.elapsed() > SPIN_TIME {
                    // If a job has opened since the load, its `unpark` makes this return at once.
                    park();
                    idle_since = Instant::now();
                }
                continue;
            }
            if self.job_state.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_err() {
                continue;
            }
            // SAFETY: The job was stored before it was opened, and its owner does not return while
            // this worker is counted as active.
            let job = unsafe { &*self.job.load(Relaxed).cast::<Job<'_>>() };
            let is_wanted = job.wants(thread_index);
            if is_wanted {
                job.work(thread_index);
            }
            // Releases this worker's results to the caller, which may now drop the job.
            self.job_state.fetch_sub(1, Release);
            last_serial = state / SERIAL_UNIT;
            if is_wanted {
                idle_since = Instant::now();
            }
        }
    }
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
