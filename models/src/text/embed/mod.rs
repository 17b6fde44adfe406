//! Sentence embeddings, as `SentenceTransformer(folder).encode` gives them.
//!
//! Every module and setting that changes them is used or refused by name when an embedder is
//! opened.

mod cross_encoder;
mod encoder;
mod export;
mod head;
mod layer;
mod modules;
mod parts;
mod pooling;
mod processing;
mod settings;
mod weights;

use std::num::NonZeroUsize;

use tensorhal::{Context, DType};

pub(crate) use cross_encoder::apply_cross_encoder;
pub(crate) use modules::{lists_modules, transformer_source};

use super::TokenizerFiles;
use super::batches::{name_of, run_in_batches};
use crate::error::require;
use crate::files::Settings;
use crate::source::Source;
use crate::{Config, ModelSetter, Result, Transformer};
use encoder::Encoder;
use head::Head;
use parts::EmbedderParts;

/// Turns texts into vectors, from [`Checkpoint::embedder`](crate::Checkpoint::embedder).
///
/// ```
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = tensorhal_models::Checkpoint::open("tests/fixtures/sentences")?;
/// let embedder = checkpoint.embedder()?;
/// let model = checkpoint.load(&cpu)?;
/// let embeddings = embedder.embed(&cpu, &model, &["A cat sat.", "It rained."])?;
/// assert_eq!(embeddings[1].values.len(), model.config().hidden_size);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Embedder {
    encoder: Encoder,
    prompt_tokens: usize,
    head: Head,
    truncate_dim: Option<NonZeroUsize>,
    dtype: Option<DType>,
}

/// One text's vector.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SentenceEmbedding {
    /// The vector.
    pub values: Vec<f32>,
    /// How many tokens were cut from the text, to fit the model's limit. They are its last, unless
    /// the tokenizer's `truncation_side` is `left`.
    pub tokens_cut: usize,
}

impl Embedder {
    /// `model_settings` is the checkpoint's `config.json`.
    pub(crate) fn open(
        source: &Source,
        config: &Config,
        model_settings: Option<&Settings>,
        tokenizer: TokenizerFiles<'_>,
    ) -> Result<Self> {
        let EmbedderParts { transformer, head, whole } =
            EmbedderParts::read(source, config, model_settings)?;
        let dtype = transformer.dtype;
        let tokenizer = tokenizer.open_with(&transformer.tokenizer_arguments)?;
        let encoder = Encoder::new(tokenizer, transformer, whole.prompt, config.context_length)?;
        let prompt_tokens = encoder.prompt_tokens()?;
        Ok(Self { encoder, prompt_tokens, head, truncate_dim: whole.truncate_dim, dtype })
    }

    /// The dtype that its settings ask the model to be [loaded](crate::Loader::dtype) in, if any.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// A vector for each text, in order. `model` is the checkpoint's. A text with no tokens, or
    /// whose vector is not finite, is an error.
    pub fn embed(
        &self,
        context: &Context,
        model: &Transformer,
        texts: &[impl AsRef<str>],
    ) -> Result<Vec<SentenceEmbedding>> {
        let encode = |text| self.encoder.encode(text);
        let texts = texts.iter().map(AsRef::as_ref).map(encode).collect::<Result<Vec<_>>>()?;
        let vectors = run_in_batches(model.config(), &texts, |batch| {
            let hidden = model.hidden_states(context, batch)?;
            self.head.apply(context, &hidden, &batch.spans(), self.prompt_tokens)
        })?;
        let mut embeddings = Vec::new();
        for (index, mut values) in vectors.into_iter().enumerate() {
            values.truncate(self.truncate_dim.map_or(usize::MAX, usize::from));
            require!(
                values.iter().all(|value| value.is_finite()),
                "the sentence_embedding of {} is not finite, with the model in {}",
                name_of(index, &texts),
                model.dtype()
            );
            embeddings.push(SentenceEmbedding { values, tokens_cut: texts[index].tokens_cut });
        }
        Ok(embeddings)
    }
}
