//! Megatron-LM's checkpoints. The `torch` format has a file for each tensor-parallel rank of each
//! pipeline stage, and `torch_dist` has whole tensors in chunks.

mod args;
mod distributed;
mod ranks;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Checkpoint;
use super::recipe::Recipe;
use crate::config::{Kind, LayerPart, Parameter, Part, QkvOrder};
use crate::files::{Settings, Stored, StoredTensors, check_all_used, read_text};
use crate::source::Source;
use crate::{Config, Error, Result};

const TRACKER: &str = "latest_checkpointed_iteration.txt";

/// Either the folder that Megatron saves into, or one iteration within it.
pub(crate) fn matches_format(folder: &Path) -> bool {
    folder.join(TRACKER).exists()
        || ranks::first_folder(folder).is_some()
        || (distributed::matches_format(folder) && distributed::has_data(folder))
}

fn latest_iteration(folder: &Path) -> Result<PathBuf> {
    let tracker = folder.join(TRACKER);
    if !tracker.exists() {
        return Ok(folder.to_owned());
    }
    let text = read_text(&tracker)?;
    Ok(folder.join(match (text.trim(), text.trim().parse::<u64>()) {
        ("release", _) => "release".to_owned(),
        (_, Ok(number)) => format!("iter_{number:07}"),
        (text, _) => {
            let problem = format!("expected a number or \"release\", got {text:.40?}");
            return Err(Error::in_file(&tracker, problem));
        }
    }))
}

pub(crate) fn open(folder: &Path) -> Result<Checkpoint> {
    let iteration = latest_iteration(folder)?;
    let is_distributed = distributed::matches_format(&iteration);
    let (args, mut ranks) = if is_distributed {
        distributed::read(&iteration).map(|(args, whole)| (args, vec![whole]))?
    } else {
        ranks::read(&iteration)?
    };
    let config = args::parse(&args, &ranks)?;
    if is_distributed {
        distributed::unstack(&config, &mut ranks[0])?;
    }
    let mut recipes = BTreeMap::new();
    for (parameter, shape) in config.parameters() {
        recipes.insert(parameter, merge(&args, &config, &mut ranks, parameter, shape)?);
    }
    for rank in &mut ranks {
        // With several stages, the last holds a copy of a tied embedding.
        rank.retain(|name, _| !(config.is_tied && name == "output_layer.weight"));
        check_all_used(rank)?;
    }
    let dtype = recipes[&(Part::WordEmbeddings, Kind::Weight)].pieces[0].dtype()?;
    Ok(Checkpoint {
        source: Source::open(folder)?,
        config,
        dtype,
        qkv_order: QkvOrder::Interleaved,
        recipes,
        settings: None,
        adapter_source: None,
    })
}

/// A parameter's local name, and then its name under Transformer Engine if that differs.
fn names(config: &Config, (part, kind): Parameter) -> Vec<String> {
    let stems: &[&str] = match part {
        Part::WordEmbeddings => &["embedding.word_embeddings."],
        Part::PositionEmbeddings => &["embedding.position_embeddings."],
        Part::TokenTypeEmbeddings => &["embedding.tokentype_embeddings."],
        Part::EmbeddingNorm => &["embedding.norm."],
        Part::Layer(_, LayerPart::AttentionNorm) => {
            &["input_layernorm.", "self_attention.linear_qkv.layer_norm_"]
        }
        Part::Layer(_, LayerPart::Qkv) => &["self_attention.linear_qkv."],
        Part::Layer(_, LayerPart::QueryNorm) => &["self_attention.q_layernorm."],
        Part::Layer(_, LayerPart::KeyNorm) => &["self_attention.k_layernorm."],
        Part::Layer(_, LayerPart::Projection) => &["self_attention.linear_proj."],
        Part::Layer(_, LayerPart::MlpNorm) => &["pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_"],
        Part::Layer(_, LayerPart::Fc1) => &["mlp.linear_fc1."],
        Part::Layer(_, LayerPart::Fc2) => &["mlp.linear_fc2."],
        Part::FinalNorm => &["final_layernorm."],
        Part::LmHeadDense => &["lm_head.dense."],
        Part::LmHeadNorm => &["lm_head.layer_norm."],
        Part::OutputLayer => &["output_layer."],
        Part::Pooler => &["pooler.dense."],
        Part::BinaryHead => &["binary_head."],
        // No arguments that are accepted give a model these.
        Part::Layer(_, LayerPart::AttentionOutputNorm | LayerPart::MlpOutputNorm)
        | Part::TaskDense
        | Part::TaskOutput => &[],
    };
    let stack = if config.is_causal { "decoder" } else { "encoder" };
    let place = match part {
        Part::Layer(layer, _) => format!("{stack}.layers.{layer}."),
        Part::FinalNorm => format!("{stack}."),
        _ => String::new(),
    };
    stems.iter().map(|stem| format!("{place}{stem}{kind}")).collect()
}

