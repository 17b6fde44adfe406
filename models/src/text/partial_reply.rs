//! A reply's text, as its tokens come.

use std::time::{Duration, Instant};

use tensorhal::layers::decoding::Update;

use super::stop_strings::StopStrings;
use crate::{Error, Generated, GenerationOptions, Result, Stop, TextStream};

#[derive(Debug)]
pub(super) struct PartialReply<'a> {
    generated: Generated,
    max_tokens: usize,
    end_tokens: Vec<u32>,
    stop_strings: StopStrings<'a>,
    stream: TextStream<'a>,
    first_token_time: Option<Instant>,
}

impl<'a> PartialReply<'a> {
    pub(super) fn new(
        options: &GenerationOptions,
        stop_strings: StopStrings<'a>,
        stream: TextStream<'a>,
    ) -> Self {
        let generated = Generated {
            text: String::new(),
            tokens: Vec::new(),
            stop: Stop::MaxTokens,
            cached_tokens: 0,
            prefill_time: Duration::ZERO,
            decode_time: Duration::ZERO,
        };
        let max_tokens = options.max_tokens;
        let end_tokens = options.end_tokens.clone();
        Self { generated, max_tokens, end_tokens, stop_strings, stream, first_token_time: None }
    }

    pub(super) fn text(&self) -> &str {
        &self.generated.text
    }

    pub(super) fn has_started(&self) -> bool {
        self.first_token_time.is_some()
    }

    /// Adds the update's token. Returns why the reply ends, if it does.
    pub(super) fn push(&mut self, update: Update, step_start: Instant) -> Result<Option<Stop>> {
        let token = update.token.map_err(Error::of_session)?;
        let generated = &mut self.generated;
        if self.max_tokens == 0 {
            return Ok(Some(Stop::MaxTokens));
        }
        let first_token_time = *self.first_token_time.get_or_insert_with(|| {
            generated.prefill_time = step_start.elapsed();
            Instant::now()
        });
        generated.decode_time = first_token_time.elapsed();
        generated.cached_tokens = update.cached_tokens;
        generated.tokens.push(token);
        if self.end_tokens.contains(&token) {
            return Ok(Some(Stop::EndToken));
        }
        generated.text += &self.stream.push(token)?;
        Ok(if self.stop_strings.push_token(token)? {
            Some(Stop::StopString)
        } else if generated.tokens.len() == self.max_tokens {
            Some(Stop::MaxTokens)
        } else {
            update.is_last.then_some(Stop::ContextFull)
        })
    }

    pub(super) fn finish(self, stop: Stop) -> Result<Generated> {
        let text = self.generated.text + &self.stream.finish()?;
        Ok(Generated { text, stop, ..self.generated })
    }
}
