//! torch_npu's attention test at full size, written once for every device.

use tensorhal::{Context, Drivers, Format, Fusions};
use tensorhal_conformance::{AttentionSettings, AttentionTest, Case, present_devices};

#[test]
fn every_device_matches_the_reference_in_both_formats_fused_and_unfused() {
    let test = AttentionTest::new(AttentionSettings::default()).unwrap();
    let check = |context: &Context| {
        let device = context.device();
        for format in [Format::Nd, Format::Nz] {
            for fusions in [Fusions::all(), Fusions::none()] {
                let outcome = test.run(&context.with_fusions(fusions), format, 0).unwrap();
                let run = format!("{device}, {format}, fusion {fusions}: {outcome:?}");
                assert!(outcome.passed(), "{run}");
                if fusions == Fusions::none() {
                    assert!(outcome.routes.decomposed > 0, "{run}");
                } else if device == "cpu" {
                    assert_eq!(outcome.routes.to_string(), "5 native", "{run}");
                }
            }
        }
    };
    let devices = present_devices(&Drivers::new()).unwrap();
    // A stand-in uses one core.
    std::thread::scope(|scope| {
        devices.iter().for_each(|context| _ = scope.spawn(|| check(context)))
    });
}

#[test]
fn only_the_small_mask_exposes_a_fault_in_the_queries() {
    let mut settings = AttentionSettings::default();
    settings.embed_dim = 32;
    settings.heads = 2;
    settings.batch = 1;
    settings.query_length = 4;
    settings.key_length = 4;
    let cpu = tensorhal::open("cpu").unwrap();
    let passes_with_the_wrong_weight = |case: &Case| {
        let wrong = ("q_weight", case.tensor("k_weight").unwrap());
        let tensors = case.tensors().filter(|&(name, _)| name != wrong.0).chain([wrong]);
        let tensors = tensors.map(|(name, array)| (name, array.clone()));
        let faulty = Case::new(case.op(), case.attrs(), tensors).unwrap();
        faulty.replay(&cpu, Format::Nd, 0).unwrap().verdict.unwrap().passed()
    };
    let test = AttentionTest::new(settings).unwrap();
    assert!(passes_with_the_wrong_weight(test.huge_mask_case()));
    assert!(!passes_with_the_wrong_weight(test.small_mask_case()));
}
