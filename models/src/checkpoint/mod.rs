//! Checkpoints as people have them, read into any [`ModelSetter`].
//!
//! Every tensor and every setting that changes numbers is used, skipped by a stated rule, or refused
//! by name. That is settled when a checkpoint is opened, before any weight is read.

mod export;
mod hub;
pub(crate) mod hugging_face;
pub(crate) mod megatron;
mod recipe;
mod source;

use std::collections::BTreeMap;
use std::path::Path;

use tensorhal::{Context, DType, Tensor};

pub use export::Existing;
pub(crate) use hugging_face::{Family, Piece};
pub(crate) use recipe::check as check_stored;
pub(crate) use source::Source;

use crate::files::Settings;
use crate::part::{Kind, LayerPart, Parameter, Part};
use crate::{
    Adapter, Affine, Config, EmbeddingParameters, LayerParameters, LmHeadParameters, ModelSetter,
    Result, Transformer, progress,
};
use recipe::Recipe;

/// A Hugging Face or Megatron-LM checkpoint whose every tensor has been accounted for.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) source: Source,
    config: Config,
    dtype: DType,
    pub(crate) recipes: BTreeMap<Parameter, Recipe>,
    /// A Hugging Face checkpoint's `config.json`.
    pub(crate) settings: Option<Settings>,
}

impl Checkpoint {
    /// Opens a folder, or else a model on the Hugging Face Hub such as `openai-community/gpt2`,
    /// whose name may end in `@revision`.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let source = Source::open(name.as_ref())?;
        match source.folder().filter(|folder| megatron::recognises(folder)) {
            Some(folder) => megatron::open(folder),
            None => hugging_face::open(source),
        }
    }

    /// The shape of its model.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The type that it says its weights have.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its model, on `context`'s device, in `dtype` or else in the checkpoint's own.
    pub fn load(&self, context: &Context, dtype: Option<DType>) -> Result<Transformer> {
        let mut model =
            Transformer::new(context, self.config.clone(), dtype.unwrap_or(self.dtype))?;
        self.load_into(&mut model)?;
        Ok(model)
    }

    /// As [`load`](Self::load), with `adapter` [merged](Transformer::merge_adapter). It is added to
    /// the weights as they are stored, so a narrower `dtype` still rounds them only once.
    pub fn load_merged(
        &self,
        context: &Context,
        dtype: Option<DType>,
        adapter: &Adapter,
    ) -> Result<Transformer> {
        let mut model = self.load(context, dtype)?;
        model.set_adapter(adapter)?;
        model.merge_adapter_into(|model, part| {
            // A tied output layer has no recipe of its own.
            let recipe = self.recipes.get(&(part, Kind::Weight));
            let recipe = recipe.unwrap_or(&self.recipes[&(Part::WordEmbeddings, Kind::Weight)]);
            model.in_own_order(part, recipe.assemble(context, DType::F32, &self.config)?)
        })?;
        Ok(model)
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
