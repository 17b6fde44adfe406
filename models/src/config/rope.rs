//! The settings of a rotary position embedding.

use std::f32::consts::TAU;

use crate::Result;
use crate::error::require;

/// How the frequencies of a rotary embedding are stretched for long contexts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// No scaling.
    None,
    /// Every frequency is divided by this.
    Linear(f64),
    /// Llama 3's scaling: low frequencies are divided by `factor`, high ones are unchanged, and
    /// those between are interpolated.
    Llama3 {
        /// What the low frequencies are divided by.
        factor: f64,
        /// A frequency is low if it makes fewer rotations than this over the original context.
        low_frequency_factor: f64,
        /// A frequency is high if it makes more rotations than this over the original context.
        high_frequency_factor: f64,
        /// The context that the model was first trained on.
        original_context_length: usize,
    },
    /// YaRN: low frequencies are divided by `factor`, high ones are unchanged, and those between
    /// are interpolated by their index. The rotated values are scaled by `attention_factor`.
    Yarn {
        /// What the low frequencies are divided by.
        factor: f64,
        /// A frequency is low if it makes fewer rotations than this over the original context.
        beta_slow: f64,
        /// A frequency is high if it makes more rotations than this over the original context.
        beta_fast: f64,
        /// The context that the model was first trained on.
        original_context_length: usize,
        /// The ends of the interpolated range are rounded outwards to whole indices.
        truncate: bool,
        /// Multiplies the cosines and sines.
        attention_factor: f64,
    },
    /// A divisor for each frequency, the highest first, as in a GGUF file's `rope_freqs.weight`.
    PerFrequency(Vec<f64>),
}

impl RopeScaling {
    /// The scaling of the published Llama 3 models, which differ only in `factor`.
    pub(crate) fn llama3(factor: f64) -> Self {
        Self::Llama3 {
            factor,
            low_frequency_factor: 1.0,
            high_frequency_factor: 4.0,
            original_context_length: 8192,
        }
    }
}

/// A rotary position embedding, as [`Context::rope`](tensorhal::Context::rope) applies it.
/// Start from [`Rope::new`] and set the fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rope {
    /// The base of the frequencies, often called theta.
    pub base: f64,
    /// How many of each head's values are rotated.
    pub size: usize,
    /// Pairs are neighbours, rather than one from each half.
    pub is_interleaved: bool,
    /// How the frequencies are stretched.
    pub scaling: RopeScaling,
}

impl Rope {
    /// A rotary embedding that pairs the first half of its `size` values with the second half, as
    /// transformers' Llama does, with no scaling.
    pub fn new(base: f64, size: usize) -> Self {
        Self { base, size, is_interleaved: false, scaling: RopeScaling::None }
    }

    /// The frequency of each pair. It is computed in `f32`, because models were trained with that
    /// rounding.
    pub(crate) fn frequencies(&self) -> impl Iterator<Item = f32> {
        (0..self.size).step_by(2).map(move |at| {
            let frequency = 1.0 / (self.base as f32).powf(at as f32 / self.size as f32);
            match self.scaling {
                RopeScaling::None => frequency,
                RopeScaling::Linear(factor) => frequency / factor as f32,
                RopeScaling::PerFrequency(ref divisors) => frequency / divisors[at / 2] as f32,
                RopeScaling::Llama3 {
                    factor,
                    low_frequency_factor,
                    high_frequency_factor,
                    original_context_length,
                } => {
                    let [factor, low, high] =
                        [factor, low_frequency_factor, high_frequency_factor].map(|x| x as f32);
                    let turns = original_context_length as f32 / (TAU / frequency);
                    if turns < low {
                        frequency / factor
                    } else if turns >= high {
                        frequency
                    } else {
                        let blend = (turns - low) / (high - low);
                        (1.0 - blend) * frequency / factor + blend * frequency
                    }
                }
                RopeScaling::Yarn {
                    factor,
                    beta_slow,
                    beta_fast,
                    original_context_length,
                    truncate,
                    ..
                } => {
                    let mut first = self.pair_index_for_turns(beta_fast, original_context_length);
                    let mut last = self.pair_index_for_turns(beta_slow, original_context_length);
                    if truncate {
                        first = first.floor();
                        last = last.ceil();
                    }
                    // As in YaRN's own code, the upper limit counts values rather than pairs.
                    let span = last.min((self.size - 1) as f64) - first.max(0.0);
                    let span = if span == 0.0 { 0.001 } else { span };
                    let blend = (((at / 2) as f64 - first.max(0.0)) / span).clamp(0.0, 1.0) as f32;
                    blend * frequency / factor as f32 + (1.0 - blend) * frequency
                }
            }
        })
    }

    /// The fractional index of the pair that turns so many times over `length` tokens.
    fn pair_index_for_turns(&self, turns: f64, length: usize) -> f64 {
        let wavelength = length as f64 / turns;
        (self.size / 2) as f64 * (wavelength / std::f64::consts::TAU).log(self.base)
    }

    pub(super) fn validate(&self, head_size: usize) -> Result<()> {
        let Self { base, size, .. } = *self;
        let fits = size > 0 && size <= head_size && size % 2 == 0;
        require!(
            fits,
            "the rotary size: expected an even number from 2 to {head_size}, got {size}"
        );
        let numbers = match self.scaling {
            RopeScaling::None => vec![base],
            RopeScaling::Linear(factor) => vec![base, factor],
            RopeScaling::PerFrequency(ref divisors) => {
                let expected = size / 2;
                let actual = divisors.len();
                require!(actual == expected, "expected {expected} rotary divisors, got {actual}");
                [&[base], &divisors[..]].concat()
            }
            RopeScaling::Llama3 { factor, low_frequency_factor, high_frequency_factor, .. } => {
                vec![base, factor, low_frequency_factor, high_frequency_factor]
            }
            RopeScaling::Yarn {
                factor,
                beta_slow,
                beta_fast,
                original_context_length,
                attention_factor,
                ..
            } => {
                require!(base > 1.0, "YaRN's base: expected above 1, got {base}");
                vec![
                    factor,
                    beta_slow,
                    beta_fast,
                    original_context_length as f64,
                    attention_factor,
                    base,
                ]
            }
        };
        let are_positive = numbers.iter().all(|number| *number > 0.0 && number.is_finite());
        require!(
            are_positive,
            "the rotary base and factors: expected positive numbers, got {numbers:?}"
        );
        Ok(())
    }
}
