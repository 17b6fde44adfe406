//! A vendor's library keeps kernels and caches for a process or a thread, which must survive a
//! device being closed, and must not be mixed up between cards.

use tensorhal::{Context, Drivers};
use tensorhal_conformance::present_devices;

use crate::support::*;

fn assert_works(context: &Context) {
    let x = context.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).unwrap();
    let y = context.matmul(&context.add(&x, &x).unwrap(), &x).unwrap();
    assert_eq!(floats(&y), [14.0, 20.0, 30.0, 44.0], "{}", context.device());
}

#[test]
fn every_device_takes_turns_on_one_thread_and_works_when_opened_again() {
    for _ in 0..2 {
        let devices = present_devices(&Drivers::new()).unwrap();
        devices.iter().chain(&devices).for_each(assert_works);
    }
}
