//! Contexts, streams and memory.

use std::{env, fs, thread};

use stand_in_cann::Live;

use crate::support::*;

#[test]
fn initialisation_comes_first_and_once() {
    let cann = Cann::load();
    assert_eq!(call!(cann, "aclrtSetDevice", 0), 100001);
    assert_eq!([call!(cann, "aclInit", NULL), call!(cann, "aclInit", NULL)], [0, 100002]);
    let soc = env::var("STAND_IN_CANN_SOC").unwrap_or("Ascend910B4".into());
    assert_eq!(cann.text("aclrtGetSocName").unwrap(), soc + " (stand-in)");
    assert_eq!(call!(cann, "aclrtSetDevice", 99), 107001);
}

#[test]
fn a_message_is_read_once_and_only_by_its_thread() {
    let cann = Cann::start();
    assert_eq!(cann.try_malloc(0), Err(100000));
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(cann.text("aclGetRecentErrMsg"), None));
    });
    assert!(cann.text("aclGetRecentErrMsg").unwrap().starts_with("aclrtMalloc"));
    assert_eq!(cann.text("aclGetRecentErrMsg"), None);
}

#[test]
fn each_thread_binds_its_own_context() {
    let cann = Cann::start();
    let x = cann.blank(F32, &[1]);
    thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(cann.try_malloc(4), Err(107002));
            assert_eq!(call!(cann, "aclrtFree", x.address), 107002);
            assert_eq!(cann.synchronize(), 107002);
            assert_eq!(run!(cann, "Neg", x.handle, x.handle), 361001);
            assert_eq!(call!(cann, "aclrtSetCurrentContext", cann.context), 0);
            assert_eq!(run!(cann, "Neg", x.handle, x.handle), 0);
        });
    });
}

#[test]
fn a_stream_serves_only_its_context() {
    let cann = Cann::start();
    cann.attach(0);
    assert_eq!(cann.synchronize(), 107003);
    assert_eq!(call!(cann, "aclrtDestroyStream", cann.stream), 107003);
    assert_eq!(cann.launch(cann.negation().0), 361001);
}

#[test]
fn threads_compute_side_by_side() {
    let cann = Cann::start();
    let work = || {
        let (_, stream) = cann.attach(0);
        for _ in 0..200 {
            let (plan, _, out) = cann.negation();
            assert_eq!(cann.launch_with(plan, cann.malloc(plan.bytes as usize), stream), 0);
            assert_eq!(call!(cann, "aclrtSynchronizeStream", stream), 0);
            assert_eq!(cann.read(out), [-1.0, -2.0]);
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(cann.controls.calls_to("aclnnNeg"), 800);
}

#[test]
fn the_host_cannot_read_device_memory() {
    let address = Cann::start().malloc(64);
    assert_eq!(address % 128, 64);
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines() {
        let mut bounds = line.split(['-', ' ']).map(|bound| usize::from_str_radix(bound, 16));
        let mut next = || bounds.next().unwrap().unwrap();
        assert!(!(next()..next()).contains(&address), "{line}");
    }
}

#[test]
fn a_copy_does_not_wait() {
    let cann = Cann::start();
    let (plan, input, out) = cann.negation();
    assert_eq!(cann.launch(plan), 0);
    assert!(cann.read(out).iter().all(|x| x.is_nan()));
    assert_eq!(cann.upload(input.address, &7_f32.to_le_bytes()), 0);
    assert_eq!(cann.synchronize(), 0);
    assert_eq!(cann.read(out), [-7.0, -2.0]);
}

#[test]
fn a_free_does_not_wait() {
    let cann = Cann::start();
    let (plan, input, _) = cann.negation();
    assert_eq!([cann.launch(plan), call!(cann, "aclrtFree", input.address)], [0, 0]);
    assert_eq!(cann.synchronize(), 507035);
    cann.assert_violation("after its free");
    assert_ne!(call!(cann, "aclrtFree", input.address), 0);
    cann.assert_violation("freed twice");
}

#[test]
fn a_copy_stays_within_its_block_and_its_direction() {
    let cann = Cann::start();
    let address = cann.malloc(8);
    let host = [0_u8; 8];
    assert_ne!(cann.upload(address + 1, &host), 0);
    cann.assert_violation("overrun");
    assert_ne!(call!(cann, "aclrtMemcpy", address, 8_usize, host.as_ptr(), 8_usize, 2), 0);
    cann.assert_violation("not of kind 2");
    assert_eq!(call!(cann, "aclrtMemcpy", address, 4_usize, host.as_ptr(), 8_usize, 1), 107000);
}

#[test]
fn an_orderly_teardown_leaves_nothing() {
    let cann = Cann::start();
    assert_eq!(call!(cann, "aclrtSetDevice", 0), 0);
    assert_eq!(call!(cann, "aclrtSetCurrentContext", cann.context), 0);
    let x = cann.blank(F32, &[1]);
    let plan = plan!(cann, "Neg", x.handle, x.handle).unwrap();
    let Live { allocations, contexts, streams, descriptors, executors, .. } = cann.controls.live();
    let device_references = cann.controls.device_references();
    assert_eq!([allocations, contexts, streams, device_references, descriptors, executors], [1; 6]);
    for (release, object) in [
        ("aclDestroyAclOpExecutor", plan.executor),
        ("aclDestroyTensor", x.handle),
        ("aclrtFree", x.address),
        ("aclrtDestroyStream", cann.stream),
        ("aclrtDestroyContext", cann.context),
    ] {
        assert_eq!(call!(cann, release, object), 0, "{release}");
    }
    assert_eq!(cann.controls.live(), Live::default(), "a device that is still set is no leak");
    assert_eq!(call!(cann, "aclrtResetDevice", 0), 0);
    assert_eq!((cann.controls.live(), cann.controls.device_references()), (Live::default(), 0));
    assert!(cann.controls.take_violations().is_empty());
}

#[test]
fn a_teardown_out_of_order_is_recorded() {
    let cann = Cann::start();
    assert_eq!(cann.launch(cann.negation().0), 0);
    call!(cann, "aclrtDestroyStream", cann.stream);
    cann.assert_violation("1 tasks queued");
    call!(cann, "aclrtDestroyContext", cann.attach(0).0);
    cann.assert_violation("before 1 streams");
    call!(cann, "aclrtSetDevice", 0);
    call!(cann, "aclrtResetDevice", 0);
    cann.assert_violation("1 contexts, 0 streams and 3 allocations");
    call!(cann, "aclrtResetDevice", 0);
    cann.assert_violation("more often");
}
