//! Exported folders.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tensorhal::DType;
use tensorhal_models::{Checkpoint, Result, save_tensors};

use crate::support::*;

#[derive(PartialEq)]
enum Existing {
    Keep,
    Overwrite,
}

fn export(name: &str, to: &Path, existing: Existing) -> Result<()> {
    let checkpoint = Checkpoint::open(fixture(name))?;
    let overwrites = existing == Existing::Overwrite;
    checkpoint.exporter(&checkpoint.load(&CPU)?, to).overwrite(overwrites).run()
}

#[test]
fn an_export_has_exactly_the_tensors_that_transformers_saved() {
    for (name, device) in [
        "bert",
        "gpt2",
        "gpt2-scaled",
        "qwen2",
        "sentences",
        "gemma3",
        "roberta",
        "distilbert",
        "bert-reranker",
        "qwen3-sequences",
    ]
    .into_iter()
    .zip(DEVICES.iter().cycle())
    {
        let folder = TempDir::new().unwrap();
        let checkpoint = Checkpoint::open(fixture(name)).unwrap();
        checkpoint.export(&checkpoint.load(device).unwrap(), folder.path()).unwrap();
        let [ours, theirs] =
            [folder.path(), &fixture(name)].map(|folder| tensors(folder.join("model.safetensors")));
        assert!(ours.keys().eq(theirs.keys()), "{name}: {:?}", ours.keys());
        assert!(
            ours.values()
                .zip(theirs.values())
                .all(|(ours, theirs)| difference(ours, theirs) == 0.0)
        );
    }
}

#[test]
fn shards_pickles_and_megatron_ranks_become_one_plain_folder() {
    for name in ["llama3", "llama-old-pickle", "megatron-gpt", "megatron-llama"] {
        let folder = TempDir::new().unwrap();
        export(name, &folder.path().join("new/model"), Existing::Keep).unwrap();
        assert!(
            error_on(name, &load(folder.path().join("new/model"), &CPU), &CPU) < TOLERANCE,
            "{name}"
        );
    }
}

#[test]
fn an_export_keeps_the_dtype_the_tokenizer_and_the_pooling() {
    let folder = TempDir::new().unwrap();
    let checkpoint = Checkpoint::open(fixture("sentences")).unwrap();
    checkpoint
        .export(&checkpoint.loader(&CPU).dtype(DType::BF16).run().unwrap(), folder.path())
        .unwrap();
    let exported = Checkpoint::open(folder.path()).unwrap();
    assert!(
        exported.dtype() == DType::BF16
            && exported.embedder().is_ok()
            && folder.path().join("1_Pooling/config.json").exists()
    );
}

#[test]
fn nothing_is_overwritten_unasked_or_left_half_written() {
    let parent = TempDir::new().unwrap();
    let model = parent.path().join("model");
    let notes = parent.path().join("notes");
    export("gpt2", &model, Existing::Keep).unwrap();
    fs::create_dir(&notes).and_then(|()| fs::write(notes.join("mine.txt"), "")).unwrap();
    assert_refused(export("qwen2", &model, Existing::Keep), &["exists already"]);
    assert_refused(export("qwen2", &notes, Existing::Overwrite), &["not a model's folder"]);
    assert_refused(
        export("megatron-wide", &model, Existing::Overwrite),
        &["cannot be exported", "interleaved"],
    );

    // A folder in place of a file makes the export fail part of the way through.
    let broken = Altered::of("qwen2");
    fs::create_dir(broken.path("vocab.json")).unwrap();
    let checkpoint = broken.open().unwrap();
    assert_refused(
        checkpoint.exporter(&checkpoint.load(&CPU).unwrap(), &model).overwrite(true).run(),
        &["vocab.json"],
    );
    assert!(
        error_on("gpt2", &load(&model, &CPU), &CPU) < TOLERANCE
            && fs::read_dir(parent.path()).unwrap().count() == 2
    );

    export("qwen2", &model, Existing::Overwrite).unwrap();
    assert!(error_on("qwen2", &load(&model, &CPU), &CPU) < TOLERANCE);
}

#[test]
fn a_folder_with_some_other_config_json_is_not_overwritten() {
    let project = TempDir::new().unwrap();
    let settings = project.path().join("config.json");
    fs::write(&settings, r#"{"port": 8080}"#).unwrap();
    assert_refused(export("gpt2", project.path(), Existing::Overwrite), &["not a model's folder"]);
    assert_eq!(json(settings)["port"], 8080);
}

#[test]
fn a_name_that_a_tensor_file_cannot_hold_is_refused() {
    let folder = TempDir::new().unwrap();
    let tensor = CPU.ones(&[2], DType::F32).unwrap();
    let save = |names: [&str; 2]| {
        save_tensors(folder.path().join("out"), names.map(|name| (name, &tensor)))
    };
    assert_refused(save(["x", "x"]), &["two tensors", "x"]);
    assert_refused(save(["x", "__metadata__"]), &["__metadata__"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
