//! Generating tokens, one at a time.

use tensorhal::Context;

use super::rules::Progress;
use super::sampling::Sampler;
use crate::error::require;
use crate::{Batch, Cache, GenerationOptions, Result, Transformer};

/// A cache is made with room for at most this many new tokens, and grows if more come.
const FIRST_ROOM: usize = 1024;

/// A sequence, and the keys and values of as much of it as has been computed.
#[derive(Debug)]
pub(crate) struct Sequence {
    tokens: Vec<u32>,
    cache: Cache,
}

impl Sequence {
    fn computed(&self) -> usize {
        self.cache.lengths[0]
    }

    /// Becomes `prompt`, and keeps what was computed of the start that the two share.
    fn replace(&mut self, prompt: &[u32]) {
        // The last token is always computed, for its logits.
        let reusable = &prompt[..self.computed().min(prompt.len() - 1)];
        let shared = reusable.iter().zip(&self.tokens).take_while(|(new, old)| new == old);
        self.cache.lengths[0] = shared.count();
        self.tokens = prompt.to_vec();
    }
}

/// The tokens that follow a prompt, from [`Transformer::generate`]. Each is computed when it is
/// asked for. They stop after an end token, at `max_tokens`, or when the context is full.
#[derive(Debug)]
#[must_use = "nothing is generated until it is iterated over"]
pub struct Reply<'a> {
    model: &'a Transformer,
    context: &'a Context,
    sequence: Sequence,
    prompt_length: usize,
    sampler: Sampler,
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
    /// Continues `prompt`. For text, and to stop at strings, use a [`TextGenerator`](crate::TextGenerator).
    pub fn generate<'a>(
        &'a self,
        context: &'a Context,
        prompt: &[u32],
        options: &GenerationOptions,
    ) -> Result<Reply<'a>> {
        if !options.stop_strings.is_empty() {
            log::warn!("stop_strings is left out, as only a TextGenerator sees a reply's text");
        }
        self.generate_after(context, &mut None, prompt, options)
    }

    /// As [`generate`](Self::generate), taking the cache of an `earlier` sequence unless it fails.
    pub(crate) fn generate_after<'a>(
        &'a self,
        context: &'a Context,
        earlier: &mut Option<Sequence>,
        prompt: &[u32],
        options: &GenerationOptions,
    ) -> Result<Reply<'a>> {
        let prompt_length = prompt.len();
        let context_length = self.config().context_length;
        check_prompt(prompt, context_length)?;
        let sampler = Sampler::new(options)?;
        // The last token is never fed back, so it needs no room.
        let tokens_left = options.max_tokens.min(context_length - prompt_length + 1);
        options.warn_of_what_is_left_out(prompt_length + tokens_left);

        let capacity = prompt_length + tokens_left.saturating_sub(1).min(FIRST_ROOM);
        let mut sequence = match earlier.take() {
            Some(sequence) => sequence,
            None => Sequence { tokens: Vec::new(), cache: self.new_cache(1, capacity)? },
        };
        sequence.replace(prompt);
        Ok(Reply { model: self, context, sequence, prompt_length, sampler, tokens_left })
    }
}

impl Reply<'_> {
    /// How many tokens the cache holds.
    pub(crate) fn computed(&self) -> usize {
        self.sequence.computed()
    }

    pub(crate) fn into_sequence(self) -> Sequence {
        self.sequence
    }

    fn step(&mut self) -> Result<u32> {
        let Sequence { tokens, cache } = &mut self.sequence;
        if tokens.len() > cache.capacity {
            // Doubling keeps the copying, and the kernels prepared for each new size, rare.
            let capacity = (2 * tokens.len()).min(self.model.config().context_length);
            *cache = self.model.enlarged_cache(self.context, cache, capacity)?;
        }
        let pending = Batch::new(&[&tokens[cache.lengths[0]..]]);
        let logits = self.model.decode(self.context, &pending, cache)?.to_f32_vec()?;
        let progress = Progress { tokens, prompt_length: self.prompt_length };
        let token = self.sampler.choose(logits, progress)?;
        tokens.push(token);
        Ok(token)
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        self.tokens_left = self.tokens_left.checked_sub(1)?;
        let token = self.step();
        if !token.as_ref().is_ok_and(|token| !self.sampler.options.end_tokens.contains(token)) {
            self.tokens_left = 0;
        }
        Some(token)
    }
}
