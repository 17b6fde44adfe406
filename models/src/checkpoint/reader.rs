//! Reads a checkpoint's parameters in the form that a model takes, and gives them to it.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use indicatif::ProgressBar;
use tensorhal::{Context, DType, Quantization, Tensor};

use super::Checkpoint;
use super::recipe::Recipe;
use crate::config::{Kind, LayerPart, Parameter, Part, QkvOrder, Shard, ShardSlice};
use crate::error::require;
use crate::files::{LoadTarget, Stored};
use crate::{
    Affine, EmbeddingParameters, ExtraNormParameters, LayerParameters, LmHeadParameters,
    ModelSetter, Result, TaskHeadParameters, mixture, progress,
};

/// The form in which a model wants its weights.
#[derive(Clone, Copy)]
pub(super) struct ReadOptions<'a> {
    pub(super) qkv_order: QkvOrder,
    /// Whether to pack matrices while reading, so that a [`Transformer`](crate::Transformer) need
    /// not copy them.
    pub(super) is_packed: bool,
    /// Needs the stacked order.
    pub(super) quantization: Option<Quantization>,
    /// The part to read if the model is split. Needs the stacked order.
    pub(super) shard: Option<&'a Shard>,
    pub(super) is_cancelled: &'a AtomicBool,
}

struct WeightReader<'a> {
    checkpoint: &'a Checkpoint,
    options: ReadOptions<'a>,
    context: Context,
    dtype: DType,
    keeps_blocks: bool,
    bar: ProgressBar,
}

impl WeightReader<'_> {
    fn set_layer(&self, model: &mut (impl ModelSetter + ?Sized), index: usize) -> Result<()> {
        let config = &self.checkpoint.config;
        let of = |part| self.affine(Part::Layer(index, part));
        let layer = LayerParameters {
            attention_norm: of(LayerPart::AttentionNorm)?,
            qkv: of(LayerPart::Qkv)?,
            is_qkv_stacked: self.options.qkv_order == QkvOrder::Stacked,
            projection: of(LayerPart::Projection)?,
            mlp_norm: of(LayerPart::MlpNorm)?,
            fc1: of(LayerPart::Fc1)?,
            fc2: of(LayerPart::Fc2)?,
        };
        model.set_layer(index, layer)?;
        if config.has_qk_norms || config.has_output_norms {
            let norms = ExtraNormParameters {
                query_norm: of(LayerPart::QueryNorm)?,
                key_norm: of(LayerPart::KeyNorm)?,
                attention_output_norm: of(LayerPart::AttentionOutputNorm)?,
                mlp_output_norm: of(LayerPart::MlpOutputNorm)?,
            };
            model.set_extra_norms(index, norms)?;
        }
        Ok(())
    }

    fn affine(&self, part: Part) -> Result<Affine> {
        let mut weights = self.parameter((part, Kind::Weight))?;
        let only = if weights.len() == 1 { weights.pop() } else { None };
        let bias = self.parameter((part, Kind::Bias))?.pop();
        Ok(Affine { weight_parts: weights, ..Affine::new(only, bias) })
    }

    /// Its groups of rows, or none if the checkpoint has no such parameter.
    fn parameter(&self, parameter @ (part, kind): Parameter) -> Result<Vec<Tensor>> {
        let Some(recipe) = self.checkpoint.recipes.get(&parameter) else { return Ok(Vec::new()) };
        require!(!self.options.is_cancelled.load(Relaxed), "loading was abandoned");
        self.bar.inc(recipe.bytes());
        let config = &self.checkpoint.config;
        let context = &self.context;
        let shard_slice = match self.options.shard {
            Some(shard) => shard.shard_slice(config, parameter),
            None => Some(ShardSlice::whole(recipe.shape()[0])),
        };
        let Some(shard_slice) = shard_slice else { return Ok(Vec::new()) };
        let runs =
            recipe.narrowed(&self.stored_rows(part, &shard_slice), shard_slice.columns.clone());
        let asked = self.options.quantization.filter(|_| kind == Kind::Weight);
        let may_be_in_parts = self.keeps_blocks && part.is_fused() && kind == Kind::Weight;
        let is_of_one_type = recipe.pieces.iter().all(|piece| piece.has_type_of(&recipe.pieces[0]));
        if runs.iter().all(Recipe::is_plain_rows) && (is_of_one_type || may_be_in_parts) {
            let pieces: Vec<_> = runs.into_iter().flat_map(|run| run.pieces).collect();
            return self.by_rows(parameter, &pieces, &shard_slice, asked);
        }
        let floats =
            Recipe::assemble_runs(&runs, context, asked.map_or(self.dtype, |_| DType::F32))?;
        mixture::quantized(context, config, part, floats, Some(&shard_slice), asked)
    }

    /// The stored rows of `shard_slice`, in the order in which the model takes them.
    fn stored_rows(&self, part: Part, shard_slice: &ShardSlice) -> Vec<Range<usize>> {
        let Checkpoint { config, qkv_order, .. } = self.checkpoint;
        let Some(heads) = config.reordered_rows(part, *qkv_order, self.options.qkv_order) else {
            return shard_slice.rows.clone();
        };
        let own = |rows: &Range<usize>| {
            &heads[rows.start / config.head_size..rows.end / config.head_size]
        };
        shard_slice.rows.iter().flat_map(own).cloned().collect()
    }

    /// Reads each row of `pieces` from the file straight into its place on the device.
    fn by_rows(
        &self,
        parameter @ (part, _): Parameter,
        pieces: &[Stored],
        shard_slice: &ShardSlice,
        asked: Option<Quantization>,
    ) -> Result<Vec<Tensor>> {
        let config = &self.checkpoint.config;
        let groups = asked.map(|asked| mixture::groups(config, part, asked));
        let mut tensors = Vec::new();
        for (rows, scheme) in groups.unwrap_or_else(|| vec![(0..usize::MAX, None)]) {
            let group: Vec<_> = Stored::rows_among(pieces, shard_slice.local_rows(&rows)).collect();
            for run in group.chunk_by(Stored::has_type_of) {
                let scheme = scheme.or(run[0].quantization()).filter(|_| self.keeps_blocks);
                let is_packed = self.options.is_packed
                    && (config.is_matmul_weight(parameter) || scheme.is_some());
                let form = LoadTarget { dtype: self.dtype, scheme, is_packed };
                let loaded = Stored::load_rows(run, &self.context, form);
                tensors.push(loaded.map_err(|error| mixture::name_weight_in_error(part, error))?);
            }
        }
        Ok(tensors)
    }
}

