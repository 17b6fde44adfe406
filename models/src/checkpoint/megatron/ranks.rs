//! Reads one iteration in the `torch` format, and joins each rank's pipeline stages.

use std::path::{Path, PathBuf};

use super::args;
use crate::error::InFile;
use crate::files::{Settings, StoredTensors, TorchFile};
use crate::{Error, Result};

const FILE: &str = "model_optim_rng.pt";
/// Folder names have two digits for the rank, and three for the stage.
const MAX_RANKS: usize = 100;
const MAX_STAGES: usize = 1000;

/// Three more digits may be a pipeline stage or an expert rank, which only the settings can tell.
pub(super) fn first_folder(iteration: &Path) -> Option<PathBuf> {
    ["mp_rank_00", "mp_rank_00_000", "mp_rank_00_000_000"]
        .map(|name| iteration.join(name))
        .into_iter()
        .find(|path| path.is_dir())
}

/// The settings, and each rank's tensors with their layers numbered over the whole model.
pub(super) fn read(iteration: &Path) -> Result<(Settings, Vec<StoredTensors>)> {
    let first =
        first_folder(iteration).ok_or("there is no mp_rank_00 folder").in_file(iteration)?;
    let path = first.join(FILE);
    let args = args::read(TorchFile::open(&path)?.root(), &path)?;
    let size = |key, most| match args.get_or(key, 1)? {
        size @ 1.. if size <= most => Ok(size),
        _ => Err(args.unsupported(key)),
    };
    let stages = size("pipeline_model_parallel_size", MAX_STAGES)?;
    let ranks = (0..size("tensor_model_parallel_size", MAX_RANKS)?).map(|rank| {
        let mut chunks = Vec::new();
        for stage in 0..stages {
            let name = if stages > 1 {
                format!("mp_rank_{rank:02}_{stage:03}")
            } else {
                format!("mp_rank_{rank:02}")
            };
            chunks.extend(read_chunks(&iteration.join(name).join(FILE))?.into_iter().enumerate());
        }
        // Virtual stages are interleaved: every stage's first chunk comes before any second one.
        chunks.sort_by_key(|(turn, _)| *turn);
        join(chunks.into_iter().map(|(_, chunk)| chunk))
    });
    let ranks = ranks.collect::<Result<_>>()?;
    Ok((args, ranks))
}

fn read_chunks(path: &Path) -> Result<Vec<StoredTensors>> {
    let file = TorchFile::open(path)?;
    let virtual_stages = (0..MAX_STAGES).map_while(|turn| file.root().get(&format!("model{turn}")));
    let models: Vec<_> = file.root().get("model").into_iter().chain(virtual_stages).collect();
    if models.is_empty() || models[0].get("language_model").is_some() {
        return Err(Error::in_file(
            path,
            "expected a Megatron Core model; the older language_model layout is not supported",
        ));
    }
    models.into_iter().map(|model| file.tensors(model).in_file(path)).collect()
}

/// The parts of a name of the form `stack.layers.number.rest`.
fn split_at_layer(name: &str) -> Option<(&str, usize, &str)> {
    let (stack, rest) = name.split_once(".layers.")?;
    let (number, rest) = rest.split_once('.')?;
    Some((stack, number.parse::<u16>().ok()?.into(), rest))
}

/// Layers are numbered from 0 again in each chunk.
fn join(chunks: impl Iterator<Item = StoredTensors>) -> Result<StoredTensors> {
    let mut joined = StoredTensors::new();
    let mut layers = 0;
    for chunk in chunks {
        let first = layers;
        for (name, stored) in chunk {
            let name = match split_at_layer(&name) {
                Some((stack, number, rest)) => {
                    layers = layers.max(first + number + 1);
                    format!("{stack}.layers.{}.{rest}", first + number)
                }
                None => name,
            };
            if let Some(earlier) = joined.insert(name.clone(), stored) {
                return Err(format!("{name} is in a later stage too")).in_file(earlier.path());
            }
        }
    }
    Ok(joined)
}
