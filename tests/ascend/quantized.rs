//! Weights in blocks, on the vendor's weight-only product.

use stand_in_cann::{Arrangement, Installer};
use tensorhal::Quantization::{self, Q4_0, Q5_0, Q8_0};
use tensorhal::{Activation, Context, DType, Fallback, Fusions, Precision, Result, Tensor, f16};
use tensorhal_conformance::{Array, relative_error};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::warnings::Warnings;
use crate::{assert_runs_on, npu, on_installation, on_stand_in, operators_during, with_setting};

const KEPT: [Quantization; 3] = [Q8_0, Q5_0, Q4_0];
const PRODUCT: &str = "WeightQuantBatchMatmulV2";

/// Blocks with every kind of code, and scales of either sign that need all their digits.
fn blocks(scheme: Quantization, elements: usize) -> Vec<u8> {
    let noise = |at: usize| ((at as u32).wrapping_mul(2_654_435_761).rotate_left(13) % 257) as u8;
    let mut bytes: Vec<_> = (0..scheme.bytes_for(elements)).map(noise).collect();
    for (at, block) in bytes.chunks_exact_mut(scheme.block_bytes()).enumerate() {
        block[..2].copy_from_slice(&f16::from_f32((at as f32 + 1.0).sin() / 64.0).to_le_bytes());
    }
    bytes
}

pub(crate) fn packed(
    on: &Context,
    scheme: Quantization,
    dtype: DType,
    shape: [usize; 2],
) -> Tensor {
    let bytes = blocks(scheme, shape[0] * shape[1]);
    on.pack(&on.quantized_from_bytes(&shape, dtype, scheme, &bytes).unwrap()).unwrap()
}

pub(crate) fn without_host() -> Context {
    npu().with_fallback(Fallback::Deny)
}

#[test]
fn a_product_in_f16_is_one_operator() {
    on_stand_in(|cann| {
        for (scheme, [width, depth]) in [(Q8_0, [7, 96]), (Q5_0, [1, 32]), (Q4_0, [3, 32])] {
            let inputs = |on: &Context| {
                let [x, bias] = [&[2, 3, depth][..], &[width]].map(|it| random(on, DType::F16, it));
                [x, packed(on, scheme, DType::F16, [width, depth]), bias]
            };
            assert_runs_on(cann, &[PRODUCT], inputs, |on, [x, weight, bias]| {
                on.linear(x, weight).bias(bias).run()
            });
        }
    });
}

#[test]
fn packed_blocks_come_back_bit_for_bit_and_decode_exactly() {
    on_stand_in(|_| {
        let npu = without_host().with_precision(Precision::Reduced);
        let cpu = tensorhal::open("cpu").unwrap();
        for scheme in KEPT {
            for dtype in [DType::F16, DType::BF16, DType::F32] {
                let [got, want] = [&npu, &cpu].map(|on| {
                    let weight = packed(on, scheme, dtype, [70, 96]);
                    let rows = on.gather(&weight, 0, &on.tensor(&[3], &[69, 0, 69]).unwrap());
                    let floats = [rows, on.contiguous(&weight)].map(|it| it.unwrap().to_bytes());
                    (weight.to_quantized_bytes().unwrap(), floats.map(Result::unwrap))
                });
                assert!(got == want, "{scheme} in {dtype}");
            }
        }
        assert_eq!(npu.declines(), []);
    });
}

#[test]
fn a_vocabulary_beyond_the_vendors_limit_is_cut_into_pieces() {
    const WIDTH: usize = 65_537;
    on_stand_in(|cann| {
        let npu = without_host();
        let layer = |on: &Context| {
            let weight = packed(on, Q4_0, DType::F16, [WIDTH, 32]);
            assert!(weight.to_quantized_bytes()? == blocks(Q4_0, WIDTH * 32));
            let [x, bias] = [&[2, 32][..], &[WIDTH]].map(|shape| random(on, DType::F16, shape));
            on.linear(&x, &weight).bias(&bias).run()
        };
        assert_agrees_with_the_cpu(&npu, layer);
        // The trial makes one.
        assert_eq!(cann.calls_to(&format!("aclnn{PRODUCT}")), 1 + 2);
    });
}

#[test]
fn at_reduced_precision_rows_of_any_magnitude_are_multiplied_in_f16() {
    on_stand_in(|cann| {
        let npu = without_host().with_precision(Precision::Reduced);
        let cpu = tensorhal::open("cpu").unwrap();
        for (dtype, tolerance) in [(DType::F32, 2e-3), (DType::BF16, 1e-2)] {
            let sums = |on: &Context| {
                let magnitudes = on.tensor(&[4, 1], &[0.0f32, 1e-20, 1.0, 1e20])?;
                let x = on.mul(&random(on, dtype, &[64]), &on.cast(&magnitudes, dtype)?)?;
                on.linear(&x, &packed(on, Q8_0, dtype, [9, 64])).run()
            };
            let [got, want] = [&npu, &cpu].map(|on| sums(on).unwrap());
            assert_eq!(got.to_f32_vec().unwrap()[..9], [0.0; 9]);
            for row in 1..4 {
                let of = |sums: &Tensor| Array::download(&sums.slice(0, row..row + 1).unwrap());
                let error = relative_error(&of(&got).unwrap(), &of(&want).unwrap());
                assert!(error < tolerance, "{error} in row {row} of {dtype}");
            }
            let operators = operators_during(cann, || sums(&npu));
            assert!(operators.contains(&PRODUCT) && !operators.contains(&"Matmul"));
        }
        assert_eq!(npu.declines(), []);
    });
}

