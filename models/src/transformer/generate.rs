//! Generating tokens: for one prompt, or as a request to a session of many.

use std::sync::Arc;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use tensorhal::Context;
use tensorhal::layers::decoding::{Request, Sampling, Session};

use super::rules::LogitsProcessor;
use crate::error::require;
use crate::{Error, GenerationOptions, Result, Transformer};

/// The tokens that follow a prompt, from [`Transformer::generate`]. Each is computed when it is
/// asked for. They stop after an end token, at `max_tokens`, or when the context is full.
#[derive(Debug)]
#[must_use = "nothing is generated until it is iterated over"]
pub struct Reply<'a> {
    /// Dropped after the last token, which frees the cache.
    session: Option<Session<&'a Transformer>>,
    /// The first item, if the prompt cannot be computed.
    failure: Option<Error>,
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

impl GenerationOptions {
    /// Fails as generating would, if a field is out of its range.
    pub fn validate(&self) -> Result<()> {
        self.sampling().validate().map_err(Error::of_session)?;
        let penalty = self.repetition_penalty;
        require!(
            penalty > 0.0 && penalty.is_finite(),
            "repetition penalty: expected above 0, got {penalty}"
        );
        Ok(())
    }

    fn sampling(&self) -> Sampling {
        let mut sampling = Sampling::default();
        sampling.temperature = self.temperature;
        sampling.seed = self.seed;
        sampling.generator = chacha_word;
        sampling.top_k = self.top_k;
        sampling.top_p = self.top_p;
        sampling.min_p = self.min_p;
        sampling
    }

    fn warn_of_stop_strings(&self) {
        if !self.stop_strings.is_empty() {
            log::warn!("stop_strings is left out, as only a TextGenerator sees a reply's text");
        }
    }
}

impl Transformer {
    /// Continues `prompt`. For text, and to stop at strings, use a
    /// [`TextGenerator`](crate::TextGenerator).
    pub fn generate<'a>(
        &'a self,
        context: &'a Context,
        prompt: &[u32],
        options: &GenerationOptions,
    ) -> Result<Reply<'a>> {
        options.warn_of_stop_strings();
        let request = self.unchecked_request(prompt, options)?;
        let failure = self.check_vocabulary(prompt).err().filter(|_| options.max_tokens > 0);
        if failure.is_some() || options.max_tokens == 0 {
            return Ok(Reply { session: None, failure });
        }
        let mut session =
            Session::new(context, self, &options.session).map_err(Error::of_session)?;
        session.add(request).map_err(Error::of_session)?;
        Ok(Reply { session: Some(session), failure })
    }

    /// Makes a request to add to a [`Session`] of this model. It produces the same tokens as
    /// [`generate`](Self::generate), but a session refuses a `max_tokens` of 0. For text, and to
    /// stop at strings, use a [`TextSession`](crate::TextSession).
    ///
    /// ```
    /// use tensorhal::layers::decoding::Session;
    /// use tensorhal_models::{Checkpoint, GenerationOptions};
    ///
    /// let cpu = tensorhal::open("cpu")?;
    /// let model = Checkpoint::open("tests/fixtures/gpt2")?.load(&cpu)?;
    /// let mut options = GenerationOptions::default();
    /// options.max_tokens = 4;
    /// let mut session = Session::new(&cpu, &model, &options.session)?;
    /// for prompt in [&[5, 6, 7][..], &[8]] {
    ///     session.add(model.request(prompt, &options)?)?;
    /// }
    /// while !session.is_empty() {
    ///     for update in session.step()? {
    ///         println!("{:?} goes on with {}", update.request, update.token?);
    ///     }
    /// }
    /// # Ok::<(), tensorhal_models::Error>(())
    /// ```
    pub fn request(&self, prompt: &[u32], options: &GenerationOptions) -> Result<Request> {
        options.warn_of_stop_strings();
        self.request_for_text(prompt, options)
    }

    pub(crate) fn request_for_text(
        &self,
        prompt: &[u32],
        options: &GenerationOptions,
    ) -> Result<Request> {
        let request = self.unchecked_request(prompt, options)?;
        self.check_vocabulary(prompt).map(|()| request)
    }

    /// Fails if no prompt at all could be continued.
    pub(crate) fn check_generates(&self) -> Result<()> {
        self.check_causal().and_then(|()| self.check_output_layer())
    }

    /// Checks everything except that the prompt's tokens are in the vocabulary.
    fn unchecked_request(&self, prompt: &[u32], options: &GenerationOptions) -> Result<Request> {
        let context_length = self.config.context_length;
        check_prompt(prompt, context_length)?;
        options.validate()?;
        self.check_causal()?;
        // The last token is never fed back, so it needs no room.
        let longest = prompt.len().saturating_add(options.max_tokens).min(context_length + 1);
        options.warn_of_ignored_settings(longest);

        let mut request = Request::new(prompt, options.max_tokens);
        request.end_tokens.clone_from(&options.end_tokens);
        request.sampling = options.sampling();
        request.rules = LogitsProcessor::of(options).map(|rules| Arc::new(rules) as _);
        Ok(request)
    }

    fn check_vocabulary(&self, prompt: &[u32]) -> Result<()> {
        let vocabulary = self.config.vocab_size;
        for (place, &token) in prompt.iter().enumerate() {
            require!(
                (token as usize) < vocabulary,
                "token {token}, at position {place}, is outside the vocabulary of {vocabulary}"
            );
        }
        Ok(())
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        let Some(session) = &mut self.session else { return self.failure.take().map(Err) };
        let update = loop {
            if let Some(update) = session.step().map(|mut updates| updates.pop()).transpose() {
                break update;
            }
        };
        if !update.as_ref().is_ok_and(|update| !update.is_last) {
            self.session = None;
        }
        Some(update.and_then(|update| update.token).map_err(Error::of_session))
    }
}

/// A seed must give the same tokens in every release, so this generator cannot change.
fn chacha_word(seed: u64, place: usize) -> u64 {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_word_pos(2 * place as u128);
    random.next_u64()
}
