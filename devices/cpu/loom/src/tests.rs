//! Every test also checks shutdown: if dropping the pool left a worker parked, loom would report a
//! deadlock.

use std::panic::resume_unwind;

use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};

use crate::pool::ThreadPool;

/// Explores the schedules with up to this many preemptions, or `LOOM_MAX_PREEMPTIONS` if it is set.
fn model(preemptions: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(test);
}

/// Plain memory, like a kernel's operands. Loom fails on two accesses that the pool does not order.
struct Counter(UnsafeCell<usize>);

// SAFETY: Loom runs one thread at a time, and panics before an access that would be a data race.
unsafe impl Sync for Counter {}

impl Counter {
    fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    fn increment(&self) {
        // SAFETY: As for `Sync`.
        self.0.with_mut(|count| unsafe { *count += 1 });
    }

    fn get(&self) -> usize {
        // SAFETY: As for `Sync`.
        self.0.with(|count| unsafe { *count })
    }
}

/// Runs a job whose tasks write memory that the caller uses just before it and just after it.
fn assert_each_task_runs_once(pool: &ThreadPool, threads: usize, tasks: usize) {
    let runs: Vec<_> = (0..tasks).map(|_| Counter::new()).collect();
    let entries: Vec<_> = (0..threads).map(|_| Counter::new()).collect();
    let outcome = pool.run(threads, tasks, &|thread_index, tasks| {
        entries[thread_index].increment();
        tasks.for_each(|task| runs[task].increment());
    });
    outcome.unwrap();
    assert!(runs.iter().all(|runs| runs.get() == 1));
    assert!(entries.iter().all(|entries| entries.get() <= 1), "a thread joined one job twice");
}

/// Runs a job in which the caller blocks until the worker has joined and called `on_worker`.
fn run_on_the_worker(pool: &ThreadPool, on_worker: fn()) -> Result<(), String> {
    let has_joined = Mutex::new(false);
    let changed = Condvar::new();
    let outcome = pool.run(2, 0, &|thread_index, _| {
        let mut has_joined = has_joined.lock().unwrap();
        if thread_index == 0 {
            while !*has_joined {
                has_joined = changed.wait(has_joined).unwrap();
            }
        } else {
            *has_joined = true;
            drop(has_joined);
            changed.notify_one();
            on_worker();
        }
    });
    outcome.map_err(|panic| panic.message)
}

#[test]
fn every_task_of_successive_jobs_runs_once() {
    model(3, || {
        let pool = ThreadPool::new(2);
        assert_each_task_runs_once(&pool, pool.threads(), 3);
        assert_each_task_runs_once(&pool, pool.threads(), 2);
    });
}

#[test]
fn a_spare_worker_takes_no_task_of_a_narrower_job() {
    model(1, || {
        let pool = ThreadPool::new(3);
        assert_each_task_runs_once(&pool, 3, 3);
        assert_each_task_runs_once(&pool, 2, 2);
    });
}

#[test]
fn no_wake_up_is_lost() {
    model(3, || {
        let pool = ThreadPool::new(2);
        for _ in 0..3 {
            run_on_the_worker(&pool, || {}).unwrap();
        }
    });
}

#[test]
fn a_panic_on_a_worker_reaches_the_caller_and_the_worker_goes_on() {
    model(2, || {
        let pool = ThreadPool::new(2);
        // Unlike `panic!`, this prints nothing.
        let outcome = run_on_the_worker(&pool, || resume_unwind(Box::new("broken")));
        assert_eq!(outcome, Err("broken".to_owned()));
        run_on_the_worker(&pool, || {}).unwrap();
    });
}

#[test]
fn shutdown_stops_workers_that_are_starting_spinning_or_parked() {
    model(2, || {
        let pool = ThreadPool::new(3);
        pool.run(3, 0, &|_, _| {}).unwrap();
        drop(pool);
    });
}
