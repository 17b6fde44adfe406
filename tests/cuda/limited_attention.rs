//! Attention with a window or a soft cap.

use stand_in_cuda::Counter::BytesRead;
use tensorhal::{Causal, Context, DType, Seed, Tensor};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::coverage::{Family, steps_during};
use crate::{FLOATS, LARGE_CARD, counted, gpu, on_stand_ins};

/// Two heads on one key head.
fn inputs(on: &Context, dtype: DType, [queries, keys, size]: [usize; 3]) -> [Tensor; 3] {
    let both = random(on, dtype, &[1, 2, keys, size]);
    let [k, v] = [0, 1].map(|which| both.slice(1, which..=which).unwrap());
    [random(on, dtype, &[1, 2, queries, size]), k, v]
}

#[test]
fn every_kernel_takes_a_window_and_a_cap_together() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        Family::LIMITED_ATTENTION.assert_all_launched_by(|| {
            for dtype in FLOATS {
                for size in [56, 128, 200] {
                    assert_agrees_with_the_cpu(&gpu, |on| {
                        let [q, k, v] = inputs(on, dtype, [40, 150, size]);
                        let call = on.attention(&q, &k, &v).causal(Causal::BottomRight);
                        call.window(70).soft_cap(1.5).run()
                    });
                }
            }
        });
    });
}

#[test]
fn a_window_follows_each_kind_of_causality_with_and_without_masks() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for causal in [Causal::None, Causal::TopLeft, Causal::BottomRight] {
            for (queries, keys, length, window) in
                [(100, 200, 200, 1), (100, 200, 163, 67), (150, 70, 70, 9), (5, 90, 0, 3)]
            {
                for is_masked in [false, true] {
                    assert_agrees_with_the_cpu(&gpu, |on| {
                        let [q, k, v] = inputs(on, DType::F16, [queries, keys, 16]);
                        let lengths = on.tensor(&[1], &[length])?;
                        let mask = random(on, DType::F32, &[queries, keys]);
                        let call = on.attention(&q, &k, &v).causal(causal).window(window);
                        let call = call.key_lengths(&lengths);
                        match is_masked {
                            true => call.mask(&mask).soft_cap(0.7).dropout(0.2, Seed::new(3)).run(),
                            false => call.run(),
                        }
                    });
                }
            }
        }
        assert_eq!(gpu.routes().decomposed, 0);
    });
}

#[test]
fn decoding_splits_the_keys_of_its_window() {
    on_stand_ins(&[LARGE_CARD], |_| {
        let gpu = gpu();
        for (window, length) in [(800, 1500), (800, 300), (5000, 1500)] {
            let steps = steps_during(|| {
                assert_agrees_with_the_cpu(&gpu, |on| {
                    let [q, k, v] = inputs(on, DType::F16, [2, 1600, 64]);
                    let lengths = on.tensor(&[1], &[length])?;
                    let call = on.attention(&q, &k, &v).causal(Causal::BottomRight);
                    call.key_lengths(&lengths).window(window).soft_cap(2.0).run()
                });
            });
            assert_eq!(steps.last().unwrap(), "attention_merge.attention_merge");
        }
    });
}

#[test]
fn keys_that_a_window_hides_are_not_read() {
    on_stand_ins(&[], |controls| {
        let gpu = gpu();
        let [short, long] = [256, 2048].map(|keys| {
            let [q, k, v] = inputs(&gpu, DType::F16, [64, keys, 64]);
            gpu.synchronize().unwrap();
            counted(controls, [BytesRead], || {
                gpu.attention(&q, &k, &v).causal(Causal::BottomRight).window(100).run()?;
                gpu.synchronize()
            })
        });
        assert!(short[0] > 0 && long == short, "{long:?} against {short:?}");
    });
}

#[test]
fn a_window_that_hides_nothing_keeps_the_fastest_kernel() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let [q, k, v] = inputs(&gpu, DType::F16, [70, 256, 64]);
        let kernels = [255, 256]
            .map(|window| steps_during(|| gpu.attention(&q, &k, &v).window(window).run().unwrap()));
        let expected = ["attention_limited_f16_64.attention", "attention_hopper_f16_64.attention"];
        assert_eq!(kernels.concat(), expected);
    });
}
