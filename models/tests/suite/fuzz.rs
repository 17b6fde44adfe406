//! Damages real files at random. Opening and loading them may fail, but never by panicking.
//!
//! The run is seeded and short. `TENSORHAL_CASES` makes it longer and `TENSORHAL_SEED` different.

use std::cell::Cell;
use std::fs;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tensorhal_models::Batch;

use crate::support::*;

/// Bytes that mean something to a pickle or to JSON, which get further than others do.
const SYNTAX_BYTES: &[u8] =
    b"\x00\x01\x7f\x80\xff\x85\x86\x88\x89\x8a()]}.01279-abehjqrstuJKMNQRX\",:[{";

fn fuzz(name: &'static str, file: &str, reach: usize) {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u32>().unwrap());
    let config = Config {
        cases: 20 * variable("TENSORHAL_CASES").unwrap_or(32),
        rng_seed: RngSeed::Fixed(variable("TENSORHAL_SEED").unwrap_or(0).into()),
        failure_persistence: None,
        ..Config::default()
    };
    let altered = Altered::of(name);
    let refusals = Cell::new(0);
    let original = fs::read(altered.path(file)).unwrap();
    let byte = prop_oneof![any::<u8>(), proptest::sample::select(SYNTAX_BYTES)];
    let changes = proptest::collection::vec((any::<Index>(), byte, 0..20u8), 1..4);
    let outcome = TestRunner::new(config).run(&changes, |changes| {
        let mut bytes = original.clone();
        for (place, byte, kind) in changes {
            // The structure is in the first `reach` bytes, and for an archive in the last too.
            let length = bytes.len();
            let near = place.index(bytes.len().min(reach));
            match kind {
                0 => bytes.truncate(place.index(length) + 1),
                1 => bytes.insert(near, byte),
                2..5 => bytes[length - 1 - near] = byte,
                _ => bytes[near] = byte,
            }
        }
        fs::write(altered.path(file), bytes).unwrap();
        let ran = altered
            .open()
            .and_then(|checkpoint| checkpoint.load(&CPU)?.forward(&CPU, &Batch::new(&[[1, 2]])));
        refusals.set(refusals.get() + u32::from(ran.is_err()));
        Ok(())
    });
    outcome.unwrap();
    assert!(refusals.get() > 0, "the damage never reached a parser");
}

#[test]
fn an_archived_pickle() {
    fuzz("llama-pickle", "pytorch_model.bin", 3000);
}

#[test]
fn an_older_pickle() {
    fuzz("llama-old-pickle", "pytorch_model.bin", 3000);
}

#[test]
fn a_megatron_rank() {
    fuzz("megatron-gpt", "iter_0000020/mp_rank_00_000/model_optim_rng.pt", 6000);
}

#[test]
fn a_distributed_index() {
    fuzz("megatron-dist-gpt2", "release/.metadata", usize::MAX);
}

#[test]
fn a_safetensors_header() {
    fuzz("qwen2", "model.safetensors", 2600);
}

#[test]
fn a_gguf_header() {
    fuzz("gguf-qwen2", "tiny-Q5_1.gguf", 2300);
    fuzz("gguf-split", "tiny-BF16-00001-of-00003.gguf", 1200);
}

#[test]
fn a_configuration() {
    fuzz("qwen2", "config.json", usize::MAX);
    fuzz("llama3", "config.json", usize::MAX);
}
