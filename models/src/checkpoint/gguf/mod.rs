//! Checkpoints as llama.cpp's converter and quantiser save them.

mod export;
mod weights;

use std::collections::BTreeMap;

use tensorhal::DType;

pub use export::GgufExporter;
pub(super) use weights::stores_same_weight;

use super::Checkpoint;
use super::recipe::Recipe;
use crate::architecture::Family;
use crate::architecture::gguf::{Architecture, read_config};
use crate::config::{Kind, Parameter, Part, QkvOrder};
use crate::files::{Stored, StoredTensors, check_all_used};
use crate::source::{GgufModel, Source};
use crate::{Config, Result};

pub(super) fn open(GgufModel { source, mut tensors }: GgufModel) -> Result<Checkpoint> {
    let metadata = source.gguf().expect("it is a GGUF model's source");
    let (architecture, config) = read_config(metadata, &mut tensors)?;
    let mut recipes = BTreeMap::new();
    for (parameter @ (part, kind), _) in config.parameters() {
        let pieces = take_pieces(&source, architecture, &config, parameter, &mut tensors)?;
        // Gemma's norms multiply by `1 + weight`, and llama.cpp's converter stores that sum.
        let holds_gamma = config.has_zero_centered_norms && part.is_norm() && kind == Kind::Weight;
        let offset = if holds_gamma { -1.0 } else { 0.0 };
        recipes.insert(parameter, Recipe { pieces, offset, ..Recipe::default() });
    }
    check_all_used(&tensors)?;
    Ok(Checkpoint {
        dtype: default_dtype(architecture, &recipes)?,
        source,
        config,
        qkv_order: QkvOrder::Stacked,
        recipes,
        settings: None,
        adapter_source: None,
    })
}

fn take_pieces(
    source: &Source,
    architecture: Architecture,
    config: &Config,
    parameter @ (part, _): Parameter,
    tensors: &mut StoredTensors,
) -> Result<Vec<Stored>> {
    let whole = config.shape_of(parameter).expect("the configuration has the parameter");
    // Any architecture may have its queries, keys and values in one tensor, as GPT-2 does.
    let fused_name = &Architecture::Gpt2.tensor_names(parameter)[0];
    let fused = if part.is_qkv() { tensors.remove(fused_name) } else { None };
    fused.iter().try_for_each(|fused| fused.check_float_shape(&whole))?;

    let pieces = Family::of(config).pieces(config, parameter);
    let named = architecture.tensor_names(parameter).into_iter().zip(pieces).enumerate();
    named
        .map(|(index, (name, piece))| {
            let stored = match &fused {
                Some(fused) => fused.rows(piece.rows.clone()),
                None => tensors
                    .remove(&name)
                    .ok_or_else(|| source.missing(&format!("tensor {name}")))?,
            };
            stored.check_float_shape(&[&[piece.rows.len()], &whole[1..]].concat())?;
            if architecture.interleaves_halves(part, index) {
                stored.with_interleaved_halves(config.head_size)
            } else {
                Ok(stored)
            }
        })
        .collect()
}

/// The matrices' dtype if they all share one, and otherwise `f32`. Norms, biases and position
/// embeddings are `f32` in every file.
fn default_dtype(
    architecture: Architecture,
    recipes: &BTreeMap<Parameter, Recipe>,
) -> Result<DType> {
    let is_matrix = |(part, kind): Parameter| {
        kind == Kind::Weight && !part.is_norm() && part != Part::PositionEmbeddings
    };
    let matrices = recipes.iter().filter(|(parameter, _)| is_matrix(**parameter));
    let dtypes = matrices.flat_map(|(_, recipe)| &recipe.pieces).map(Stored::dtype);
    let mut dtypes = dtypes.collect::<Result<Vec<_>>>()?;
    dtypes.dedup();
    Ok(match dtypes[..] {
        // Gemma's activations overflow `f16`. In llama.cpp they are `f32` whatever the file holds.
        [DType::F16] if architecture == Architecture::Gemma3 => DType::F32,
        [dtype] => dtype,
        _ => DType::F32,
    })
}
