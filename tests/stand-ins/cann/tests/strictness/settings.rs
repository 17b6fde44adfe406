//! The environment variables, which only a new process can set safely.

use crate::process::passes_in_child;
use crate::support::*;

#[test]
fn the_settings_describe_the_machine() {
    if passes_in_child(&[
        ("STAND_IN_CANN_SOC", "Ascend910_9391"),
        ("STAND_IN_CANN_DEVICES", "2"),
        ("STAND_IN_CANN_MEMORY", "4096"),
    ]) {
        return;
    }
    let cann = Cann::start();
    assert_eq!(cann.text("aclrtGetSocName").unwrap(), "Ascend910_9391 (stand-in)");
    let mut count = 0_u32;
    let mut free = 0_usize;
    let mut total = 0_usize;
    assert_eq!((call!(cann, "aclrtGetDeviceCount", &raw mut count), count), (0, 2));

    let address = cann.malloc(1000);
    assert_eq!(call!(cann, "aclrtGetMemInfo", 1, &raw mut free, &raw mut total), 0);
    assert_eq!((free, total), (4096 - 1024 - 32, 4096));
    assert_eq!(cann.try_malloc(free), Err(207001));

    cann.attach(1);
    assert!(cann.try_malloc(free).is_ok());
    assert_ne!(cann.upload(address, &[0]), 0);
    cann.assert_violation("device 1 used memory of device 0");
    assert_ne!(call!(cann, "aclrtFree", address), 0);
    cann.assert_violation("another device");
}

#[test]
fn a_malformed_setting_fails_initialisation() {
    let malformed = [
        ("STAND_IN_CANN_DEVICES", "two"),
        ("STAND_IN_CANN_DROP_BITS", "backwards"),
        ("STAND_IN_CANN_REFUSE", "Neg"),
        ("STAND_IN_CANN_REFUSE", "Neg=0"),
        ("STAND_IN_CANN_REFUSE", "Neg=161002,Unheard=161002"),
    ];
    if malformed.into_iter().all(|setting| passes_in_child(&[setting])) {
        return;
    }
    let cann = Cann::load();
    assert_eq!(call!(cann, "aclInit", NULL), 100000);
    assert!(cann.text("aclGetRecentErrMsg").unwrap().ends_with("is malformed"));
}

#[test]
fn older_parts_have_only_saturation() {
    let parts = ["Ascend310P3", "Ascend310B1", "Ascend910A", "Ascend910B"];
    if parts.into_iter().all(|part| passes_in_child(&[("STAND_IN_CANN_SOC", part)])) {
        return;
    }
    let cann = Cann::start();
    assert_eq!([0, 1].map(|mode| call!(cann, "aclrtSetDeviceSatMode", mode)), [0, 207000]);
    assert!(cann.controls.take_violations().is_empty());
}

#[test]
fn newer_parts_have_infinity_and_nan() {
    let parts = ["Ascend910B1", "Ascend910_9391"];
    if parts.into_iter().all(|part| passes_in_child(&[("STAND_IN_CANN_SOC", part)])) {
        return;
    }
    assert_eq!(call!(Cann::start(), "aclrtSetDeviceSatMode", 1), 0);
}

#[test]
fn a_broken_device_is_counted_but_does_not_start() {
    if passes_in_child(&[("STAND_IN_CANN_DEVICES", "3"), ("STAND_IN_CANN_BROKEN_DEVICE", "1")]) {
        return;
    }
    let cann = Cann::start();
    let mut count = 0_u32;
    let mut context = NULL;
    assert_eq!((call!(cann, "aclrtGetDeviceCount", &raw mut count), count), (0, 3));
    assert_eq!([0, 1, 2].map(|device| call!(cann, "aclrtSetDevice", device)), [0, 507033, 0]);
    assert_eq!(call!(cann, "aclrtCreateContext", &raw mut context, 1), 507033);
    assert_eq!((context, cann.controls.device_references()), (NULL, 2));
    assert!(cann.controls.take_violations().is_empty());
}
