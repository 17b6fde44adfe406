//! Contexts and tensors that a forked child inherits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use tensorhal::custom::CustomOp;
use tensorhal::{Context, CpuDriver, DType, Drivers, ErrorKind, MemoryUsage};
use tensorhal_conformance::present_devices;

use crate::support::spy::Spy;
use crate::support::*;

/// After this many seconds a child is taken to hang.
const TIMEOUT_SECONDS: u32 = 120;

/// Forks, and passes the child's copy of `inherited` to `body`, which must neither panic nor hang.
/// The parent gets its own copy back.
#[track_caller]
fn in_child<T>(inherited: T, body: impl FnOnce(T)) -> T {
    let mut status = 0;
    // SAFETY: The child leaves by `_exit`, so it never returns to the test harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(TIMEOUT_SECONDS);
            libc::_exit(catch_unwind(AssertUnwindSafe(|| body(inherited))).is_err().into());
        }
        assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child);
    }
    assert_eq!(status, 0, "the child panicked or hung; --nocapture shows its message");
    inherited
}

fn cpu_with_workers() -> Context {
    let cpu = cpu_with(CpuDriver::new().with_threads(2));
    assert_uses_two_threads(&cpu);
    cpu
}

/// Two tasks wait for each other, so this ends only if a worker takes one.
fn assert_uses_two_threads(cpu: &Context) {
    const TASK: usize = 1 << 16;
    let both = Barrier::new(2);
    let op = CustomOp::new("meet", |[]| Ok([(DType::F32, vec![2 * TASK])])).with_host_closure(
        move |[], [y], threads| {
            threads.for_each_chunk(y.into_values::<f32>()?, TASK, |_, y| {
                both.wait();
                y.fill(1.0);
            })
        },
    );
    let [y] = cpu.apply(&op, []).unwrap();
    assert_eq!(floats(&cpu.sum(&y, 0).unwrap()), [2.0 * TASK as f32]);
}

#[test]
fn a_child_drops_the_cpu_without_waiting_for_its_parents_workers() {
    let cpu = cpu_with_workers();
    let x = counting(&cpu, &[3]);
    let (cpu, x) = in_child((cpu, x), drop);
    assert_eq!(floats(&x), [0.0, 1.0, 2.0]);
    assert_uses_two_threads(&cpu);
}

#[test]
fn an_idle_cpu_goes_on_working_in_a_child_and_a_grandchild() {
    let cpu = cpu_with_workers();
    let x = counting(&cpu, &[3]);
    let (_, x) = in_child((cpu, x), |(cpu, x)| {
        assert_uses_two_threads(&cpu);
        cpu.assign(&x, &cpu.add(&x, &x).unwrap()).unwrap();
        in_child((cpu, x), |(cpu, x)| {
            assert_uses_two_threads(&cpu);
            assert_eq!(floats(&x), [0.0, 2.0, 4.0]);
        });
    });
    assert_eq!(floats(&x), [0.0, 1.0, 2.0]);
}

#[test]
fn threads_of_a_child_may_all_start_on_an_inherited_cpu_at_once() {
    let cpu = cpu();
    let x = counting(&cpu, &[3]);
    for _ in 0..20 {
        in_child((), |()| {
            let start = Barrier::new(4);
            let work = || {
                start.wait();
                assert_eq!(floats(&cpu.add(&x, &x).unwrap()), [0.0, 2.0, 4.0]);
            };
            thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
        });
    }
}

#[test]
fn a_cpu_that_was_busy_at_the_fork_is_refused_and_can_be_opened_again() {
    let cpu = cpu_with_workers();
    let x = counting(&cpu, &[3]);
    let started = Arc::new(Barrier::new(2));
    let pause = Arc::new(Mutex::new(()));
    let op = CustomOp::new("pause", |[]| Ok([(DType::F32, vec![1])])).with_host_closure({
        let started = started.clone();
        let pause = pause.clone();
        move |[], [y], _| {
            started.wait();
            drop(pause.lock());
            y.into_values::<f32>().map(|y| y.fill(7.0))
        }
    });
    thread::scope(|scope| {
        let paused = pause.lock();
        let busy = scope.spawn(|| cpu.apply(&op, []));
        started.wait();
        let x = in_child(x, |x| {
            let words = "another thread was using the device when this process was forked";
            assert_refused(cpu.add(&x, &x), ErrorKind::DeviceAbsent, words);
            assert_refused(x.to_f32_vec(), ErrorKind::DeviceAbsent, words);
            assert_eq!(cpu.memory(), MemoryUsage::default());
            drop(x);
            cpu_with_workers();
        });
        drop(paused);
        let [y] = busy.join().unwrap().unwrap();
        assert_eq!(floats(&cpu.add(&x, &y).unwrap()), [7.0, 8.0, 9.0]);
    });
}

#[test]
fn a_device_outside_host_memory_is_never_called_in_a_child() {
    let (spy, record) = Spy::accepting(|_| true).open();
    let x = spy.ones(&[3], DType::F32).unwrap();
    let held = || [&record.live_bytes, &record.live_kernels].map(|count| count.load(Relaxed));
    let before = held();
    assert!(!before.contains(&0));
    in_child((spy, x), |(spy, x)| {
        assert_refused(spy.release_memory(), ErrorKind::DeviceAbsent, "forked");
        drop((spy, x));
        assert_eq!(held(), before);
    });
}

#[test]
fn an_accelerator_is_refused_in_a_child_and_goes_on_working_in_the_parent() {
    let devices = present_devices(&Drivers::new()).unwrap();
    for context in devices.into_iter().filter(|context| context.device() != "cpu") {
        let x = counting(&context, &[3]);
        let (context, x) = in_child((context, x), |(context, x)| {
            let outcomes = [
                context.add(&x, &x).map(drop),
                context.synchronize(),
                cpu().transfer(&x).map(drop),
                tensorhal::open(context.device()).map(drop),
            ];
            for outcome in outcomes {
                assert_refused(outcome, ErrorKind::DeviceAbsent, "before this process was forked");
            }
            assert_eq!((context.stream(), context.memory()), (None, MemoryUsage::default()));
            assert!(x.to_string().contains("unreadable"));
            drop((context, x));
            cpu_with_workers();
        });
        assert_eq!(floats(&context.add(&x, &x).unwrap()), [0.0, 2.0, 4.0]);
    }
}

#[test]
fn a_child_replays_a_graph_of_the_cpu_and_only_drops_one_of_another_device() {
    let cpu = cpu();
    let x = counting(&cpu, &[2]);
    let (graph, y) = cpu.capture(|cpu| cpu.add(&x, &x)).unwrap();
    in_child(graph, |mut graph| {
        cpu.write(&x, &[5.0f32, 6.0]).and_then(|()| graph.replay()).unwrap();
        assert_eq!(floats(&y), [10.0, 12.0]);
    });
    assert_eq!(floats(&y), [0.0, 2.0]);

    let (spy, record) = Spy::accepting(|_| true).open();
    let (graph, _) = spy.capture(|spy| spy.ones(&[3], DType::F32)).unwrap();
    in_child((graph, spy), |(mut graph, spy)| {
        assert_refused(graph.replay(), ErrorKind::DeviceAbsent, "forked");
        drop((graph, spy));
        assert_eq!(record.live_kernels.load(Relaxed), 1);
    });
}
