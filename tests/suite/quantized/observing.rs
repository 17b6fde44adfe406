//! Comparisons and checks of calls that have a quantised operand.

use std::sync::Arc;

use tensorhal::Format;
use tensorhal::Quantization::*;
use tensorhal::hal::Op;
use tensorhal_conformance::{Comparison, check_custom};

use super::*;
use crate::custom::{decomposed_double, with_closure};
use crate::support::warnings::with_warnings;

#[test]
fn a_comparison_expands_nothing_and_allows_for_the_less_exact_device() {
    let full = Precision::Full;
    let reduced = Precision::Reduced;
    for [ours, theirs] in [[full, full], [reduced, full], [full, reduced]] {
        let other = cpu().with_precision(theirs);
        let cpu = cpu().with_precision(ours);
        let weight = quantized(&cpu, DType::F32, &[64, 256], Q4K);
        let indices = cpu.arange(0..3).unwrap();
        let comparison = Arc::new(Comparison::against(other));
        let watched = cpu.with_observer(comparison.clone());
        let (y, warnings) = with_warnings(|| {
            let packed = watched.pack(&weight)?;
            watched.linear(&watched.gather(&packed, 0, &indices)?, &packed).run()
        });
        assert_eq!((y.map(drop).map_err(|it| it.to_string()), warnings), (Ok(()), vec![]));
        assert_eq!(comparison.agreed(), 3);
    }
}

#[test]
fn a_divergence_is_saved_with_its_blocks_its_packing_and_its_precision() {
    let cpu = cpu().with_precision(Precision::Reduced);
    let weight = cpu.pack(&quantized(&cpu, DType::F16, &[8, 64], Q4_0)).unwrap();
    let comparison = Arc::new(Comparison::against(cpu.clone()));
    // The product overflows `f16`, which counts as a divergence even against the same device.
    let x = cpu.full(&[1, 64], DType::F16, 6e4).unwrap();
    assert!(cpu.with_observer(comparison.clone()).linear(&x, &weight).run().is_err());

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("case.safetensors");
    comparison.divergence().unwrap().case.unwrap().save(&path).unwrap();
    let case = Case::load(&path).unwrap();
    assert_eq!(case.tensor("weight"), Some(&download(&weight)));

    let mut spy = crate::support::spy::Spy::accepting(|_| true);
    spy.info.revision = tensorhal::hal::Revision::QUANTIZED_WEIGHTS;
    let (device, record) = spy.open();
    assert!(case.replay(&device, Format::Nd, 0).unwrap().verdict.unwrap().passed());
    let launched = record.launched.lock().unwrap();
    let product = launched.iter().find(|desc| matches!(desc.op(), Op::Linear { .. })).unwrap();
    let used = product.input(1).unwrap();
    assert_eq!((used.format(), used.quantization()), (Format::Packed, Some(Q4_0)));
    assert_eq!(product.precision(), Precision::Reduced);
}

#[test]
fn a_custom_operation_can_be_checked_on_a_quantised_weight() {
    let cpu = cpu();
    let weight = quantized(&cpu, DType::F32, &[2, 32], Q8_0);
    let verdict = check_custom(&cpu, &with_closure(decomposed_double()), [&weight]).unwrap();
    assert!(verdict.passed(), "{verdict:?}");
}
