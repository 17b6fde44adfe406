//! Descriptors, executors and workspaces.

use crate::support::*;

#[test]
fn a_launch_consumes_its_executor_even_when_it_fails() {
    let cann = Cann::start();
    let (plan, ..) = cann.negation();
    assert_eq!(cann.launch_with(plan, NULL, cann.stream), 161001);
    assert_eq!(cann.controls.live().executors, 0);
    assert_ne!(cann.launch(plan), 0);
    cann.assert_violation("executor that is not alive");
    call!(cann, "aclDestroyAclOpExecutor", plan.executor);
    cann.assert_violation("after launch");
    assert_ne!(cann.launch(PlannedCall { operator: "Abs", ..cann.negation().0 }), 0);
    cann.assert_violation("an executor of aclnnNeg");
}

#[test]
fn descriptors_live_until_the_launch_returns() {
    let cann = Cann::start();
    let (plan, input, out) = cann.negation();
    assert_eq!([cann.launch(plan), call!(cann, "aclDestroyTensor", input.handle)], [0, 0]);
    assert_eq!((cann.synchronize(), cann.read(out)), (0, vec![-1.0, -2.0]));
    call!(cann, "aclDestroyTensor", input.handle);
    cann.assert_violation("destroyed twice");
    call!(cann, "aclDestroyScalar", out.handle);
    cann.assert_violation("is not one");

    let (plan, input, _) = cann.negation();
    call!(cann, "aclDestroyTensor", input.handle);
    assert_ne!(cann.launch(plan), 0);
    cann.assert_violation("destroyed before aclnnNeg");
    assert_eq!(run!(cann, "Neg", NULL, out.handle), 161001);
}

#[test]
fn a_workspace_is_whole_and_outlives_its_work() {
    let cann = Cann::start();
    let (plan, ..) = cann.negation();
    assert_ne!(cann.launch(PlannedCall { bytes: plan.bytes - 1, ..plan }), 0);
    cann.assert_violation("needs a workspace");
    assert_ne!(cann.launch_with(cann.negation().0, cann.malloc(32), cann.stream), 0);
    cann.assert_violation("overrun");

    let workspace = cann.malloc(plan.bytes as usize);
    assert_eq!(cann.launch_with(cann.negation().0, workspace, cann.stream), 0);
    call!(cann, "aclrtFree", workspace);
    assert_eq!(cann.synchronize(), 507035);
    cann.assert_violation("after its free");
}

#[test]
fn an_operand_within_the_workspace_is_spoiled() {
    let cann = Cann::start();
    for shared in [0, 1] {
        let tensors = [(); 2].map(|()| cann.tensor(F32, &[1024], &[1.0; 1024]));
        let [input, out] = tensors.map(|tensor| cann.view(tensor, &[1], &[1], 0));
        let plan = plan!(cann, "Neg", input, out).unwrap();
        assert_eq!(cann.launch_with(plan, tensors[shared].address, cann.stream), 0);
        assert_eq!(cann.synchronize(), 0);
        assert!(cann.read(tensors[1])[0].is_nan());
    }
}

#[test]
fn a_view_is_checked_against_its_storage_and_allocation() {
    let cann = Cann::start();
    let mut x = cann.blank(F32, &[16]);
    let out = cann.any(F32, &[2]);
    assert_eq!(run!(cann, "Neg", cann.view(x, &[2], &[8], 7), out), 0);
    assert_eq!(run!(cann, "Neg", cann.view(x, &[2], &[8], 8), out), 161002);
    cann.assert_violation("spans 17 elements of 16");
    assert_eq!(run!(cann, "Neg", cann.describe(x, [&[2], &[1], &[17]], 0, 2), out), 161002);
    cann.assert_violation("overrun");
    assert_eq!(run!(cann, "Neg", out, cann.view(x, &[2], &[0], 0)), 161002);
    cann.assert_violation("zero stride");
    assert_eq!(cann.view(x, &[2], &[-1], 1), NULL);
    cann.assert_violation("negative");
    x.address += 16;
    assert_eq!(run!(cann, "Neg", cann.describe(x, [&[2], &[1], &[2]], 0, 2), out), 161002);
    cann.assert_violation("off 32 bytes");
}

#[test]
fn ranks_run_from_zero_to_eight() {
    let cann = Cann::start();
    for (rank, code) in [(0, 0), (8, 0), (9, 161002)] {
        let x = cann.any(F32, &vec![1; rank]);
        assert_eq!(run!(cann, "Neg", x, x), code);
    }
}

#[test]
fn what_is_not_modelled_says_so() {
    let cann = Cann::start();
    let single = cann.any(F32, &[1]);
    let half = cann.any(F16, &[1]);
    assert_eq!(run!(cann, "Mul", single, half, single), 561000);
    assert!(cann.text("aclGetRecentErrMsg").unwrap().contains("the stand-in does not model"));
}
