//! Attention's window and soft cap.

use tensorhal::{Causal, Context, DType};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::{assert_decomposed, assert_runs_on, calls_during, npu, on_stand_in};

const ALIGNMENTS: [Causal; 3] = [Causal::None, Causal::TopLeft, Causal::BottomRight];

#[test]
fn a_window_alone_is_the_band_of_one_flash_call() {
    on_stand_in(|cann| {
        for causal in ALIGNMENTS {
            for (lengths, window) in [([5, 5], 1), ([4, 9], 3), ([1, 9], 8), ([7, 4], 4)] {
                if causal == Causal::BottomRight && lengths[0] > lengths[1] {
                    continue;
                }
                let inputs = |on: &Context| lengths.map(|n| random(on, DType::F32, &[1, 2, n, 8]));
                assert_runs_on(cann, &["FlashAttentionScoreV2"], inputs, |on, [q, k]| {
                    on.attention(q, k, k).causal(causal).window(window).run()
                });
            }
        }
    });
}

#[test]
fn with_lengths_or_a_fully_masked_row_a_window_joins_the_mask() {
    on_stand_in(|cann| {
        let npu = npu();
        for (queries, keys, has_lengths) in
            [(7, 4, false), (9, 4, false), (4, 9, true), (1, 9, true)]
        {
            for (causal, window) in ALIGNMENTS.into_iter().flat_map(|it| [(it, 1), (it, 3)]) {
                let attend = |on: &Context| {
                    let [q, k] = [queries, keys].map(|n| random(on, DType::F32, &[2, 2, n, 8]));
                    let lengths = on.tensor(&[2], &[2, 8])?;
                    let call = on.attention(&q, &k, &k).causal(causal).window(window);
                    call.key_lengths(has_lengths.then_some(&lengths)).run()
                };
                assert_eq!(
                    calls_during(cann, ["aclnnFlashAttentionScoreV2"], || attend(&npu)),
                    [1]
                );
                assert_agrees_with_the_cpu(&npu, attend);
            }
        }
    });
}

#[test]
fn a_soft_cap_is_decomposed() {
    on_stand_in(|_| {
        assert_decomposed("without a soft cap", |on| {
            let x = random(on, DType::F32, &[1, 2, 5, 8]);
            on.attention(&x, &x, &x).soft_cap(0.5).window(2).run()
        });
    });
}
