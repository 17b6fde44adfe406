//! Puts a checkpoint's weights into a model.

use tensorhal::{Context, DType, Tensor};

use super::Checkpoint;
use super::recipe::Recipe;
use crate::part::{Kind, LayerPart, Part};
use crate::{
    Adapter, Affine, EmbeddingParameters, LayerParameters, LmHeadParameters, ModelSetter, Result,
    Transformer, progress,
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
    adapter: Option<&'a Adapter>,
}

impl<'a> Loader<'a> {
    /// The model's dtype. The default is the checkpoint's own.
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }

    /// An adapter to [merge](Transformer::merge_adapter). It is added to the weights as they are
    /// stored, so a narrower dtype still rounds them only once.
    pub fn merge_adapter(self, adapter: impl Into<Option<&'a Adapter>>) -> Self {
        Self { adapter: adapter.into(), ..self }
    }

    /// Reads the weights.
    pub fn run(self) -> Result<Transformer> {
        let Checkpoint { config, dtype, recipes, .. } = self.checkpoint;
        let mut model =
            Transformer::new(self.context, config.clone(), self.dtype.unwrap_or(*dtype))?;
        self.checkpoint.load_into(&mut model)?;
        if let Some(adapter) = self.adapter {
            model.set_adapter(adapter)?;
            model.merge_adapter_into(|model, part| {
                // A tied output layer has no recipe of its own.
                let embedding = &recipes[&(Part::WordEmbeddings, Kind::Weight)];
                let recipe = recipes.get(&(part, Kind::Weight)).unwrap_or(embedding);
                model.in_own_order(part, recipe.assemble(self.context, DType::F32, config)?)
            })?;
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
        Loader { checkpoint: self, context, dtype: None, adapter: None }
    }

    /// Gives `model` every weight, a layer at a time.
    pub fn load_into(&self, model: &mut (impl ModelSetter + ?Sized)) -> Result<()> {
        let (context, dtype) = (model.context().with_new_counts(), model.dtype());
        let bytes_of = |recipe: &Recipe| dtype.bytes_for(recipe.elements()) as u64;
        let bar = progress::bar("Loading", self.recipes.values().map(bytes_of).sum());
        let read = |parameter| -> Result<Option<Tensor>> {
            let Some(recipe) = self.recipes.get(&parameter) else { return Ok(None) };
            bar.inc(bytes_of(recipe));
            recipe.assemble(&context, dtype, &self.config).map(Some)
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
                projection: of(LayerPart::Projection)?,
                mlp_norm: of(LayerPart::MlpNorm)?,
                fc1: of(LayerPart::Fc1)?,
                fc2: of(LayerPart::Fc2)?,
            };
            model.set_layer(index, layer)?;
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
        Ok(context.release_memory()?)
    }
}
