//! Groups on HCCL.

use stand_in_cann::{Arrangement, Installer};

use crate::accelerator::collectives::*;
use crate::accelerator::groups::*;
use crate::warnings::Warnings;
use crate::{on_installation, with_setting};

const CARDS: &str = "STAND_IN_CANN_DEVICES";
const REMOTE_ERROR: i32 = 21;

#[test]
fn collectives_are_queued_and_recorded_in_graphs() {
    with_setting(CARDS, "3", |cann| {
        assert_collectives_are_right(&cards("npu", 3), "hccl");
        let before = cann.calls_to("HcclAllReduce");
        let is_native = true;
        assert_replays_are_right(&cards("npu", 2), is_native);
        // On each rank, as it runs and as it is recorded.
        assert_eq!(cann.calls_to("HcclAllReduce") - before, 2 * 2);
    });
}

#[test]
fn failures_end_every_rank() {
    with_setting(CARDS, "3", |cann| {
        let cards = cards("npu", 3);
        assert_different_calls_never_reach_the_library(&cards);
        assert_a_failed_launch_releases_the_others(&cards, "HcclAllReduce", || {
            cann.fail_collective(1, 1)
        });
        assert_an_asynchronous_error_reaches_all(&cards, || {
            cann.raise_async_error(1, REMOTE_ERROR)
        });
    });
}

#[test]
fn without_hccl_collectives_go_through_the_host_with_one_warning() {
    on_installation(
        Installer::new(Arrangement::Split).without("libhccl.so"),
        &[(CARDS, "2")],
        |_| {
            let warnings = Warnings::collect();
            assert_collectives_are_right(&cards("npu", 2), "host");
            assert_eq!(
                (warnings.containing("through the host"), warnings.containing("libhccl.so")),
                (1, 1)
            );
        },
    );
}
