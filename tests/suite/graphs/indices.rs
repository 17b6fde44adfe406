//! A replay checks indices and divisors as the calls would.

use std::sync::atomic::Ordering::Relaxed;

use tensorhal::{Context, DType, ErrorKind, Fusions, Result, Tensor};

use super::{recording_spy, spies};
use crate::support::spy::Spy;
use crate::support::*;

/// Of a table of four floats, and of one index.
type Use = fn(&Context, &Tensor, &Tensor) -> Result<Tensor>;

/// Each takes 1 and 2, and refuses the value that follows it.
const USES: [(Use, i64, &str); 8] = [
    (|on, x, i| on.gather(x, 0, i), 4, "got 4"),
    (|on, x, i| on.gather(x, 0, i), -1, "got -1"),
    (|on, x, i| on.gather(x, 0, &on.add_scalar(i, 1.0)?), 3, "got 4"),
    (|on, x, i| on.gather(x, 0, &on.cast(&on.cast(i, DType::F32)?, DType::I32)?), 9, "got 9"),
    // Its place lies within the storage, so only the check of the whole operation finds it.
    (
        |on, x, i| on.gather_elements(&x.reshape(&[1, 4])?.slice(1, ..3)?, 1, &i.unsqueeze(0)?),
        3,
        "got 3",
    ),
    (
        |on, x, i| {
            let x = x.reshape(&[1, 1, 4, 1])?;
            on.attention(&x, &x, &x).key_lengths(i).run()
        },
        5,
        "key_lengths",
    ),
    (|on, _, i| on.floor_div(&on.full(&[], DType::I64, 6.0)?, i), 0, "other than 0"),
    (|on, _, i| on.floor_div(i, &on.add_scalar(i, -3.0)?), 3, "other than 0"),
];

#[test]
fn a_bad_value_is_refused_and_the_graph_goes_on_working() {
    let [(listing, _), (recording, _)] = spies();
    let unfused = recording.with_fusions(Fusions::none());
    let on_the_host = Spy::accepting(|_| false).open().0;
    let others = devices().iter().filter(|on| on.device() != "cpu").cloned();
    for on in [cpu(), listing, recording, unfused, on_the_host].into_iter().chain(others) {
        for (work, bad, words) in USES {
            let x = counting(&on, &[4]);
            let i = on.tensor(&[1], &[1i64]).unwrap();
            let (mut graph, y) = on.capture(|on| work(on, &x, &i)).unwrap();
            on.write(&i, &[bad]).unwrap();
            assert_refused(graph.replay(), ErrorKind::InvalidIndex, words);
            // Now without a copy on the host.
            on.fill(&i, bad as f64).unwrap();
            assert_refused(graph.replay(), ErrorKind::InvalidIndex, words);
            on.write(&i, &[2i64]).and_then(|()| graph.replay()).unwrap();
            assert_eq!(floats(&y), floats(&work(&on, &x, &i).unwrap()));
        }
    }
}

#[test]
fn a_counter_in_the_graph_is_stopped_at_the_end_of_its_table_without_a_read() {
    for (on, record) in spies() {
        let x = on.zeros(&[4], DType::F32).unwrap();
        let i = on.zeros(&[1], DType::I32).unwrap();
        let step = |on: &Context| {
            on.scatter(&x, 0, &i, &on.ones(&[1], DType::F32)?)?;
            on.assign(&i, &on.add_scalar(&i, 1.0)?)
        };
        let (mut graph, ()) = on.capture(step).unwrap();
        (0..3).try_for_each(|_| graph.replay()).unwrap();
        assert_eq!(record.downloads.load(Relaxed), 0);
        assert_refused(graph.replay(), ErrorKind::InvalidIndex, "scatter");
        assert_eq!(record.replays.load(Relaxed), if graph.is_native() { 3 } else { 0 });
        assert_eq!((floats(&x), floats(&i)), (vec![1.0; 4], vec![4.0]));
    }
}

#[test]
fn what_a_replay_writes_is_checked_when_a_later_call_indexes_by_it() {
    for (on, _) in spies() {
        let x = counting(&on, &[4]);
        let i = on.tensor(&[1], &[1]).unwrap();
        let (mut graph, doubled) = on.capture(|on| on.add(&i, &i)).unwrap();
        // It now has bounds and a host copy that the replay makes untrue.
        on.write(&doubled, &[0]).unwrap();
        on.write(&i, &[2]).and_then(|()| graph.replay()).unwrap();
        assert_refused(on.gather(&x, 0, &doubled), ErrorKind::InvalidIndex, "got 4");
    }
}

#[test]
fn a_failed_replay_does_not_narrow_the_bounds_of_its_outputs() {
    for (on, record) in spies() {
        let x = counting(&on, &[4]);
        let i = on.tensor(&[1], &[50]).unwrap();
        let (mut graph, doubled) = on.capture(|on| on.add(&i, &i)).unwrap();
        on.write(&i, &[1]).unwrap();
        record.fail_launches.store(true, Relaxed);
        assert_refused(graph.replay(), ErrorKind::DeviceFault, "the launch failed");
        record.fail_launches.store(false, Relaxed);
        assert_refused(on.gather(&x, 0, &doubled), ErrorKind::InvalidIndex, "got 100");
    }
}

#[test]
fn a_recording_that_refuses_is_replayed_as_a_list_and_counts_once() {
    let (on, record) = recording_spy();
    let x = counting(&on, &[4]);
    let i = on.zeros(&[1], DType::I32).unwrap();
    let step = |on: &Context| {
        on.assign(&i, &on.add_scalar(&i, 1.0)?)?;
        on.gather(&x, 0, &i)
    };
    let (mut graph, y) = on.capture(step).unwrap();
    record.refuse_replays.store(true, Relaxed);
    (0..2).try_for_each(|_| graph.replay()).unwrap();
    assert_eq!((record.replays.load(Relaxed), record.downloads.load(Relaxed)), (0, 0));
    assert_eq!(floats(&y), [3.0]);
    assert_refused(graph.replay(), ErrorKind::InvalidIndex, "got 4");
}
