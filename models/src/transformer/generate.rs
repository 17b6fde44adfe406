//! Generating tokens, one at a time.

use tensorhal::Context;

use super::sampling::Sampler;
use crate::error::require;
use crate::{Batch, Cache, Result, Transformer};

/// How to generate. Start from [`Checkpoint::generation_options`](crate::Checkpoint::generation_options), or the default, and set the
/// fields.
///
/// ```
/// use tensorhal_models::{Checkpoint, GenerationOptions};
///
/// let cpu = tensorhal::open("cpu")?;
/// let model = Checkpoint::open("tests/fixtures/gpt2")?.load(&cpu)?;
/// let mut options = GenerationOptions::default();
/// (options.max_tokens, options.temperature) = (5, 0.8);
/// let tokens = model.generate(&cpu, &[5, 6, 7], &options)?.collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(tokens.len(), 5);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GenerationOptions {
    /// The most new tokens. The default is 256.
    pub max_tokens: usize,
    /// Any of these ends a reply, as its last token.
    pub end_tokens: Vec<u32>,
    /// Divides the logits. At 0, the default, the likeliest token is taken.
    pub temperature: f64,
    /// Only the likeliest tokens that together have this much of the probability can be drawn.
    pub top_p: f64,
    /// Decides the draws.
    pub seed: u64,
    /// The logit of a token that has come before is divided by this, or multiplied if negative.
    pub repetition_penalty: f64,
}

impl Default for GenerationOptions {
    fn default() -> Self {
        Self {
            max_tokens: 256,
            end_tokens: Vec::new(),
            temperature: 0.0,
            top_p: 1.0,
            seed: 0,
            repetition_penalty: 1.0,
        }
    }
}

/// The tokens that follow a prompt, from [`Transformer::generate`]. Each is computed when it is
/// asked for. They stop after an end token, at `max_tokens`, or when the context is full.
#[derive(Debug)]
#[must_use = "nothing is generated until it is iterated over"]
pub struct Reply<'a> {
    model: &'a Transformer,
    context: &'a Context,
    cache: Cache,
    sampler: Sampler,
    end_tokens: Vec<u32>,
    /// What the cache has yet to see.
    pending: Vec<u32>,
    tokens_left: usize,
}

pub(crate) fn check_prompt(prompt: &[u32], context_length: usize) -> Result<()> {
    let length = prompt.len();
    require!(length > 0, "the prompt has no tokens");
    require!(
        length <= context_length,
        "the prompt's {length} tokens are beyond the model's context of {context_length}"
    );
    Ok(())
}

impl Transformer {
    /// Continues `prompt`.
    pub fn generate<'a>(
        &'a self,
        context: &'a Context,
        prompt: &[u32],
        options: &GenerationOptions,
    ) -> Result<Reply<'a>> {
        let (length, context_length) = (prompt.len(), self.config().context_length);
        check_prompt(prompt, context_length)?;
        // The last token is never fed back, so it needs no room.
        let tokens_left = options.max_tokens.min(context_length - length + 1);
        Ok(Reply {
            model: self,
            context,
            sampler: Sampler::new(options)?,
            cache: self.new_cache(1, length + tokens_left.saturating_sub(1))?,
            end_tokens: options.end_tokens.clone(),
            pending: prompt.to_vec(),
            tokens_left,
        })
    }
}

impl Reply<'_> {
    fn step(&mut self) -> Result<u32> {
        let logits =
            self.model.decode(self.context, &Batch::new(&[&self.pending]), &mut self.cache)?;
        let token = self.sampler.choose(logits.to_f32_vec()?, &self.pending)?;
        self.pending = vec![token];
        Ok(token)
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        self.tokens_left = self.tokens_left.checked_sub(1)?;
        let token = self.step();
        if !token.as_ref().is_ok_and(|token| !self.end_tokens.contains(token)) {
            self.tokens_left = 0;
        }
        Some(token)
    }
}
