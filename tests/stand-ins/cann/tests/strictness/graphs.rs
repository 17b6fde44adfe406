//! Capture and replay, and the copies that a graph may hold.

use std::{ptr, thread};

use stand_in_cann::Work;

use crate::process::passes_in_child;
use crate::support::*;

pub(crate) const GLOBAL: i32 = 0;
pub(crate) const THREAD_LOCAL: i32 = 1;
const RELAXED: i32 = 2;

impl Cann {
    pub(crate) fn begin(&self, mode: i32) -> i32 {
        call!(self, "aclmdlRICaptureBegin", self.stream, mode)
    }

    pub(crate) fn end(&self) -> Result<usize, i32> {
        let mut graph = NULL;
        let code = call!(self, "aclmdlRICaptureEnd", self.stream, &raw mut graph);
        if code == 0 { Ok(graph) } else { Err(code) }
    }

    pub(crate) fn capture(&self, record: impl FnOnce()) -> usize {
        assert_eq!(self.begin(THREAD_LOCAL), 0);
        record();
        self.end().unwrap()
    }

    pub(crate) fn execute(&self, graph: usize) -> i32 {
        call!(self, "aclmdlRIExecuteAsync", graph, self.stream)
    }

    pub(crate) fn replay(&self, graph: usize) -> i32 {
        assert_eq!(self.execute(graph), 0);
        self.synchronize()
    }

    /// The runtime's code behind an operator's 361001.
    #[track_caller]
    pub(crate) fn assert_cause(&self, status: i32, cause: i32) {
        let message = self.text("aclGetRecentErrMsg").unwrap_or_default();
        assert!(status == 361001 && message.ends_with(&format!("({cause})")), "{message}");
    }

    fn capture_info(&self) -> (i32, usize) {
        let mut status = -1;
        let mut graph = NULL;
        let code =
            call!(self, "aclmdlRICaptureGetInfo", self.stream, &raw mut status, &raw mut graph);
        assert_eq!(code, 0);
        (status, graph)
    }

    fn upload_later(&self, address: usize, host: *const f32) -> i32 {
        call!(self, "aclrtMemcpyAsync", address, 4_usize, host, 4_usize, 1, self.stream)
    }

    fn on_another_thread<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let bound = || {
            assert_eq!(call!(self, "aclrtSetCurrentContext", self.context), 0);
            work()
        };
        thread::scope(|scope| scope.spawn(bound).join().unwrap())
    }
}

#[test]
fn a_graph_runs_only_when_executed_and_needs_its_memory() {
    let cann = Cann::start();
    let (plan, input, out) = cann.negation();
    let workspace = cann.malloc(plan.bytes as usize);
    let graph = cann.capture(|| assert_eq!(cann.launch_with(plan, workspace, cann.stream), 0));
    assert_eq!([call!(cann, "aclDestroyTensor", input.handle), cann.synchronize()], [0, 0]);
    assert!(cann.read(out)[0].is_nan());
    for value in [3_f32, 4.0] {
        assert_eq!(cann.upload(input.address, &value.to_le_bytes()), 0);
        let before = cann.controls.work();
        assert_eq!(cann.replay(graph), 0);
        let expected = Work { operator_calls: 1, waits: 1, bytes_moved: 16 };
        assert_eq!(cann.controls.work() - before, expected);
        assert_eq!(cann.read(out), [-f64::from(value), -2.0]);
    }
    cann.controls.fault_operator(2);
    assert_eq!([(); 3].map(|()| cann.replay(graph)), [0, 507015, 0]);
    let mut status = -1;
    assert_eq!(cann.execute(graph), 0);
    let polls =
        [(); 2].map(|()| (call!(cann, "aclrtStreamQuery", cann.stream, &raw mut status), status));
    assert_eq!(polls, [(0, 1), (0, 0)]);

    assert_eq!([call!(cann, "aclrtFree", workspace), cann.replay(graph)], [0, 507035]);
    cann.assert_violation("after its free");
    assert_eq!((cann.execute(graph), cann.controls.live().graphs), (0, 1));
    assert_eq!(call!(cann, "aclmdlRIDestroy", graph), 107037);
    cann.assert_violation("1 executions queued");
    assert_eq!((cann.execute(graph), cann.controls.live().graphs), (107000, 0));
    cann.assert_violation("not alive");
}

