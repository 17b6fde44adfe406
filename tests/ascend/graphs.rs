//! Graphs that CANN records, and the list that takes over where it cannot.

use stand_in_cann::{Arrangement, Controls, Installer};
use tensorhal::{Context, DType, Generator, Graph, Result, Seed, Tensor};

use crate::accelerator::random;
use crate::inference::Paged;
use crate::warnings::Warnings;
use crate::{
    assert_clean, calls_during, copy_of, npu, on_installation, on_stand_in, with_setting,
    work_during,
};

/// Each needs a larger workspace than the one before.
const LENGTHS: [[i32; 2]; 3] = [[2, 1], [129, 40], [384, 300]];

/// Two attentions among other operators, captured at the first of [`LENGTHS`].
struct Captured {
    graph: Graph,
    result: Tensor,
    paged: Paged,
    npu: Context,
}

impl Captured {
    fn step(on: &Context, paged: &Paged) -> Result<Tensor> {
        on.sub(&on.neg(&paged.attend(on, None)?)?, &paged.attend(on, Some(100))?)
    }

    fn new(npu: &Context, paged: Paged) -> Result<Self> {
        npu.write(&paged.lengths, &LENGTHS[0])?;
        let (graph, result) = npu.capture(|npu| Self::step(npu, &paged))?;
        Ok(Self { graph, result, paged, npu: npu.clone() })
    }

    fn usual() -> Self {
        let npu = npu();
        Self::new(&npu, Paged::new(&npu, DType::F16, 1, 6).unwrap()).unwrap()
    }

    fn replay_at(&mut self, lengths: [i32; 2]) -> Result<Vec<u8>> {
        self.npu.write(&self.paged.lengths, &lengths)?;
        self.graph.replay()?;
        self.result.to_bytes()
    }

    fn run_eagerly(&self) -> Vec<u8> {
        Self::step(&self.npu, &self.paged).unwrap().to_bytes().unwrap()
    }

    #[track_caller]
    fn assert_replays_equal_calls(&mut self) {
        for lengths in LENGTHS {
            assert_eq!(self.replay_at(lengths).unwrap(), self.run_eagerly(), "{lengths:?}");
        }
    }
}

fn assert_falls_back_silently(_: Controls) {
    let warnings = Warnings::collect();
    let mut captured = Captured::usual();
    assert!(!captured.graph.is_native());
    captured.assert_replays_equal_calls();
    assert_eq!(warnings.containing(""), 0);
}

#[test]
fn a_replay_is_one_call_and_one_more_for_each_attention() {
    on_stand_in(|cann| {
        let mut captured = Captured::usual();
        captured.assert_replays_equal_calls();
        let npu = captured.npu.clone();
        let work = work_during(cann, &npu, || captured.replay_at(LENGTHS[1]));
        assert_eq!((work.operator_calls, work.waits), (3, 1));
    });
}

#[test]
fn each_of_several_queued_replays_has_its_own_lengths() {
    on_stand_in(|_| {
        let mut captured = Captured::usual();
        let Captured { graph, result, paged, npu } = &mut captured;
        let copies = LENGTHS.map(|lengths| {
            npu.write(&paged.lengths, &lengths).and_then(|()| graph.replay()).unwrap();
            copy_of(npu, result).unwrap()
        });
        for (copy, lengths) in copies.iter().zip(LENGTHS) {
            captured.npu.write(&captured.paged.lengths, &lengths).unwrap();
            assert_eq!(copy.to_bytes().unwrap(), captured.run_eagerly(), "{lengths:?}");
        }
    });
}

#[test]
fn lengths_without_a_host_copy_fall_back_to_a_list_for_that_replay() {
    on_stand_in(|cann| {
        let mut captured = Captured::usual();
        let Captured { graph, paged, npu, .. } = &mut captured;
        npu.assign(&paged.lengths, &npu.tensor(&[2], &[200, 7]).unwrap()).unwrap();
        assert_eq!(calls_during(cann, ["aclmdlRIExecuteAsync"], || graph.replay()), [0]);
        assert_eq!(captured.result.to_bytes().unwrap(), captured.run_eagerly());
        assert_eq!(
            calls_during(cann, ["aclmdlRIExecuteAsync"], || captured.replay_at([9, 9])),
            [1]
        );
    });
}

#[test]
fn lengths_that_outgrow_shared_pages_fall_back_to_a_list() {
    on_stand_in(|_| {
        let npu = npu();
        let mut captured = Captured::new(&npu, Paged::sharing(&npu).unwrap()).unwrap();
        assert!(captured.graph.is_native());
        captured.assert_replays_equal_calls();
    });
}

