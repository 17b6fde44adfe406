//! Attention and copies, at sizes that the conformance kit does not have.

use tensorhal::{Causal, Context, DType, Format, Seed};
use tensorhal_conformance::{Array, Case, default_tolerance, relative_error};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::{FLOATS, gpu, on_stand_ins};

/// Long sequences, masks with dropout, and decoding steps whose keys are split.
fn check_attention(gpu: &Context, dtype: DType, size: usize) {
    let inputs = |on: &Context, queries, keys| {
        let both = random(on, dtype, &[1, 2, keys, size]);
        [
            random(on, dtype, &[1, 2, queries, size]),
            both.slice(1, ..1).unwrap(),
            both.slice(1, 1..).unwrap(),
        ]
    };
    for (queries, keys) in [(100, 110), (200, 230), (200, 390), (300, 257)] {
        assert_agrees_with_the_cpu(gpu, |on| {
            let [q, k, v] = inputs(on, queries, keys);
            on.attention(&q, &k, &v).causal(Causal::BottomRight).run_merging_heads()
        });
    }
    for (queries, keys) in [(40, 70), (2, 800)] {
        assert_agrees_with_the_cpu(gpu, |on| {
            let [q, k, v] = inputs(on, queries, keys);
            let mask = on.add_scalar(&random(on, DType::F32, &[queries, keys]), 60_000.0)?;
            on.attention(&q, &k, &v).mask(&mask).dropout(0.2, Seed::new(3)).run()
        });
    }
    // Whole tiles of aligned masks, and then a part of one.
    assert_agrees_with_the_cpu(gpu, |on| {
        let [q, k, v] = inputs(on, 40, 136);
        let mask = random(on, dtype, &[2, 40, 136]);
        let keep = on.less(&random(on, dtype, &[40, 136]), &on.full(&[], dtype, 0.5)?)?;
        on.attention(&q, &k, &v).mask(&mask).keep(&keep).run()
    });
    for (queries, length) in [(1, 0), (1, 3), (1, 700), (200, 0), (200, 3), (200, 300)] {
        assert_agrees_with_the_cpu(gpu, |on| {
            let [q, k, v] = inputs(on, queries, 800);
            let lengths = on.tensor(&[1], &[length])?;
            on.attention(&q, &k, &v).key_lengths(&lengths).run()
        });
    }
}

#[test]
fn each_attention_kernel_takes_awkward_sizes() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for dtype in FLOATS {
            [56, 128, 200].into_iter().for_each(|size| check_attention(&gpu, dtype, size));
        }
        assert_eq!(gpu.routes().decomposed, 0);
    });
}

/// The fast form of a softmax weight rounds the row's maximum. Once that is large, the rounding
/// error is beyond the range of `exp2`.
#[test]
fn scores_of_any_size_keep_their_softmax() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for (queries, keys) in [(3, 100), (70, 100), (70, 300)] {
            for scale in [4, 30, 96].map(|power| 2f64.powi(power)) {
                assert_agrees_with_the_cpu(&gpu, |on| {
                    // Whole numbers times a power of two are exact, so both devices see the ties.
                    let whole = |rows| {
                        let values = random(on, DType::F32, &[1, 1, rows, 64]);
                        on.cast(&on.cast(&on.mul_scalar(&values, 9.0)?, DType::I32)?, DType::F16)
                    };
                    let q = whole(queries)?;
                    let k = whole(keys)?;
                    on.attention(&q, &k, &k).scale(scale).run()
                });
            }
        }
    });
}

/// A head of the hardware kit's longest row. Only its first rows are large, and their errors with
/// them, which is why attention is measured by row.
#[test]
fn long_causal_attention_is_within_the_tolerance() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let input = |seed| {
            let values = gpu.uniform(&[1, 1, 4096, 64], DType::F16, -1.0..1.0, Seed::new(seed));
            Array::download(&values.unwrap()).unwrap()
        };
        let inputs = [("q", input(1)), ("k", input(2)), ("v", input(3))];
        let case = Case::new("attention", r#"{"causal": "top_left"}"#, inputs).unwrap();
        let case = case.with_reference().unwrap();
        let outcome = case.replay(&gpu, Format::Nd, 0).unwrap();
        let by_row = outcome.verdict.unwrap().error;
        let by_whole = relative_error(&outcome.outputs[0].1, case.tensor("expected.y").unwrap());
        assert!(by_row < default_tolerance(DType::F16) / 3.0, "{by_row}");
        assert!(by_whole > 2.0 * by_row, "{by_whole} against {by_row}");
    });
}

#[test]
fn transposes_of_awkward_sizes_and_strides_keep_every_element() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for dtype in [DType::F16, DType::F32] {
            for axes in [(0, 2), (1, 2)] {
                assert_agrees_with_the_cpu(&gpu, |on| {
                    let x = random(on, dtype, &[17, 67, 132]).slice(2, 1..130)?;
                    on.contiguous(&x.transpose(axes.0, axes.1)?)
                });
            }
        }
    });
}