/// Takes a parameter's shard from each rank, and gives the recipe that joins them.
fn merge(
    args: &Settings,
    config: &Config,
    ranks: &mut [StoredTensors],
    parameter @ (part, kind): Parameter,
    whole: Vec<usize>,
) -> Result<Recipe> {
    let is_vocabulary = matches!(part, Part::WordEmbeddings | Part::OutputLayer);
    let axis = match part {
        Part::Layer(_, LayerPart::Qkv | LayerPart::Fc1) => Some(0),
        Part::Layer(_, LayerPart::Projection | LayerPart::Fc2) if kind == Kind::Weight => Some(1),
        _ => is_vocabulary.then_some(0),
    };
    let halves = 1 + usize::from(config.is_gated && matches!(part, Part::Layer(_, LayerPart::Fc1)));
    let names = names(config, parameter);
    let count = ranks.len();
    let mut shape = whole.clone();
    let mut shards: Vec<Stored> = Vec::new();
    for (number, rank) in ranks.iter_mut().enumerate() {
        let found = names.iter().find_map(|name| rank.remove_entry(name));
        let missing = || {
            let holder = if count > 1 { format!("rank {number}") } else { "it".to_owned() };
            args.error(format_args!("{holder} has no tensor {}", names.join(" or ")))
        };
        let (name, stored) = found.ok_or_else(missing)?;
        if let (Some(axis), 0) = (axis, number) {
            // The vocabulary is padded, by as much as the first shard shows.
            let stored_rows =
                stored.shape().first().copied().filter(|_| is_vocabulary).unwrap_or(0);
            shape[axis] = whole[axis].div_ceil(count).max(stored_rows);
            if !is_vocabulary && !whole[axis].is_multiple_of(count * halves) {
                return Err(args.error(format_args!(
                    "{name}, of shape {whole:?}, cannot be split over {count} ranks"
                )));
            }
        }
        stored.check_float_shape(&shape)?;
        shards.push(stored);
    }

    let rows = shape[0];
    let pieces = if axis.is_none() {
        shards.drain(..1).collect()
    } else if is_vocabulary {
        // Padding rows repeat the last real row, so they would give real logits if kept.
        let unpadded = |rank: usize| shards[rank].rows(0..whole[0].saturating_sub(rank * rows));
        (0..count).map(unpadded).collect()
    } else {
        // In a gated MLP, each rank holds its gate rows and then its up rows.
        let ranges = (0..halves).map(|half| half * rows / halves..(half + 1) * rows / halves);
        ranges.flat_map(|range| shards.iter().map(move |shard| shard.rows(range.clone()))).collect()
    };
    let is_zero_centered = part.is_norm() && kind == Kind::Weight && args::is_zero_centered(args);
    Ok(Recipe { pieces, axis: axis.unwrap_or(0), offset: f64::from(is_zero_centered) })
}