#[test]
fn at_full_precision_a_sum_reaches_its_activation_unrounded() {
    on_stand_in(|_| {
        let npu = without_host();
        let in_f16 = |shape: &[usize], values: &[f32]| {
            npu.cast(&npu.tensor(shape, values).unwrap(), DType::F16).unwrap()
        };
        let x = in_f16(&[1, 32], &[&[2048.0, 1.0][..], &[0.0; 30]].concat());
        let weight = npu.pack(&npu.quantize(&in_f16(&[1, 32], &[1.0; 32]), Q4_0).unwrap()).unwrap();
        let bias = in_f16(&[1], &[-2048.0]);
        for on in [npu.clone(), npu.with_fusions(Fusions::none())] {
            let y = on.linear(&x, &weight).bias(&bias).activation(Activation::Relu).run();
            assert_eq!(y.unwrap().to_f32_vec().unwrap(), [1.0]);
        }
        assert_eq!(npu.declines(), []);
    });
}

#[test]
fn a_packed_weight_is_never_expanded_whole() {
    const SHAPE: [usize; 2] = [1024, 256];
    const ELEMENTS: usize = SHAPE[0] * SHAPE[1];
    on_stand_in(|_| {
        for (scheme, block_bytes) in [(Q8_0, 34), (Q5_0, 34), (Q4_0, 18)] {
            let npu = without_host();
            let _weight = packed(&npu, scheme, DType::F16, SHAPE);
            // The pool rounds a size up by at most an eighth.
            let bytes = ELEMENTS / 32 * block_bytes;
            assert!((bytes..=bytes + bytes / 8).contains(&npu.memory().used_bytes), "{scheme}");
        }
        let npu = without_host();
        let weight = packed(&npu, Q4_0, DType::F16, SHAPE);
        for activation in [Activation::None, Activation::Silu] {
            assert_agrees_with_the_cpu(&npu, |on| {
                let weight = &on.transfer(&weight)?;
                let rows = on.gather(weight, 0, &on.tensor(&[2], &[1023, 5])?)?;
                on.linear(&rows, weight).activation(activation).run()
            });
        }
        assert!(npu.memory().peak_bytes < DType::F16.bytes_for(ELEMENTS), "{:?}", npu.memory());
    });
}

/// Demands that `pack` expands such weights, with one warning that has these `words`.
#[track_caller]
fn assert_expanded(
    warnings: &Warnings,
    scheme: Quantization,
    dtype: DType,
    depth: usize,
    words: &str,
) {
    let npu = without_host();
    let before = warnings.containing(words);
    let weight = npu.quantize(&random(&npu, dtype, &[1, depth]), scheme).unwrap();
    for _ in 0..2 {
        let expanded = npu.pack(&weight).unwrap();
        assert_eq!(expanded.quantization(), None);
        assert!(expanded.to_bytes().unwrap() == weight.to_bytes().unwrap());
    }
    assert_eq!(warnings.containing(words), before + 1, "{scheme} in {dtype}");
}

#[test]
fn what_cann_cannot_multiply_is_expanded_with_advice() {
    on_stand_in(|_| {
        let warnings = Warnings::collect();
        for &scheme in Quantization::ALL.iter().filter(|scheme| !KEPT.contains(scheme)) {
            let advice = format!("cannot express {scheme}; use q8_0, q5_0 or q4_0), so they");
            assert_expanded(warnings, scheme, DType::F16, 256, &advice);
        }
        for dtype in [DType::F32, DType::BF16] {
            assert_expanded(warnings, Q8_0, dtype, 32, "use f16, or reduced precision");
        }
        assert_expanded(warnings, Q4_0, DType::F16, 65_536, "rows of at most 65535");
    });
}

#[test]
fn a_release_without_the_product_gets_expanded_weights() {
    on_installation(Installer::new(Arrangement::Split).without(PRODUCT), &[], |_| {
        let words = format!("q8_0 weights (this CANN release has no aclnn{PRODUCT})");
        assert_expanded(Warnings::collect(), Q8_0, DType::F16, 64, &words);
    });
}

fn assert_fails_its_trial(operator: &str) {
    with_setting("STAND_IN_CANN_SABOTAGE", &format!("{operator}=1"), |_| {
        assert_expanded(Warnings::collect(), Q4_0, DType::F16, 64, "failed a trial of q4_0");
    });
}

#[test]
fn a_wrong_product_is_detected_before_any_weight_is_packed() {
    assert_fails_its_trial(PRODUCT);
}

#[test]
fn a_wrong_decoding_is_detected_before_any_weight_is_packed() {
    assert_fails_its_trial("AscendAntiQuant");
}
