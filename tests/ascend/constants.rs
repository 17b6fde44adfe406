//! Fills, ranges and the causal triangle, which operator sequences keep on the device.

use tensorhal::{Activation, Causal, DType};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::{calls_during, npu, on_stand_in, operators_during};

#[test]
fn a_warm_call_makes_no_constant() {
    on_stand_in(|cann| {
        let npu = npu();
        let x = random(&npu, DType::F32, &[2, 1, 3, 16]);
        let lengths = npu.tensor(&[2], &[3, 2]).unwrap();
        let call = npu.attention(&x, &x, &x).key_lengths(&lengths).causal(Causal::BottomRight);
        call.run().unwrap();
        let operators = operators_during(cann, || call.run());
        assert!(operators.contains(&"FlashAttentionScoreV2"), "{operators:?}");
        assert!(!operators.contains(&"Arange") && !operators.contains(&"InplaceFillScalar"));
        assert_eq!(calls_during(cann, ["aclrtMemcpyAsync", "aclrtMalloc"], || call.run()), [0, 0]);

        let long = random(&npu, DType::F16, &[1, 1, 2100, 1]);
        let causal = || npu.attention(&long, &long, &long).causal(Causal::TopLeft).run();
        assert_eq!(operators_during(cann, causal), ["FlashAttentionScoreV2"]);
    });
}

#[test]
fn sequences_share_a_constant_and_the_last_one_frees_it() {
    on_stand_in(|cann| {
        let npu = npu();
        let kept_blocks = || {
            npu.release_memory().unwrap();
            cann.live().allocations
        };
        for length in 1..=20 {
            npu.activation(&random(&npu, DType::F32, &[length]), Activation::Relu).unwrap();
        }
        assert_eq!(kept_blocks(), 1);
        // So many other descriptors push those out of the runtime's cache.
        for value in 0..4200 {
            npu.full(&[1], DType::F32, value.into()).unwrap();
        }
        assert_eq!(kept_blocks(), 0);
    });
}

#[test]
fn constants_beyond_the_budget_are_not_kept_and_still_right() {
    on_stand_in(|cann| {
        let npu = npu();
        // Each arg-max counts its axis in a range of nearly 1 MiB, and has one scalar.
        let lengths = (0..70).map(|shorter| (1 << 17) - shorter);
        for length in lengths.clone() {
            assert_agrees_with_the_cpu(&npu, |on| {
                on.cast(&on.argmax(&on.arange(0..length)?, 0)?, DType::F32)
            });
        }
        npu.release_memory().unwrap();
        let kept_blocks = cann.live().allocations;
        assert!((64..=64 + lengths.count()).contains(&kept_blocks), "{kept_blocks}");

        // This range is uploaded on each call, which a graph cannot hold.
        let x = npu.arange(0..(1 << 17) - 70).unwrap();
        let (mut graph, last) = npu.capture(|npu| npu.argmax(&x, 0)).unwrap();
        npu.assign(&x, &npu.neg(&x).unwrap()).and_then(|()| graph.replay()).unwrap();
        assert_eq!((graph.is_native(), last.to_vec::<i64>().unwrap()), (false, vec![0]));
    });
}
