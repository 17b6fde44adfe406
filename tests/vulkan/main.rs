//! The Vulkan device at sizes where it cuts work into pieces, which the conformance kit's cases do
//! not reach. A software driver runs them only if `TENSORHAL_REQUIRE` names it.

use std::sync::LazyLock;

use tensorhal::{
    Activation, Causal, Context, DType, Drivers, Fallback, Quantization, Result, Seed, Tensor,
};
use tensorhal_conformance::{Array, default_tolerance, present_devices, relative_error};

static DEVICES: LazyLock<Vec<Context>> = LazyLock::new(|| {
    let present = present_devices(&Drivers::new()).unwrap().into_iter();
    let vulkan = present.filter(|context| context.device().starts_with("vulkan"));
    vulkan.map(|context| context.with_fallback(Fallback::Deny)).collect()
});

/// The same values on every device.
fn random(context: &Context, shape: &[usize], seed: u64) -> Tensor {
    context.uniform(shape, DType::F32, -1.0..1.0, Seed::new(seed)).unwrap()
}

/// Also asserts that nothing was decomposed.
#[track_caller]
fn assert_matches_cpu(work: impl Fn(&Context) -> Result<Tensor>) {
    for context in &*DEVICES {
        // Its own routes, since other tests share the device.
        let context = tensorhal::open(context.device()).unwrap().with_fallback(Fallback::Deny);
        let cpu = tensorhal::open("cpu").unwrap();
        let [got, want] = [&context, &cpu].map(|it| Array::download(&work(it).unwrap()).unwrap());
        let error = relative_error(&got, &want);
        assert!(error <= default_tolerance(got.dtype()), "error {error}");
        assert_eq!(context.routes().decomposed, 0);
    }
}

#[test]
fn a_software_driver_says_so_in_its_name() {
    for context in &*DEVICES {
        let info = context.info();
        assert_eq!(info.is_software, info.name.contains("software"), "{}", info.name);
        assert!(info.is_software || !info.name.contains("llvmpipe"), "{}", info.name);
    }
}

#[test]
fn transfers_larger_than_all_the_staging_keep_every_byte() {
    let values: Vec<i32> = (0..(5 << 20) + 3).collect();
    for context in &*DEVICES {
        let x = context.tensor(&[values.len()], &values).unwrap();
        assert!(x.slice(0, 1..).unwrap().to_vec::<i32>().unwrap() == values[1..]);
    }
}

#[test]
fn a_step_of_over_65535_workgroups_reaches_every_element() {
    // Rows with gaps cannot be merged, so each takes a thread.
    const ROWS: usize = 65_536 * 128 + 5;
    for context in &*DEVICES {
        let x = context.zeros(&[ROWS, 3], DType::Bool).unwrap();
        context.fill(&x.slice(1, ..2).unwrap(), 1.0).unwrap();
        assert!(x.to_bytes().unwrap().chunks(3).all(|row| row == [1, 1, 0]));
    }
}

#[test]
fn a_deep_product_takes_its_bias_and_activation_once() {
    assert_matches_cpu(|context| {
        let x = random(context, &[2, 35, 4500], 1);
        let weight = random(context, &[9, 4500], 2);
        context
            .linear(&x, &weight)
            .bias(&random(context, &[9], 3))
            .activation(Activation::Gelu)
            .run()
    });
    assert_matches_cpu(|context| {
        let a = random(context, &[2, 1, 4100, 5], 4).transpose(2, 3)?;
        context.matmul(&a, &random(context, &[3, 4100, 7], 5))
    });
}

#[test]
fn a_product_deeper_than_the_loop_limit_is_right() {
    assert_matches_cpu(|context| {
        context.linear(&random(context, &[1, 140_000], 1), &random(context, &[2, 140_000], 2)).run()
    });
}

#[test]
fn a_row_of_a_batch_has_the_bits_that_it_has_alone() {
    for context in &*DEVICES {
        let x = random(context, &[64, 512], 1);
        let floats = random(context, &[24, 512], 2);
        for weight in [context.quantize(&floats, Quantization::Q4K).unwrap(), floats] {
            let bits = |x: &Tensor| context.linear(x, &weight).run().unwrap().to_bytes().unwrap();
            let alone = (0..64).flat_map(|row| bits(&x.slice(0, row..row + 1).unwrap()));
            assert!(alone.eq(bits(&x)));
        }
    }
}

#[test]
fn attention_joins_its_splits_under_masks_windows_and_dropout() {
    for (causal, window) in
        [(Causal::BottomRight, None), (Causal::BottomRight, Some(2030)), (Causal::None, Some(1100))]
    {
        assert_matches_cpu(|context| {
            let q = random(context, &[2, 2, 19, 8], 1);
            let [k, v] = [2, 3].map(|seed| random(context, &[2, 1, 4201, 8], seed));
            let mask = context.add_scalar(&random(context, &[19, 4201], 4), 60_000.0)?;
            let lengths = context.tensor(&[2], &[4201, 2100])?;
            let call = context.attention(&q, &k, &v).mask(&mask).key_lengths(&lengths);
            call.causal(causal).window(window).dropout(0.25, Seed::new(5)).run()
        });
    }
}

#[test]
fn attention_with_the_longest_loops_is_right() {
    // A head that is no multiple of four is loaded an element at a time.
    assert_matches_cpu(|context| {
        let q = random(context, &[1, 1, 33, 255], 1);
        let [k, v] = [2, 3].map(|seed| random(context, &[1, 1, 2049, 255], seed));
        let mask = random(context, &[33, 2049], 4);
        let keep = context.less(&random(context, &[33, 2049], 5), &mask)?;
        context.attention(&q, &k, &v).mask(&mask).keep(&keep).dropout(0.5, Seed::new(6)).run()
    });
}

#[test]
fn attention_whose_partial_results_come_in_bands_is_right() {
    // Short lengths leave most splits empty, which keeps the work small.
    assert_matches_cpu(|context| {
        let q = random(context, &[9, 1, 1, 4], 1);
        let [k, v] = [2, 3].map(|seed| random(context, &[1, 1, 1, 4], seed));
        let v = context.add(&v, &random(context, &[9, 1, 1, 4], 4))?;
        let [k, v] = [k, v].map(|it| it.broadcast_to(&[9, 1, 1 << 21, 4]));
        let lengths = context.tensor(&[9], &[1, 300, 7, 0, 2, 3, 4, 5, 600])?;
        context.attention(&q, &k?, &v?).key_lengths(&lengths).run()
    });
}

#[test]
fn sines_of_every_magnitude_keep_their_relative_accuracy() {
    let near_multiples_of_pi = (1..200).map(|half_turns| half_turns as f32 * std::f32::consts::PI);
    let magnitudes = (-30..128).map(|exponent| 1.7f32 * 2f32.powi(exponent));
    let angles: Vec<f32> = near_multiples_of_pi.chain(magnitudes).flat_map(|x| [x, -x]).collect();
    for context in &*DEVICES {
        let x = context.tensor(&[angles.len()], &angles).unwrap();
        let [sines, cosines] =
            [context.sin(&x), context.cos(&x)].map(|y| y.unwrap().to_f32_vec().unwrap());
        for (at, &angle) in angles.iter().enumerate() {
            let (sine, cosine) = f64::from(angle).sin_cos();
            for (got, want) in [(sines[at], sine), (cosines[at], cosine)] {
                assert!(
                    (f64::from(got) - want).abs() <= 1e-6 * want.abs(),
                    "{got} for {want} at {angle}"
                );
            }
        }
    }
}
