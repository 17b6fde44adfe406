//! Megatron's `torch_dist` checkpoints. Each fixture holds the weights of a Hugging Face one.

use serde_json::json;
use tempfile::TempDir;
use tensorhal::DType;
use tensorhal_models::{Batch, Checkpoint, Transformer, Weights};

use crate::support::*;

/// Two ranks by two stages, with stacked layers.
const STACKED: &str = "megatron-dist-mistral";
/// With `common.pt`, in chunks that span layers and split both rows and columns.
const OLDER: &str = "megatron-dist-gpt2";
const INDEX: &str = "release/.metadata";
const DATA: &str = "release/__0_0.distcp";

fn assert_same_logits(got: &Transformer, want: &Transformer) {
    let batch = Batch::new(&[[60, 5, 41, 39, 7, 8, 22, 60]]);
    let [got, want] = [got, want].map(|model| model.forward(&CPU, &batch).unwrap().logits.unwrap());
    assert_eq!(got.shape(), want.shape());
    assert_eq!(got.to_f32_vec().unwrap(), want.to_f32_vec().unwrap());
}

/// The fixture, with the first `old` in one of its files changed to `new`.
fn patched(name: &'static str, file: &str, old: &[u8], new: &[u8]) -> Altered {
    Altered::of(name).with_bytes(file, |bytes| {
        let start = bytes.windows(old.len()).position(|window| window == old).unwrap();
        bytes.splice(start..start + old.len(), new.iter().copied());
    })
}

#[test]
fn sixteen_bit_checkpoints_and_their_exports_give_the_logits_of_their_originals() {
    for (name, iteration, original, dtype) in
        [(STACKED, "iter_0000020", "mistral", DType::BF16), (OLDER, "release", "gpt2", DType::F16)]
    {
        let want = load_as(original, &CPU, dtype);
        assert_same_logits(&load(fixture(name).join(iteration), &CPU), &want);

        let checkpoint = Checkpoint::open(fixture(name)).unwrap();
        let folder = TempDir::new().unwrap();
        assert_eq!(checkpoint.dtype(), dtype);
        checkpoint.export(&checkpoint.load(&CPU).unwrap(), &folder).unwrap();
        assert_same_logits(&load(&folder, &CPU), &want);
    }
}

#[test]
fn unstacked_layers_with_separate_gates_and_qk_norms_match_transformers() {
    for device in DEVICES.iter() {
        let model = load(fixture("megatron-dist-qwen3"), device);
        assert!(error_on("qwen3", &model, device) < TOLERANCE);
    }
}

#[test]
fn a_description_has_each_layer_apart_and_no_padding() {
    let weights = Weights::open(fixture("megatron-dist-qwen3")).unwrap();
    let original = Weights::open(fixture("qwen3")).unwrap();
    for (name, original_name) in [
        ("embeddings.word.weight", "model.embed_tokens.weight"),
        ("layers.0.fc2.weight", "model.layers.0.mlp.down_proj.weight"),
    ] {
        assert_eq!(weights.statistics(name).unwrap(), original.statistics(original_name).unwrap());
    }
}

#[test]
fn opening_reads_no_chunk() {
    let blank = Altered::of(OLDER).with_bytes(DATA, |bytes| bytes.fill(0));
    assert_refused(blank.open().unwrap().load(&CPU), &[DATA, "the chunk", "no archive"]);
}

#[test]
fn a_file_that_is_missing_cut_or_a_pointer_is_named() {
    for (file, cause) in [
        (INDEX, ".metadata: the index is missing; it is a hidden file"),
        (DATA, DATA),
        ("release/common.pt", "the arguments are missing"),
        ("release/metadata.json", "fsdp_dtensor"),
    ] {
        assert_refused(Altered::of(OLDER).without(file).open(), &[cause]);
        let pointer = b"version https://git-lfs.github.com/spec/v1\n";
        let altered = Altered::of(OLDER).with_bytes(file, |bytes| *bytes = pointer.into());
        assert_refused(altered.open(), &[file, "Git LFS"]);
    }
    for (file, cause) in [(INDEX, "cut"), (DATA, "truncated")] {
        let halved = Altered::of(OLDER).with_bytes(file, |bytes| bytes.truncate(bytes.len() / 2));
        assert_refused(halved.open(), &[file, cause]);
    }
}

#[test]
fn another_backend_is_refused_by_name() {
    for (key, value) in [
        ("sharded_backend", json!("zarr")),
        ("sharded_backend", json!("fsdp_dtensor")),
        ("sharded_backend_version", json!(2)),
    ] {
        let altered = Altered::of(OLDER).with_json("release/metadata.json", json!({key: value}));
        assert_refused(altered.without(INDEX).open(), &[&format!("{key} = {value} is not")]);
    }
}

#[test]
fn an_index_that_is_wrong_is_refused_with_the_cause() {
    // In a pickle, K is followed by a byte's number, 0x8a by a long one's, and 0x86 makes a pair.
    // The embedding is [64, 24], in chunks that start at rows 0, 40 and 62.
    let cases: [(&[u8], &[u8], &str); 8] = [
        (b"K\x28K\x18\x86", b"K\x29K\x18\x86", "overlap at [40, 0]"),
        (b"K\x28K\x18\x86", b"K\x27K\x18\x86", "gap at [39, 0]"),
        (b"K\x40K\x18\x86", b"K\x3fK\x18\x86", "beyond its shape"),
        (b"K\x40K\x18\x86", b"\x8a\x08\0\0\0\0\0\0\0\x7fK\x18\x86", "gap at [64, 0]"),
        (b"__0_0.distcp", b"../_0.distcp", "leaves the folder"),
        (b"__0_0.distcp", b"/_0_0.distcp", "leaves the folder"),
        (b"chained_1.optimizer", b"chained_1.regulator", "no place for the tensor chained_1"),
        (b"optimizer.state", b"regulator.state", "flattened_range"),
    ];
    for (old, new, cause) in cases {
        assert_refused(patched(OLDER, INDEX, old, new).open(), &[cause]);
    }
}

#[test]
fn a_chunk_that_disagrees_with_the_index_is_refused() {
    let retyped = patched(OLDER, INDEX, b"\nfloat16\n", b"\nbfloat16\n");
    assert_refused(retyped.open().unwrap().load(&CPU), &[".distcp", "another dtype"]);
    // Each rank has 32 rows of the embedding.
    let file = "iter_0000020/__1_0.distcp";
    let reshaped = patched(STACKED, file, b"K\x20K\x18\x86", b"K\x1fK\x18\x86");
    assert_refused(reshaped.open().unwrap().load(&CPU), &[file, "[32, 24], but it has [31, 24]"]);
}

#[test]
fn another_programs_metadata_file_does_not_make_a_folder_a_megatron_checkpoint() {
    for file in ["metadata.json", ".metadata"] {
        let with_file = |name: &'static str| {
            Altered::of(name).with_bytes(file, |bytes| *bytes = b"{}".to_vec())
        };
        with_file("gpt2").open().unwrap();
        with_file("gguf-gpt2").open().unwrap();
        let adapter = with_file("gpt2+lora");
        Weights::open(adapter.folder.path()).unwrap();
    }
}
