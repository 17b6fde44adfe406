//! Groups on NCCL.

use stand_in_cuda::Counter;

use crate::accelerator::collectives::*;
use crate::accelerator::groups::*;
use crate::{on_altered, on_stand_ins};

const THREE_CARDS: &[(&str, &str)] = &[("STAND_IN_CUDA_DEVICES", "3")];
const REMOTE_ERROR: i32 = 6;

#[test]
fn collectives_are_queued_and_recorded_in_graphs() {
    on_stand_ins(THREE_CARDS, |controls| {
        assert_collectives_are_right(&cards("cuda", 3), "nccl");
        let before = controls.count(Counter::AllReduces);
        let is_native = true;
        assert_replays_are_right(&cards("cuda", 2), is_native);
        // On each rank, as it runs and as it is recorded.
        assert_eq!(controls.count(Counter::AllReduces) - before, 2 * 2);
    });
}

#[test]
fn failures_end_every_rank() {
    on_stand_ins(THREE_CARDS, |controls| {
        let cards = cards("cuda", 3);
        assert_different_calls_never_reach_the_library(&cards);
        assert_a_failed_launch_releases_the_others(&cards, "ncclAllReduce", || {
            controls.fail_collective(1, 1)
        });
        assert_an_asynchronous_error_reaches_all(&cards, || {
            controls.raise_async_error(1, REMOTE_ERROR)
        });
    });
}

#[test]
fn without_nccl_collectives_go_through_the_host() {
    let replace_with_empty =
        |folder: &std::path::Path| crate::write_empty_library(&folder.join(stand_in_nccl::NAME));
    let only_ours = [THREE_CARDS[0], ("TENSORHAL_NCCL", stand_in_nccl::NAME)];
    on_altered(replace_with_empty, &only_ours, |_| {
        assert_collectives_are_right(&cards("cuda", 2), "host")
    });
}
