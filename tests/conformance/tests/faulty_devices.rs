//! The kit must catch each deliberate fault, and pass a device that merely defers its work.

mod support;

use tempfile::TempDir;
use tensorhal::hal::slots;
use tensorhal::{DType, Drivers, Fallback, Format};
use tensorhal_conformance::{Array, Case, Failure, Guard, Kit, Report};

use support::recording::Flaw;
use support::{Altered, Prepare, Timing, faults, gradients, narrow, paged, quantized};

fn at_once(prepare: Prepare) -> Drivers {
    Altered { prepare, timing: Timing::AtOnce }.drivers()
}

fn fails_with(report: &Report, cause: &str) -> bool {
    report.failures().any(|failure| failure.reason.contains(cause))
}

/// Checks that `check` catches the fault whatever the seed, for the stated `cause`, and that the
/// saved case fails again on that device and passes on the CPU.
#[track_caller]
fn assert_caught(prepare: Prepare, check: &str, cause: &str) -> [Failure; 3] {
    [1, 2, 3].map(|seed| catch(Kit::default().with_seed(seed).with_checks([check]), prepare, cause))
}

#[track_caller]
fn catch(kit: Kit, prepare: Prepare, cause: &str) -> Failure {
    let drivers = at_once(prepare);
    let folder = TempDir::new().unwrap();
    let report = kit.check(&drivers, "altered").unwrap();
    let failure = report.failures().next().unwrap_or_else(|| panic!("missed:\n{report}"));
    assert!(failure.to_string().contains(cause), "{report}");
    if let Some(path) = report.save_failure(failure, folder.path()).unwrap() {
        let case = Case::load(path).unwrap();
        let passes = |device| {
            let mut guard = Guard::open(&drivers, device, Fallback::Deny).unwrap();
            guard.replay(&case, Format::Nd, 0).unwrap().verdict.unwrap().passed()
        };
        assert!(case.wants_guard() && !passes("altered") && passes("cpu"), "{report}");
    }
    failure.clone()
}

fn largest_input(failures: &[Failure]) -> usize {
    let tensors = failures.iter().flat_map(|failure| failure.case.as_ref().unwrap().tensors());
    tensors.map(|(_, array)| array.values().len()).max().unwrap()
}

#[test]
fn tanh_gelu_in_place_of_erf() {
    assert_caught(faults::tanh_gelu_for_erf, "activation", "gelu");
    assert_caught(faults::tanh_gelu_for_erf, "hard_cases", "gelu-tail");
    assert_caught(faults::tanh_gelu_in_the_epilogue, "hard_cases", "epilogue-gelu-tail");
}

#[test]
fn f16_accumulation() {
    assert_caught(faults::f16_accumulation, "hard_cases", "long-linear-f16");
}

#[test]
fn nz_read_as_nd() {
    let failures = assert_caught(faults::nz_read_as_nd, "linear", "NZ, fusion all");
    assert!(largest_input(&failures) <= 40, "not shrunk: {failures:?}");
}

#[test]
fn a_write_past_the_end() {
    let failures =
        assert_caught(faults::write_past_the_end, "softmax", "wrote past the end of output 0");
    assert_eq!(largest_input(&failures), 1, "not shrunk: {failures:?}");
}

#[test]
fn a_stray_write_fails_a_claim_and_cancels_the_sequences() {
    let kit = Kit::default().with_checks(["claimed_fusions", "sequences"]);
    let report = kit.check(&at_once(faults::write_past_the_end), "altered").unwrap();
    assert!(fails_with(&report, "wrote past the end") && report.checks.len() == 1, "{report}");
}

#[test]
fn a_stray_write_is_reported_rather_than_the_error_that_follows_it() {
    let drivers = at_once(faults::write_past_the_end_and_then_fail);
    let x = Array::from_values(DType::F32, &[2], [1.0, 2.0]).unwrap();
    let case = Case::new("softmax", "{}", [("x", x)]).unwrap();
    let mut guard = Guard::open(&drivers, "altered", Fallback::Deny).unwrap();
    let verdict = guard.replay(&case, Format::Nd, 1).unwrap().verdict.unwrap();
    assert!(verdict.reason.unwrap().contains("wrote past the end of output 0"));
}

