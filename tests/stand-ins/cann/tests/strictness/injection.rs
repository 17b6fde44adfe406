//! Failures that a test asks for.

use crate::process::passes_in_child;
use crate::support::*;

#[test]
fn only_the_chosen_call_fails() {
    let cann = Cann::start();
    let before = cann.controls.calls();
    cann.controls.fail_call(2);
    assert_eq!([(); 3].map(|()| cann.try_malloc(4).err()), [None, Some(207001), None]);
    assert_eq!((cann.controls.calls() - before, cann.controls.calls_to("aclrtMalloc")), (3, 3));
    assert_eq!(cann.controls.live().allocations, 2);
    assert!(!cann.controls.disarm());

    cann.controls.fail_call(1);
    assert_eq!(cann.scalar(F32, 1.0), NULL);
    cann.controls.fail_call(1);
    assert!(cann.controls.disarm());
    assert_ne!(cann.scalar(F32, 1.0), NULL);
}

#[test]
fn a_failed_release_releases_and_a_failed_wait_has_waited() {
    let cann = Cann::start();
    let (plan, input, out) = cann.negation();
    assert_eq!(cann.launch(plan), 0);
    cann.controls.fail_call(1);
    assert_eq!((cann.synchronize(), cann.read(out)), (507015, vec![-1.0, -2.0]));
    cann.controls.fail_call(1);
    assert_ne!(call!(cann, "aclrtFree", input.address), 0);
    assert_eq!(cann.controls.live().allocations, 2);
}

#[test]
fn a_failed_launch_queues_nothing() {
    let cann = Cann::start();
    let (plan, _, out) = cann.negation();
    let workspace = cann.malloc(plan.bytes as usize);
    cann.controls.fail_call(1);
    assert_eq!(cann.launch_with(plan, workspace, cann.stream), 361001);
    assert_eq!((cann.synchronize(), cann.controls.live().executors), (0, 0));
    assert!(cann.read(out)[0].is_nan());
}

#[test]
fn a_fault_waits_for_the_synchronisation() {
    let cann = Cann::start();
    cann.controls.fault_operator(2);
    let negations = [(); 3].map(|()| cann.negation());
    assert_eq!(negations.map(|(plan, ..)| cann.launch(plan)), [0; 3]);
    assert_eq!([cann.synchronize(), cann.synchronize()], [507015, 0]);
    assert_eq!(negations.map(|(.., out)| cann.read(out)[0].is_nan()), [false, true, false]);
}

#[test]
fn a_setting_makes_operators_refuse_every_call() {
    if passes_in_child(&[("STAND_IN_CANN_REFUSE", "Silu=561002,aclnnErf=561103")]) {
        return;
    }
    let cann = Cann::start();
    let x = cann.input(F32, &[1], &[1.0]);
    let out = cann.tensor(F32, &[1], &[7.0]);
    let mut bytes = 11_u64;
    let mut executor = 13_usize;
    for (operator, status) in [("Silu", 561002), ("Erf", 561103), ("Silu", 561002)] {
        let name = format!("aclnn{operator}GetWorkspaceSize");
        assert_eq!(call!(cann, &name, x, out.handle, &raw mut bytes, &raw mut executor), status);
        assert!(cann.text("aclGetRecentErrMsg").unwrap().starts_with(&name));
    }
    assert_eq!((bytes, executor), (11, 13));
    assert_eq!((cann.synchronize(), cann.read(out)), (0, vec![7.0]));
    assert_eq!(cann.controls.live().executors, 0);
    assert!(cann.controls.take_violations().is_empty());
    assert_eq!(run!(cann, "Erfc", x, out.handle), 0);
}
