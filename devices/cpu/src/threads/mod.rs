//! A persistent pool that shares numbered tasks between the caller and its workers.
//!
//! Decoding launches a kernel every few microseconds, so workers spin briefly before they sleep
//! and the caller never waits for one to wake. A general pool such as rayon does neither.

mod pool;
mod sync;

pub(crate) use pool::{Panic, Tasks, ThreadPool};

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::pool::SPIN_TIME;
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
    fn sleeping_workers_wake_and_have_distinct_indices() {
        let pool = ThreadPool::new(3);
        for _ in 0..3 {
            let everyone = Barrier::new(3);
            let indices = AtomicUsize::new(0);
            pool.run(3, 3, &|thread_index, _| {
                indices.fetch_add(1 << thread_index, Relaxed);
                everyone.wait();
            })
            .unwrap();
            assert_eq!(indices.into_inner(), 0b111);
            std::thread::sleep(SPIN_TIME * 20);
        }
    }

    #[test]
    fn a_panic_keeps_its_message_and_the_pool_goes_on() {
        let pool = ThreadPool::new(2);
        let formatted =
            pool.run(2, 8, &|_, tasks| tasks.for_each(|task| assert!(task != 6, "task {task}")));
        assert_eq!(formatted.unwrap_err().message, "task 6");
        let literal = pool.run(1, 1, &|_, _| panic!("a literal"));
        assert_eq!(literal.unwrap_err().message, "a literal");
        assert!(pool.run(2, 8, &|_, tasks| tasks.for_each(drop)).is_ok());
    }
}
