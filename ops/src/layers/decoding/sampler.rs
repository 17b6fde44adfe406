//! Choosing a token: from the top candidates where they decide it, and otherwise from the whole
//! row.
//!
//! Both give the same token, so a sequence's tokens do not depend on the rest of its batch.

use std::sync::Arc;

use tensorhal_hal::{Error, ErrorKind, Result};

use super::draw::{self, UnlistedWeights};
use super::summary::{CANDIDATE_COUNT, Candidates, HostSummary, Need, has_total_at};
use super::{Logits, Rules, Sampling};

/// The relative error allowed in a device's total. Its terms and their sum are `f32`.
const TOTAL_TOLERANCE: f64 = 1e-4;

#[derive(Debug)]
pub(super) struct Sampler {
    pub(super) sampling: Sampling,
    rules: Option<Arc<dyn Rules>>,
}

/// One choice, whichever way it is made.
#[derive(Clone, Copy)]
struct Choice<'a> {
    sampling: &'a Sampling,
    rules: &'a dyn Fn(&mut Logits),
    /// Above 0 and at most 1, so that a token of no weight is never drawn.
    draw: f64,
}

impl Sampler {
    pub(super) fn new(sampling: Sampling, rules: Option<Arc<dyn Rules>>) -> Self {
        Self { sampling, rules }
    }

    pub(super) fn need(&self) -> Need {
        let Sampling { temperature, top_k, .. } = self.sampling;
        if temperature == 0.0 {
            return if self.rules.is_none() { Need::Argmax } else { Need::Candidates };
        }
        match top_k {
            0 if has_total_at(temperature) => Need::CandidatesAndTotal,
            1..CANDIDATE_COUNT => Need::Candidates,
            _ => Need::Whole,
        }
    }

    /// The token that follows `tokens`, whose logits are in `row`.
    pub(super) fn choose(
        &self,
        summary: &HostSummary,
        row: usize,
        tokens: &[u32],
        prompt_length: usize,
    ) -> Result<u32> {
        let bits = (self.sampling.generator)(self.sampling.seed, tokens.len() - prompt_length);
        let draw = ((bits >> 11) + 1) as f64 / (1u64 << 53) as f64;
        let rules = |logits: &mut Logits| {
            self.rules.iter().for_each(|rules| rules.apply(tokens, prompt_length, logits));
        };
        let choice = Choice { sampling: &self.sampling, rules: &rules, draw };
        if let Some(list) = summary.candidates(row) {
            check_finite(list.logits)?;
            if self.need() == Need::Argmax {
                return Ok(list.tokens[0] as u32);
            } else if let Some(token) = choice.among_candidates(list) {
                return Ok(token);
            }
        }
        choice.among_all(summary.whole(row)?)
    }
}

impl Choice<'_> {
    fn among_all(self, logits: Vec<f32>) -> Result<u32> {
        check_finite(&logits)?;
        let mut logits = Logits::whole(logits);
        (self.rules)(&mut logits);
        let max_logit = max_logit(&logits.values);
        let entries = (0..).zip(logits.values.iter().copied());
        let token = match max_logit.is_finite() {
            false => None,
            true if self.sampling.temperature == 0.0 => first_at(max_logit, entries),
            true => {
                let floor = self.top_k_floor(&logits.values).unwrap_or(f32::NEG_INFINITY);
                let weights = self.weights(entries.filter(|&(_, logit)| logit >= floor), max_logit);
                draw::token(self.sampling, weights, UnlistedWeights::NOTHING, self.draw)
            }
        };
        let message = "the model's generation settings leave no token to choose";
        token.ok_or_else(|| Error::new(ErrorKind::InvalidOption, message))
    }

    /// `None` if tokens that are not on the list could change the choice.
    fn among_candidates(self, list: Candidates<'_>) -> Option<u32> {
        // No token that is missing has a logit above this.
        let ceiling = *list.logits.last()?;
        let mut logits = Logits::listed(list);
        (self.rules)(&mut logits);
        let max_logit = max_logit(&logits.values);
        if logits.needs_whole_row || !max_logit.is_finite() || max_logit <= ceiling {
            return None;
        }
        let entries = logits.tokens.iter().flatten().copied().zip(logits.values.iter().copied());
        if self.sampling.temperature == 0.0 {
            return first_at(max_logit, entries);
        } else if self.sampling.top_k > 0 {
            let floor = self.top_k_floor(&logits.values).filter(|&floor| floor > ceiling)?;
            let weights = self.weights(entries.filter(|&(_, logit)| logit >= floor), max_logit);
            return draw::token(self.sampling, weights, UnlistedWeights::NOTHING, self.draw);
        }

        // The device's total is of the logits as they were before the rules.
        let best = list.logits[0];
        let total = f64::from(list.total?);
        let listed: f64 = list.logits.iter().map(|&logit| self.weight(logit, best)).sum();
        let scale = self.weight(best, max_logit);
        let heaviest = self.weight(ceiling, max_logit);
        let [least, most] = [-TOTAL_TOLERANCE, TOTAL_TOLERANCE]
            .map(|error| (total * (1.0 + error) - listed) * scale);
        if !(most.is_finite() && most > 0.0) {
            return None;
        }
        let least = (least - logits.lowered_unseen as f64 * heaviest).max(0.0);
        let (weights, light): (_, Vec<_>) = self
            .weights(entries, max_logit)
            .into_iter()
            .partition(|&(_, weight)| weight > heaviest);
        let light = draw::total(&light);
        let rest = UnlistedWeights { least: least + light, most: most + light, heaviest };
        draw::token(self.sampling, weights, rest, self.draw)
    }

    /// The least logit that top-k keeps, unless it keeps all of `logits`.
    fn top_k_floor(self, logits: &[f32]) -> Option<f32> {
        let count = Some(self.sampling.top_k).filter(|count| (1..logits.len()).contains(count))?;
        Some(*logits.to_vec().select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a)).1)
    }

    /// It is 1 for the largest logit.
    fn weight(self, logit: f32, max_logit: f32) -> f64 {
        (f64::from(logit - max_logit) / self.sampling.temperature).exp()
    }

    fn weights(self, entries: impl Iterator<Item = (u32, f32)>, max_logit: f32) -> Vec<(u32, f64)> {
        entries.map(|(token, logit)| (token, self.weight(logit, max_logit))).collect()
    }
}

fn max_logit(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}

fn first_at(max_logit: f32, mut entries: impl Iterator<Item = (u32, f32)>) -> Option<u32> {
    entries.find(|&(_, logit)| logit == max_logit).map(|(token, _)| token)
}

fn check_finite(logits: &[f32]) -> Result<()> {
    if max_logit(logits).is_finite() && !logits.iter().any(|logit| logit.is_nan()) {
        return Ok(());
    }
    let message = "the logits are not finite: a weight is not, or the model overflows its dtype";
    Err(Error::new(ErrorKind::NotFinite, message))
}
