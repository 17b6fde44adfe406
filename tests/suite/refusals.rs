//! A kernel that finds out only at its launch that it cannot run.

use std::sync::atomic::Ordering::Relaxed;

use tensorhal::hal::{Op, OpDesc};
use tensorhal::{ErrorKind, Fallback, Route};

use crate::support::spy::Spy;
use crate::support::*;

fn is_softmax(desc: &OpDesc) -> bool {
    matches!(desc.op(), Op::Softmax { .. })
}

#[test]
fn a_refused_launch_is_decomposed_and_not_tried_again() {
    // The second device gets as far as a launch only on the converted route.
    let softmax_only_if_contiguous =
        |desc: &OpDesc| !is_softmax(desc) || desc.operands().all(|x| x.is_contiguous());
    for mut device in [Spy::accepting(|_| true), Spy::accepting(softmax_only_if_contiguous)] {
        device.refuses = is_softmax;
        let (spy, record) = device.open();
        let x = spy.tensor(&[2, 2], &[1.0f32, 5.0, 1.0, 5.0]).unwrap().transpose(0, 1).unwrap();
        for _ in 0..3 {
            assert_eq!(floats(&spy.softmax(&x, -1).unwrap()), [0.5; 4]);
        }
        assert_eq!(record.refusals.load(Relaxed), 1);
        let decline = &spy.declines()[0];
        assert_eq!(
            (decline.route, &*decline.reason, decline.count),
            (Route::Decomposed, "the launch is refused", 3)
        );
    }
}

#[test]
fn a_refused_primitive_needs_the_host() {
    let mut device = Spy::accepting(|_| true);
    device.refuses = |desc| matches!(desc.op(), Op::Unary(_));
    let (spy, _) = device.open();
    let x = spy.tensor(&[1], &[2.0f32]).unwrap();
    let denied = spy.with_fallback(Fallback::Deny).neg(&x).unwrap_err();
    assert_eq!(denied.kind(), ErrorKind::Unsupported);
    assert_eq!(floats(&spy.neg(&x).unwrap()), [-2.0]);
    assert_eq!(spy.routes().host, 1);
}
