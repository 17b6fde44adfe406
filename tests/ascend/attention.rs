//! Masks and dropout inside the vendor's flash attention.

use tensorhal::hal::{Driver, Launch, Offer, Op, OpDesc, Probability, Region, TensorDesc};
use tensorhal::{Causal, Context, DType, Drivers, Format, Result, Seed, Tensor};
use tensorhal_ascend::AscendDriver;
use tensorhal_conformance::{Array, AttentionSettings, AttentionTest, Guard, Kit, relative_error};

use crate::accelerator::{assert_agrees_with_the_cpu, random};
use crate::warnings::Warnings;
use crate::{assert_clean, calls_during, npu, on_stand_in, operators_during, with_setting};

const FLASH: &str = "aclnnFlashAttentionScoreV2";
const DROPOUT_WARNING: &str = "slower route in place of dropout inside flash attention";

const COPIES: [&str; 2] = ["aclrtMemcpy", "aclrtMemcpyAsync"];

/// The attention test with fewer heads and sequences, which changes no count of calls.
fn attention_test() -> AttentionTest {
    let mut settings = AttentionSettings::default();
    settings.embed_dim = 128;
    settings.heads = 2;
    settings.batch = 2;
    AttentionTest::new(settings).unwrap()
}

fn dropped(on: &Context, keys: usize, p: f64) -> Result<Tensor> {
    let [q, k] = [[2, 4, 5, 8], [2, 2, keys, 8]].map(|shape| random(on, DType::F32, &shape));
    on.attention(&q, &k, &k).dropout(p, Seed::new(u64::MAX - 4).with_offset(1 << 40)).run()
}

#[test]
fn a_warm_call_of_the_attention_test_takes_twenty_operators_and_reads_nothing_back() {
    on_stand_in(|cann| {
        let warnings = Warnings::collect();
        let npu = npu();
        let test = attention_test();
        for (format, expected) in [(Format::Nz, 20), (Format::Nd, 16)] {
            let outcome = test.run(&npu, format, 0).unwrap();
            assert!(outcome.passed(), "{outcome:?}");
            assert_eq!((outcome.routes.decomposed, outcome.routes.host), (0, 0));

            // A replay also places its inputs, so one warm call is what a repeat adds.
            let replay = |repeat| Ok(test.huge_mask_case().replay(&npu, format, repeat).unwrap());
            let [fewer, more] = [1, 2].map(|repeat| operators_during(cann, || replay(repeat)));
            assert_eq!(more.len() - fewer.len(), expected, "{more:?}");
            let costly = [FLASH, "aclrtMemcpyAsync", "aclrtMemcpy", "aclrtMalloc"];
            let [fewer, more] = [1, 2].map(|repeat| calls_during(cann, costly, || replay(repeat)));
            // The two copies are the seed and the mask's bits, which are uploaded.
            assert_eq!([0, 1, 2, 3].map(|at| more[at] - fewer[at]), [1, 2, 0, 0]);
        }
        assert_eq!(warnings.containing(""), 0);
    });
}

#[test]
fn a_wrong_bit_order_gives_one_warning_for_each_open_device_and_the_right_answer() {
    with_setting("STAND_IN_CANN_DROP_BITS", "highest-first", |cann| {
        let warnings = Warnings::collect();
        let test = attention_test();
        for opened in 1..=2 {
            let npu = npu();
            for format in [Format::Nd, Format::Nz] {
                let outcome = test.run(&npu, format, 0).unwrap();
                assert!(outcome.passed() && outcome.routes.decomposed > 0, "{outcome:?}");
            }
            assert_eq!(warnings.containing(DROPOUT_WARNING), opened);
            assert_eq!(calls_during(cann, [FLASH], || dropped(&npu, 9, 0.5)), [0]);
            assert_eq!(calls_during(cann, [FLASH], || dropped(&npu, 9, 0.0)), [1]);
        }
    });
}

fn assert_each_type_is_right_and_warned_of(times: usize) {
    let warnings = Warnings::collect();
    let npu = npu();
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        assert_agrees_with_the_cpu(&npu, |on| {
            let x = random(on, dtype, &[1, 2, 9, 16]);
            on.attention(&x, &x, &x).dropout(0.5, Seed::new(3)).run()
        });
        assert_eq!(warnings.containing(&format!("{DROPOUT_WARNING} in {dtype}")), times);
    }
}

#[test]
fn the_right_bit_order_passes_its_trial_in_each_type() {
    on_stand_in(|_| assert_each_type_is_right_and_warned_of(0));
}

#[test]
fn a_wrong_bit_order_fails_its_trial_in_each_type() {
    with_setting("STAND_IN_CANN_DROP_BITS", "highest-first", |_| {
        assert_each_type_is_right_and_warned_of(1)
    });
}

#[test]
fn a_refused_flash_attention_fails_the_dropout_trial() {
    with_setting("STAND_IN_CANN_REFUSE", "FlashAttentionScoreV2=161002", |_| {
        assert_each_type_is_right_and_warned_of(1)
    });
}

#[test]
fn dropout_has_the_bits_of_the_cpu_at_any_row_length_and_probability() {
    on_stand_in(|cann| {
        let npu = npu();
        dropped(&npu, 1, 0.5).unwrap();
        for keys in [1, 7, 8, 67, 300] {
            for (p, flash_calls) in [(1e-12, 1), (0.3, 1), (0.9, 1), (1.0, 0)] {
                assert_eq!(calls_during(cann, [FLASH], || dropped(&npu, keys, p)), [flash_calls]);
                assert_agrees_with_the_cpu(&npu, |on| dropped(on, keys, p));
            }
        }
    });
}