#[test]
fn a_fault_that_ends_all_work_keeps_its_case_and_ends_the_check() {
    let driver = Altered { prepare: faults::long_softmax_fails, timing: Timing::UntilAFailure };
    let kit = Kit::default().with_checks(["softmax", "rope"]);
    let report = kit.check(&driver.drivers(), "altered").unwrap();
    assert!(fails_with(&report, "stopped working") && report.checks.len() == 1, "{report}");
    let failures = Vec::from_iter(report.failures().cloned());
    assert!(largest_input(&failures) > faults::LONG_SOFTMAX, "{report}");
}

#[test]
fn an_unwritten_tail() {
    assert_caught(faults::unwritten_tail, "rms_norm", "got NaN");
}

#[test]
fn an_ignored_mask() {
    assert_caught(faults::ignored_mask, "attention", "mask");
}

#[test]
fn an_overwritten_input() {
    assert_caught(faults::input_used_as_scratch, "rope", "changed input 0");
}

#[test]
fn a_fallback_passing_as_native() {
    assert_caught(
        faults::attention_claimed_but_declined,
        "claimed_fusions",
        "lists the fusion attention",
    );
}

/// With one random case, it is the clauses that catch these, and they are the same for every seed.
#[test]
fn mistakes_with_quantised_weights() {
    let mistakes: [(Prepare, &str); 8] = [
        (quantized::one_swapped_pair_of_nibbles, "in q4_0"),
        (quantized::dropped_minimum, "in q4_k"),
        (quantized::one_wrong_scale_index, "in q6_k"),
        (quantized::one_dropped_fifth_bit, "in q5_1"),
        (quantized::minus_128_negated, "in q8_0"),
        (quantized::subnormal_scale_flushed, "subnormal scales"),
        (quantized::eight_bits_at_full_precision, "every bit of x counts"),
        (quantized::unpacking_changes_a_nan, "changed the bits of a block"),
    ];
    for (prepare, cause) in mistakes {
        catch(Kit::default().with_cases(1).with_checks(["quantized"]), prepare, cause);
    }
}

#[test]
fn weights_that_a_device_has_no_kernels_for_are_named_and_are_no_failure() {
    let kit = Kit::default().with_checks(["quantized"]).with_fallback(Fallback::Deny);
    let report = kit.check(&at_once(quantized::few_kernels), "altered").unwrap();
    assert!(report.conforms() && report.passed > 0 && report.unsupported == 0, "{report}");
    let named = "no kernels for: q8_0 in f32, q8_0 in bf16 at full precision, q4_0, q4_1, q5_0";
    assert!(report.to_string().contains(named), "{report}");
    let schemes = report.credits.iter().filter_map(|credit| credit.function.as_deref());
    assert_eq!(Vec::from_iter(schemes.filter(|it| it.starts_with("q4"))), [""; 0]);
}

#[test]
fn a_panic_in_a_kernel() {
    let drivers = at_once(|_, _| panic!("unfinished"));
    let report = Kit::default().with_checks(["arange"]).check(&drivers, "altered").unwrap();
    assert!(fails_with(&report, "the device panicked"), "{report}");
}

#[test]
fn an_upload_that_overtakes_queued_work() {
    let drivers =
        Altered { prepare: faults::none, timing: Timing::DeferredWithEagerUploads }.drivers();
    let report = Kit::default().with_checks(["sequences"]).check(&drivers, "altered").unwrap();
    assert!(fails_with(&report, "steps: ["), "{report}");
}

#[test]
fn reduced_precision_permits_a_rounded_residual_sum_but_not_a_wrong_result() {
    let kit = |check| Kit::default().with_cases(4).with_checks([check]);
    let report = kit("layer_norm").check(&at_once(narrow::rounded_sum_if_permitted), "altered");
    assert!(report.as_ref().unwrap().conforms(), "{report:?}");
    catch(kit("hard_cases"), narrow::rounded_sum, "sum-stays-unrounded");
    catch(kit("rope"), narrow::rope_not_interleaved_if_reduced, "reduced precision");
}

