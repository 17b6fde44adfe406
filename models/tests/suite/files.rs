//! Files that change while they are open, and what writing does to the one that was there.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::SystemTime;

use tempfile::TempDir;
use tensorhal::DType;
use tensorhal_models::{Adapter, Checkpoint, TensorFile, Weights, save_tensors};

use crate::support::*;

const WEIGHTS: [(&str, &str); 5] = [
    ("gpt2", "model.safetensors"),
    ("llama-pickle", "pytorch_model.bin"),
    ("llama-old-pickle", "pytorch_model.bin"),
    ("megatron-gpt", "iter_0000020/mp_rank_00_000/model_optim_rng.pt"),
    ("megatron-dist-mistral", "iter_0000020/__1_0.distcp"),
];

fn for_writing(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_file_that_is_truncated_while_it_is_open_is_an_error() {
    for (name, file) in WEIGHTS {
        let altered = Altered::of(name);
        let checkpoint = altered.open().unwrap();
        let weights = Weights::open(&altered.folder).unwrap();
        for_writing(&altered.path(file)).set_len(100).unwrap();
        assert_refused(checkpoint.load(&CPU), &[file, "truncated"]);
        let described = weights.names().try_for_each(|name| weights.statistics(name).map(drop));
        assert_refused(described, &[file, "truncated"]);
    }
}

#[test]
fn a_file_that_is_rewritten_while_it_is_open_is_an_error() {
    for (name, file) in WEIGHTS {
        let altered = Altered::of(name);
        // The file system's clock may not tick between the copy and the change.
        for_writing(&altered.path(file)).set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let checkpoint = altered.open().unwrap();
        let _altered = altered.with_bytes(file, |bytes| bytes.reverse());
        assert_refused(checkpoint.load(&CPU), &[file, "changed"]);
    }
}

#[test]
fn a_file_that_is_replaced_or_removed_while_it_is_open_keeps_its_tensors() {
    let altered = Altered::of("gpt2");
    let checkpoint = altered.open().unwrap();
    drop(altered.with_weights(|weights| weights.clear()));
    assert!(error_on("gpt2", &checkpoint.load(&CPU).unwrap(), &CPU) < TOLERANCE);
}

#[test]
fn saving_follows_a_link_and_keeps_the_mode() {
    let folder = TempDir::new().unwrap();
    let [target, link] = ["target", "link"].map(|name| folder.path().join(name));
    let tensor = CPU.ones(&[2], DType::F32).unwrap();
    symlink("target", &link).unwrap();
    save_tensors(&link, [("old", &tensor)]).unwrap();
    set_mode(&target, 0o604);
    save_tensors(&link, [("new", &tensor)]).unwrap();
    assert!(link.is_symlink() && TensorFile::open(&target).unwrap().names().eq(["new"]));
    assert_eq!((mode(&target), fs::read_dir(&folder).unwrap().count()), (0o604, 2));
}

#[test]
fn an_export_follows_a_link_and_keeps_the_folder_and_the_modes() {
    let parent = TempDir::new().unwrap();
    let [target, link] = ["target", "link"].map(|name| parent.path().join(name));
    let checkpoint = Checkpoint::open(fixture("sentences")).unwrap();
    let model = checkpoint.load(&CPU).unwrap();
    symlink("target", &link).unwrap();
    checkpoint.export(&model, &link).unwrap();

    let modes = [(".", 0o750), ("model.safetensors", 0o600), ("1_Pooling", 0o710)];
    modes.iter().for_each(|(name, mode)| set_mode(&target.join(name), *mode));
    let inode = target.metadata().unwrap().ino();
    checkpoint.exporter(&model, &link).overwrite(true).run().unwrap();
    assert_eq!(modes.map(|(name, _)| (name, mode(&target.join(name)))), modes);
    // A mount point could not have been replaced by another folder.
    assert!(link.is_symlink() && target.metadata().unwrap().ino() == inode);
}

#[test]
fn a_new_volume_counts_as_empty() {
    let volume = TempDir::new().unwrap();
    fs::create_dir(volume.path().join("lost+found")).unwrap();
    let checkpoint = Checkpoint::open(fixture("gpt2")).unwrap();
    checkpoint.export(&checkpoint.load(&CPU).unwrap(), &volume).unwrap();
    assert!(volume.path().join("lost+found").exists() && Checkpoint::open(&volume).is_ok());
}

#[test]
fn an_export_overwrites_neither_its_checkpoint_nor_a_merged_adapter() {
    let run = Altered::of("gpt2");
    let export = |checkpoint: &Checkpoint, adapter: Option<Adapter>| {
        let model = checkpoint.loader(&CPU).merge_adapter(adapter.as_ref()).run().unwrap();
        drop(adapter);
        checkpoint.exporter(&model, &run.folder).overwrite(true).run()
    };
    assert_refused(export(&run.open().unwrap(), None), &["an input"]);

    let index = "model.safetensors.index.json";
    let linked = Altered::of("llama3");
    fs::rename(linked.path(index), run.path("index")).unwrap();
    symlink(run.path("index"), linked.path(index)).unwrap();
    assert_refused(export(&linked.open().unwrap(), None), &[index, "an input"]);

    let base = Checkpoint::open(fixture("gpt2")).unwrap();
    fs::rename(Altered::of("gpt2+lora").folder.path(), run.path("lora")).unwrap();
    assert_refused(export(&base, Adapter::open(run.path("lora")).ok()), &["lora", "an input"]);
    export(&base, None).unwrap();
}
