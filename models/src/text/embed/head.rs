//! The modules after the Transformer, which turn tokens' hidden states into each text's vector.

use std::ops::Range;

use tensorhal::{Context, DType, Tensor};

use super::layer::Layer;
use super::modules::{Class, Module};
use super::pooling::{Mode, Pooling};
use crate::Result;
use crate::files::Settings;
use crate::source::Source;

/// Layers for each token's vector, then pooling, then layers for each text's vector.
#[derive(Debug)]
pub(super) struct Head {
    token_layers: Vec<Layer>,
    pub(super) pooling: Pooling,
    text_layers: Vec<Layer>,
}

/// The vectors that a module reads and replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Vectors {
    OfTokens,
    OfTexts,
}

impl Head {
    pub(super) fn only(mode: Mode) -> Self {
        let pooling = Pooling { modes: vec![mode], includes_prompt: true };
        Self { token_layers: Vec::new(), pooling, text_layers: Vec::new() }
    }

    /// `modules` follow the Transformer, whose hidden states have `hidden_size` features.
    pub(super) fn read(source: &Source, modules: &[Module], hidden_size: usize) -> Result<Self> {
        let classes = modules.iter().map(|module| module.class(source));
        let classes = classes.collect::<Result<Vec<_>>>()?;
        // Each Pooling replaces the texts' vectors, so only the last one counts.
        let pooling_place = classes.iter().rposition(|&class| class == Class::Pooling);
        let pooling_place = pooling_place.ok_or_else(|| source.missing("Pooling module"))?;
        let pooling = Pooling::read(&modules[pooling_place].settings(source)?)?;
        let mut head = Self { token_layers: Vec::new(), pooling, text_layers: Vec::new() };

        let mut width = hidden_size;
        let mut is_pooled = false;
        for (place, (module, class)) in modules.iter().zip(classes).enumerate() {
            let vectors = match class {
                Class::Transformer => return Err(module.error(source, "can only come first")),
                Class::Dropout => continue,
                Class::Pooling => {
                    is_pooled = true;
                    width *= if place == pooling_place { head.pooling.modes.len() } else { 1 };
                    continue;
                }
                Class::LayerNorm => Vectors::OfTexts,
                Class::Dense | Class::Normalize => match module.optional_settings(source)? {
                    Some(settings) => Vectors::read(&settings)?,
                    None => Vectors::OfTexts,
                },
            };
            if vectors == Vectors::OfTexts && !is_pooled && class != Class::Normalize {
                return Err(module.error(source, "needs a Pooling module before it"));
            }
            let layers = match vectors {
                Vectors::OfTokens if place < pooling_place => &mut head.token_layers,
                Vectors::OfTexts if place > pooling_place => &mut head.text_layers,
                // What it gives never reaches the result.
                _ => continue,
            };
            let layer = match class {
                Class::Dense => {
                    Layer::dense(&module.settings(source)?, module.weights(source)?, width)?
                }
                Class::LayerNorm => {
                    Layer::layer_norm(&module.settings(source)?, module.weights(source)?, width)?
                }
                _ => Layer::Normalize,
            };
            width = layer.width_after(width);
            layers.push(layer);
        }
        Ok(head)
    }

    /// The vector of each text, whose tokens are one of the `spans` of `hidden [tokens, features]`.
    pub(super) fn apply(
        &self,
        context: &Context,
        hidden: &Tensor,
        spans: &[Range<usize>],
        prompt_tokens: usize,
    ) -> Result<Vec<Vec<f32>>> {
        let tokens = apply_all(&self.token_layers, context, context.cast(hidden, DType::F32)?)?;
        let width = tokens.shape()[1];
        let tokens = tokens.to_f32_vec()?;
        let pooled = spans.iter().flat_map(|span| {
            self.pooling.pool(&tokens[span.start * width..span.end * width], width, prompt_tokens)
        });
        let pooled: Vec<_> = pooled.collect();
        let pooled = context.tensor(&[spans.len(), pooled.len() / spans.len()], &pooled)?;
        let texts = apply_all(&self.text_layers, context, pooled)?;
        Ok(texts.to_f32_vec()?.chunks(texts.shape()[1]).map(<[f32]>::to_vec).collect())
    }
}

fn apply_all(layers: &[Layer], context: &Context, x: Tensor) -> Result<Tensor> {
    layers.iter().try_fold(x, |x, layer| layer.apply(context, &x))
}

impl Vectors {
    fn read(settings: &Settings) -> Result<Self> {
        let name = settings.get_or("module_input_name", "sentence_embedding".to_owned())?;
        settings.refuse_unless::<String>("module_output_name", &name)?;
        match &*name {
            "token_embeddings" => Ok(Self::OfTokens),
            "sentence_embedding" => Ok(Self::OfTexts),
            _ => Err(settings.unsupported("module_input_name")),
        }
    }
}
