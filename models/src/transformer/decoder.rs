//! The model as a session runs it.

use tensorhal::layers::decoding::{Decoder, DecoderShape, Step};
use tensorhal::{Context, DType, Tensor};

use super::attention::scope;
use super::pass::Pass;
use crate::{Error, Result, Rope, Transformer};

impl Decoder for Transformer {
    fn shape(&self) -> DecoderShape {
        let config = self.local();
        let mut shape =
            DecoderShape::new(config.layers, config.key_heads, config.head_size, self.dtype);
        shape.context_length = config.context_length;
        shape.rotaries.extend(config.rope.iter().chain(&config.windowed_rope).map(Rope::rotary));
        shape.group = self.rank.as_ref().map(|rank| rank.group.clone());
        shape
    }

    fn logits(&self, context: &Context, step: &Step<'_>) -> tensorhal::Result<Tensor> {
        Pass::new(self, context).step(step).map_err(Error::for_session)
    }
}

impl Pass<'_> {
    fn step(&self, step: &Step<'_>) -> Result<Tensor> {
        self.model.check_causal()?;
        let config = &self.model.config;
        let types = || Ok(self.context.zeros(step.tokens().shape(), DType::I32)?);
        let x = self.embed(step.tokens(), types, || Ok(step.positions().clone()))?;
        let hidden = self.run_layers(x, |layer, heads| {
            let window = config.window_of(layer);
            let rotary = match (&config.rope, &config.windowed_rope) {
                (rope, Some(_)) if window.is_some() => Some(usize::from(rope.is_some())),
                (rope, _) => rope.as_ref().map(|_| 0),
            };
            let context = scope(self.context, layer);
            let qkv = heads.by_token()?;
            let attention = step.attention(&context, layer, qkv.each_ref());
            Ok(attention.rotary(rotary).scale(config.scale_of(layer)).window(window).run()?)
        })?;
        self.logits(&step.last_of_each(&hidden)?)
    }
}
