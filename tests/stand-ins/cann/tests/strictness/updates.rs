//! Task groups, their updates, and the events that order them.

use crate::graphs::GLOBAL;
use crate::process::passes_in_child;
use crate::support::*;

const SYNC: u32 = 0x01;
const EXTERNAL: u32 = 0x20;

/// Adds `alpha` to a total, as one updatable task. It is recorded with 1.
struct Adder {
    cann: Cann,
    one: usize,
    total: Tensor,
    graph: usize,
    group: usize,
    second_stream: usize,
    /// What the graph waits for, if it is guarded.
    event: usize,
}

impl Cann {
    fn event(&self, function: &str, flags: u32) -> usize {
        let mut event = NULL;
        assert_eq!(call!(self, function, &raw mut event, flags), 0);
        event
    }
}

impl Adder {
    fn new(is_guarded: bool) -> Self {
        let cann = Cann::start();
        let one = cann.input(F32, &[1], &[1.0]);
        let total = cann.tensor(F32, &[1], &[0.0]);
        let event = cann.event("aclrtCreateEventWithFlag", EXTERNAL);
        let mut second_stream = NULL;
        assert_eq!(call!(cann, "aclrtCreateStream", &raw mut second_stream), 0);
        let mut adder = Self { cann, one, total, graph: NULL, group: NULL, second_stream, event };
        let cann = &adder.cann;
        let stream = adder.cann.stream;
        let mut group = NULL;
        adder.graph = cann.capture(|| {
            if is_guarded {
                assert_eq!(call!(cann, "aclrtStreamWaitEvent", stream, event), 0);
                assert_eq!(call!(cann, "aclrtResetEvent", event, stream), 0);
            }
            assert_eq!(call!(cann, "aclmdlRICaptureTaskGrpBegin", stream), 0);
            assert_eq!(adder.add(1.0, stream), 0);
            assert_eq!(call!(cann, "aclmdlRICaptureTaskGrpEnd", stream, &raw mut group), 0);
        });
        Self { group, ..adder }
    }

    fn add(&self, alpha: f64, stream: usize) -> i32 {
        let cann = &self.cann;
        let total = self.total.handle;
        let plan = plan!(cann, "Add", total, self.one, cann.scalar(F32, alpha), total).unwrap();
        cann.launch_with(plan, cann.malloc(plan.bytes as usize), stream)
    }

    fn begin(&self, stream: usize) -> i32 {
        call!(self.cann, "aclmdlRICaptureTaskUpdateBegin", stream, self.group)
    }

    fn end(&self, stream: usize) -> i32 {
        call!(self.cann, "aclmdlRICaptureTaskUpdateEnd", stream)
    }

    fn update(&self, alpha: f64, stream: usize) {
        assert_eq!([self.begin(stream), self.add(alpha, stream), self.end(stream)], [0; 3]);
    }

    fn record(&self, event: usize, stream: usize) {
        assert_eq!(call!(self.cann, "aclrtRecordEvent", event, stream), 0);
    }

    fn wait(&self, stream: usize, event: usize) -> i32 {
        call!(self.cann, "aclrtStreamWaitEvent", stream, event)
    }

    /// Executes once more, and takes the total.
    fn finish(&self) -> f64 {
        assert_eq!(self.cann.replay(self.graph), 0);
        let total = self.cann.read(self.total)[0];
        assert_eq!(self.cann.upload(self.total.address, &[0; 4]), 0);
        total
    }
}

#[test]
fn an_update_is_ordered_by_its_stream_an_event_or_a_wait() {
    let adder = Adder::new(false);
    let cann = &adder.cann;
    let own = adder.cann.stream;
    let other = adder.second_stream;
    let before = cann.controls.work();
    assert_eq!(cann.execute(adder.graph), 0);
    adder.update(10.0, own);
    assert_eq!(adder.finish(), 11.0);
    assert_eq!((cann.controls.work() - before).operator_calls, 3);

    adder.update(20.0, other);
    assert_eq!(adder.finish(), 10.0, "nothing orders the update");
    let event = cann.event("aclrtCreateEventExWithFlag", SYNC);
    adder.record(event, other);
    assert_eq!((adder.wait(own, event), adder.finish()), (0, 20.0));

    assert_eq!(cann.execute(adder.graph), 0);
    adder.update(30.0, other);
    adder.record(event, other);
    assert_eq!(call!(cann, "aclrtSynchronizeEvent", event), 0);
    assert_eq!(adder.finish(), 60.0, "the update overtakes the earlier execution");
    adder.update(40.0, other);
    assert_eq!((call!(cann, "aclrtSynchronizeDevice"), adder.finish()), (0, 40.0));
}

