//! HCCL, and releasing a stream that waits for another rank.

use std::sync::Barrier;
use std::thread;

use stand_in_cann::{Arrangement, Installer};

use crate::graphs::THREAD_LOCAL;
use crate::process::passes_in_child;
use crate::support::*;

const DEVICES: (&str, &str) = ("STAND_IN_CANN_DEVICES", "4");
const HCCL_F32: i32 = 4;
const HCCL_U8: i32 = 7;
const HCCL_BF16: i32 = 11;
const SUM: i32 = 0;
const PRODUCT: i32 = 1;

#[derive(Clone, Copy)]
struct Rank<'a> {
    cann: &'a Cann,
    number: u32,
    context: usize,
    stream: usize,
    communicator: usize,
}

impl Rank<'_> {
    fn reduce(self, address: usize, count: u64, dtype: i32, operation: i32) -> i32 {
        let Self { cann, communicator, stream, .. } = self;
        call!(
            cann,
            "HcclAllReduce",
            address,
            address,
            count,
            dtype,
            operation,
            communicator,
            stream
        )
    }

    fn sum(self, tensor: Tensor) {
        assert_eq!(self.reduce(tensor.address, 1, HCCL_F32, SUM), 0);
    }

    fn wait(self) -> i32 {
        call!(self.cann, "aclrtSynchronizeStream", self.stream)
    }

    fn async_error(self) -> i32 {
        let mut error = -1;
        assert_eq!(call!(self.cann, "HcclGetCommAsyncError", self.communicator, &raw mut error), 0);
        error
    }
}

fn root_info(cann: &Cann) -> [u8; 4108] {
    let mut root = [0; _];
    assert_eq!(call!(cann, "HcclGetRootInfo", &raw mut root), 0);
    root
}

