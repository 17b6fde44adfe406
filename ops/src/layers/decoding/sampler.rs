//! Choosing a token: from a short list where that settles it, and otherwise from the whole row.
//!
//! Both give the same token, so it does not matter which a sequence's neighbours made it take.

use std::sync::Arc;

use tensorhal_hal::{Error, ErrorKind, Result};

use super::draw::{self, Rest};
use super::report::{LIST_LENGTH, Need, Received, ShortList, has_total_at};
use super::{Logits, Rules, Sampling};

/// How far a device's total may be out, as a share of it. Its terms and their sum are `f32`.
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
        match top_k {
            _ if temperature == 0.0 && self.rules.is_none() => Need::Likeliest,
            _ if temperature == 0.0 => Need::List,
            0 if has_total_at(temperature) => Need::ListAndTotal,
            1..LIST_LENGTH => Need::List,
            _ => Need::Whole,
        }
    }

    /// The token that follows `tokens`, whose logits are in `row`.
    pub(super) fn choose(
        &self,
        received: &Received,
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
        if let Some(list) = received.short_list(row) {
            check_sound(list.logits)?;
            if self.need() == Need::Likeliest {
                return Ok(list.tokens[0] as u32);
            } else if let Some(token) = choice.among_listed(list) {
                return Ok(token);
            }
        }
        choice.among_all(received.whole(row)?)
    }
}

impl Choice<'_> {
    fn among_all(self, logits: Vec<f32>) -> Result<u32> {
        check_sound(&logits)?;
        let mut logits = Logits::whole(logits);
        (self.rules)(&mut logits);
        let peak = peak(&logits.values);
        let entries = (0..).zip(logits.values.iter().copied());
        let token = match peak.is_finite() {
            false => None,
            true if self.sampling.temperature == 0.0 => first_at(peak, entries),
            true => {
                let floor = self.top_k_floor(&logits.values).unwrap_or(f32::NEG_INFINITY);
                let weights = self.weights(entries.filter(|&(_, logit)| logit >= floor), peak);
                draw::token(self.sampling, weights, Rest::NOTHING, self.draw)
            }
        };
        let message = "the model's generation settings leave no token to choose";
        token.ok_or_else(|| Error::new(ErrorKind::InvalidOption, message))
    }

    /// `None` if tokens that are not on the list could change the choice.
    fn among_listed(self, list: ShortList<'_>) -> Option<u32> {
        // No token that is missing has a logit above this.
        let ceiling = *list.logits.last()?;
        let mut logits = Logits::listed(list);
        (self.rules)(&mut logits);
        let peak = peak(&logits.values);
        if logits.needs_whole_row || !peak.is_finite() || peak <= ceiling {
            return None;
        }
        let entries = logits.tokens.iter().flatten().copied().zip(logits.values.iter().copied());
        if self.sampling.temperature == 0.0 {
            return first_at(peak, entries);
        } else if self.sampling.top_k > 0 {
            let floor = self.top_k_floor(&logits.values).filter(|&floor| floor > ceiling)?;
            let weights = self.weights(entries.filter(|&(_, logit)| logit >= floor), peak);
            return draw::token(self.sampling, weights, Rest::NOTHING, self.draw);
        }

        // The device's total is of the logits as they were before the rules.
        let best = list.logits[0];
        let total = f64::from(list.total?);
        let listed: f64 = list.logits.iter().map(|&logit| self.weight(logit, best)).sum();
        let scale = self.weight(best, peak);
        let heaviest = self.weight(ceiling, peak);
        let [least, most] = [-TOTAL_TOLERANCE, TOTAL_TOLERANCE]
            .map(|error| (total * (1.0 + error) - listed) * scale);
        if !(most.is_finite() && most > 0.0) {
            return None;
        }
        let least = (least - logits.lowered_unseen as f64 * heaviest).max(0.0);
        let (weights, light): (_, Vec<_>) =
            self.weights(entries, peak).into_iter().partition(|&(_, weight)| weight > heaviest);
        let light = draw::total(&light);
        let rest = Rest { least: least + light, most: most + light, heaviest };
        draw::token(self.sampling, weights, rest, self.draw)
    }

    /// The least logit that top-k keeps, unless it keeps all of `logits`.
    fn top_k_floor(self, logits: &[f32]) -> Option<f32> {
        let count = Some(self.sampling.top_k).filter(|count| (1..logits.len()).contains(count))?;
        Some(*logits.to_vec().select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a)).1)
    }

    /// It is 1 at the peak.
    fn weight(self, logit: f32, peak: f32) -> f64 {
        (f64::from(logit - peak) / self.sampling.temperature).exp()
    }

    fn weights(self, entries: impl Iterator<Item = (u32, f32)>, peak: f32) -> Vec<(u32, f64)> {
        entries.map(|(token, logit)| (token, self.weight(logit, peak))).collect()
    }
}

fn peak(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}

fn first_at(peak: f32, mut entries: impl Iterator<Item = (u32, f32)>) -> Option<u32> {
    entries.find(|&(_, logit)| logit == peak).map(|(token, _)| token)
}

fn check_sound(logits: &[f32]) -> Result<()> {
    if peak(logits).is_finite() && !logits.iter().any(|logit| logit.is_nan()) {
        return Ok(());
    }
    let message = "the logits are not finite: a weight is not, or the model overflows its dtype";
    Err(Error::new(ErrorKind::NotFinite, message))
}
