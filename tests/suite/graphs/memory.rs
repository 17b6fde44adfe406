//! A graph owns its memory and its kernels, takes little, and gives it all back.

use std::sync::atomic::Ordering::Relaxed;

use tensorhal::{Context, DType, ErrorKind, Result, Tensor};

use super::{recording_spy, spies};
use crate::support::*;

const LENGTH: usize = 1024;

/// Twenty additions of 1, each through tensors of floats and of bools that it drops.
fn chain(on: &Context, x: &Tensor) -> Result<Tensor> {
    (0..20).try_fold(x.clone(), |x, _| on.select(&on.equal(&x, &x)?, &on.add_scalar(&x, 1.0)?, &x))
}

#[test]
fn other_work_and_replays_leave_each_other_alone() {
    for (on, _) in spies() {
        let x = on.zeros(&[LENGTH], DType::F32).unwrap();
        let (mut graph, y) = on.capture(|on| chain(on, &x)).unwrap();
        let others = [(); 8].map(|()| on.full(&[LENGTH], DType::F32, 7.0).unwrap());
        on.fill(&x, 1.0).unwrap();
        drop(x);
        on.release_memory().unwrap();
        let newcomer = on.full(&[LENGTH], DType::F32, 7.0).unwrap();
        graph.replay().unwrap();
        assert_eq!(floats(&y), [21.0; LENGTH]);
        assert!(others.iter().chain([&newcomer]).all(|other| floats(other) == [7.0; LENGTH]));
    }
}

#[test]
fn a_graph_keeps_a_dropped_result_and_a_kept_one_outlives_it() {
    for (on, _) in spies() {
        let x = on.ones(&[LENGTH], DType::F32).unwrap();
        let (mut graph, (kept, dropped)) = on.capture(|on| Ok((on.neg(&x)?, on.exp(&x)?))).unwrap();
        drop(dropped);
        let other = on.zeros(&[LENGTH], DType::F32).unwrap();
        on.fill(&x, 2.0).and_then(|()| graph.replay()).unwrap();
        drop(graph);
        let _later = [(); 4].map(|()| on.zeros(&[LENGTH], DType::F32).unwrap());
        assert_eq!([floats(&kept), floats(&other)], [[-2.0; LENGTH], [0.0; LENGTH]]);
    }
}

#[test]
fn a_graph_takes_what_its_calls_took_allocates_nothing_and_gives_all_back() {
    for (on, record) in spies() {
        let x = on.zeros(&[LENGTH], DType::F32).unwrap();
        let at_rest = on.memory().used_bytes;
        chain(&on, &x).unwrap();
        let held_for_calls = at_rest + on.memory().idle_bytes;
        let (mut graph, y) = on.capture(|on| chain(on, &x)).unwrap();
        on.release_memory().unwrap();
        let captured = on.memory();
        assert!(captured.used_bytes <= held_for_calls, "{captured:?}, {held_for_calls}");
        (0..3).try_for_each(|_| graph.replay()).unwrap();
        assert_eq!(on.memory(), captured);
        drop((graph, y));
        assert_eq!(on.memory().used_bytes, at_rest);
        drop((on, x));
        assert_eq!([&record.live_bytes, &record.live_kernels].map(|it| it.load(Relaxed)), [0, 0]);
    }
}

#[test]
fn a_graph_owns_its_scratch() {
    let cpu = cpu();
    let x = random_on(&cpu, DType::F16, &[1, 2, 70, 16], 1);
    let work = |cpu: &Context| cpu.matmul(&cpu.attention(&x, &x, &x).run()?, &x.transpose(2, 3)?);
    let (mut graph, y) = cpu.capture(work).unwrap();
    cpu.release_memory().unwrap();
    let before = cpu.memory();
    graph.replay().unwrap();
    assert_eq!(cpu.memory(), before);
    assert_eq!(floats(&y), floats(&work(&cpu).unwrap()));
}

#[test]
fn kernels_outlive_the_cache_of_plans_and_the_context() {
    let (on, record) = recording_spy();
    let x = counting(&on, &[2]);
    let (mut graph, y) = on.capture(|on| on.neg(&x)).unwrap();
    (0..4200).try_for_each(|value| on.fill(&x, value.into())).unwrap();
    let prepared = record.prepared.load(Relaxed);
    drop((on, x));
    graph.replay().unwrap();
    assert_eq!((floats(&y), record.prepared.load(Relaxed)), (vec![-4199.0; 2], prepared));
    drop((y, graph));
    assert_eq!(record.live_kernels.load(Relaxed), 0);
}

#[test]
fn one_graph_may_read_the_result_of_another_that_is_gone() {
    let cpu = cpu();
    let x = counting(&cpu, &[2]);
    let (mut first, y) = cpu.capture(|cpu| chain(cpu, &x)).unwrap();
    let (mut second, z) = cpu.capture(|cpu| chain(cpu, &y)).unwrap();
    cpu.fill(&x, 5.0).and_then(|()| first.replay()).unwrap();
    drop((first, y));
    let _later = [(); 4].map(|()| cpu.zeros(&[2], DType::F32).unwrap());
    second.replay().unwrap();
    assert_eq!(floats(&z), [45.0; 2]);
}

#[test]
fn a_fault_that_dropping_a_graph_waits_for_is_reported_by_the_next_read() {
    let (on, record) = recording_spy();
    let (graph, y) = on.capture(|on| on.ones(&[1], DType::F32)).unwrap();
    record.fail_next_wait.store(true, Relaxed);
    drop(graph);
    assert_refused(y.to_f32_vec(), ErrorKind::DeviceFault, "the wait failed");
    on.synchronize().unwrap();
}
