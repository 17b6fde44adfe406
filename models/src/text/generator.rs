//! Generating text, and keeping the cache from one prompt to the next.

use std::time::Duration;

use tensorhal::Context;
use tensorhal::layers::decoding::SessionOptions;

use crate::{Error, GenerationOptions, TextSession, TextStream, Tokenizer, Transformer};

/// Generates text from one prompt after another.
///
/// It keeps its cache, and skips the prefix that a prompt shares with the previous prompt and
/// reply. So a conversation costs only its new tokens, and stays right when a chat template
/// rewrites earlier turns. The cache grows with the conversation.
///
/// ```
/// use tensorhal_models::{Checkpoint, Error, TextGenerator, Message};
///
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = Checkpoint::open("tests/fixtures/chat")?;
/// let model = checkpoint.load(&cpu)?;
/// let tokenizer = checkpoint.tokenizer()?;
/// let options = checkpoint.generation_options()?;
/// let mut generator = TextGenerator::new(&cpu, &model, &tokenizer);
/// let mut messages = Vec::new();
/// for text in ["Hello", "What day was I born?"] {
///     messages.push(Message::new("user", text));
///     let prompt = tokenizer.encode_chat(&messages)?;
///     let reply = generator.reply(&prompt, &options, |piece| Ok::<_, Error>(print!("{piece}")))?;
///     assert_eq!(reply.cached_tokens > 0, messages.len() > 1);
///     messages.push(Message::new("assistant", reply.text));
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct TextGenerator<'a> {
    context: &'a Context,
    model: &'a Transformer,
    tokenizer: &'a Tokenizer,
    session: Option<(SessionOptions, TextSession<'a>)>,
}

/// A finished reply, from a [`TextGenerator`] or a [`TextSession`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generated {
    /// The new text, without special tokens or the end token. As in transformers, it includes any
    /// stop string and the rest of that string's last token.
    pub text: String,
    /// The new tokens, an end token included.
    pub tokens: Vec<u32>,
    /// Why generation ended.
    pub stop: Stop,
    /// How many of the prompt's tokens were in the cache, and so were not computed.
    pub cached_tokens: usize,
    /// The time of the pass that computed the rest of the prompt and gave the first new token.
    pub prefill_time: Duration,
    /// From the first new token to the last, which leaves out the time of the prompt.
    pub decode_time: Duration,
}

/// Why generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The last token is one of [`GenerationOptions::end_tokens`].
    EndToken,
    /// The last token completes one of [`GenerationOptions::stop_strings`].
    StopString,
    /// There are [`GenerationOptions::max_tokens`] tokens.
    MaxTokens,
    /// The model's context has no room for more.
    ContextFull,
}

impl Stop {
    /// `end_token`, `stop_string`, `max_tokens` or `context_full`.
    pub fn name(self) -> &'static str {
        match self {
            Self::EndToken => "end_token",
            Self::StopString => "stop_string",
            Self::MaxTokens => "max_tokens",
            Self::ContextFull => "context_full",
        }
    }
}

impl<'a> TextGenerator<'a> {
    /// It takes no memory until its first prompt.
    pub fn new(context: &'a Context, model: &'a Transformer, tokenizer: &'a Tokenizer) -> Self {
        Self { context, model, tokenizer, session: None }
    }

    /// Continues a text. The new tokens are decoded as a continuation of the prompt, so a leading
    /// space is kept. `show` gets each piece of new text as it comes, and an error from it ends the
    /// call.
    pub fn continue_text<E: From<Error>>(
        &mut self,
        prompt: &[u32],
        options: &GenerationOptions,
        show: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Generated, E> {
        self.generate(prompt, options, self.tokenizer.stream_after(prompt), show)
    }

    /// As [`continue_text`](Self::continue_text), for a chat prompt. The reply is decoded on its
    /// own, so a tokenizer that strips a text's leading space strips the reply's.
    pub fn reply<E: From<Error>>(
        &mut self,
        prompt: &[u32],
        options: &GenerationOptions,
        show: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Generated, E> {
        self.generate(prompt, options, self.tokenizer.stream(), show)
    }

    fn generate<E: From<Error>>(
        &mut self,
        prompt: &[u32],
        options: &GenerationOptions,
        stream: TextStream<'a>,
        mut show: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Generated, E> {
        let Self { context, model, tokenizer, .. } = *self;
        let session = match &mut self.session {
            Some((own, session)) if *own == options.session => session,
            other => {
                let session = TextSession::new(context, model, tokenizer, &options.session)?;
                &mut other.insert((options.session.clone(), session.reusing_cache())).1
            }
        };
        let request = session.add(prompt, options, stream)?;
        let mut read = || loop {
            for update in session.step()?.into_iter().filter(|update| update.request == request) {
                if !update.piece.is_empty() {
                    show(&update.piece)?;
                }
                if let Some(generated) = update.end {
                    return Ok(generated?);
                }
            }
        };
        let generated = read();
        session.cancel(request);
        generated
    }
}
