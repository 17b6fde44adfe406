//! Takes requests at any time, and decodes them together.

use std::collections::VecDeque;

use tensorhal_hal::{Error, ErrorKind, Result};

use super::passes::Passes;
use super::request::Sequence;
use super::{Decoder, Request, RequestId, Update};
use crate::execute::capture::{self, Uncapturable};
use crate::{Context, check};

const MAX_PAGE_SIZE: usize = 1 << 16;

/// How a [`Session`] runs. Start from the default, and set the fields. No option changes the tokens
/// that are generated, except that another page size may round differently.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The most requests that are decoded together. The default is 16.
    pub batch: usize,
    /// The most tokens in the cache, rounded up to whole pages. It also keeps within the device's
    /// memory, which is the only limit by default.
    pub cache_tokens: Option<usize>,
    /// The tokens in a page. The default is 128. Devices are fastest with a multiple of that.
    pub page_size: usize,
    /// Whether steps are captured and replayed, as they are by default. On an
    /// [observed](Context::is_observed) context they never are.
    pub replays: bool,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self { batch: 16, cache_tokens: None, page_size: 128, replays: true }
    }
}

/// Generates tokens for many requests at once, by continuous batching. The [module](super) has an
/// example.
///
/// Requests start in the order in which they were added. Each gets the tokens that it would get
/// alone, and gives its pages back when it ends. While the cache is full new ones wait, and the
/// newest of those that run may be preempted and computed again later.
#[derive(Debug)]
pub struct Session<Model> {
    pub(super) passes: Passes<Model>,
    pub(super) batch: usize,
    context_length: usize,
    /// Oldest first, and all older than those that wait.
    pub(super) running: Vec<Sequence>,
    pub(super) waiting: VecDeque<Sequence>,
    /// The last request that set `reuses_cache`, which has ended but still has its pages.
    pub(super) cached_prefix: Option<Sequence>,
    next_id: RequestId,
    /// Where the next decoding pass starts, when one cannot take all that run.
    pub(super) next_in_rotation: RequestId,
    pub(super) prefills_in_a_row: usize,
    /// One was preempted, and none has ended since. Another that started would be preempted too.
    pub(super) is_full: bool,
}

impl<Model: Decoder> Session<Model> {
    /// It takes no memory until its first step. `context` is the model's device, with any policy.
    /// If it has a [tape](Context::with_tape), the session records nothing there.
    pub fn new(context: &Context, model: Model, options: &SessionOptions) -> Result<Self> {
        let shape = model.shape();
        check::positive("batch", options.batch)?;
        check::positive("cache_tokens", options.cache_tokens.unwrap_or(1))?;
        if !(1..=MAX_PAGE_SIZE).contains(&options.page_size) {
            let expected = format_args!("1 to {MAX_PAGE_SIZE}");
            return Err(check::wrong_option("page_size", expected, options.page_size));
        }
        check::float("the cache", shape.dtype)?;
        Ok(Self {
            batch: options.batch,
            context_length: shape.context_length,
            passes: Passes::new(&context.untaped(), model, shape, options)?,
            running: Vec::new(),
            waiting: VecDeque::new(),
            cached_prefix: None,
            next_id: RequestId(0),
            next_in_rotation: RequestId(0),
            prefills_in_a_row: 0,
            is_full: false,
        })
    }

    /// Puts `request` in the queue, unless its settings are wrong or its prompt could never fit.
    pub fn add(&mut self, request: Request) -> Result<RequestId> {
        if let Some(group) = &self.passes.cache.group {
            group.agree(&format!("on a request with the digest {:x}", request.digest()))?;
        }
        request.sampling.validate()?;
        check::positive("max_tokens", request.max_tokens)?;
        let length = request.prompt.len();
        if length == 0 {
            return Err(Error::new(ErrorKind::InvalidShape, "the prompt has no tokens"));
        }
        for (name, limit) in [
            ("the model's context", self.context_length),
            ("the cache's limit", self.passes.cache.limit_in_tokens()),
        ] {
            if length > limit {
                let message = format!("the prompt's {length} tokens are beyond {name} of {limit}");
                return Err(Error::new(ErrorKind::InvalidShape, message));
            }
        }
        let id = self.next_id;
        self.next_id.0 += 1;
        self.waiting.push_back(Sequence::new(id, request, self.context_length));
        Ok(id)
    }

    /// Ends a request now, with no further update. False if it had ended already.
    pub fn cancel(&mut self, request: RequestId) -> bool {
        if let Ok(place) = self.running.binary_search_by_key(&request, |it| it.id) {
            let sequence = self.running.remove(place);
            self.end(sequence);
            return true;
        }
        let place = self.waiting.binary_search_by_key(&request, |it| it.id);
        let was_waiting = place.is_ok_and(|place| self.waiting.remove(place).is_some());
        self.release_if_idle();
        was_waiting
    }

    /// How many requests have not ended, whether they run or wait.
    pub fn len(&self) -> usize {
        self.running.len() + self.waiting.len()
    }

    /// Whether every request has ended.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Runs one pass: over a prompt, if one can start, or else for the next token of up to 64
    /// replies. A pass that catches up on a preempted request may give nothing.
    ///
    /// # Errors
    ///
    /// The failure of a single request is reported in its [`Update`]. An error is returned here if
    /// a decoding pass fails for the whole batch, or if this is called within a
    /// [capture](Context::capture). The requests are then left as they were.
    pub fn step(&mut self) -> Result<Vec<Update>> {
        let runtime = self.passes.context.runtime();
        runtime.operation("Session::step", || {
            capture::refuse(runtime, Uncapturable::Session)?;
            capture::refuse_other_device(runtime)
        })?;
        let updates = self.pass()?;
        // Devices of different kinds may round a draw differently, and each rank would go on with
        // its own.
        if let Some(group) = &self.passes.cache.group
            && let Some(tokens) =
                updates.iter().map(|it| it.token.as_ref().ok()).collect::<Option<Vec<_>>>()
        {
            group.agree(&format!("on the tokens {tokens:?}"))?;
        }
        Ok(updates)
    }

    fn pass(&mut self) -> Result<Vec<Update>> {
        // Prompts whose replies end at once must not hold up the others for ever.
        if (self.prefills_in_a_row < self.batch || self.running.is_empty())
            && let Some(sequence) = self.next_to_start()
        {
            self.prefills_in_a_row += 1;
            return Ok(Vec::from_iter(self.start(sequence)));
        }
        self.prefills_in_a_row = 0;
        self.decode()
    }
}
