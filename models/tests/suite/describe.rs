//! Statistics of tensors.

use proptest::prelude::*;
use tensorhal::{DType, Format};
use tensorhal_models::{Statistics, Weights};

use crate::support::*;

fn statistics_of(values: &[f32]) -> Statistics {
    Statistics::of(&CPU.tensor(&[values.len()], values).unwrap()).unwrap()
}

#[test]
fn known_values_print_their_statistics_on_any_device_in_any_dtype_and_format() {
    let expected = "shape: [2, 2]\nmean: 2.500000\nstd: 1.290994\nmin: 1.000000\nmax: 4.000000\n\
        percentile_25: 1.750000\npercentile_50: 2.500000\npercentile_75: 3.250000";
    let norms = "\nL1_norm: 10.000000\nL2_norm: 5.477226\ninfinity_norm: 4.000000";
    for context in DEVICES.iter() {
        let plain = context.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).unwrap();
        let casts = [DType::F16, DType::BF16, DType::I32, DType::I64]
            .map(|dtype| context.cast(&plain, dtype));
        let forms =
            [context.to_format(&plain, Format::Nz), context.pack(&plain), plain.transpose(0, 1)];
        for tensor in casts.into_iter().chain(forms) {
            let statistics = Statistics::of(&tensor.unwrap()).unwrap();
            assert_eq!(
                (statistics.to_string(), format!("{statistics:#}")),
                (expected.into(), [expected, norms].concat())
            );
        }
    }
}

#[test]
fn nan_and_infinity_are_counted_and_hide_nothing() {
    let statistics = statistics_of(&[f32::NAN, 1.0, f32::INFINITY, 3.0, f32::NEG_INFINITY]);
    assert_eq!((statistics.mean, statistics.max, statistics.quartiles[1]), (2.0, 3.0, 2.0));
    assert!(statistics.to_string().ends_with("\nnan_count: 1\ninfinity_count: 2"));
}

#[test]
fn too_few_values_give_nan() {
    let none = statistics_of(&[]);
    let one = statistics_of(&[-7.0]);
    assert!([none.mean, none.std, none.min, none.quartiles[0], one.std].iter().all(|x| x.is_nan()));
    assert_eq!(
        (none.l2_norm, none.infinity_norm, one.quartiles, one.infinity_norm),
        (0.0, 0.0, [-7.0; 3], 7.0)
    );
    assert_eq!(
        (statistics_of(&[0.0; 3]).std, statistics_of(&[f32::MAX; 2]).mean),
        (0.0, f32::MAX.into())
    );
}

#[test]
fn more_values_than_f32_can_count_stay_exact() {
    let count = (1 << 24) + 5;
    let statistics =
        Statistics::of(&CPU.cast(&CPU.arange(0..count).unwrap(), DType::I32).unwrap()).unwrap();
    let last = (count - 1) as f64;
    let count = count as f64;
    assert_eq!(
        (statistics.mean, statistics.quartiles),
        (last / 2.0, [0.25, 0.5, 0.75].map(|share| share * last))
    );
    assert!((statistics.std / (count * (count + 1.0) / 12.0).sqrt() - 1.0).abs() < 1e-12);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn quartiles_are_those_of_the_sorted_values(mut values in prop::collection::vec(-9..9i8, 1..40)) {
        let floats: Vec<_> = values.iter().map(|&value| f32::from(value)).collect();
        let statistics = statistics_of(&floats);
        values.sort();
        for (quarters, got) in (1..).zip(statistics.quartiles) {
            let place = quarters * (values.len() - 1);
            let [below, above] = [place / 4, place.div_ceil(4)].map(|at| f64::from(values[at]));
            prop_assert_eq!(got, below + (above - below) * (place % 4) as f64 / 4.0);
        }
    }
}

#[test]
fn files_shards_pickles_and_ranks_are_all_described() {
    let (name, stored) = tensors(fixture("llama-pickle/pytorch_model.bin")).pop_first().unwrap();
    for path in ["llama-pickle", "llama-pickle/pytorch_model.bin"] {
        assert_eq!(
            Weights::open(fixture(path)).unwrap().statistics(&name).unwrap(),
            Statistics::of(&stored).unwrap()
        );
    }
    let index = json(fixture("llama3/model.safetensors.index.json"));
    assert_eq!(
        Weights::open(fixture("llama3")).unwrap().names().count(),
        index["weight_map"].as_object().unwrap().len()
    );

    let config =
        tensorhal_models::Checkpoint::open(fixture("megatron-gpt")).unwrap().config().clone();
    let words =
        Weights::open(fixture("megatron-gpt")).unwrap().statistics("embeddings.word.weight");
    assert_eq!(words.unwrap().shape, [config.vocab_size, config.hidden_size]);

    let foreign = Altered::of("gpt2").with_config(serde_json::json!({"model_type": "t5"}));
    assert!(foreign.open().is_err() && Weights::open(foreign.folder.path()).is_ok());
    assert_eq!(Weights::open(fixture("gpt2")).unwrap().only_lora().names().count(), 0);
    assert_refused(Weights::open("absent.safetensors"), &["absent.safetensors", "No such file"]);
}

#[test]
fn stored_doubles_keep_their_range() {
    let header = br#"{"x":{"dtype":"F64","shape":[2],"data_offsets":[0,16]}}"#;
    let file = [
        &(header.len() as u64).to_le_bytes(),
        &header[..],
        &3e300f64.to_le_bytes(),
        &4e300f64.to_le_bytes(),
    ]
    .concat();
    let folder = Altered::of("gpt2").with_bytes("doubles", |bytes| *bytes = file);
    let statistics = Weights::open(folder.path("doubles")).unwrap().statistics("x").unwrap();
    assert!((statistics.l2_norm / 5e300 - 1.0).abs() < 1e-15 && statistics.infinity_count == 0);
}