#[test]
fn extreme_masks_mean_what_they_do_on_the_cpu() {
    const HIDDEN: f32 = f32::NEG_INFINITY;
    let in_f16 = [[65504.0, -65504.0, 65472.0], [HIDDEN; 3], [-65504.0, HIDDEN, -65504.0]];
    let beyond_f16 = [[3e38, -3e38, 3e38], [HIDDEN; 3], [-3e38, HIDDEN, -3e38]];
    on_stand_in(|_| {
        let npu = npu();
        for (dtype, rows) in [(DType::F16, in_f16), (DType::BF16, beyond_f16)] {
            for format in [Format::Nd, Format::Nz] {
                assert_agrees_with_the_cpu(&npu, |on| {
                    let x = random(on, dtype, &[1, 2, 3, 16]);
                    let mask = on.cast(&on.tensor(&[3, 3], rows.as_flattened())?, dtype)?;
                    let mask = on.to_format(&mask, format)?;
                    on.attention(&x, &x, &x).mask(&mask).run_merging_heads()
                });
            }
        }
        assert_eq!(npu.routes().decomposed, 0);
    });
}

#[test]
fn a_seed_without_a_host_copy_is_read_back() {
    on_stand_in(|cann| {
        let device = AscendDriver::new().open(0).unwrap();
        let x = TensorDesc::contiguous(DType::F32, &[1, 1, 8, 8]).unwrap();
        let mut inputs = vec![Some(x.clone()); 3];
        inputs.extend([None, None, None, Some(TensorDesc::contiguous(DType::I64, &[2]).unwrap())]);
        let op = Op::attention(1.0, Causal::None, Probability::new(0.5).unwrap());
        let Ok(Offer::Kernel(kernel)) = device.prepare(&OpDesc::new(op, inputs, vec![x])) else {
            panic!("attention was declined");
        };
        let mut blocks = Vec::new();
        let mut allocate = |bytes| {
            blocks.push(device.alloc(bytes)?);
            Ok(Region::new(blocks[blocks.len() - 1], 0, bytes))
        };
        let [x, seed, y] = [256, 16, 256].map(|bytes| allocate(bytes).unwrap());
        let cpu = tensorhal::open("cpu").unwrap();
        let values = random(&cpu, DType::F32, &[1, 1, 8, 8]);
        let inputs = [Some(x), Some(x), Some(x), None, None, None, Some(seed)];
        let mut result = [0; 256];
        // SAFETY: The regions are live and as described, and are freed after the download's wait.
        unsafe {
            device.upload(x, &values.to_bytes().unwrap()).unwrap();
            device.upload(seed, &[5u64, 6].map(u64::to_le_bytes).concat()).unwrap();
            let launch = || kernel.launch(&mut Launch::new(&inputs, &[y], &mut allocate));
            assert_eq!(calls_during(cann, COPIES, launch), [1, 1]);
            device.download(y, &mut result).unwrap();
            blocks.into_iter().for_each(|block| device.free(block));
        }
        let attention = cpu.attention(&values, &values, &values).scale(1.0);
        let want = attention.dropout(0.5, Seed::new(5).with_offset(6)).run().unwrap();
        let got = cpu.tensor_from_bytes(want.shape(), DType::F32, &result).unwrap();
        let [got, want] = [got, want].map(|tensor| Array::download(&tensor).unwrap());
        assert!(relative_error(&got, &want) < 1e-5, "{got:?}");
    });
}

#[test]
fn the_kits_guard_device_forwards_the_host_copy_of_the_seed() {
    on_stand_in(|cann| {
        let test = attention_test();
        let mut guard = Guard::open(&Drivers::new(), "npu", tensorhal::Fallback::Deny).unwrap();
        let mut replay =
            |repeat| Ok(guard.replay(test.small_mask_case(), Format::Nd, repeat).unwrap());
        replay(0).unwrap();
        let [fewer, more] =
            [1, 2].map(|repeat| calls_during(cann, COPIES, || replay(repeat)).iter().sum::<u64>());
        // The guard moves each input three times and each output four: four products of three
        // inputs, and attention of five. The seed and the mask's bits are uploaded.
        assert_eq!(more - fewer, 4 * (3 * 3 + 4) + (5 * 3 + 4) + 2);
    });
}

#[test]
fn the_case_of_overflowing_scores_reaches_flash_attention() {
    with_setting("STAND_IN_CANN_REFUSE", "FlashAttentionScoreV2=361001", |_| {
        let report = Kit::default().with_checks(["hard_cases"]).check(&Drivers::new(), "npu");
        let report = report.unwrap();
        assert!(report.failures().any(|failure| failure.name == "scores-overflow-f16"), "{report}");
    });
}

#[test]
fn a_failure_at_each_call_of_a_trial_leaks_nothing_and_is_never_a_wrong_result() {
    on_stand_in(|cann| {
        let cpu = tensorhal::open("cpu").unwrap();
        let want = Array::download(&dropped(&cpu, 3, 0.5).unwrap()).unwrap();
        for nth in 1.. {
            let npu = npu();
            let [q, k] = [[2, 4, 5, 8], [2, 2, 3, 8]].map(|shape| random(&npu, DType::F32, &shape));
            let seed = Seed::new(u64::MAX - 4).with_offset(1 << 40);
            let attention = npu.attention(&q, &k, &k).dropout(0.5, seed);
            cann.fail_call(nth);
            let first = attention.run();
            let is_beyond_the_last = cann.disarm();
            let got = Array::download(&first.or_else(|_| attention.run()).unwrap()).unwrap();
            assert!(relative_error(&got, &want) < 1e-5, "call {nth}");
            drop((q, k, npu));
            assert_clean(cann);
            if is_beyond_the_last {
                assert!(nth > 100, "{nth}");
                break;
            }
        }
    });
}
