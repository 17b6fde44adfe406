//! Replays as CUDA graphs.

use std::thread;

use stand_in_cuda::Counter::*;
use tensorhal::{Context, Format, Generator, Result};

use crate::accelerator::Attention;
use crate::{CUDA_ERROR_UNKNOWN, assert_clean, counted, gpu, on_stand_ins};

#[test]
fn a_replay_of_the_attention_test_is_one_launch_and_draws_anew() {
    on_stand_ins(&[], |controls| {
        let gpu = gpu();
        let attention = Attention::new(&gpu, Format::Nz, 0.1).unwrap();
        let (mut graph, y) = gpu.capture(|gpu| attention.run(gpu)).unwrap();
        let captured = y.to_bytes().unwrap();
        gpu.fill(&y, 0.0).unwrap();
        let counters = [Launches, GraphLaunches, Allocations, Synchronizations, Uploads];
        assert_eq!(counted(controls, counters, || graph.replay()), [1, 1, 0, 0, 0]);
        assert_eq!(y.to_bytes().unwrap(), captured);
        graph.reseed(&mut Generator::new(9)).unwrap();
        graph.replay().unwrap();
        assert_ne!(y.to_bytes().unwrap(), captured);
    });
}

/// The result of a replay, and whether that was a graph of CUDA's.
fn replayed_lookup(gpu: &Context) -> Result<(Vec<f32>, bool)> {
    let table = gpu.tensor(&[3], &[1.0f32, 2.0, 3.0])?;
    let row = gpu.tensor(&[1], &[0])?;
    let (mut graph, y) = gpu.capture(|gpu| gpu.neg(&gpu.gather(&table, 0, &row)?))?;
    gpu.write(&row, &[2])?;
    graph.replay()?;
    Ok((y.to_vec()?, graph.is_native()))
}

#[test]
fn a_graph_that_fails_to_record_is_replayed_as_a_list() {
    on_stand_ins(&[], |controls| {
        let open_run_and_close = || replayed_lookup(&tensorhal::open("cuda")?);
        assert_eq!(open_run_and_close().unwrap(), (vec![-3.0], true));
        let [calls] = counted(controls, [Calls], open_run_and_close);
        let mut lists = 0;
        for nth in 1..=calls {
            controls.fail_call(nth, CUDA_ERROR_UNKNOWN);
            if let Ok((result, is_native)) = open_run_and_close() {
                assert_eq!(result, [-3.0], "call {nth}");
                lists += usize::from(!is_native);
            }
            controls.cancel_failure();
            assert_clean(controls);
        }
        // Beginning, two launches, ending and instantiating.
        assert!(lists >= 5, "{lists}");
    });
}

#[test]
fn devices_on_other_threads_go_on_working_during_a_capture() {
    on_stand_ins(&[], |_| {
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let gpu = gpu();
                    for _ in 0..200 {
                        assert_eq!(replayed_lookup(&gpu).unwrap(), (vec![-3.0], true));
                        gpu.release_memory().unwrap();
                    }
                });
            }
        });
    });
}
