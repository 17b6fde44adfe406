//! Exports to GGUF, and from it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;
use tensorhal::{DType, Precision, Quantization};
use tensorhal_models::{Adapter, Batch, Checkpoint, Error, Message, Result, TextGenerator};

use crate::gguf::FILES;
use crate::support::*;

/// A folder, and the path of a file within it.
fn temporary_path() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("out.gguf");
    (folder, path)
}

fn export(from: &Path, to: &Path, scheme: Option<Quantization>) -> Result<()> {
    let checkpoint = Checkpoint::open(from)?;
    checkpoint.gguf_exporter(&CPU, to).dtype(DType::F32).quantize(scheme).run()
}

fn error_of(path: &Path, name: &str) -> f64 {
    let cpu = CPU.with_precision(Precision::Full);
    error_on(name, &load(path, &cpu), &cpu)
}

#[test]
fn an_export_has_the_names_schemes_and_values_that_llama_cpp_gave() {
    use Quantization::*;
    for ((name, file), scheme) in FILES.into_iter().zip([Q4K, Q5_1, Q4_1, Q4_0, Q5_0]) {
        let original = fixture(name).join(file);
        let (_floats_folder, floats) = temporary_path();
        let (_blocks_folder, blocks) = temporary_path();
        export(&original, &floats, None).unwrap();
        export(&original, &blocks, Some(scheme)).unwrap();
        let theirs = tensors(&original);
        for (path, is_quantized) in [(&floats, false), (&blocks, true)] {
            let ours = tensors(path);
            assert!(ours.keys().eq(theirs.keys()), "{name}: {:?}", ours.keys());
            for ((name, ours), theirs) in ours.iter().zip(theirs.values()) {
                assert_eq!(ours.quantization(), theirs.quantization().filter(|_| is_quantized));
                let [ours, theirs] = [ours, theirs].map(|it| CPU.contiguous(it).unwrap());
                assert!(difference(&ours, &theirs) < 1e-6, "{name}");
            }
            assert!(error_of(path, name) < TOLERANCE, "{name}");
        }
    }
}

#[test]
fn shards_and_megatron_ranks_become_one_file_with_the_same_answers() {
    for name in ["llama3", "llama-linear", "gpt2", "megatron-llama"] {
        let (_folder, path) = temporary_path();
        export(&fixture(name), &path, None).unwrap();
        assert!(error_of(&path, name) < TOLERANCE, "{name}");
    }
}

#[test]
fn an_export_chats_as_its_checkpoint_does() {
    let (_folder, path) = temporary_path();
    export(&fixture("chat"), &path, None).unwrap();
    let [original, exported] = [fixture("chat"), path].map(|path| {
        let checkpoint = Checkpoint::open(&path).unwrap();
        let model = load(&path, &CPU);
        let tokenizer = checkpoint.tokenizer().unwrap();
        let options = checkpoint.generation_options().unwrap();
        let prompt = tokenizer.encode_chat(&[Message::new("user", "Hello")]).unwrap();
        let mut generator = TextGenerator::new(&CPU, &model, &tokenizer);
        let reply = generator.reply(&prompt, &options, |_| Ok::<_, Error>(())).unwrap();
        (
            tokenizer.encode("Hello, 世界").unwrap(),
            options.end_tokens,
            prompt,
            reply.text,
            reply.stop,
        )
    });
    assert_eq!(exported, original);
}

#[test]
fn quantising_into_a_file_is_quantising_while_loading() {
    let checkpoint = Checkpoint::open(fixture("chat")).unwrap();
    let batch = Batch::new(&[[5, 60, 7, 200]]);
    for scheme in [Quantization::Q8_0, Quantization::Q4_0, Quantization::Q5K] {
        let (_folder, path) = temporary_path();
        checkpoint.gguf_exporter(&CPU, &path).quantize(scheme).run().unwrap();
        let models = [load(&path, &CPU), checkpoint.loader(&CPU).quantize(scheme).run().unwrap()];
        let [read, loaded] = models.map(|it| it.forward(&CPU, &batch).unwrap().logits.unwrap());
        assert!(difference(&read, &loaded) < TOLERANCE, "{scheme}");
    }
}

