//! Operators whose `GetWorkspaceSize` refuses operands that CANN's documentation allows.

use tensorhal::{Context, DType, ErrorKind, Format, Result, Route, Tensor};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::warnings::Warnings;
use crate::{npu, with_setting};

const REFUSE: &str = "STAND_IN_CANN_REFUSE";

/// Its keys are converted first, and its mask is shifted before flash attention is reached.
fn attention(on: &Context) -> Result<Tensor> {
    let [x, mask] = [&[1, 2, 3, 16][..], &[3, 3]].map(|shape| random(on, DType::F16, shape));
    on.attention(&x, &on.to_format(&x, Format::Nz)?, &x).mask(&mask).run()
}

#[test]
fn a_refused_fused_call_is_decomposed_and_asked_for_only_once() {
    let refusals = "FlashAttentionScoreV2=561002,Addmm=161002,RmsNorm=561103";
    with_setting(REFUSE, refusals, |cann| {
        let warnings = Warnings::collect();
        let npu = npu();
        let assert_decomposed = |operator: &str, work: fn(&Context) -> Result<Tensor>| {
            let npu = npu.with_new_counts();
            (0..3).for_each(|_| assert_agrees_with_the_cpu(&npu, work));
            assert_eq!(cann.calls_to(&format!("{operator}GetWorkspaceSize")), 1);
            assert_eq!(warnings.containing(operator), 1);
            let declines = npu.declines();
            let decline = declines.iter().find(|decline| decline.reason.contains(operator));
            assert_eq!(decline.map(|it| (it.route, it.count)), Some((Route::Decomposed, 3)));
        };
        assert_decomposed("aclnnFlashAttentionScoreV2", attention);
        assert_decomposed("aclnnAddmm", |on| {
            let [x, bias] = [&[4, 4][..], &[4]].map(|shape| random(on, DType::F32, shape));
            on.linear(&x, &x).bias(&bias).run()
        });
        assert_decomposed("aclnnRmsNorm", |on| {
            let x = random(on, DType::F16, &[8]);
            on.rms_norm(&x, &x, 1e-5).run()
        });
        assert_eq!(warnings.containing("an inner step refused the operands, or CANN's kernels"), 1);
    });
}

#[test]
fn any_other_status_and_a_refused_primitive_are_errors() {
    with_setting(REFUSE, "FlashAttentionScoreV2=561003,Exp=161002", |_| {
        let npu = npu();
        let errors = [attention(&npu), npu.exp(&random(&npu, DType::F32, &[1]))];
        let found = errors.map(Result::unwrap_err).map(|error| (error.kind(), error.vendor_code()));
        assert_eq!(found, [561_003, 161_002].map(|code| (ErrorKind::DeviceFault, Some(code))));
    });
}

#[test]
fn a_refusal_after_an_output_was_written_is_an_error() {
    with_setting(REFUSE, "InplaceCopy=161002", |_| {
        let npu = npu();
        let x = random(&npu, DType::F32, &[2, 8]);
        let gamma = random(&npu, DType::F32, &[8]);
        // The norm writes its result in place, and then copies its input as the sum.
        let error = npu.rms_norm(&x, &gamma, 1e-5).run_with_sum().unwrap_err();
        assert_eq!(error.vendor_code(), Some(161_002));
        assert_eq!(npu.declines(), []);
    });
}
