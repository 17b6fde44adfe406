//! Backward passes: what they launch, and what they take of the card's memory.

use stand_in_cuda::{Controls, Counter};
use tensorhal::{Activation, Context, DType, Format, Quantization, Result, Tensor};

use crate::accelerator::training::{assert_adam_w_stays, assert_every_rule_stays, through_frozen};
use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::coverage::{Family, steps_during};
use crate::quantized::{MakeWeight, TINY_CARD, packed_weight, plain_weight};
use crate::{FLOATS, counted, gpu, on_stand_ins};

/// Of a weight that is 1.2 MB as floats, and whose last strip is not full.
const SHAPE: [usize; 2] = [290, 1024];

fn waits_during(controls: Controls, work: &mut dyn FnMut()) -> u64 {
    let [waits, downloads] =
        counted(controls, [Counter::Synchronizations, Counter::Downloads], || {
            work();
            Ok(())
        });
    waits.max(downloads)
}

#[test]
fn no_gradient_rule_needs_the_host_or_a_wait() {
    on_stand_ins(&[], |controls| {
        let gpu = gpu();
        assert_every_rule_stays(&gpu, |work| waits_during(controls, work));
        assert_adam_w_stays(&gpu, |work| waits_during(controls, work));
    });
}

/// Demands that the backward pass of `forward` agrees with the CPU's, and launches just `kernel` of
/// those for gradients, once.
#[track_caller]
fn assert_fused(
    gpu: &Context,
    kernel: &str,
    input: impl Fn(&Context) -> Result<Tensor>,
    forward: impl Fn(&Context, &Tensor) -> Result<Tensor>,
) {
    let mut steps = steps_during(|| {
        assert_agrees_with_the_cpu(gpu, |on| {
            let x = input(on)?;
            let (taped, tape) = on.with_tape();
            tape.watch(&x)?;
            let y = forward(&taped, &x)?;
            tape.backward_from(&[(&y, &random(on, DType::F32, y.shape()))])?.of(&x)
        });
    });
    steps.retain(|step| step.starts_with("gradients."));
    steps.dedup();
    assert_eq!(steps, [format!("gradients.{kernel}")]);
}

#[test]
fn the_gradients_of_activations_norms_and_losses_are_kernels() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        Family::GRADIENTS.assert_all_launched_by(|| {
            for (number, &kind) in Activation::ALL.iter().enumerate() {
                let wide =
                    |on: &Context| on.mul_scalar(&random(on, FLOATS[number % 3], &[2, 21]), 6.0);
                assert_fused(&gpu, "activation_gradient", wide, |on, x| {
                    on.gated_activation(&x.slice(0, ..1)?, &x.slice(0, 1..)?, kind)
                });
            }
            // The last needs every thread of a block to take several chunks.
            for (dtype, width) in FLOATS.into_iter().zip([3, 520, 8195]) {
                let rows = |on: &Context| Ok(random(on, dtype, &[2, width]));
                let gamma = |on: &Context| random(on, dtype, &[width]);
                assert_fused(&gpu, "norm_gradient", rows, |on, x| match dtype {
                    DType::F16 => on.rms_norm(x, &gamma(on), 1e-5).run(),
                    _ => on.layer_norm(x, &gamma(on), 1e-5).run(),
                });
                assert_fused(&gpu, "cross_entropy", rows, |on, x| {
                    on.cross_entropy(x, &on.tensor(&[2], &[width as i64 - 1, 0])?)
                });
            }
        });
    });
}

#[test]
fn a_loss_is_accurate_near_zero_and_nan_if_a_logit_has_overflowed() {
    const INFINITY: f32 = f32::INFINITY;
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        let logits = [20.0, 0.0, 1e30, -INFINITY, -INFINITY, 0.0, INFINITY, 0.0, 0.0, f32::NAN];
        let logits = gpu.tensor(&[5, 2], &logits).unwrap();
        let labels = gpu.tensor(&[5], &[0; 5]);
        let losses = gpu.cross_entropy(&logits, &labels.unwrap()).unwrap().to_vec::<f32>().unwrap();
        assert!((losses[0] / (-20f32).exp() - 1.0).abs() < 1e-5, "{losses:?}");
        assert_eq!(format!("{:?}", &losses[1..]), "[0.0, inf, NaN, NaN]");
    });
}

#[test]
fn a_packed_float_weight_is_read_in_place() {
    on_stand_ins(&[], |_| {
        let gpu = gpu();
        for dtype in FLOATS {
            let weight = random(&gpu, dtype, &[16, 24]).transpose(0, 1).unwrap();
            let weight = gpu.pack(&weight).unwrap();
            assert_eq!(weight.format(), Format::Packed);
            let dy = random(&gpu, DType::F32, &[3, 24]);
            let steps = steps_during(|| through_frozen(&gpu, &weight, &dy).unwrap());
            assert_eq!(steps.iter().filter(|it| *it == "cublaslt").count(), 1, "{steps:?}");
        }
    });
}

#[test]
fn a_quantized_weight_is_decoded_a_band_of_columns_at_a_time() {
    on_stand_ins(&[TINY_CARD], |_| {
        let gpu = gpu();
        for (make, scheme, bands) in [
            (packed_weight as MakeWeight, Quantization::Q4K, 4),
            (plain_weight, Quantization::Q5_0, 3),
        ] {
            let steps = steps_during(|| {
                assert_agrees_with_the_cpu(&gpu, |on| {
                    let dy = random(on, DType::F32, &[2, SHAPE[0]]);
                    on.matmul(&dy, &make(on, scheme, DType::F32, SHAPE))
                });
            });
            assert_eq!(steps.iter().filter(|it| *it == "quantized_copy.decode").count(), bands);
        }
        for dtype in FLOATS {
            assert_agrees_with_the_cpu(&gpu, |on| {
                let weight = packed_weight(on, Quantization::Q4_0, dtype, [19, 64]);
                on.cast(&through_frozen(on, &weight, &random(on, DType::F32, &[3, 19]))?, dtype)
            });
        }
        assert_eq!(gpu.declines(), []);
    });
}

/// cuBLASLt is left out, as its workspace would hide the bands.
#[test]
fn a_backward_pass_never_holds_a_quantized_weight_as_floats() {
    on_stand_ins(&[TINY_CARD, ("TENSORHAL_CUBLASLT", "none")], |_| {
        let gpu = gpu();
        let weight = packed_weight(&gpu, Quantization::Q4_0, DType::F32, SHAPE);
        through_frozen(&gpu, &weight, &random(&gpu, DType::F32, &[1, SHAPE[0]])).unwrap();
        let peak = gpu.memory().peak_bytes;
        assert!(peak < DType::F32.bytes_for(weight.elements()), "{peak}");
    });
}
