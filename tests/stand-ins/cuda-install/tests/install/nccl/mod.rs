//! The NCCL stand-in, beside the driver's. Each test runs in a process of its own.

#[macro_use]
mod support;

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::{env, fs, io, ptr, thread};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{self, CUresult};
use stand_in_cuda::{Counter, Fault};

use support::*;

#[test]
fn four_ranks_reduce_gather_and_broadcast_though_only_one_waits_at_first() {
    with_nccl(|controls, id| {
        let first_has_read = Barrier::new(4);
        on_ranks(4, id, |rank| {
            let Rank { number, handle, stream, .. } = *rank;
            let own = number as f32;
            let sums = rank.upload(&[own, 0.5]);
            let all = rank.upload(&[own; 4]);
            rank.sum(sums, 2);
            if number == 0 {
                assert_eq!(rank.download(sums), [6.0, 2.0]);
            }
            first_has_read.wait();
            let part = all + 4 * number as u64;
            nccl!("ncclAllGather", part, all, 1_usize, FLOAT32, handle, stream);
            assert_eq!((rank.settle(), rank.download(all)), (0, [0.0, 1.0, 2.0, 3.0]));
            nccl!("ncclBroadcast", part, sums, 1_usize, FLOAT32, 3, handle, stream);
            assert_eq!((rank.settle(), rank.download(sums)), (0, [3.0, 2.0]));
        });
        let counters = [Counter::AllReduces, Counter::AllGathers, Counter::CompletedCollectives];
        assert_eq!(counters.map(|counter| controls.count(counter)), [4, 4, 12]);
        let uuid = |device| CudaContext::new(device).unwrap().uuid().unwrap().bytes;
        assert_ne!(uuid(0), uuid(3));
    });
}

