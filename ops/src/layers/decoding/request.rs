//! What is asked of a session, and what it answers.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use tensorhal_hal::Result;

use super::Rules;
use super::sampler::Sampler;
use crate::check;

/// A prompt, and how to continue it. Start from [`new`](Self::new) and set the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// At least one token.
    pub prompt: Vec<u32>,
    /// The most new tokens, at least 1. No memory is set aside for them.
    pub max_tokens: usize,
    /// Any of these ends the reply, as its last token.
    pub end_tokens: Vec<u32>,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// Rules that change the logits before sampling, such as a repetition penalty.
    pub rules: Option<Arc<dyn Rules>>,
    /// Prefix caching, for the turns of a conversation. The session keeps the keys and values of
    /// the last request that set this, with its reply, and computes only what follows the prefix
    /// that the two share. The logits may then differ by rounding. If the weights have changed
    /// since, the prefix keeps its old keys and values, so start a new session.
    pub reuses_cache: bool,
}

impl Request {
    /// Takes the likeliest token, `max_tokens` times.
    pub fn new(prompt: impl Into<Vec<u32>>, max_tokens: usize) -> Self {
        Self {
            prompt: prompt.into(),
            max_tokens,
            end_tokens: Vec::new(),
            sampling: Sampling::default(),
            rules: None,
            reuses_cache: false,
        }
    }

    /// A hash for ranks to compare. It leaves out the rules and the generator, which are code.
    pub(super) fn digest(&self) -> u64 {
        let Sampling { temperature, top_k, top_p, min_p, seed, .. } = self.sampling;
        let sampling = ([temperature, top_p, min_p].map(f64::to_bits), top_k, seed);
        FxBuildHasher.hash_one((
            &self.prompt,
            self.max_tokens,
            &self.end_tokens,
            sampling,
            self.reuses_cache,
        ))
    }
}

/// How tokens are chosen. The limits apply in the order of the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. At 0, the default, the likeliest token is taken.
    pub temperature: f64,
    /// Only this many of the likeliest tokens, and any that tie with them, can be drawn. At 0, the
    /// default, all can.
    pub top_k: usize,
    /// Only the likeliest tokens that together have this much of the probability can be drawn.
    pub top_p: f64,
    /// Only tokens with at least this share of the likeliest one's probability can be drawn.
    pub min_p: f64,
    /// The seed of the random draws.
    pub seed: u64,
    /// Gives the random bits for a seed and a place in the reply. The default is SplitMix64.
    /// `tensorhal-models` sets it, so that a seed gives the tokens that it gave in release 0.1.
    #[doc(hidden)]
    pub generator: fn(u64, usize) -> u64,
}

fn split_mix(seed: u64, place: usize) -> u64 {
    let state = seed.wrapping_add((place as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mix = |bits: u64, shift: u32, factor: u64| (bits ^ bits >> shift).wrapping_mul(factor);
    mix(mix(mix(state, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0, seed: 0, generator: split_mix }
    }
}

impl Sampling {
    /// Fails as [`Session::add`](super::Session::add) would, if a field is out of its range.
    pub fn validate(&self) -> Result<()> {
        let Self { temperature, top_p, min_p, .. } = *self;
        if !(temperature >= 0.0 && temperature.is_finite()) {
            Err(check::wrong_option("temperature", "0 or more", temperature))
        } else if !(top_p > 0.0 && top_p <= 1.0) {
            Err(check::wrong_option("top-p", "above 0 and at most 1", top_p))
        } else if !(0.0..=1.0).contains(&min_p) {
            Err(check::wrong_option("min-p", "0 to 1", min_p))
        } else {
            Ok(())
        }
    }
}

/// Names a request within its session. Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(super) u64);

/// The next token of a reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// The request that it belongs to.
    pub request: RequestId,
    /// An error ends this reply, and no other.
    pub token: Result<u32>,
    /// Whether the reply has ended.
    pub is_last: bool,
    /// How many of the prompt's tokens were [in the cache](Request::reuses_cache).
    pub cached_tokens: usize,
}

/// A request in progress.
#[derive(Debug)]
pub(super) struct Sequence {
    pub(super) id: RequestId,
    /// The prompt, and then the reply so far.
    pub(super) tokens: Vec<u32>,
    pub(super) prompt_length: usize,
    /// The most tokens that it will compute. A reply's last is never fed back.
    pub(super) longest: usize,
    pub(super) end_tokens: Vec<u32>,
    pub(super) sampler: Sampler,
    pub(super) reuses_cache: bool,
    pub(super) cached_tokens: usize,
    pub(super) pages: Vec<usize>,
    /// How many of the tokens have their keys and values in the pages.
    pub(super) computed: usize,
    /// It ran out of memory even in a pass of its own. So it starts again, and runs to its end,
    /// with no other beside it, no graph, and a cache that has nothing to spare.
    pub(super) is_short_of_memory: bool,
}

impl Sequence {
    pub(super) fn new(id: RequestId, request: Request, context_length: usize) -> Self {
        let Request { prompt, max_tokens, end_tokens, sampling, rules, reuses_cache } = request;
        Self {
            id,
            prompt_length: prompt.len(),
            longest: prompt.len().saturating_add(max_tokens - 1).min(context_length),
            tokens: prompt,
            end_tokens,
            sampler: Sampler::new(sampling, rules),
            reuses_cache,
            cached_tokens: 0,
            pages: Vec::new(),
            computed: 0,
            is_short_of_memory: false,
        }
    }

    /// Takes its next token, or its failure.
    pub(super) fn advance(&mut self, token: Result<u32>) -> Update {
        self.tokens.extend(&token);
        let goes_on = token.as_ref().is_ok_and(|token| !self.end_tokens.contains(token));
        let is_last = !goes_on || self.tokens.len() > self.longest;
        Update { request: self.id, token, is_last, cached_tokens: self.cached_tokens }
    }
}
