//! Choosing a token from its logits, on the host.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::rules::{self, Progress};
use crate::error::require;
use crate::{GenerationOptions, Result};

#[derive(Debug)]
pub(super) struct Sampler {
    pub(super) options: GenerationOptions,
    random: ChaCha8Rng,
}

impl Sampler {
    pub(super) fn new(options: &GenerationOptions) -> Result<Self> {
        let GenerationOptions { temperature, top_p, min_p, repetition_penalty: penalty, .. } =
            *options;
        require!(
            temperature >= 0.0 && temperature.is_finite(),
            "temperature: expected 0 or more, got {temperature}"
        );
        require!(top_p > 0.0 && top_p <= 1.0, "top-p: expected above 0 and at most 1, got {top_p}");
        require!((0.0..=1.0).contains(&min_p), "min-p: expected 0 to 1, got {min_p}");
        require!(
            penalty > 0.0 && penalty.is_finite(),
            "repetition penalty: expected above 0, got {penalty}"
        );
        Ok(Self { options: options.clone(), random: ChaCha8Rng::seed_from_u64(options.seed) })
    }

    pub(super) fn choose(&mut self, mut logits: Vec<f32>, progress: Progress<'_>) -> Result<u32> {
        let is_sound = peak(&logits).is_finite() && !logits.iter().any(|logit| logit.is_nan());
        require!(
            is_sound,
            "the logits are not finite: a weight is not, or the model overflows its dtype"
        );
        rules::apply(&self.options, progress, &mut logits);
        let peak = peak(&logits);
        require!(peak.is_finite(), "the model's generation settings leave no token to choose");
        if self.options.temperature == 0.0 {
            return Ok(logits.iter().take_while(|&&logit| logit != peak).count() as u32);
        }

        let candidates = self.candidates(&logits, peak);
        // Above 0 and at most 1, so that a token of no weight is never drawn.
        let draw = ((self.random.next_u64() >> 11) + 1) as f64 / (1u64 << 53) as f64;
        Ok(candidates[reaching(&candidates, draw * total(&candidates))].0)
    }

    /// The tokens that can be drawn, each with a weight that is 1 for the likeliest.
    fn candidates(&self, logits: &[f32], peak: f32) -> Vec<(u32, f64)> {
        let GenerationOptions { temperature, top_k, top_p, min_p, .. } = self.options;
        let floor = if (1..logits.len()).contains(&top_k) {
            *logits.to_vec().select_nth_unstable_by(top_k - 1, |a, b| b.total_cmp(a)).1
        } else {
            f32::NEG_INFINITY
        };
        let mut candidates: Vec<(u32, f64)> = (0..)
            .zip(logits)
            .filter(|&(_, &logit)| logit >= floor)
            .map(|(token, logit)| (token, (f64::from(logit - peak) / temperature).exp()))
            .collect();
        if top_p < 1.0 {
            candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
            candidates.truncate(1 + reaching(&candidates, top_p * total(&candidates)));
        }
        candidates.retain(|&(_, weight)| weight >= min_p);
        candidates
    }
}

fn peak(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}

fn total(candidates: &[(u32, f64)]) -> f64 {
    candidates.iter().map(|(_, weight)| weight).sum()
}

/// The first candidate at which the running sum of the weights reaches `target`.
fn reaching(candidates: &[(u32, f64)], target: f64) -> usize {
    let mut sum = 0.0;
    let has_reached = |(_, weight): &(u32, f64)| {
        sum += weight;
        sum >= target
    };
    candidates.iter().position(has_reached).unwrap_or(candidates.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const AFTER_1: Progress<'_> = Progress { tokens: &[1], prompt_length: 1 };

    fn shares(options: GenerationOptions) -> [f64; 3] {
        let (mut sampler, mut shares) = (Sampler::new(&options).unwrap(), [0.0; 3]);
        for _ in 0..10_000 {
            let token = sampler.choose([0.2f32, 0.5, 0.3].map(f32::ln).to_vec(), AFTER_1).unwrap();
            shares[token as usize] += 1e-4;
        }
        shares
    }

    #[test]
    fn draws_follow_the_temperature_the_nucleus_and_the_penalty() {
        for (temperature, top_p, repetition_penalty, expected) in [
            (0.0, 1.0, 1.0, [0.0, 1.0, 0.0]),
            (0.0, 1.0, 2.0, [0.0, 0.0, 1.0]),
            (1.0, 1.0, 1.0, [0.2, 0.5, 0.3]),
            (0.5, 1.0, 1.0, [4.0 / 38.0, 25.0 / 38.0, 9.0 / 38.0]),
            (1.0, 0.6, 1.0, [0.0, 0.625, 0.375]),
            (1.0, 0.01, 1.0, [0.0, 1.0, 0.0]),
        ] {
            let mut options = GenerationOptions::default();
            options.temperature = temperature;
            options.top_p = top_p;
            options.repetition_penalty = repetition_penalty;
            let got = shares(options);
            assert!(
                got.iter().zip(expected).all(|(got, want)| (got - want).abs() < 0.015),
                "{got:?} for {expected:?}"
            );
        }
    }

    #[test]
    fn a_nan_is_an_error_and_not_a_token() {
        let mut sampler = Sampler::new(&GenerationOptions::default()).unwrap();
        assert!(sampler.choose(vec![1.0, f32::NAN], AFTER_1).is_err());
    }
}
