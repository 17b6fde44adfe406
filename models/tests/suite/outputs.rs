//! What models compute, on every device.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensorhal::hal::{self, Device, Memory, Offer, OpDesc, Packing, Region, TensorDesc};
use tensorhal::{DType, DeviceInfo, Drivers, Fusions};
use tensorhal_models::{Batch, ErrorKind};

use crate::support::*;

pub(crate) const DECODERS: [&str; 8] =
    ["gemma3", "gpt2", "gpt2-scaled", "llama3", "llama-linear", "mistral", "qwen2", "qwen3"];
pub(crate) const OTHERS: [&str; 15] = [
    "bert",
    "bert-reranker",
    "distilbert",
    "distilbert-sequences",
    "distilbert-tokens",
    "gpt2-tokens",
    "qwen3-sequences",
    "roberta",
    "xlm-roberta-sequences",
    "llama-pickle",
    "llama-old-pickle",
    "megatron-bert",
    "megatron-gpt",
    "megatron-llama",
    "megatron-wide",
];

/// Each batch has a full row, and rows padded on the right and on the left, whose expected values
/// were computed alone.
#[test]
fn every_model_matches_transformers_fused_and_unfused() {
    for name in DECODERS.into_iter().chain(OTHERS) {
        for device in DEVICES.iter() {
            let model = load_as(name, device, DType::F32);
            for fusions in [Fusions::all(), Fusions::none()] {
                let error = error_on(name, &model, &device.with_fusions(fusions));
                assert!(
                    error < TOLERANCE,
                    "{name} on {}, fusion {fusions}: {error}",
                    device.device()
                );
            }
        }
    }
}

/// The bounds are twice transformers' own largest error on these models in the same type.
#[test]
fn sixteen_bit_models_are_as_close_as_in_transformers() {
    for (dtype, bound) in [(DType::F16, 0.03), (DType::BF16, 0.4)] {
        for name in ["bert", "gpt2", "llama3"] {
            for device in DEVICES.iter() {
                let model = load_as(name, device, dtype);
                let error = error_on(name, &model, device);
                assert!(
                    error > TOLERANCE && error < bound,
                    "{name} in {dtype} on {}: {error}",
                    device.device()
                );
            }
        }
    }
}

#[test]
fn cached_decoding_of_uneven_rows_equals_the_full_pass_of_each_alone() {
    let rows: [Vec<u32>; 2] = [(3..17).collect(), (20..30).rev().collect()];
    let steps = [[4, 1], [1, 1], [6, 2], [1, 5], [2, 1]];
    for name in DECODERS {
        let on_cpu = load(fixture(name), &CPU);
        let full = rows
            .each_ref()
            .map(|row| on_cpu.forward(&CPU, &Batch::new(&[row])).unwrap().logits.unwrap());
        for device in DEVICES.iter() {
            let model = load(fixture(name), device);
            let mut cache = model.new_cache(2, 16).unwrap();
            for counts in steps {
                let new = [0, 1].map(|row| &rows[row][cache.lengths()[row]..][..counts[row]]);
                let logits = model.decode(device, &Batch::new(&new), &mut cache).unwrap();
                for (row, &end) in cache.lengths().iter().enumerate() {
                    let want = full[row].slice(1, end - 1..end).unwrap().squeeze(0).unwrap();
                    let error = difference(&logits.slice(0, row..=row).unwrap(), &want);
                    assert!(
                        error < TOLERANCE,
                        "{name} on {}, row {row} at {end}: {error}",
                        device.device()
                    );
                }
            }
        }
    }
}

#[test]
fn padding_may_be_anywhere_and_hold_anything() {
    let model = load(fixture("bert"), &CPU);
    let padded = Batch::padded([2, 4], &[-100, 7, 9999, 8, 0, 0, 0, 0]).unwrap();
    let padded = padded.with_attention_mask(&[0, 1, 0, 1, 0, 0, 0, 0]);
    let [padded, alone] =
        [padded.unwrap(), Batch::new(&[[7, 8]])].map(|batch| model.forward(&CPU, &batch).unwrap());
    let real = padded
        .last_hidden_state
        .slice(0, ..1)
        .unwrap()
        .slice(1, 1..)
        .unwrap()
        .step_by(1, 2)
        .unwrap();
    assert!(difference(&real, &alone.last_hidden_state) < TOLERANCE);
    let pooled = padded.pooler_output.unwrap();
    assert!(difference(&pooled.slice(0, ..1).unwrap(), &alone.pooler_output.unwrap()) < TOLERANCE);
    assert!(pooled.slice(0, 1..).unwrap().to_f32_vec().unwrap().iter().all(|&value| value == 0.0));

    let nothing = model.forward(&CPU, &Batch::new(&[[0; 0]; 2])).unwrap();
    assert_eq!(nothing.logits.unwrap().shape(), [2, 0, 61]);
}

