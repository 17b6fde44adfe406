//! Backward passes: what they call, and what they take of the card's memory.

use stand_in_cann::{Arrangement, Controls, Installer};
use tensorhal::Quantization::{Q4_0, Q8_0};
use tensorhal::{Context, DType, Format, Precision, Tensor};
use tensorhal_conformance::{Array, default_tolerance, relative_error};

use crate::accelerator::random;
use crate::accelerator::training::{assert_adam_w_stays, assert_every_rule_stays, through_frozen};
use crate::quantized::{packed, without_host};
use crate::warnings::Warnings;
use crate::{WAITS, calls_during, on_installation, on_stand_in, operators_during};

/// Its last band is narrower than the others.
const SHAPE: [usize; 2] = [150, 2016];

type MakeWeight<'a> = &'a dyn Fn(&Context) -> Tensor;

fn waits_during(cann: Controls, work: &mut dyn FnMut()) -> u64 {
    let [waits, copies] = calls_during(cann, WAITS, || {
        work();
        Ok(())
    });
    waits.max(copies)
}

#[test]
fn no_gradient_rule_needs_the_host_or_a_wait() {
    on_stand_in(|cann| {
        let npu = without_host();
        assert_every_rule_stays(&npu, |work| waits_during(cann, work));
        assert_adam_w_stays(&npu, |work| waits_during(cann, work));
    });
}

/// A thousand rows of ones, times a gradient that is scaled to 1,024 for `f16`, are far beyond 65,504.
fn assert_no_sum_overflows(npu: &Context) {
    let ones = npu.ones(&[1000, 32], DType::F16).unwrap();
    let blocks = npu.pack(&npu.quantize(&ones, Q4_0).unwrap()).unwrap();
    for weight in [npu.to_format(&ones, Format::Nz).unwrap(), blocks, ones] {
        let dx = through_frozen(npu, &weight, &npu.ones(&[1, 1000], DType::F32).unwrap());
        assert_eq!(dx.unwrap().to_vec::<f32>().unwrap(), [1000.0; 32], "{}", weight.format());
    }
}

/// Demands the CPU's `dy · W` from eight products, in less scratch than the weight takes as floats.
#[track_caller]
fn assert_in_bands(cann: Controls, npu: &Context, tolerance: f64, make: MakeWeight<'_>) {
    let cpu = tensorhal::open("cpu").unwrap();
    let [(weight, dy), on_cpu] =
        [npu, &cpu].map(|on| (make(on), random(on, DType::F32, &[2, SHAPE[0]])));
    // Decoded, since the CPU need not round a quantised weight to its type, and CANN does.
    let decoded = cpu.contiguous(&on_cpu.0).unwrap();
    let [got, want] =
        [through_frozen(npu, &weight, &dy), through_frozen(&cpu, &decoded, &on_cpu.1)];
    let [got, want] = [got, want].map(|dx| Array::download(&dx.unwrap()).unwrap());
    let error = relative_error(&got, &want);
    assert!(error <= tolerance, "error {error}");

    let x = npu.zeros(&[2, SHAPE[1]], weight.dtype()).unwrap();
    let (taped, tape) = npu.with_tape();
    tape.watch(&x).unwrap();
    let y = taped.linear(&x, &weight).run().unwrap();
    npu.release_memory().unwrap();
    let operators = operators_during(cann, || tape.backward_from(&[(&y, &dy)]));
    assert_eq!(operators.iter().filter(|&&name| name == "Matmul").count(), 8, "{operators:?}");
    let scratch = npu.memory().idle_bytes;
    assert!(scratch < weight.dtype().bytes_for(weight.elements()), "{scratch}");
}

#[test]
fn quantized_and_nz_weights_are_multiplied_in_bands() {
    on_stand_in(|cann| {
        let warnings = Warnings::collect();
        let npu = without_host();
        assert_no_sum_overflows(&npu);
        assert_in_bands(cann, &npu, 1e-3, &|on| packed(on, Q4_0, DType::F16, SHAPE));
        assert_in_bands(cann, &npu, 1e-5, &|on| {
            on.to_format(&random(on, DType::BF16, &SHAPE), Format::Nz).unwrap()
        });
        let reduced = npu.with_precision(Precision::Reduced);
        assert_in_bands(cann, &reduced, default_tolerance(DType::F16), &|on| {
            packed(on, Q8_0, DType::F32, SHAPE)
        });
        assert_in_bands(cann, &reduced, default_tolerance(DType::BF16), &|on| {
            packed(on, Q8_0, DType::BF16, SHAPE)
        });
        assert_eq!(warnings.containing("npu") + warnings.containing("NPU"), 0);
    });
}

#[test]
fn a_release_that_rounds_its_products_gets_bands_of_f32() {
    on_installation(Installer::new(Arrangement::Single), &[], |cann| {
        let warnings = Warnings::collect();
        let npu = without_host();
        assert_no_sum_overflows(&npu);
        assert_in_bands(cann, &npu, 1e-5, &|on| random(on, DType::F16, &SHAPE));
        assert_eq!((warnings.containing(""), warnings.containing("f16 into f32")), (1, 1));
    });
}
