//! Generating text for many prompts at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tensorhal::Context;
use tensorhal::layers::decoding::{RequestId, Session, SessionOptions, Update};

use super::partial_reply::PartialReply;
use super::stop_strings::StopStrings;
use crate::{Error, Generated, GenerationOptions, Result, TextStream, Tokenizer, Transformer};

/// A [`Session`] that gives text, and stops at stop strings.
///
/// It takes prompts at any time, and each gets what a new [`TextGenerator`](crate::TextGenerator)
/// would give it.
///
/// ```
/// use tensorhal_models::{Checkpoint, TextSession};
///
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = Checkpoint::open("tests/fixtures/chat")?;
/// let model = checkpoint.load(&cpu)?;
/// let tokenizer = checkpoint.tokenizer()?;
/// let options = checkpoint.generation_options()?;
/// let mut session = TextSession::new(&cpu, &model, &tokenizer, &options.session)?;
/// let cat = session.continue_text(&tokenizer.encode("The cat")?, &options)?;
/// session.continue_text(&tokenizer.encode("Count:")?, &options)?;
/// while !session.is_empty() {
///     for update in session.step()? {
///         if let Some(generated) = update.end.transpose()? {
///             assert_eq!(generated.text == " sat on the mat.", update.request == cat);
///         }
///     }
/// }
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct TextSession<'a> {
    session: Session<&'a Transformer>,
    model: &'a Transformer,
    tokenizer: &'a Tokenizer,
    replies: BTreeMap<RequestId, PartialReply<'a>>,
    reuses_cache: bool,
    decoded_tokens: usize,
    decode_time: Duration,
}

/// What a token added to a reply, from [`TextSession::step`].
#[derive(Debug)]
#[non_exhaustive]
pub struct TextUpdate {
    /// The request that it belongs to.
    pub request: RequestId,
    /// The new text, which may be empty.
    pub piece: String,
    /// The whole reply once it has ended, or the error that ended it. Other requests are not
    /// affected.
    pub end: Option<Result<Generated>>,
}

impl<'a> TextSession<'a> {
    /// It takes no memory until its first step.
    pub fn new(
        context: &Context,
        model: &'a Transformer,
        tokenizer: &'a Tokenizer,
        options: &SessionOptions,
    ) -> Result<Self> {
        model.check_generates()?;
        Ok(Self {
            session: Session::new(context, model, options).map_err(Error::of_session)?,
            model,
            tokenizer,
            replies: BTreeMap::new(),
            reuses_cache: false,
            decoded_tokens: 0,
            decode_time: Duration::ZERO,
        })
    }

    pub(super) fn reusing_cache(self) -> Self {
        Self { reuses_cache: true, ..self }
    }

    /// Adds a text to continue. The new tokens are decoded as a continuation of the prompt, so a
    /// leading space is kept.
    pub fn continue_text(
        &mut self,
        prompt: &[u32],
        options: &GenerationOptions,
    ) -> Result<RequestId> {
        self.add(prompt, options, self.tokenizer.stream_after(prompt))
    }

    /// Adds a chat prompt. The reply is decoded on its own, so a tokenizer that strips a text's
    /// leading space strips the reply's.
    pub fn reply(&mut self, prompt: &[u32], options: &GenerationOptions) -> Result<RequestId> {
        self.add(prompt, options, self.tokenizer.stream())
    }

    pub(super) fn add(
        &mut self,
        prompt: &[u32],
        options: &GenerationOptions,
        stream: TextStream<'a>,
    ) -> Result<RequestId> {
        let stop_strings = StopStrings::new(&options.stop_strings, self.tokenizer, prompt)?;
        let mut request = self.model.request_for_text(prompt, options)?;
        request.reuses_cache = self.reuses_cache;
        // A reply of no tokens needs an update to end with, and leaves that update's token out.
        request.max_tokens = request.max_tokens.max(1);
        let id = self.session.add(request).map_err(Error::of_session)?;
        self.replies.insert(id, PartialReply::new(options, stop_strings, stream));
        Ok(id)
    }

    /// As [`Session::cancel`].
    pub fn cancel(&mut self, request: RequestId) -> bool {
        self.replies.remove(&request);
        self.session.cancel(request)
    }

    /// As [`Session::len`].
    pub fn len(&self) -> usize {
        self.session.len()
    }

    /// As [`Session::is_empty`].
    pub fn is_empty(&self) -> bool {
        self.session.is_empty()
    }

    /// The decoding rate so far in tokens per second, over all replies. Each reply's first token
    /// and its time count as prefill, and are left out.
    pub fn decode_rate(&self) -> Option<f64> {
        let seconds = self.decode_time.as_secs_f64();
        (self.decoded_tokens > 0).then(|| self.decoded_tokens as f64 / seconds)
    }

    /// As [`Session::step`].
    pub fn step(&mut self) -> Result<Vec<TextUpdate>> {
        let start = Instant::now();
        let updates = self.session.step().map_err(Error::of_session)?;
        let is_prefill = updates.iter().any(|it| !self.replies[&it.request].has_started());
        let updates = Vec::from_iter(updates.into_iter().map(|update| self.take(update, start)));
        if !is_prefill {
            self.decoded_tokens += updates.len();
            self.decode_time += start.elapsed();
        }
        Ok(updates)
    }

    fn take(&mut self, update: Update, step_start: Instant) -> TextUpdate {
        let request = update.request;
        let mut partial = self.replies.remove(&request).expect("every request has a partial reply");
        let known = partial.text().len();
        let Some(stop) = partial.push(update, step_start).transpose() else {
            let piece = partial.text()[known..].to_owned();
            self.replies.insert(request, partial);
            return TextUpdate { request, piece, end: None };
        };
        self.session.cancel(request);
        let end = stop.and_then(|stop| partial.finish(stop));
        let piece = end.as_ref().map_or("", |generated| &generated.text[known..]).to_owned();
        TextUpdate { request, piece, end: Some(end) }
    }
}
