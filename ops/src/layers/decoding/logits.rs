//! Rules that favour or forbid tokens, written once for a whole row and for its top candidates.

use std::fmt::Debug;

use super::summary::Candidates;

/// Changes a [request](super::Request::rules)'s logits before each token is chosen.
pub trait Rules: Debug + Send + Sync {
    /// `tokens` are the prompt and the reply so far. It may be called twice for one token, and must
    /// make the same changes both times.
    fn apply(&self, tokens: &[u32], prompt_length: usize, logits: &mut Logits);
}

/// The logits of one sequence, as [`Rules`] see them. The host may have downloaded only the top
/// candidates.
///
/// The chosen token is always the one that the whole row would give. A token outside the vocabulary
/// is ignored.
#[derive(Debug)]
pub struct Logits {
    pub(super) values: Vec<f32>,
    /// The token of each value, ascending, unless all are there.
    pub(super) tokens: Option<Vec<u32>>,
    vocabulary: usize,
    /// An upper bound on the number of lowered tokens that are not among the candidates.
    pub(super) lowered_unseen: usize,
    pub(super) needs_whole_row: bool,
}

impl Logits {
    pub(super) fn whole(values: Vec<f32>) -> Self {
        let vocabulary = values.len();
        Self { values, tokens: None, vocabulary, lowered_unseen: 0, needs_whole_row: false }
    }

    pub(super) fn listed(list: Candidates<'_>) -> Self {
        let tokens = list.tokens.iter().map(|&token| token as u32);
        let mut entries: Vec<_> = tokens.zip(list.logits.iter().copied()).collect();
        entries.sort_unstable_by_key(|&(token, _)| token);
        let (tokens, values) = entries.into_iter().unzip();
        Self { tokens: Some(tokens), vocabulary: list.vocabulary, ..Self::whole(values) }
    }

    /// Replaces the logit of `token` with what `lowered` makes of it, if that is less. It never
    /// costs a download. `-∞` forbids the token.
    pub fn lower(&mut self, token: u32, lowered: impl FnOnce(f32) -> f32) {
        match self.find(token) {
            Ok(logit) => *logit = logit.min(lowered(*logit)),
            Err(exists) => self.lowered_unseen += usize::from(exists),
        }
    }

    /// Replaces the logit of `token` with what `changed` makes of it. For an unlikely token, that
    /// costs a download of the whole row.
    pub fn change(&mut self, token: u32, changed: impl FnOnce(f32) -> f32) {
        match self.find(token) {
            Ok(logit) => {
                *logit = changed(*logit);
                self.needs_whole_row |= logit.is_nan();
            }
            Err(exists) => self.needs_whole_row |= exists,
        }
    }

    /// Forbids every token, so that only those that are then [changed](Self::change) can be chosen.
    pub fn forbid_all(&mut self) {
        self.values.fill(f32::NEG_INFINITY);
        self.needs_whole_row |= self.tokens.is_some();
    }

    /// The error is whether the vocabulary has the token.
    fn find(&mut self, token: u32) -> Result<&mut f32, bool> {
        let place = match &self.tokens {
            Some(tokens) => tokens.binary_search(&token).ok(),
            None => Some(token as usize),
        };
        place.and_then(|at| self.values.get_mut(at)).ok_or((token as usize) < self.vocabulary)
    }
}