#[test]
fn rows_of_equal_unequal_and_no_length_give_what_each_gives_alone() {
    let rows: [&[u32]; 6] =
        [&[], &[1, 2, 3, 4, 5, 6, 7], &[7, 6, 5, 4, 3, 2, 1], &[], &[8], &[9, 3]];
    for (name, context) in
        ["bert", "mistral"].iter().flat_map(|name| DEVICES.iter().map(move |device| (name, device)))
    {
        let model = load(fixture(name), context);
        let run =
            |rows: &[&[u32]]| model.forward(context, &Batch::new(rows)).unwrap().last_hidden_state;
        let together = run(&rows);
        for (at, row) in rows.iter().enumerate() {
            let own = together.slice(0, at..=at).unwrap().slice(1, ..row.len()).unwrap();
            assert!(difference(&own, &run(&[row])) < TOLERANCE, "{name}, row {at}");
        }
        assert_eq!(run(&[]).shape()[0], 0);
    }
}

#[test]
fn bad_tokens_are_named_and_leave_the_cache_as_it_was() {
    let model = load(fixture("llama3"), &CPU);
    let encoder = load(fixture("bert"), &CPU);
    let mut cache = model.new_cache(1, 3).unwrap();
    model.decode(&CPU, &Batch::new(&[[1, 2]]), &mut cache).unwrap();
    assert_refused(
        model.decode(&CPU, &Batch::new(&[[61]]), &mut cache),
        &["token 61", "vocabulary of 61"],
    );
    assert_refused(
        model.decode(&CPU, &Batch::new(&[[1, 2]]), &mut cache),
        &["4 tokens", "capacity of 3"],
    );
    assert_refused(model.decode(&CPU, &Batch::new(&[[1], [2]]), &mut cache), &["1 rows", "has 2"]);
    assert_refused(
        load(fixture("gpt2"), &CPU).decode(&CPU, &Batch::new(&[[1]]), &mut cache),
        &["another model"],
    );
    assert_eq!(cache.lengths(), [2]);

    assert_refused(
        model.forward(&CPU, &Batch::new(&[[1; 129]])),
        &["129 tokens", "context of 128"],
    );
    let one = || Batch::new(&[[1]]);
    assert_refused(one().with_token_type_ids(&[0, 0]), &["token_type_ids", "1×1"]);
    assert_refused(
        encoder.forward(&CPU, &one().with_token_type_ids(&[9]).unwrap()),
        &["token type 9"],
    );
    assert_refused(encoder.new_cache(1, 1), &["encoder"]);
    assert_refused(one().with_attention_mask(&[2]), &["attention_mask", "0 or 1"]);
    assert_refused(Batch::padded([2, 1], &[1]), &["input_ids", "2×1"]);
}

#[test]
fn a_failed_operation_keeps_its_own_error() {
    let model = load(fixture("gpt2"), &CPU);
    let elsewhere = tensorhal::open("cpu").unwrap();
    let error = model.forward(&elsewhere, &Batch::new(&[[1]])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Operation);
    let cause = error.operation_error().unwrap();
    assert_eq!(cause.kind(), tensorhal::ErrorKind::WrongDevice);
    assert_eq!(error.to_string(), cause.to_string());
}

struct CountingPrepares {
    inner: Box<dyn Device>,
    count: Arc<AtomicUsize>,
}

// SAFETY: Every call is the wrapped device's own.
unsafe impl Device for CountingPrepares {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn alloc(&self, bytes: usize) -> hal::Result<Memory> {
        self.inner.alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.inner.free(memory) }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> hal::Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.inner.upload(destination, source) }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> hal::Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.inner.download(source, destination) }
    }

    fn synchronize(&self) -> hal::Result<()> {
        self.inner.synchronize()
    }

    fn prepare(&self, op: &OpDesc) -> hal::Result<Offer> {
        self.count.fetch_add(1, Relaxed);
        self.inner.prepare(op)
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        self.inner.packing(weight)
    }
}

#[test]
fn a_decoding_step_prepares_no_kernel_and_allocates_nothing() {
    for (name, device) in DECODERS
        .into_iter()
        .flat_map(|name| DEVICES.iter().map(move |device| (name, device.device())))
    {
        let prepared = Arc::new(AtomicUsize::new(0));
        let context = Drivers::new()
            .open_wrapped(device, |inner| {
                Box::new(CountingPrepares { inner, count: prepared.clone() })
            })
            .unwrap();
        let model = load(fixture(name), &context);
        let mut cache = model.new_cache(1, 20).unwrap();
        let costs = (0..20).map(|token| {
            model.decode(&context, &Batch::new(&[[token]]), &mut cache).unwrap();
            (prepared.load(Relaxed), context.memory().device_allocations)
        });
        let costs: Vec<_> = costs.collect();
        assert!(costs[0].0 > 0 && costs[0] == costs[19], "{name} on {device}: {costs:?}");
    }
}