#[test]
fn an_external_event_holds_a_graph_until_its_update() {
    let adder = Adder::new(true);
    let cann = &adder.cann;
    let own = adder.cann.stream;
    let other = adder.second_stream;
    let release = |alpha, stream| {
        adder.update(alpha, stream);
        adder.record(adder.event, stream);
    };
    let finished = cann.event("aclrtCreateEventExWithFlag", SYNC);
    for (is_held_back, expected) in [(true, 110.0), (false, 200.0)] {
        assert_eq!(cann.execute(adder.graph), 0);
        release(10.0, other);
        if is_held_back {
            adder.record(finished, own);
            assert_eq!(adder.wait(other, finished), 0);
        }
        release(100.0, other);
        assert_eq!(adder.finish(), expected);
    }
    assert_eq!(cann.replay(adder.graph), 107019);
    cann.assert_violation("would hang");
    assert_eq!(cann.execute(adder.graph), 0);
    release(1.0, own);
    assert_eq!(cann.synchronize(), 107019, "the record is behind the wait");
    cann.assert_violation("would hang");

    assert_eq!(call!(cann, "aclrtSynchronizeEvent", adder.event), 207000);
    let plain = cann.event("aclrtCreateEventWithFlag", SYNC);
    cann.capture(|| assert_eq!([plain, finished].map(|it| adder.wait(own, it)), [207000, 107024]));
    assert_eq!(cann.controls.live().events, 3);
    assert_ne!(call!(cann, "aclrtDestroyEvent", adder.event), 0);
    cann.assert_violation("under a graph");
}

#[test]
fn an_update_matches_its_group() {
    let adder = Adder::new(false);
    let cann = &adder.cann;
    let own = adder.cann.stream;
    let other = adder.second_stream;
    assert_eq!([adder.end(own), adder.begin(own)], [107033, 0]);
    assert_eq!([adder.begin(own), adder.begin(other), cann.execute(adder.graph)], [107033; 3]);
    assert_eq!(call!(cann, "aclrtRecordEvent", adder.event, own), 507009);
    assert_eq!([adder.end(own), adder.begin(own), adder.add(2.0, own)], [507000, 0, 0]);
    cann.assert_cause(adder.add(3.0, own), 507000);
    assert_eq!(adder.end(own), 0);

    let pair = cann.blank(F32, &[4]);
    let alpha = cann.scalar(F32, 1.0);
    let strided = cann.view(pair, &[2], &[2], 0);
    for plan in [cann.negation().0, plan!(cann, "Add", strided, strided, alpha, strided).unwrap()] {
        assert_eq!(adder.begin(own), 0);
        cann.assert_cause(cann.launch(plan), 507000);
        assert_eq!(adder.end(own), 0);
    }
    assert_eq!(adder.finish(), 2.0);

    let begin_group = || call!(cann, "aclmdlRICaptureTaskGrpBegin", own);
    assert_eq!([begin_group(), cann.begin(GLOBAL), adder.begin(own)], [107029, 0, 107027]);
    assert_eq!([begin_group(), begin_group(), adder.wait(own, adder.event)], [0, 107033, 507009]);
    assert_eq!(cann.end(), Err(107033));
    assert_eq!([call!(cann, "aclmdlRIDestroy", adder.graph), adder.begin(own)], [0, 107000]);
    cann.assert_violation("no live graph");
}

#[test]
fn an_old_driver_refuses_updates() {
    const VARIABLE: &str = "STAND_IN_CANN_UPDATES";
    let places = ["refused-at-begin", "refused-at-launch"];
    if places.into_iter().all(|place| passes_in_child(&[(VARIABLE, place)])) {
        return;
    }
    let adder = Adder::new(false);
    let stream = adder.cann.stream;
    if std::env::var(VARIABLE).unwrap() == places[0] {
        assert_eq!(adder.begin(stream), 207000);
    } else {
        assert_eq!(adder.begin(stream), 0);
        adder.cann.assert_cause(adder.add(2.0, stream), 207000);
        assert_eq!(adder.end(stream), 0);
    }
    assert_eq!(adder.finish(), 1.0);
}
