//! Decides which sequences run, and which are preempted when memory is short.
//!
//! The newest is always preempted, so the oldest always advances. One that was preempted is
//! computed again as it was the first time, its prompt in one pass and then its tokens one by one,
//! and so has the same keys and values to the bit.

use tensorhal_hal::{Error, ErrorKind, Result};

use super::request::Sequence;
use super::summary::HostSummary;
use super::{Decoder, Session, Update};

/// The most sequences in a pass. Up to this many, a row's result does not depend on the batch size.
const MAX_ROWS: usize = tensorhal_hal::DECODING_ROWS;
/// Each growth costs new graphs, so after its first pages a cache takes at least this many to
/// spare.
const MIN_SPARE_PAGES: usize = 3;
/// A cache that falls empty keeps its memory and its graphs only if it is no larger than this.
const MAX_IDLE_PAGES: usize = 32;

impl<Model: Decoder> Session<Model> {
    pub(super) fn next_to_start(&mut self) -> Option<Sequence> {
        let next = self.waiting.front()?;
        let cache = &self.passes.cache;
        if let Some(oldest) = self.running.first() {
            if self.running.len() >= self.batch || self.is_full || oldest.is_short_of_memory {
                return None;
            }
            // A page is left for each that may need another, or it would soon be preempted.
            let will_grow =
                |it: &&Sequence| cache.pages_for(it.longest) > cache.pages_for(it.tokens.len());
            let reserve = self.running.iter().chain([next]).filter(will_grow).count();
            let room =
                cache.room() + self.cached_prefix.as_ref().map_or(0, |kept| kept.pages.len());
            if cache.pages_for(next.tokens.len()) + reserve > room {
                return None;
            }
        }
        self.waiting.pop_front()
    }

    pub(super) fn start(&mut self, mut sequence: Sequence) -> Option<Update> {
        let summary = match self.find_room(&mut sequence) {
            Ok(true) => self.passes.prefill(&sequence),
            Ok(false) if self.running.is_empty() => return Some(self.fail_as_too_long(sequence)),
            Ok(false) => {
                self.preempt(sequence);
                return None;
            }
            Err(error) => Err(error),
        };
        match summary {
            Ok(summary) => {
                sequence.computed = sequence.prompt_length;
                self.running.push(sequence);
                self.choose_tokens(self.running.len() - 1, &summary, 1).pop()
            }
            Err(error) => self.retry_or_fail(sequence, error),
        }
    }

    fn find_room(&mut self, sequence: &mut Sequence) -> Result<bool> {
        self.is_full = false;
        if sequence.is_short_of_memory {
            self.drop_cached_prefix();
            self.passes.drop_graphs();
            self.passes.cache.release()?;
        } else if let Some(mut kept) = self.cached_prefix.take_if(|_| sequence.reuses_cache) {
            // The last token is always computed, for its logits.
            let reusable = &sequence.tokens[..kept.computed.min(sequence.prompt_length - 1)];
            let shared = reusable.iter().zip(&kept.tokens).take_while(|(new, old)| new == old);
            sequence.computed = shared.count();
            self.passes.cache.truncate(&mut kept.pages, sequence.computed);
            sequence.pages = kept.pages;
            sequence.cached_tokens = sequence.computed;
        }
        self.reserve(sequence, self.running.len())
    }

    /// Gives `sequence` its pages, while `others` more are running. False if the cache is full.
    fn reserve(&mut self, sequence: &mut Sequence, others: usize) -> Result<bool> {
        if others == 0 {
            self.passes.cache.forget_refusal();
        }
        let capacity = self.passes.cache.capacity();
        let page_size = self.passes.cache.page_size;
        let least = if capacity == 0 { 0 } else { MIN_SPARE_PAGES };
        let is_short_of_memory = sequence.is_short_of_memory;
        // Growth is geometric, and makes room at once for the prompts that are about to start.
        let spare = || {
            let coming = self.waiting.iter().take(self.batch - 1 - others);
            let coming: usize = coming.map(|it| it.tokens.len().div_ceil(page_size)).sum();
            if is_short_of_memory { 0 } else { coming.max(capacity / 2).max(least) }
        };
        if self.passes.reserve(sequence, spare)? {
            return Ok(true);
        }
        Ok(self.drop_cached_prefix() && self.passes.reserve(sequence, || 0)?)
    }

