//! GGUF files that llama.cpp's converter and quantiser wrote.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use tensorhal::{DType, Precision};
use tensorhal_models::{Checkpoint, RopeScaling, Weights};

use crate::support::*;

pub(crate) const FILES: [(&str, &str); 6] = [
    ("gguf-llama3", "tiny-Q4_K_M.gguf"),
    ("gguf-qwen2", "tiny-Q5_1.gguf"),
    ("gguf-qwen3", "tiny-Q4_1.gguf"),
    ("gguf-gemma3", "tiny-Q4_0.gguf"),
    ("gguf-gpt2", "tiny-Q5_0.gguf"),
    ("gguf-split", SHARDS[1]),
];
const SHARDS: [&str; 3] = [
    "tiny-BF16-00001-of-00003.gguf",
    "tiny-BF16-00002-of-00003.gguf",
    "tiny-BF16-00003-of-00003.gguf",
];

fn find(bytes: &[u8], wanted: &[u8]) -> usize {
    bytes.windows(wanted.len()).position(|window| window == wanted).unwrap()
}

/// A fixture with `new` written `offset` bytes after the end of the first `text`.
fn patched(name: &'static str, text: &str, offset: isize, new: &[u8]) -> Altered {
    let (_, file) = FILES.into_iter().find(|(own, _)| *own == name).unwrap();
    Altered::of(name).with_bytes(file, |bytes| {
        let at = (find(bytes, text.as_bytes()) + text.len()).checked_add_signed(offset).unwrap();
        bytes[at..at + new.len()].copy_from_slice(new);
    })
}

/// With `new`, which is as long, in place of the first `old`.
fn renamed(name: &'static str, old: &str, new: &str) -> Altered {
    assert_eq!(old.len(), new.len());
    patched(name, old, -(old.len() as isize), new.as_bytes())
}

#[test]
fn every_family_matches_transformers_on_the_decoded_weights() {
    for (name, file) in FILES {
        let checkpoint = Checkpoint::open(fixture(name).join(file)).unwrap();
        let usual = if name == "gguf-split" { DType::BF16 } else { DType::F32 };
        assert_eq!((checkpoint.dtype(), checkpoint.is_quantized()), (usual, usual == DType::F32));
        for device in DEVICES.iter().map(|device| device.with_precision(Precision::Full)) {
            let model = checkpoint.loader(&device).dtype(DType::F32).run().unwrap();
            let error = error_on(name, &model, &device);
            assert!(error < TOLERANCE, "{name} on {}: {error}", device.device());
        }
    }
}

#[test]
fn llama3_rope_scaling_is_recognised_from_its_frequency_divisors() {
    let scaling =
        |name| Checkpoint::open(fixture(name)).unwrap().config().rope.clone().unwrap().scaling;
    assert!(matches!(scaling("gguf-split"), RopeScaling::Llama3 { factor: 8.0, .. }));
    assert!(matches!(scaling("gguf-llama3"), RopeScaling::PerFrequency(_)));
}

#[test]
fn what_cannot_be_run_is_refused_by_name() {
    // After a tensor's name come the number of its axes, their sizes, and its type.
    let with_type = |code: u8| patched("gguf-qwen3", "blk.0.ffn_up.weight", 20, &[code]);
    for (altered, words) in [
        (renamed("gguf-qwen3", "qwen3", "mamba"), &["\"mamba\" is not supported"][..]),
        (with_type(10), &["Q2_K", "blk.0.ffn_up.weight"]),
        (with_type(20), &["IQ4_NL"]),
        (with_type(99), &["number 99"]),
        (renamed("gguf-qwen2", "yarn", "long"), &["qwen2.rope.scaling.type = \"long\""]),
        (renamed("gguf-llama3", "block_count", "block_total"), &["llama.block_count is missing"]),
        (patched("gguf-llama3", "rope.dimension_count", 4, &[4]), &["dimension_count = 4"]),
        (patched("gguf-qwen3", "value_length", 4, &[8]), &["qwen3.attention.value_length = 8"]),
        (patched("gguf-gemma3", "block_count", 4, &[5]), &["no place for the tensor blk.5."]),
        (patched("gguf-qwen3", "block_count", 4, &[2]), &["no tensor blk.1.attn_norm.weight"]),
        (patched("gguf-gpt2", "context_length", 4, &[9]), &["position_embd.weight", "[9, 32]"]),
    ] {
        assert_refused(altered.open(), words);
    }
}