impl Checkpoint {
    /// A parameter of `part` in ND `f32`, with queries, keys and values stacked.
    pub(super) fn assemble(
        &self,
        context: &Context,
        part: Part,
        recipe: &Recipe,
    ) -> Result<Tensor> {
        let stored = recipe.assemble(context, DType::F32)?;
        self.config.reorder_qkv(context, part, stored, self.qkv_order, QkvOrder::Stacked)
    }

    pub(super) fn set_weights(
        &self,
        model: &mut (impl ModelSetter + ?Sized),
        options: ReadOptions<'_>,
    ) -> Result<()> {
        let reader = WeightReader {
            checkpoint: self,
            options,
            context: model.context().with_new_counts(),
            dtype: model.dtype(),
            keeps_blocks: model.takes_quantized_weights(),
            bar: if options.shard.is_none_or(Shard::is_first) {
                progress::bar("Loading", self.recipes.values().map(Recipe::bytes).sum())
            } else {
                ProgressBar::hidden()
            },
        };
        let context = &reader.context;
        let affine = |part| reader.affine(part);
        let has = |part| {
            [Kind::Weight, Kind::Bias].iter().any(|&kind| self.recipes.contains_key(&(part, kind)))
        };

        // The two large tables go first, while the device still has room for a temporary copy of
        // each.
        model.set_embeddings(EmbeddingParameters {
            word: affine(Part::WordEmbeddings)?.weight,
            position: affine(Part::PositionEmbeddings)?.weight,
            token_type: affine(Part::TokenTypeEmbeddings)?.weight,
            norm: affine(Part::EmbeddingNorm)?,
        })?;
        if has(Part::OutputLayer) {
            context.release_memory()?;
            model.set_output_layer(affine(Part::OutputLayer)?)?;
        }
        context.release_memory()?;
        for index in 0..self.config.layers {
            reader.set_layer(model, index)?;
        }
        if has(Part::FinalNorm) {
            model.set_final_norm(affine(Part::FinalNorm)?)?;
        }
        if has(Part::LmHeadDense) {
            let dense = affine(Part::LmHeadDense)?;
            let norm = affine(Part::LmHeadNorm)?;
            model.set_lm_head(LmHeadParameters { dense, norm })?;
        }
        if has(Part::Pooler) {
            model.set_pooler(affine(Part::Pooler)?)?;
        }
        if has(Part::BinaryHead) {
            model.set_binary_head(affine(Part::BinaryHead)?)?;
        }
        if has(Part::TaskOutput) {
            let dense = affine(Part::TaskDense)?;
            model.set_task_head(TaskHeadParameters { dense, output: affine(Part::TaskOutput)? })?;
        }
        Ok(context.release_memory()?)
    }
}