    pub(super) fn decode(&mut self) -> Result<Vec<Update>> {
        let first = self.running.partition_point(|it| it.id < self.next_in_rotation);
        let first = if first == self.running.len() { 0 } else { first };
        let mut end = first;
        while end < self.running.len().min(first + MAX_ROWS) {
            if self.make_room_for(end)? {
                end += 1;
            } else if let Some(newest) = self.running.pop() {
                if self.running.is_empty() {
                    return Ok(vec![self.fail_as_too_long(newest)]);
                }
                self.preempt(newest);
            }
        }
        if end == first {
            return Ok(Vec::new());
        }
        match self.passes.decode(&self.running[first..end]) {
            Ok(summary) => {
                self.next_in_rotation.0 = self.running[end - 1].id.0 + 1;
                self.running[first..end].iter_mut().for_each(|it| it.computed += 1);
                Ok(self.choose_tokens(first, &summary, end - first))
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let newest = if self.passes.drop_graphs() { None } else { self.running.pop() };
                Ok(Vec::from_iter(newest.and_then(|newest| self.retry_or_fail(newest, error))))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the one that runs at `place` has a slot for its next token.
    fn make_room_for(&mut self, place: usize) -> Result<bool> {
        let sequence = &self.running[place];
        if self.passes.cache.pages_for(sequence.tokens.len()) <= sequence.pages.len() {
            return Ok(true);
        }
        let mut sequence = self.running.remove(place);
        let has_room = self.reserve(&mut sequence, self.running.len());
        self.running.insert(place, sequence);
        has_room
    }

    /// Chooses tokens for the `rows` that run from `first` on, except any that is still being
    /// recomputed after preemption.
    fn choose_tokens(&mut self, first: usize, summary: &HostSummary, rows: usize) -> Vec<Update> {
        let sequences = self.running[first..][..rows].iter_mut().enumerate();
        let due = sequences.filter(|(_, it)| it.computed == it.tokens.len());
        let updates = Vec::from_iter(due.map(|(row, it)| {
            let token = it.sampler.choose(summary, row, &it.tokens, it.prompt_length);
            it.reuses_cache &= token.is_ok();
            it.advance(token)
        }));
        for update in updates.iter().filter(|update| update.is_last) {
            self.cancel(update.request);
        }
        updates
    }

    /// A lack of memory is an error only for a sequence that had the device to itself.
    fn retry_or_fail(&mut self, mut sequence: Sequence, error: Error) -> Option<Update> {
        if error.kind() != ErrorKind::OutOfMemory || sequence.is_short_of_memory {
            return Some(self.fail(sequence, error));
        }
        sequence.is_short_of_memory = self.running.is_empty();
        self.preempt(sequence);
        None
    }

    fn fail_as_too_long(&mut self, sequence: Sequence) -> Update {
        let tokens = sequence.tokens.len();
        let limit = self.passes.cache.limit_in_tokens();
        let reason = match tokens > limit {
            true => format!("are beyond the cache's limit of {limit}"),
            false => "need a larger cache than the device has memory for".to_owned(),
        };
        let what = if tokens == sequence.prompt_length { "prompt" } else { "prompt and reply" };
        let message = format_args!("the {tokens} tokens of the {what} {reason}");
        self.fail(sequence, Error::new(ErrorKind::OutOfMemory, message))
    }

    fn fail(&mut self, mut sequence: Sequence, error: Error) -> Update {
        let update = sequence.advance(Err(error));
        sequence.reuses_cache = false;
        self.end(sequence);
        update
    }

    fn preempt(&mut self, mut sequence: Sequence) {
        self.passes.cache.truncate(&mut sequence.pages, 0);
        sequence.computed = 0;
        self.is_full = true;
        if sequence.tokens.len() == sequence.prompt_length {
            sequence.cached_tokens = 0;
        }
        self.waiting.push_front(sequence);
    }

    pub(super) fn end(&mut self, mut sequence: Sequence) {
        self.is_full = false;
        if sequence.reuses_cache {
            self.drop_cached_prefix();
            self.cached_prefix = Some(sequence);
            return;
        }
        self.passes.cache.truncate(&mut sequence.pages, 0);
        self.release_if_idle();
    }

    pub(super) fn release_if_idle(&mut self) {
        if self.is_empty()
            && self.cached_prefix.is_none()
            && self.passes.cache.capacity() > MAX_IDLE_PAGES
        {
            self.passes.drop_graphs();
            // The reply is complete. A device that has failed will say so at the next pass.
            let _ = self.passes.cache.release();
        }
    }

    /// Frees the cached prefix, and returns whether there was one.
    fn drop_cached_prefix(&mut self) -> bool {
        self.cached_prefix
            .take()
            .map(|mut kept| self.passes.cache.truncate(&mut kept.pages, 0))
            .is_some()
    }
}