#[test]
fn an_adapter_is_merged_into_a_file_or_applied_to_one() {
    for (name, adapted) in
        [("llama3", "llama3+lora"), ("gpt2", "gpt2+lora"), ("llama-linear", "llama-linear+head")]
    {
        let adapter = Adapter::open(fixture(adapted)).unwrap();
        let checkpoint = Checkpoint::open(fixture(name)).unwrap();
        let (_folder, path) = temporary_path();
        checkpoint.gguf_exporter(&CPU, &path).merge_adapter(&adapter).run().unwrap();
        assert!(error_of(&path, adapted) < TOLERANCE, "{adapted}");

        checkpoint.gguf_exporter(&CPU, &path).overwrite(true).run().unwrap();
        let model = Checkpoint::open(&path).unwrap().loader(&CPU).adapter(&adapter).run().unwrap();
        assert!(error_on(adapted, &model, &CPU) < TOLERANCE, "{adapted}");
    }
}

#[test]
fn what_llama_cpp_would_compute_differently_is_refused_by_name() {
    let own_yarn = json!({"rope_parameters": {"rope_type": "yarn", "factor": 2, "beta_fast": 4}});
    for (name, changes, words) in [
        ("bert", json!({}), "an encoder"),
        ("qwen3-sequences", json!({}), "head to classify with"),
        ("qwen3", json!({}), "qwen3 has no bias in the attention's output"),
        ("gemma3", json!({}), "gemma3 has no such scale"),
        ("gpt2-scaled", json!({}), "gpt2 has no such scale"),
        ("gpt2", json!({"activation_function": "gelu"}), "activation"),
        ("llama-linear", own_yarn, "beta_fast"),
    ] {
        let altered = Altered::of(name).with_config(changes);
        assert_refused(export(altered.folder.path(), &altered.path("out.gguf"), None), &[words]);
        assert!(!altered.path("out.gguf").exists());
    }
}

#[test]
fn a_window_is_stated_or_else_bounds_the_context() {
    let (_folder, path) = temporary_path();
    export(&fixture("mistral"), &path, None).unwrap();
    assert_eq!(Checkpoint::open(&path).unwrap().config().context_length, 5);

    let gemma = Altered::of("gemma3").with_config(json!({"query_pre_attn_scalar": 8}));
    export(gemma.folder.path(), &gemma.path("out.gguf"), None).unwrap();
    let read = Checkpoint::open(gemma.path("out.gguf")).unwrap();
    assert_eq!(read.config(), gemma.open().unwrap().config());
}

#[test]
fn only_another_gguf_file_is_replaced_and_only_when_that_is_asked_for() {
    let altered = Altered::of("gguf-split").with_bytes("notes.gguf", |it| it.extend(b"my notes"));
    let checkpoint = Checkpoint::open(altered.path(FILES[5].1)).unwrap();
    let exporter = |file: &str| checkpoint.gguf_exporter(&CPU, altered.path(file));
    exporter("out.gguf").overwrite(false).run().unwrap();
    for (file, overwrites, words) in [
        ("out.gguf", false, "exists already"),
        ("notes.gguf", true, "not a GGUF file"),
        ("tiny-BF16-00003-of-00003.gguf", true, "is an input"),
    ] {
        let before = fs::read(altered.path(file)).unwrap();
        assert_refused(exporter(file).overwrite(overwrites).run(), &[words]);
        assert_eq!(fs::read(altered.path(file)).unwrap(), before);
    }
    exporter("out.gguf").overwrite(true).run().unwrap();
}

#[test]
fn a_weight_that_cannot_be_stored_is_named_and_leaves_no_file() {
    let altered = Altered::of("chat").with_weights(|weights| {
        let huge = CPU.full(&[32, 64], DType::F32, 1e30).unwrap();
        weights.insert("model.layers.1.mlp.down_proj.weight".to_owned(), huge);
    });
    let checkpoint = altered.open().unwrap();
    let (folder, path) = temporary_path();
    for scheme in [None, Some(Quantization::Q8_0)] {
        let exporter = checkpoint.gguf_exporter(&CPU, &path).dtype(DType::F16).quantize(scheme);
        assert_refused(exporter.run(), &["blk.1.ffn_down.weight"]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_gguf_model_is_decoded_into_a_folder_for_transformers() {
    for (name, file) in FILES {
        let checkpoint = Checkpoint::open(fixture(name).join(file)).unwrap();
        let model = checkpoint.loader(&CPU).dtype(DType::F32).run().unwrap();
        let folder = TempDir::new().unwrap();
        let exported = checkpoint.export(&model, folder.path());
        if name == "gguf-llama3" {
            assert_refused(exported, &["rope_freqs.weight"]);
        } else {
            exported.unwrap();
            assert!(error_of(folder.path(), name) < TOLERANCE, "{name}");
        }
    }
}