#[test]
fn plain_attention_replays_after_its_lengths_lose_their_host_copy() {
    on_stand_in(|_| {
        let npu = npu();
        let x = random(&npu, DType::F16, &[1, 1, 3, 16]);
        let lengths = npu.tensor(&[1], &[3]).unwrap();
        let call = |on: &Context| on.attention(&x, &x, &x).key_lengths(&lengths).run();
        let (mut graph, y) = npu.capture(call).unwrap();
        assert!(graph.is_native());
        npu.assign(&lengths, &npu.tensor(&[1], &[2]).unwrap()).unwrap();
        graph.replay().unwrap();
        assert_eq!(y.to_bytes().unwrap(), call(&npu).unwrap().to_bytes().unwrap());
    });
}

#[test]
fn calls_that_need_the_host_are_replayed_as_a_list_without_a_warning() {
    on_stand_in(|_| {
        let warnings = Warnings::collect();
        let npu = npu();
        let x = random(&npu, DType::F16, &[1, 1, 8, 16]);
        let dropped = |seed: Seed| npu.attention(&x, &x, &x).dropout(0.5, seed).run();
        let (mut graph, y) = npu.capture(|_| dropped(Seed::new(1))).unwrap();
        assert!(!graph.is_native());
        graph.reseed(&mut Generator::new(2)).and_then(|()| graph.replay()).unwrap();
        let want = dropped(Generator::new(2).next_seed()).unwrap();
        assert_eq!(y.to_bytes().unwrap(), want.to_bytes().unwrap());

        let mut paged = Paged::new(&npu, DType::F16, 1, 6).unwrap();
        paged.lengths = copy_of(&npu, &paged.lengths).unwrap();
        let (mut graph, y) = npu.capture(|npu| paged.attend(npu, None)).unwrap();
        assert!(!graph.is_native());
        npu.write(&paged.lengths, &[5, 6]).and_then(|()| graph.replay()).unwrap();
        assert_eq!(y.to_bytes().unwrap(), paged.attend(&npu, None).unwrap().to_bytes().unwrap());

        assert!(npu.capture(|npu| npu.neg(&x)).unwrap().0.is_native());
        assert_eq!(warnings.containing(""), 0);
    });
}

#[test]
fn a_release_without_graphs_replays_a_list() {
    let installer = Installer::new(Arrangement::Split).without("aclmdlRICaptureTaskGrpEnd");
    on_installation(installer, &[], assert_falls_back_silently);
}

#[test]
fn a_driver_that_cannot_begin_an_update_replays_a_list() {
    with_setting("STAND_IN_CANN_UPDATES", "refused-at-begin", assert_falls_back_silently);
}

#[test]
fn a_driver_that_cannot_launch_an_update_replays_a_list() {
    with_setting("STAND_IN_CANN_UPDATES", "refused-at-launch", assert_falls_back_silently);
}

#[test]
fn a_card_without_a_stream_for_a_graph_replays_a_list() {
    with_setting("STAND_IN_CANN_STREAMS", "2", assert_falls_back_silently);
}

#[test]
fn a_graph_that_uses_up_the_streams_replays_a_list() {
    let variables = [("STAND_IN_CANN_STREAMS", "8"), ("STAND_IN_CANN_STREAM_DEPTH", "1")];
    on_installation(Installer::new(Arrangement::Split), &variables, assert_falls_back_silently);
}

#[test]
fn a_failure_at_each_call_of_a_graph_leaks_nothing_and_is_never_a_wrong_result() {
    on_stand_in(|cann| {
        let npu = npu();
        let [x, cache] = [1, 40].map(|length| random(&npu, DType::F16, &[1, 1, length, 16]));
        let lengths = npu.tensor(&[1], &[40]).unwrap();
        let call =
            |on: &Context| on.neg(&on.attention(&x, &cache, &cache).key_lengths(&lengths).run()?);
        let want = call(&npu).unwrap().to_bytes().unwrap();
        let capture_and_replay = || -> Result<_> {
            npu.write(&lengths, &[1])?;
            let (mut graph, y) = npu.capture(call)?;
            npu.write(&lengths, &[40])?;
            graph.replay()?;
            Ok((graph.is_native(), y.to_bytes()?))
        };
        for nth in 1.. {
            cann.fail_call(nth);
            let outcome = capture_and_replay();
            let is_beyond_the_last = cann.disarm();
            assert!(outcome.map_or(!is_beyond_the_last, |(_, got)| got == want), "call {nth}");
            // A failure in the dropping of a graph is reported by the next wait.
            _ = npu.synchronize();
            assert_eq!(capture_and_replay().unwrap(), (true, want.clone()), "call {nth}");
            assert_eq!(cann.live().graphs, 0, "call {nth}");
            if is_beyond_the_last {
                assert!(nth > 80, "{nth}");
                break;
            }
        }
        drop((x, cache, lengths, npu));
        assert_clean(cann);
    });
}