#[test]
fn a_capturing_stream_is_only_for_recording() {
    let cann = Cann::start();
    let earlier = cann.capture(|| ());
    let plan = cann.negation().0;
    let mut status = 0;
    assert_eq!((cann.end(), cann.capture_info().0), (Err(107029), 0));
    assert_eq!([call!(cann, "aclmdlRICaptureBegin", NULL, GLOBAL), cann.begin(3)], [107000; 2]);
    assert_eq!(cann.begin(RELAXED), 0);
    let refusals = [
        cann.begin(RELAXED),
        cann.synchronize(),
        cann.execute(earlier),
        call!(cann, "aclrtSynchronizeDevice"),
        call!(cann, "aclrtStreamQuery", cann.stream, &raw mut status),
        call!(cann, "aclrtDestroyStream", cann.stream),
    ];
    assert_eq!(refusals, [107027; 6]);
    cann.assert_cause(cann.launch_with(plan, cann.malloc(1024), NULL), 107031);
    let (status, graph) = cann.capture_info();
    assert_eq!((status, call!(cann, "aclmdlRIDestroy", graph)), (1, 107026));
    assert_eq!(cann.on_another_thread(|| cann.end()), Ok(graph));

    assert_eq!(cann.begin(THREAD_LOCAL), 0);
    assert_eq!(cann.on_another_thread(|| cann.end()), Err(107038));
    assert_eq!(cann.begin(GLOBAL), 0);
    cann.controls.fail_call(1);
    assert_eq!((cann.end(), cann.controls.live().graphs), (Err(507903), 2));
}

#[test]
fn a_forbidden_copy_spoils_the_capture() {
    let cann = Cann::start();
    let address = cann.malloc(4);
    let copy_in = |mut thread_mode: i32| {
        let exchange = |mode| call!(cann, "aclmdlRICaptureThreadExchangeMode", mode);
        assert_eq!(exchange(&raw mut thread_mode), 0);
        let code = cann.upload(address, &[0]);
        assert_eq!(exchange(&raw mut thread_mode), 0);
        code == 107030
    };
    for (mode, thread_mode, refused_here, refused_elsewhere) in [
        (GLOBAL, GLOBAL, true, true),
        (GLOBAL, THREAD_LOCAL, true, false),
        (GLOBAL, RELAXED, false, false),
        (THREAD_LOCAL, GLOBAL, true, false),
        (RELAXED, GLOBAL, false, false),
    ] {
        let plan = cann.negation().0;
        assert_eq!(cann.begin(mode), 0);
        assert_eq!(cann.on_another_thread(|| copy_in(thread_mode)), refused_elsewhere);
        assert_eq!(copy_in(thread_mode), refused_here);
        if refused_here {
            assert_eq!(cann.capture_info().0, 2);
            cann.assert_cause(cann.launch(plan), 507903);
        }
        assert_eq!(cann.end().err(), refused_here.then_some(507903));
    }
}

#[test]
fn pinned_memory_is_read_when_its_copy_runs() {
    let cann = Cann::start();
    let x = cann.blank(F32, &[1]);
    let mut host = ptr::null_mut::<f32>();
    assert_eq!(call!(cann, "aclrtMallocHost", &raw mut host, 8_usize), 0);
    // SAFETY: the block is aligned, and is not freed until after the last write.
    let write = |value| unsafe { host.write(value) };
    write(1.0);
    assert_eq!(cann.upload_later(x.address, host), 0);
    write(2.0);
    assert_eq!((cann.synchronize(), cann.read(x)), (0, vec![2.0]));
    assert_eq!((cann.upload_later(x.address, &3.0), cann.read(x)), (0, vec![3.0]));
    assert_eq!(cann.controls.work().waits, 2, "a pageable copy waits");
    assert_ne!(cann.upload_later(x.address, host.wrapping_add(1)), 0);
    cann.assert_violation("off 64 bytes");

    let graph = cann.capture(|| {
        assert_eq!(cann.upload_later(x.address, &4.0), 107027);
        assert_eq!(cann.upload_later(x.address, host), 0);
    });
    write(5.0);
    assert_eq!((cann.replay(graph), cann.read(x)), (0, vec![5.0]));
    assert_eq!((cann.controls.live().pinned, call!(cann, "aclrtFreeHost", host)), (1, 0));
    assert_ne!(cann.replay(graph), 0);
    cann.assert_violation("host memory was used after its free");
    assert_ne!(call!(cann, "aclrtFreeHost", host), 0);
    cann.assert_violation("freed twice");
}

#[test]
fn graphs_use_up_streams() {
    if passes_in_child(&[("STAND_IN_CANN_STREAMS", "3"), ("STAND_IN_CANN_STREAM_DEPTH", "1")]) {
        return;
    }
    let cann = Cann::start();
    let [first, second, third, fourth, fifth] = [(); 5].map(|()| cann.negation().0);
    let graph = cann.capture(|| assert_eq!([cann.launch(first), cann.launch(second)], [0, 0]));
    assert_eq!(cann.begin(GLOBAL), 207008);
    assert_eq!([call!(cann, "aclmdlRIDestroy", graph), cann.begin(GLOBAL)], [0, 0]);
    assert_eq!([cann.launch(third), cann.launch(fourth)], [0, 0]);
    cann.assert_cause(cann.launch(fifth), 207008);
    assert_eq!(cann.end(), Err(507903));
}
