//! Graphs beside threads, observers, blocking and the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use tensorhal::hal::Op;
use tensorhal::observe::{Event, Finish, Observer};
use tensorhal::{Context, ErrorKind, Fallback, Fusions, Result};

use super::{listing_spy, recording_spy};
use crate::support::spy::Spy;
use crate::support::*;

#[test]
fn any_handle_on_the_device_is_captured_but_no_other_threads_own_work() {
    let cpu = cpu();
    let [x, theirs] = [(); 2].map(|()| counting(&cpu, &[2]));
    let work = |_: &Context| {
        let doubling =
            || cpu.assign(&theirs, &cpu.add(&theirs, &theirs)?).map(|()| floats(&theirs));
        thread::scope(|scope| scope.spawn(doubling).join().unwrap())?;
        cpu.with_fusions(Fusions::none()).neg(&x)
    };
    let (mut graph, y) = cpu.capture(work).unwrap();
    cpu.fill(&x, 3.0).unwrap();
    thread::spawn(move || graph.replay()).join().unwrap().unwrap();
    assert_eq!([floats(&y), floats(&theirs)], [[-3.0, -3.0], [0.0, 2.0]]);
}

#[test]
fn threads_capture_and_replay_on_one_device_at_once() {
    let (on, _) = recording_spy();
    let count_from = |start: f32| {
        let x = on.tensor(&[64], &[start; 64]).unwrap();
        let step = |on: &Context| on.assign(&x, &on.neg(&on.add_scalar(&on.neg(&x)?, -1.0)?)?);
        for _ in 0..10 {
            let (mut graph, ()) = on.capture(step).unwrap();
            (0..9).try_for_each(|_| graph.replay()).unwrap();
        }
        assert_eq!(floats(&x), [start + 100.0; 64]);
    };
    thread::scope(|scope| {
        for start in [0.0, 1000.0, 2000.0] {
            scope.spawn(move || count_from(start));
        }
    });
}

/// Computes with each result, and reads that.
#[derive(Default)]
struct Reader(AtomicUsize);

impl Observer for Reader {
    fn after(&self, event: &Event<'_>, _: &Finish) -> Result<()> {
        self.0.fetch_add(1, Relaxed);
        event.context.abs(event.outputs[0])?.to_f32_vec().map(drop)
    }
}

#[test]
fn an_observer_sees_the_capture_and_is_no_part_of_the_graph() {
    let (on, record) = listing_spy();
    let reader = Arc::<Reader>::default();
    let x = counting(&on, &[2]);
    let observed = on.with_observer(reader.clone());
    let (mut graph, _) = observed.capture(|on| on.neg(&x)).unwrap();
    record.launched.lock().unwrap().clear();
    graph.replay().unwrap();
    let launches = record.launched.lock().unwrap().len();
    assert_eq!((reader.0.load(Relaxed), launches, observed.routes().native), (1, 1, 1));
}

#[test]
fn a_blocking_graph_waits_for_each_kernel_and_names_the_one_that_fails() {
    let (on, record) = recording_spy();
    let x = counting(&on, &[2]);
    let (mut graph, _) = on.with_blocking(true).capture(|on| on.neg(&x)).unwrap();
    record.fail_next_wait.store(true, Relaxed);
    assert_refused(graph.replay(), ErrorKind::DeviceFault, "unary");
    assert!(!graph.is_native() && on.capture(|on| on.neg(&x)).unwrap().0.is_native());
}

#[test]
fn a_step_on_the_host_makes_a_list_and_can_still_be_denied() {
    let mut spy = Spy::accepting(|desc| !matches!(desc.op(), Op::Unary(_)));
    spy.records_graphs = true;
    let (on, _) = spy.open();
    let x = counting(&on, &[2]);
    let work = |on: &Context| on.add(&on.neg(&on.add(&x, &x)?)?, &x);
    let (mut graph, y) = on.capture(work).unwrap();
    on.fill(&x, 3.0).and_then(|()| graph.replay()).unwrap();
    assert_eq!((graph.is_native(), floats(&y)), (false, vec![-3.0; 2]));
    assert_refused(
        on.with_fallback(Fallback::Deny).capture(work),
        ErrorKind::Unsupported,
        "denied",
    );
}