#[test]
fn mistakes_with_pages() {
    let mistakes: [(Prepare, &str, &str); 4] = [
        (paged::first_row_of_the_table_for_all, "paged_attention", "y: element"),
        (paged::window_one_too_wide, "paged_attention", "window"),
        (paged::long_sequence_cut_short, "hard_cases", "long-paged-mixed-lengths"),
        (paged::cache_cleared_first, "rope_and_cache", "cache: element"),
    ];
    for (prepare, check, cause) in mistakes {
        catch(Kit::default().with_cases(1).with_checks([check]), prepare, cause);
    }
}

#[test]
fn mistakes_in_the_backward_pass() {
    let mistakes: [(Prepare, &str); 7] = [
        (gradients::tanh_gelu_gradient_for_erf, "FAIL activation-gradients"),
        (gradients::dy_used_as_scratch, "changed input 1"),
        (gradients::mean_forgotten, "FAIL layer_norm-gradients"),
        (gradients::soft_cap_ignored, "soft_cap"),
        (gradients::one_element_of_dv, "gradient.v: element"),
        (gradients::one_element_of_dlogits, "gradient.logits: element"),
        (gradients::one_element_of_quantized_matmul, " in q"),
    ];
    let kit = |check| Kit::default().with_cases(1).with_checks([check]);
    for (prepare, cause) in mistakes {
        catch(kit("gradients"), prepare, cause);
    }
    catch(kit("claimed_fusions"), gradients::claimed_but_declined, "fusion attention_gradient");
}

#[test]
fn mistakes_in_a_recording() {
    let flaws = [
        (Flaw::DropsLastStep, "Add"),
        (Flaw::Freezes("linear", slots::linear::X), "Linear"),
        (Flaw::Freezes("gather", slots::gather::INDICES), "Gather"),
        (Flaw::Freezes("scatter", slots::scatter::INDICES), "ScatterInto"),
        (Flaw::Freezes("rope", slots::rope::POSITIONS), "Rope"),
        (Flaw::Freezes("attention", slots::attention::KEY_LENGTHS), "Attention"),
        (Flaw::Freezes("paged_attention", slots::paged_attention::KEY_LENGTHS), "Lengthen"),
        (Flaw::Freezes("paged_attention", slots::paged_attention::PAGE_TABLE), "Lengthen"),
        (Flaw::Freezes("rope_and_cache", slots::rope_and_cache::SLOTS), "RopeAndCache"),
        (Flaw::Freezes("dropout", slots::dropout::SEED), "Dropout"),
    ];
    for (flaw, step) in flaws {
        let drivers = Altered { prepare: faults::none, timing: Timing::Recording(flaw) }.drivers();
        let report = Kit::default().with_checks(["replay"]).check(&drivers, "altered").unwrap();
        assert!(fails_with(&report, "differs from the calls"), "{report}");
        assert!(fails_with(&report, &format!("kind: {step},")), "{report}");
    }
}

#[test]
fn a_nan_in_some_eager_runs_does_not_excuse_a_wrong_replay() {
    let timing = Timing::Recording(Flaw::Freezes("dropout", slots::dropout::SEED));
    let drivers = Altered { prepare: faults::dropout_later_gives_nan, timing }.drivers();
    let report = Kit::default().with_checks(["replay"]).check(&drivers, "altered").unwrap();
    assert!(fails_with(&report, "finite in only some runs"), "{report}");
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn a_device_that_defers_all_work_and_records_graphs_conforms() {
    let timing = Timing::Recording(Flaw::None);
    let report = tensorhal_conformance::check(Altered { prepare: faults::none, timing }).unwrap();
    assert!(report.conforms() && report.passed > 2000 && report.unsupported == 0, "{report}");
}
