//! Which of the vendor's operators each operation reaches.

use tensorhal::{
    Activation, Causal, Context, DType, ErrorKind, Format, Fusion, Fusions, Result, Tensor,
};

use crate::accelerator::{
    Attention, assert_agrees_with_the_cpu, assert_f32_is_rounded_only_on_request, random,
};
use crate::{calls_during, npu, on_stand_in};

#[test]
fn each_fused_operator_is_behind_its_toggle() {
    on_stand_in(|cann| {
        let npu = npu();
        let attention = Attention::new(&npu, Format::Nz, 0.0).unwrap();
        let [x, vector, matrix] =
            [&[1, 2, 3, 16][..], &[16], &[16, 16]].map(|shape| random(&npu, DType::F16, shape));
        let table = matrix.slice(1, ..8).unwrap();
        let positions = npu.tensor(&[1, 3], &[0, 1, 2]).unwrap();
        let behind = |fusion, operator, work: &dyn Fn(&Context) -> Result<Tensor>| {
            let calls = [Fusions::all(), Fusions::all().without(fusion)]
                .map(|fusions| calls_during(cann, [operator], || work(&npu.with_fusions(fusions))));
            assert_eq!(calls, [[1], [0]], "{operator}");
        };
        behind(Fusion::Attention, "aclnnFlashAttentionScoreV2", &|on| attention.run(on));
        behind(Fusion::LinearEpilogue, "aclnnAddmm", &|on| {
            on.linear(&x, &matrix).bias(&vector).run()
        });
        behind(Fusion::ResidualNorm, "aclnnAddLayerNorm", &|on| {
            on.layer_norm(&x, &vector, 1e-5).residual(&x).run()
        });
        behind(Fusion::ResidualNorm, "aclnnLayerNorm", &|on| {
            on.layer_norm(&x, &vector, 1e-12).residual(&x).run()
        });
        behind(Fusion::ResidualNorm, "aclnnAddRmsNorm", &|on| {
            on.rms_norm(&x, &vector, 1e-6).residual(&x).run()
        });
        behind(Fusion::Norm, "aclnnRmsNorm", &|on| on.rms_norm(&x, &vector, 1e-6).run());
        behind(Fusion::Rope, "aclnnRotaryPositionEmbedding", &|on| {
            on.rope(&x, &table, &table, &positions).run()
        });
        behind(Fusion::Softmax, "aclnnSoftmax", &|on| on.softmax(&x, -1));
    });
}

#[test]
fn an_nz_weight_uses_the_nz_product_unless_a_dimension_is_one() {
    const OPERATORS: [&str; 3] = ["aclnnMatmulWeightNz", "aclnnAddmmWeightNz", "aclnnMatmul"];
    on_stand_in(|cann| {
        for (width, depth, has_bias, expected) in [
            (20, 18, false, [1, 0, 0]),
            (20, 18, true, [0, 1, 0]),
            (1, 18, false, [0, 0, 1]),
            (20, 1, false, [0, 0, 1]),
        ] {
            let linear = |on: &Context| {
                let [x, weight, bias] = [&[3, depth][..], &[width, depth], &[width]]
                    .map(|shape| random(on, DType::F16, shape));
                let weight = on.pack(&on.to_format(&weight, Format::Nz)?)?;
                on.linear(&x, &weight).bias(has_bias.then_some(&bias)).run()
            };
            assert_eq!(calls_during(cann, OPERATORS, || linear(&npu())), expected);
            assert_agrees_with_the_cpu(&npu(), linear);
        }
    });
}

#[test]
fn long_causal_attention_needs_only_the_fixed_triangle() {
    on_stand_in(|_| {
        for causal in [Causal::TopLeft, Causal::BottomRight] {
            let npu = npu();
            assert_agrees_with_the_cpu(&npu, |on| {
                let [q, k] = [2100, 4200].map(|length| random(on, DType::F32, &[1, 1, length, 2]));
                on.attention(&q, &k, &k).causal(causal).run()
            });
            assert_eq!(npu.routes().decomposed, 0);
            assert!(npu.memory().peak_bytes < 2100 * 4200, "{:?}", npu.memory());
        }
    });
}

#[test]
fn f32_products_are_rounded_only_on_request() {
    on_stand_in(|_| assert_f32_is_rounded_only_on_request(&npu()));
}

#[test]
fn masks_whose_rows_the_vendors_kernel_misreads_are_not_given_to_it() {
    on_stand_in(|cann| {
        for (keys, is_additive, is_flash) in [
            (16_383, true, true),
            (16_385, true, false),
            (16_400, true, true),
            (65_537, false, false),
            (65_600, false, true),
        ] {
            let npu = npu();
            let [q, k, mask] = [&[1, 1, 2, 1][..], &[1, 1, keys, 1], &[keys]]
                .map(|shape| random(&npu, DType::F16, shape));
            let attention = npu
                .attention(&q, &k, &k)
                .mask(is_additive.then_some(&mask))
                .causal(Causal::BottomRight);
            assert_eq!(
                calls_during(cann, ["aclnnFlashAttentionScoreV2"], || attention.run()),
                [u64::from(is_flash)],
                "{keys}"
            );
        }
    });
}

#[test]
fn a_temporary_whose_size_overflows_is_out_of_memory() {
    on_stand_in(|_| {
        // A product of rank 7 spells out both of its broadcast sides: here 2⁶⁶ elements each.
        let npu = npu();
        let depth = 1 << 50;
        let one = npu.ones(&[1], DType::F32).unwrap();
        let a = one.broadcast_to(&[256, 1, 1, 1, 1, 1, depth]).unwrap();
        let b = one.broadcast_to(&[1, 256, 1, 1, 1, depth, 1]).unwrap();
        assert_eq!(npu.matmul(&a, &b).unwrap_err().kind(), ErrorKind::OutOfMemory);
    });
}

#[test]
fn gelu_keeps_the_tail_that_the_vendors_fit_loses() {
    on_stand_in(|_| {
        let inputs: Vec<_> = (-900..=0).map(|step| step as f32 / 100.0).collect();
        let npu = npu();
        let gelu = npu.activation(&npu.tensor(&[inputs.len()], &inputs).unwrap(), Activation::Gelu);
        for (x, got) in inputs.into_iter().zip(gelu.unwrap().to_vec::<f32>().unwrap()) {
            let want = 0.5 * f64::from(x) * libm::erfc(-f64::from(x) / 2f64.sqrt());
            assert!((f64::from(got) - want).abs() <= 2e-5 * want.abs(), "{got} for {want} at {x}");
        }
    });
}
