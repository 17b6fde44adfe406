//! Reads one iteration in the `torch_dist` format. Its tensors have their whole shapes, so they
//! are those of a run with one rank, whatever the run that saved them had.

use std::collections::BTreeSet;
use std::path::Path;

use super::{args, names};
use crate::config::Part;
use crate::error::InFile;
use crate::files::{DistributedFolder, IndexFile, Settings, StoredTensors, TorchFile, Value};
use crate::{Config, Error, Result};

const BACKEND: &str = "metadata.json";
const COMMON_FILE: &str = "common.pt";
const COMMON_KEY: &str = "common_state/shard_0_1";

pub(super) fn matches_format(folder: &Path) -> bool {
    folder.join(IndexFile::NAME).exists()
        || (folder.join(BACKEND).exists() && !folder.join("config.json").exists())
}

/// Whether `folder` has any of the format's data files. Other programs also write files called
/// `metadata.json` and `.metadata`, so those alone do not make it a Megatron checkpoint.
pub(super) fn has_data(folder: &Path) -> bool {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths = entries.map(|entry| entry.path());
    folder.join(COMMON_FILE).exists()
        || paths.any(|path| path.extension().is_some_and(|ending| ending == "distcp"))
}

/// The settings, and the tensors with their layers still [stacked](unstack).
pub(super) fn read(iteration: &Path) -> Result<(Settings, StoredTensors)> {
    check_backend(iteration)?;
    let index_file = IndexFile::open(iteration)?;
    let mut folder = DistributedFolder::new(&index_file)?;
    let args = read_args(iteration, &mut folder)?;
    let keys: BTreeSet<_> = folder.index.tensor_keys().filter(|key| is_weight(key)).collect();
    refuse_flattened(folder.index.extension("mcore_data"), &keys).in_file(iteration)?;

    let mut tensors = StoredTensors::new();
    for &key in &keys {
        // With `singleton_local_shards`, a gate and what it multiplies are saved apart.
        let halves = key.strip_suffix("_w").or(key.strip_suffix("_v")).and_then(|name| {
            let half = |ending| keys.get(format!("{name}{ending}").as_str()).copied();
            (!keys.contains(name)).then_some((name, [half("_w")?, half("_v")?]))
        });
        let (name, parts) = halves.map_or((key, vec![key]), |(name, both)| (name, both.into()));
        if !tensors.contains_key(name) {
            tensors.insert(name.to_owned(), folder.tensor(name, &parts)?);
        }
    }
    Ok((args, tensors))
}

fn check_backend(iteration: &Path) -> Result<()> {
    let path = iteration.join(BACKEND);
    if !path.exists() {
        let problem = "it is missing, so either a torch_dist checkpoint is incomplete, or this \
                       is an fsdp_dtensor or torch_dcp checkpoint, and those are not supported";
        return Err(Error::in_file(&path, problem));
    }
    let backend = Settings::read(&path)?;
    if backend.get::<String>("sharded_backend")? != "torch_dist" {
        return Err(backend.unsupported("sharded_backend"));
    }
    backend.refuse_unless::<u32>("sharded_backend_version", 1u32)
}

fn read_args(iteration: &Path, folder: &mut DistributedFolder<'_>) -> Result<Settings> {
    let common = iteration.join(COMMON_FILE);
    if common.exists() {
        return args::read(TorchFile::open(&common)?.root(), iteration);
    }
    if !folder.index.has(COMMON_KEY) {
        let problem = format!("the arguments are missing: it has no {COMMON_FILE} or {COMMON_KEY}");
        return Err(Error::in_file(iteration, problem));
    }
    let shards = folder.object(COMMON_KEY)?;
    args::read(shards.root().item(0).unwrap_or(shards.root()), iteration)
}

/// The optimizer's keys end in a weight's, and have `chained_0.` before them if it is one of
/// several.
fn is_weight(key: &str) -> bool {
    let chained = key.strip_prefix("chained_").and_then(|rest| rest.split_once('.'));
    let own = chained.map_or(key, |(_, own)| own);
    let is_training_state = ["optimizer.", "rng_state", "rerun_state_machine_state"]
        .iter()
        .any(|prefix| own.starts_with(prefix));
    !is_training_state && !key.ends_with("_extra_state")
}

/// Older releases can save a tensor as flat ranges of each rank's part, and note its true shape.
fn refuse_flattened(notes: Option<Value<'_>>, keys: &BTreeSet<&str>) -> Result<(), String> {
    for [key, note] in notes.and_then(Value::entries).into_iter().flatten() {
        let has_true_shape = note.call().is_none()
            && note.entries().is_some_and(|fields| {
                fields
                    .take(8)
                    .any(|[name, _]| name.text() == Some("nd_reformulated_orig_global_shape"))
            });
        if let Some(key) = key.text().filter(|key| has_true_shape && keys.contains(key)) {
            return Err(format!("{key} is saved with a flattened_range, which is not supported"));
        }
    }
    Ok(())
}

/// Megatron saves a parameter of identically shaped layers as one stacked tensor, without a layer
/// number in its name. This splits each such tensor into a view for each layer.
pub(super) fn unstack(config: &Config, tensors: &mut StoredTensors) -> Result<()> {
    let of_first_layer =
        config.parameters().filter(|((part, _), _)| matches!(part, Part::Layer(0, _)));
    for (parameter, shape) in of_first_layer {
        for name in names(config, parameter) {
            let Some(stack) = tensors.remove(&name.replacen(".0.", ".", 1)) else { continue };
            stack.check_float_shape(&[&[config.layers], &shape[..]].concat())?;
            for layer in 0..config.layers {
                let name = name.replacen(".0.", &format!(".{layer}."), 1);
                if tensors.insert(name.clone(), stack.at(layer)).is_some() {
                    return Err(format!("{name} is among the stacked layers too"))
                        .in_file(stack.path());
                }
            }
        }
    }
    Ok(())
}
