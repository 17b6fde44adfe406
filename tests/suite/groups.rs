//! Collectives between threads, and how a group ends. Those of NCCL and HCCL are tested with their
//! devices, and the transport between processes in `mpi`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use tensorhal::group::{Group, Local, Transport};
use tensorhal::{Context, DType, ErrorKind, Result, Tensor};

use crate::collectives::*;
use crate::support::spy::Spy;
use crate::support::*;

/// Each rank's own outcome. Unlike [`Group::on_threads`], it does not tell the group of an error.
fn outcomes<T: Send>(
    contexts: &[Context],
    timeout: Duration,
    work: impl Fn(&Context, Group) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    thread::scope(|scope| {
        let ranks =
            contexts.iter().zip(Local::ranks(contexts.len())).map(|(context, transport)| {
                let work = &work;
                scope.spawn(move || work(context, Group::join(context, transport, timeout)?))
            });
        Vec::from_iter(ranks).into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn every_device_adds_gathers_and_broadcasts() {
    for count in 1..=4 {
        assert_collectives_are_right(&cpus(count), "host");
    }
    let is_native = false;
    // Two ranks on one card go through the host too, and so do devices of different kinds.
    let names = devices().iter().map(Context::device).filter(|&name| name != "cpu");
    for name in names {
        let open = || tensorhal::open(name).unwrap();
        assert_collectives_are_right(&[open(), open()], "host");
        assert_replays_are_right(&[cpu(), open()], is_native);
    }
    assert_replays_are_right(&cpus(3), is_native);
}

/// The sizes are those at which a tensor is shared out between the ranks, and goes in pieces.
#[test]
fn large_tensors_arrive_whole() {
    Group::on_threads(&cpus(3), |cpu, group| {
        for length in [16_383, 16_385, 600_001] {
            let of_rank = |rank: usize| (0..length).map(move |at| (at + rank) as i32);
            let x = cpu.tensor(&[length], &Vec::from_iter(of_rank(group.rank())))?;
            let values = |y: Tensor| y.to_vec::<i32>().unwrap().into_iter();
            assert!(values(cpu.all_reduce(group, &x)?).eq(of_rank(1).map(|value| 3 * value)));
            assert!(values(cpu.all_gather(group, &x, 0)?).eq((0..3).flat_map(of_rank)));
            assert!(values(cpu.broadcast(group, &x, 2)?).eq(of_rank(2)));
        }
        Result::<_>::Ok(())
    })
    .unwrap();
}

#[test]
fn sixteen_bit_sums_are_rounded_once() {
    let sums = Group::on_threads(&cpus(3), |cpu, group| {
        let term = [256.0, 1.0, 1.0][group.rank()];
        cpu.all_reduce(group, &cpu.full(&[1], DType::BF16, term)?)?.to_f32_vec()
    });
    assert_eq!(sums.unwrap(), [[258.0]; 3]);
}

#[test]
fn a_rank_that_calls_something_else_is_named_to_all() {
    type Call = fn(&Context, &Group, &Tensor) -> Result<Tensor>;
    let calls: [(Call, &str); 5] = [
        (|cpu, group, x| cpu.all_gather(group, x, 0), "all_gather of f32 [2, 3]"),
        (|cpu, group, x| cpu.broadcast(group, x, 1), "broadcast of f32 [2, 3] from rank 1"),
        (|cpu, group, x| cpu.all_reduce(group, &x.reshape(&[3, 2])?), "all_reduce of f32 [3, 2]"),
        (|cpu, group, x| cpu.all_reduce(group, &x.slice(0, ..0)?), "all_reduce of f32 [0, 3]"),
        (|_, group, x| group.agree("on this").map(|()| x.clone()), "agree on this"),
    ];
    for (other, words) in calls {
        let outcomes = outcomes(&cpus(3), Group::DEFAULT_TIMEOUT, |cpu, group| {
            let x = counting(cpu, &[2, 3]);
            let first =
                if group.rank() == 2 { other(cpu, &group, &x) } else { cpu.all_reduce(&group, &x) };
            assert_refused(cpu.all_reduce(&group, &x), ErrorKind::GroupEnded, words);
            first
        });
        for outcome in outcomes {
            assert_refused(outcome.clone(), ErrorKind::GroupEnded, words);
            assert_refused(outcome, ErrorKind::GroupEnded, "all_reduce of f32 [2, 3]");
        }
    }
}

#[test]
fn long_texts_agree_only_if_they_are_equal_to_the_end() {
    let start = "é".repeat(50_000);
    for outcome in outcomes(&cpus(2), Group::DEFAULT_TIMEOUT, |_, group| {
        group.agree(&start)?;
        group.agree(&format!("{start}{}", group.rank()))
    }) {
        assert_refused(outcome, ErrorKind::GroupEnded, "digest");
    }
    Group::on_threads(&cpus(2), |_, group| group.agree(&start)).unwrap();
}

#[test]
fn a_message_to_a_rank_that_does_not_exist_is_refused() {
    let sent = Local::ranks(2)[0].send(2, Arc::new(vec![1]));
    assert_refused(sent, ErrorKind::InvalidIndex, "the receiver: expected a rank below 2, got 2");
}

#[test]
fn a_rank_that_fails_or_leaves_gives_the_others_its_reason() {
    type Ending = fn(&Context, &Group) -> Result<Tensor>;
    let endings: [(Ending, &str); 5] = [
        (
            |spy, _| spy.zeros(&[1 << 20], DType::F32),
            "after this error: zeros on spy:0: the spy is full",
        ),
        (|spy, _| spy.zeros(&[1], DType::F32), "rank 1 left the group without calling all_reduce"),
        (
            |spy, group| spy.all_reduce(group, &spy.zeros(&[2], DType::Bool)?),
            "rank 1 failed: all_reduce on spy:0: x",
        ),
        (
            |spy, group| spy.broadcast(group, &spy.zeros(&[2], DType::F32)?, 3),
            "root: expected below 3, got 3",
        ),
        (
            |_, group| cpu().all_reduce(group, &counting(&cpu(), &[2])),
            "joined with another open device",
        ),
    ];
    for (ending, words) in endings {
        let mut small = Spy::accepting(|_| true);
        small.capacity = 1 << 16;
        let contexts = [cpu(), small.open().0, cpu()];
        let outcomes =
            outcomes(&contexts, Group::DEFAULT_TIMEOUT, |context, group| match group.rank() {
                1 => ending(context, &group),
                _ => context.all_reduce(&group, &counting(context, &[2])),
            });
        [0, 2]
            .into_iter()
            .for_each(|rank| assert_refused(outcomes[rank].clone(), ErrorKind::GroupEnded, words));
    }
}

#[test]
fn threads_give_the_first_error_and_pass_a_panic_on() {
    let work = |fail: fn(&Context) -> Result<Tensor>| {
        Group::on_threads(&cpus(3), |cpu, group| match group.rank() {
            2 => fail(cpu),
            _ => cpu.all_reduce(group, &counting(cpu, &[2])),
        })
    };
    let failed = work(|cpu| cpu.zeros(&[2], DType::F32)?.reshape(&[3]));
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::InvalidShape);
    assert!(std::panic::catch_unwind(|| work(|_| panic!("on purpose"))).is_err());
}

#[test]
fn waiting_for_a_late_rank_times_out() {
    let both_have_ended = Barrier::new(2);
    let outcomes = outcomes(&cpus(2), Duration::from_secs(2), |_, group| {
        let early = (group.rank() == 0).then(|| group.agree("on time"));
        both_have_ended.wait();
        early.unwrap_or_else(|| group.agree("late").and_then(|()| group.agree("again")))
    });
    assert_refused(
        outcomes[0].clone(),
        ErrorKind::GroupEnded,
        "waited 2 s for rank 1 to call agree on time",
    );
    assert_eq!(outcomes[1].as_ref().unwrap_err().kind(), ErrorKind::GroupEnded);
}

#[test]
fn joining_fails_for_all_if_one_declines_or_two_share_a_device() {
    let [first, second] = Local::ranks(2).try_into().unwrap();
    Group::decline(second, "it has no card");
    let joined = Group::join(&cpu(), first, Group::DEFAULT_TIMEOUT);
    assert_refused(joined, ErrorKind::GroupEnded, "rank 1 failed: it has no card");
    for outcome in outcomes(&vec![cpu(); 2], Group::DEFAULT_TIMEOUT, |_, _| Ok(())) {
        assert_refused(outcome, ErrorKind::GroupEnded, "two ranks share one open device");
    }
}

#[test]
fn a_collective_has_no_gradient_and_its_integers_are_checked_as_indices() {
    let outcomes = outcomes(&cpus(2), Group::DEFAULT_TIMEOUT, |cpu, group| {
        let table = counting(cpu, &[3]);
        let own = integers(cpu, [2]);
        let beyond = cpu.gather(&table, 0, &cpu.all_reduce(&group, &own)?);
        assert_eq!(beyond.unwrap_err().kind(), ErrorKind::InvalidIndex);
        group.agree("that both have checked")?;
        let (taped, tape) = cpu.with_tape();
        tape.watch(&table)?;
        taped.all_reduce(&group, &table)
    });
    outcomes.into_iter().for_each(|it| assert_refused(it, ErrorKind::Unsupported, "no gradient"));
}

/// Loses all that its rank sends once the wire is cut.
struct Wire(Local, Arc<AtomicBool>);

impl Transport for Wire {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn send(&mut self, to: usize, message: Arc<Vec<u8>>) -> Result<()> {
        if self.1.load(Relaxed) { Ok(()) } else { self.0.send(to, message) }
    }

    fn receive(&mut self) -> Result<Option<(usize, Arc<Vec<u8>>)>> {
        self.0.receive()
    }
}

/// Sharing has no time limit, so only the silence can end it.
#[test]
#[ignore = "slow, so .ci/run runs it"]
fn a_rank_that_falls_silent_is_taken_for_dead() {
    let [first, second] = Local::ranks(2).try_into().unwrap();
    let is_cut = Arc::<AtomicBool>::default();
    let wire = Wire(second, is_cut.clone());
    let dying = thread::spawn(move || {
        let _group = Group::join(&cpu(), wire, Group::DEFAULT_TIMEOUT).unwrap();
        is_cut.store(true, Relaxed);
    });
    let shared = Group::join(&cpu(), first, Group::DEFAULT_TIMEOUT).unwrap().share(1, &[]);
    assert_refused(shared, ErrorKind::GroupEnded, "rank 1 has been silent for 10 s");
    dying.join().unwrap();
}