/// Gives each of `ranks` a thread and a device, and the results of destroying their communicators.
fn on_ranks(cann: &Cann, ranks: u32, work: impl Fn(Rank) + Sync) -> Vec<i32> {
    let root = root_info(cann);
    let run = |number: u32| {
        let (context, stream) = cann.attach(number as i32);
        let mut communicator = NULL;
        let created = &raw mut communicator;
        assert_eq!(call!(cann, "HcclCommInitRootInfo", ranks, root.as_ptr(), number, created), 0);
        work(Rank { cann, number, context, stream, communicator });
        call!(cann, "HcclCommDestroy", communicator)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|rank| scope.spawn(move || run(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn ranks_reduce_gather_and_broadcast_but_must_agree() {
    if passes_in_child(&[DEVICES]) {
        return;
    }
    let cann = Cann::start();
    let first_has_read = Barrier::new(3);
    let ends = on_ranks(&cann, 3, |rank| {
        let Rank { number, communicator, stream, .. } = rank;
        let own = cann.tensor(F32, &[1], &[number.into()]);
        let addend = [256.0, 1.0, 1.0][number as usize];
        let all = cann.blank(F32, &[3]);
        let sum = cann.tensor(BF16, &[1], &[addend]);
        assert_eq!(rank.reduce(sum.address, 1, HCCL_BF16, SUM), 0);
        if number == 0 {
            assert_eq!((rank.wait(), cann.read(sum)), (0, vec![256.0]));
        }
        first_has_read.wait();
        call!(
            cann,
            "HcclAllGather",
            own.address,
            all.address,
            1_u64,
            HCCL_F32,
            communicator,
            stream
        );
        call!(cann, "HcclBroadcast", own.address, 4_u64, HCCL_U8, 2, communicator, stream);
        assert_eq!(rank.wait(), 0);
        assert_eq!([cann.read(all), cann.read(own)].concat(), [0.0, 1.0, 2.0, 2.0]);
        assert_eq!(rank.reduce(all.address, (1 + number).into(), HCCL_F32, SUM), 0);
        assert_eq!(rank.wait(), 107000);
    });
    let violations = cann.controls.take_violations();
    assert!(violations.iter().all(|it| it.contains("the ranks disagree")), "{violations:?}");
    assert_eq!((ends, violations.len()), (vec![0; 3], 3));
    assert_eq!((cann.controls.completed_collectives(), cann.controls.live().communicators), (9, 0));
}

#[test]
fn an_abort_from_another_thread_releases_a_stream_that_waits_for_a_lost_rank() {
    if passes_in_child(&[DEVICES]) {
        return;
    }
    let cann = Cann::start();
    let ends = on_ranks(&cann, 2, |rank| {
        let value = cann.tensor(F32, &[1], &[1.0]);
        rank.sum(value);
        assert_eq!(rank.wait(), 0);
        if rank.number == 1 {
            return;
        }
        rank.sum(value);
        assert_eq!(call!(cann, "aclrtSynchronizeStreamWithTimeout", rank.stream, 1), 507046);
        let mut status = -1;
        assert_eq!(call!(cann, "aclrtStreamQuery", rank.stream, &raw mut status), 0);
        assert_eq!((status, rank.async_error()), (1, 0));
        cann.controls.raise_async_error(0, 21);
        assert_eq!(rank.async_error(), 21);
        let mut event = NULL;
        call!(cann, "aclrtCreateEvent", &raw mut event);
        assert_eq!(call!(cann, "aclrtRecordEvent", event, rank.stream), 0);
        thread::scope(|scope| {
            scope.spawn(|| {
                call!(cann, "aclrtSetCurrentContext", rank.context);
                assert_eq!(call!(cann, "aclrtStreamAbort", rank.stream), 0);
            });
            assert_eq!(call!(cann, "aclrtSynchronizeEvent", event), 107023);
        });
        assert_eq!((rank.wait(), cann.read(value)), (0, vec![2.0]));
        rank.sum(value);
        assert_eq!(rank.wait(), 507048);
    });
    assert_eq!((ends, cann.controls.take_violations()), (vec![0; 2], vec![]));
}

#[test]
fn a_collective_gives_up_when_its_time_is_over() {
    if passes_in_child(&[DEVICES, ("STAND_IN_CANN_HCCL_SECOND", "200"), ("HCCL_EXEC_TIMEOUT", "1")])
    {
        return;
    }
    let cann = Cann::start();
    on_ranks(&cann, 2, |rank| {
        let value = cann.tensor(F32, &[1], &[1.0]);
        (rank.number..2).for_each(|_| rank.sum(value));
        let status = rank.wait();
        assert!(rank.number == 1 || status == 507048, "{status}");
    });
}

#[test]
fn joining_gives_up_when_its_time_is_over() {
    if passes_in_child(&[("STAND_IN_CANN_HCCL_SECOND", "0")]) {
        return;
    }
    let cann = Cann::start();
    let root = root_info(&cann);
    let mut communicator = NULL;
    assert_eq!(call!(cann, "HcclCommInitRootInfo", 2, root.as_ptr(), 0, &raw mut communicator), 9);
}

#[test]
fn a_collective_is_held_to_its_limits_and_a_graph_must_go_first() {
    let cann = Cann::start();
    let ends = on_ranks(&cann, 1, |rank| {
        let value = cann.tensor(F32, &[1], &[3.0]);
        let refused = [(HCCL_U8, SUM), (HCCL_BF16, PRODUCT), (HCCL_F32, 4), (BF16, SUM)];
        assert_eq!(refused.map(|(dtype, op)| rank.reduce(value.address, 1, dtype, op)), [5; 4]);
        assert_eq!(rank.reduce(value.address, 2, HCCL_F32, SUM), 1);
        cann.assert_violation("overrun");
        call!(cann, "aclrtSetCurrentContext", cann.context);
        assert_eq!(rank.reduce(value.address, 1, HCCL_F32, SUM), 15);
        cann.assert_violation("context is not current");
        call!(cann, "aclrtSetCurrentContext", rank.context);
        cann.controls.fail_collective(0, 1);
        assert_eq!(rank.reduce(value.address, 1, HCCL_F32, SUM), 15);

        let mut graph = NULL;
        call!(cann, "aclmdlRICaptureBegin", rank.stream, THREAD_LOCAL);
        rank.sum(value);
        assert_eq!(call!(cann, "aclmdlRICaptureEnd", rank.stream, &raw mut graph), 0);
        (0..2).for_each(|_| _ = call!(cann, "aclmdlRIExecuteAsync", graph, rank.stream));
        assert_eq!((rank.wait(), cann.controls.completed_collectives()), (0, 2));
    });
    assert_eq!(ends, [1]);
    cann.assert_violation("a communicator was destroyed under 1");

    Installer::new(Arrangement::Split).without("libhccl.so").install(&cann.root).unwrap();
    assert!(!cann.root.path().join("lib64/libhccl.so").exists());
}