#[test]
fn a_graph_repeats_its_collectives_and_must_go_before_the_communicator() {
    with_nccl(|controls, id| {
        on_ranks(2, id, |rank| {
            let value = rank.upload(&[1.0]);
            let mut graph = ptr::null_mut();
            let mut executable = ptr::null_mut();
            // SAFETY: The stand-in checks every handle, and each result has somewhere to go.
            unsafe {
                sys::cuStreamBeginCapture_v2(rank.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
                (0..2).for_each(|_| rank.sum(value, 1));
                sys::cuStreamEndCapture(rank.stream, &mut graph).result().unwrap();
                sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
                for expected in [4.0, 16.0] {
                    sys::cuGraphLaunch(executable, rank.stream).result().unwrap();
                    assert_eq!(rank.download(value), [expected]);
                }
                assert_eq!((nccl!("ncclCommFinalize", rank.handle), rank.settle()), (7, 5));
                sys::cuGraphExecDestroy(executable).result().unwrap();
                sys::cuGraphDestroy(graph).result().unwrap();
            }
        });
        expect_reports(controls, 2, Fault::InvalidCall, "a graph holds");
    });
}

#[test]
fn an_abort_releases_a_waiting_stream_with_rubbish_and_ends_the_communicator() {
    with_nccl(|controls, id| {
        let peer = thread::spawn(move || {
            let peer = Rank::join(id, 1, 2);
            peer.sum(peer.upload(&[1.0]), 1);
            assert_eq!(nccl!("ncclCommDestroy", peer.handle), 0);
        });
        let rank = Rank::join(id, 0, 2);
        let value = rank.upload(&[1.0]);
        let handle = rank.handle;
        (0..2).for_each(|_| rank.sum(value, 1));
        peer.join().unwrap();
        assert_eq!([rank.query(), rank.query()], [CUresult::CUDA_ERROR_NOT_READY; 2]);
        assert_eq!(rank.state(), 0);
        controls.raise_async_error(0, 2);
        assert_eq!((rank.state(), nccl!("ncclCommDestroy", handle)), (2, 2));
        let watchdog = thread::spawn(move || nccl!("ncclCommAbort", handle));
        assert!(rank.download::<1>(value)[0].is_nan());
        assert_eq!((watchdog.join().unwrap(), rank.abort()), (0, 4));
        expect_reports(controls, 1, Fault::InvalidCall, "no live communicator");
    });
}

#[test]
fn a_dead_process_is_a_remote_error_and_leaves_no_folder() {
    const IS_PEER: &str = "NCCL_TEST_PEER";
    with_nccl(|_, mut id| {
        let is_peer = env::var_os(IS_PEER).is_some();
        let mut peer = None;
        if is_peer {
            io::stdin().read_exact(&mut id.0).unwrap();
        } else {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(env::args_os().skip(1)).env(IS_PEER, "1");
            let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
            peer.insert(child).stdin.take().unwrap().write_all(&id.0).unwrap();
        }
        let rank = Rank::join(id, is_peer.into(), 2);
        let value = rank.upload(&[1.5]);
        rank.sum(value, 1);
        assert_eq!(rank.download(value), [3.0]);
        let Some(mut peer) = peer else { std::process::exit(0) };
        assert!(peer.wait().unwrap().success());
        assert_eq!(rank.state(), 0);
        rank.sum(value, 1);
        assert_eq!((rank.state_after(0), rank.query()), (6, CUresult::CUDA_ERROR_NOT_READY));
        let token = u64::from_le_bytes(*id.0.first_chunk().unwrap());
        let folder = env::temp_dir().join(format!("stand-in-ranks-{token:016x}"));
        let exists = || fs::exists(&folder).unwrap();
        assert_eq!((exists(), rank.abort(), exists()), (true, 0, false));
    });
}

#[test]
fn ranks_must_agree_and_have_a_device_each() {
    with_nccl(|controls, id| {
        on_ranks(2, id, |rank| {
            let value = rank.upload(&[1.0]);
            rank.begin_sum(value, 1, [FLOAT32, INT32][rank.number as usize]);
            assert_eq!(rank.settle(), 0);
            rank.context.synchronize().unwrap_err();
        });
        expect_reports(controls, 2, Fault::InvalidCall, "the ranks disagree");

        let ranks = [0, 1].map(|rank| Rank::begin(id, [rank, 2], 2, &non_blocking()).0);
        assert_eq!(ranks.each_ref().map(|rank| (rank.settle(), rank.abort())), [(5, 0); 2]);
        expect_reports(controls, 2, Fault::InvalidCall, "share device 2");
    });
}

#[test]
fn a_collective_needs_its_own_device_and_a_communicator_that_is_ready() {
    with_nccl(|controls, id| {
        let (rank, code) = Rank::begin(id, [0, 1], 0, &[]);
        let own = rank.upload(&[1.0]);
        let other = CudaContext::new(1).unwrap();
        let foreign = rank.upload(&[1.0]);
        assert_eq!((code, rank.begin_sum(own, 1, FLOAT32)), (0, 5));
        expect_reports(controls, 1, Fault::Context, "is not current");
        rank.context.bind_to_thread().unwrap();
        assert_eq!([rank.begin_sum(foreign, 1, FLOAT32), rank.begin_sum(own, 2, FLOAT32)], [4; 2]);
        expect_reports(controls, 2, Fault::OutOfBounds, "no allocation of device 0");
        controls.fail_collective(0, 2);
        assert_eq!([(); 3].map(|()| rank.begin_sum(own, 1, FLOAT32)), [0, 1, 0]);
        assert_eq!(nccl!("ncclCommDestroy", rank.handle), 0);
        drop(other);

        let (rank, _) = Rank::begin(id, [0, 1], 0, &non_blocking());
        assert_eq!((rank.state(), rank.begin_sum(own, 1, FLOAT32)), (IN_PROGRESS, 4));
        assert_eq!((rank.state(), rank.abort()), (4, 0));
        expect_reports(controls, 1, Fault::InvalidCall, "has not been seen to finish");
    });
}

#[test]
fn a_configuration_is_read_as_far_as_its_size_and_version_go() {
    with_nccl(|controls, mut id| {
        let join = |id, changes: &[(usize, i32)]| {
            let mut config = non_blocking();
            changes.iter().for_each(|&(index, value)| config[index] = value);
            let (rank, code) = Rank::begin(id, [0, 1], 0, &config);
            assert_eq!(rank.abort(), 0);
            code
        };
        assert_eq!(join(id, &[(3, 21_300)]), 0);
        assert_eq!(join(id, &[(3, 21_700), (5, UNSET)]), IN_PROGRESS);
        for (change, part) in
            [((2, 0), "magic"), ((3, 21_700), "cgaClusterSize"), ((0, 48), "splitShare")]
        {
            assert_eq!(join(id, &[change]), 4);
            expect_reports(controls, 1, Fault::InvalidCall, part);
        }
        id.0[127] ^= 1;
        assert_eq!(join(id, &[]), 5);
        expect_reports(controls, 1, Fault::InvalidCall, "the id is not");
    });
}

#[test]
fn a_communicator_may_not_be_aborted_while_another_thread_is_calling_it() {
    with_nccl(|controls, id| {
        let (idle_peer, _) = Rank::begin(id, [1, 2], 1, &non_blocking());
        let (rank, _) = Rank::begin(id, [0, 2], 0, &[]);
        let handle = rank.handle;
        let watchdog = thread::spawn(move || {
            while controls.count(Counter::AllReduces) == 0 {
                thread::yield_now();
            }
            nccl!("ncclCommAbort", handle)
        });
        assert_eq!(rank.begin_sum(rank.upload(&[1.0]), 1, FLOAT32), 3);
        assert_eq!((watchdog.join().unwrap(), idle_peer.abort()), (5, 0));
        expect_reports(controls, 1, Fault::InvalidCall, "another thread is inside");
    });
}
