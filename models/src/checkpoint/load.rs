//! Puts a checkpoint's weights into a model.

use tensorhal::{Context, DType, Tensor};

use super::Checkpoint;
use super::recipe::Recipe;
use crate::config::{Kind, LayerPart, Part, QkvOrder};
use crate::{
    Adapter, Affine, EmbeddingParameters, ExtraNormParameters, LayerParameters, LmHeadParameters,
    ModelSetter, Result, TaskHeadParameters, Transformer, progress,
};

/// A load with options, from [`Checkpoint::loader`]. Set them, then [`run`](Self::run).
///
/// ```
/// use tensorhal::DType;
/// use tensorhal_models::{Adapter, Checkpoint, ModelSetter};
///
/// let (cpu, checkpoint) = (tensorhal::open("cpu")?, Checkpoint::open("tests/fixtures/chat")?);
/// let adapter = Adapter::open("tests/fixtures/chat+lora")?;
/// let model = checkpoint.loader(&cpu).dtype(DType::F16).merge_adapter(&adapter).run()?;
/// assert_eq!(model.dtype(), DType::F16);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is loaded until `run` is called"]
pub struct Loader<'a> {
    checkpoint: &'a Checkpoint,
    context: &'a Context,
    dtype: Option<DType>,
    /// In place of the checkpoint's own.
    adapter: Option<&'a Adapter>,
    merges: bool,
}

impl<'a> Loader<'a> {
    /// The model's dtype. The default is the checkpoint's own.
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }

    /// An adapter to [apply](Transformer::set_adapter), in place of the checkpoint's
    /// [own](Checkpoint::adapter).
    pub fn adapter(self, adapter: impl Into<Option<&'a Adapter>>) -> Self {
        Self { adapter: adapter.into(), merges: false, ..self }
    }

    /// An adapter to [merge](Transformer::merge_adapter). It is added to the weights as they are
    /// stored, so a narrower dtype still rounds them only once. Given `None`, it merges the
    /// checkpoint's [own](Checkpoint::adapter), if there is one.
    pub fn merge_adapter(self, adapter: impl Into<Option<&'a Adapter>>) -> Self {
        Self { adapter: adapter.into(), merges: true, ..self }
    }

    /// Reads the weights.
    pub fn run(self) -> Result<Transformer> {
        let Self { checkpoint, context, .. } = self;
        let own = if self.adapter.is_none() { checkpoint.adapter()? } else { None };
        if let Some(given) = self.adapter
            && checkpoint.has_adapter()?
            && given.source.to_string() != checkpoint.source.to_string()
        {
            log::warn!(
                "{} has an adapter of its own; only {} is applied",
                checkpoint.source,
                given.source
            );
        }
        let dtype = self.dtype.unwrap_or(checkpoint.dtype);
        let mut model = Transformer::new(context, checkpoint.config.clone(), dtype)?;
        checkpoint.give_weights(&mut model)?;
        if let Some(adapter) = self.adapter.or(own.as_ref()) {
            model.set_adapter(adapter)?;
            if self.merges {
                model.merge_adapter_into(|_, part| checkpoint.widened_weight(context, part))?;
            }
        }
        Ok(model)
    }
}

impl Checkpoint {
    /// Its model, on `context`'s device and in its own dtype.
    pub fn load(&self, context: &Context) -> Result<Transformer> {
        self.loader(context).run()
    }

    /// As [`load`](Self::load), with options.
    pub fn loader<'a>(&'a self, context: &'a Context) -> Loader<'a> {
        Loader { checkpoint: self, context, dtype: None, adapter: None, merges: false }
    }

    /// Gives `model` every weight, a layer at a time. A setter cannot take an
    /// [adapter](Self::adapter), so one that lies beside the weights is warned of.
    pub fn load_into(&self, model: &mut (impl ModelSetter + ?Sized)) -> Result<()> {
        if self.has_adapter()? {
            log::warn!("{} has an adapter, which load_into leaves out", self.source);
        }
        self.give_weights(model)
    }

    /// A stored weight in `f32`, with its rows as a [`Transformer`] keeps them.
    fn widened_weight(&self, context: &Context, part: Part) -> Result<Tensor> {
        // A tied output layer has no recipe of its own.
        let embedding = &self.recipes[&(Part::WordEmbeddings, Kind::Weight)];
        let recipe = self.recipes.get(&(part, Kind::Weight)).unwrap_or(embedding);
        let stored = recipe.assemble(context, DType::F32)?;
        self.config.reorder_qkv(context, part, stored, self.qkv_order, QkvOrder::Stacked)
    }

    fn give_weights(&self, model: &mut (impl ModelSetter + ?Sized)) -> Result<()> {
        let order = if model.takes_stacked_qkv() { self.qkv_order } else { QkvOrder::Interleaved };
        let (context, dtype) = (model.context().with_new_counts(), model.dtype());
        let bytes_of = |recipe: &Recipe| dtype.bytes_for(recipe.elements()) as u64;
        let bar = progress::bar("Loading", self.recipes.values().map(bytes_of).sum());
        let read = |parameter @ (part, _)| -> Result<Option<Tensor>> {
            let Some(recipe) = self.recipes.get(&parameter) else { return Ok(None) };
            bar.inc(bytes_of(recipe));
            let stored = recipe.assemble(&context, dtype)?;
            self.config.reorder_qkv(&context, part, stored, self.qkv_order, order).map(Some)
        };
        let affine = |part| {
            Result::<_>::Ok(Affine::new(read((part, Kind::Weight))?, read((part, Kind::Bias))?))
        };
        let has = |part| {
            [Kind::Weight, Kind::Bias].iter().any(|&kind| self.recipes.contains_key(&(part, kind)))
        };

        // The two large tables go first, while there is room for an argument beside its parameter.
        model.set_embeddings(EmbeddingParameters {
            word: affine(Part::WordEmbeddings)?.weight,
            position: affine(Part::PositionEmbeddings)?.weight,
            token_type: affine(Part::TokenTypeEmbeddings)?.weight,
            norm: affine(Part::EmbeddingNorm)?,
        })?;
        context.release_memory()?;
        if has(Part::OutputLayer) {
            model.set_output_layer(affine(Part::OutputLayer)?)?;
        }
        for index in 0..self.config.layers {
            context.release_memory()?;
            let of = |part| affine(Part::Layer(index, part));
            let layer = LayerParameters {
                attention_norm: of(LayerPart::AttentionNorm)?,
                qkv: of(LayerPart::Qkv)?,
                is_qkv_stacked: order == QkvOrder::Stacked,
                projection: of(LayerPart::Projection)?,
                mlp_norm: of(LayerPart::MlpNorm)?,
                fc1: of(LayerPart::Fc1)?,
                fc2: of(LayerPart::Fc2)?,
            };
            model.set_layer(index, layer)?;
            if self.config.has_qk_norms || self.config.has_output_norms {
                let norms = ExtraNormParameters {
                    query_norm: of(LayerPart::QueryNorm)?,
                    key_norm: of(LayerPart::KeyNorm)?,
                    attention_output_norm: of(LayerPart::AttentionOutputNorm)?,
                    mlp_output_norm: of(LayerPart::MlpOutputNorm)?,
                };
                model.set_extra_norms(index, norms)?;
            }
        }
        if has(Part::FinalNorm) {
            model.set_final_norm(affine(Part::FinalNorm)?)?;
        }
        if has(Part::LmHeadDense) {
            let (dense, norm) = (affine(Part::LmHeadDense)?, affine(Part::LmHeadNorm)?);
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