#[test]
fn a_key_that_makes_it_another_kind_of_model_is_refused() {
    for (key, words) in [("expert_count", "mixture of experts"), ("pooling_type", "embedder")] {
        let altered = Altered::of("gguf-qwen3").with_bytes("tiny-Q4_1.gguf", |bytes| {
            // The pair takes 64 bytes with the one that pads it, so the tensors stay aligned.
            let key = format!("qwen3.{key}");
            let pair = |key: &[u8]| {
                [&(key.len() as u64).to_le_bytes(), key, &[4, 0, 0, 0, 3, 0, 0, 0]].concat()
            };
            bytes.splice(24..24, [pair(key.as_bytes()), pair(&[b'x'; 14])].concat());
            bytes[16] += 2;
        });
        assert_refused(altered.open(), &[key, "= 3", words]);
    }
}

#[test]
fn ollamas_names_for_gemmas_rotary_bases_are_read() {
    let altered = Altered::of("gguf-gemma3").with_bytes("tiny-Q4_0.gguf", |bytes| {
        for old in [&b"gemma3.rope.freq_base_swa"[..], b"gemma3.rope.freq_base"] {
            if let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
                bytes[at] = b'x';
            }
        }
        let pair = |key: &str, value: f32| {
            let length = (key.len() as u64).to_le_bytes();
            [&length[..], key.as_bytes(), &[6, 0, 0, 0], &value.to_le_bytes()].concat()
        };
        // With the third they take 128 bytes, so the tensors stay aligned.
        let global = pair("gemma3.rope.global.freq_base", 777.0);
        let local = pair("gemma3.rope.local.freq_base", 55.0);
        bytes.splice(24..24, [global, local, pair(&"x".repeat(25), 0.0)].concat());
        bytes[16] += 3;
    });
    let config = altered.open().unwrap().config().clone();
    assert_eq!([config.rope, config.windowed_rope].map(|rope| rope.unwrap().base), [777.0, 55.0]);
}

#[test]
fn shards_must_all_be_there_under_their_own_names() {
    let shards = || Altered::of("gguf-split");
    assert_refused(shards().without(SHARDS[2]).open(), &[SHARDS[2], "is missing"]);
    assert_refused(shards().without(SHARDS[0]).open(), &[SHARDS[0], "is missing"]);
    let cut = shards().with_bytes(SHARDS[1], |bytes| bytes.truncate(4000));
    assert_refused(cut.open(), &[SHARDS[1], "cut short"]);
    let altered = shards();
    fs::copy(altered.path(SHARDS[1]), altered.path(SHARDS[2])).unwrap();
    assert_refused(altered.open(), &[SHARDS[2], "shard 2 of 3"]);
    fs::rename(altered.path(SHARDS[0]), altered.path("tiny.gguf")).unwrap();
    assert_refused(Checkpoint::open(altered.path("tiny.gguf")), &["one of 3 shards"]);
    let names = Weights::open(fixture("gguf-split").join(SHARDS[2])).unwrap().names().count();
    assert_eq!(names, 12);
}

#[test]
fn a_folder_gives_its_one_model_or_the_one_with_a_tag() {
    let folder = TempDir::new().unwrap();
    let put = |from: PathBuf, name: &str| fs::copy(from, folder.path().join(name)).unwrap();
    let [llama, qwen] = [FILES[0], FILES[1]].map(|(name, file)| fixture(name).join(file));
    let width = |after: &str| {
        let checkpoint = Checkpoint::open(format!("{}{after}", folder.path().display()))?;
        Ok(checkpoint.config().hidden_size)
    };
    put(llama.clone(), "a.BF16.gguf");
    put(qwen.clone(), "mmproj-F16.gguf");
    put(fixture("gpt2/config.json"), "config.json");
    assert_eq!(width("").unwrap(), 256);
    put(qwen, "a-F16.GGUF");
    assert_refused(width(""), &["several", "a-F16.GGUF, a.BF16.gguf"]);
    assert_eq!([":bf16", ":F16", ":a-F16.GGUF"].map(|tag| width(tag).unwrap()), [256, 32, 32]);
    assert_refused(width(":Q8_0"), &["no GGUF file for Q8_0", "a-F16.GGUF, a.BF16.gguf"]);
    assert_refused(width("/absent.gguf"), &["absent.gguf: there is no such file"]);
    // As Ollama keeps its files.
    put(llama, "sha256-0123");
    assert_eq!(width("/sha256-0123").unwrap(), 256);
    put(fixture("gpt2/model.safetensors"), "model.safetensors");
    assert_eq!(width("").unwrap(), 24);
}

#[test]
fn a_tag_may_follow_a_folder_with_an_at_sign_in_its_path() {
    let root = TempDir::new().unwrap();
    let folder = root.path().join("user@domain");
    fs::create_dir(&folder).unwrap();
    fs::copy(fixture("gguf-gpt2/tiny-Q5_0.gguf"), folder.join("tiny-Q5_0.gguf")).unwrap();
    assert!(Checkpoint::open(format!("{}:Q5_0", folder.display())).unwrap().is_quantized());
}
