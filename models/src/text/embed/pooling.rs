//! The Pooling module, which makes one vector of a text's tokens.

use crate::Result;
use crate::files::Settings;

#[derive(Clone, Copy, Debug)]
pub(super) enum Mode {
    First,
    Max,
    Mean,
    SumOverRoot,
    WeightedMean,
    Last,
}

/// Each mode with its name and its flag in older files. Modes that are chosen by flags are
/// concatenated in this order.
const MODES: [(Mode, &str, &str); 6] = [
    (Mode::First, "cls", "pooling_mode_cls_token"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (Mode::SumOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Mode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

/// The two dimension keys are not used: the width of the tokens' vectors decides.
const KEYS: [&str; 4] =
    ["pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension"];

#[derive(Debug)]
pub(super) struct Pooling {
    /// Their vectors are joined end to end.
    pub(super) modes: Vec<Mode>,
    pub(super) includes_prompt: bool,
}

impl Pooling {
    pub(super) fn read(settings: &Settings) -> Result<Self> {
        settings.refuse_all_but(&[&KEYS[..], &MODES.map(|(.., flag)| flag)].concat())?;
        let modes = match settings.one_or_more::<String>("pooling_mode")? {
            Some(names) => {
                named_modes(&names).ok_or_else(|| settings.unsupported("pooling_mode"))?
            }
            None => flagged_modes(settings),
        };
        Ok(Self { modes, includes_prompt: settings.is_set_or("include_prompt", true) })
    }

    /// Pools `[tokens, width]` values, of which the first `prompt_tokens` rows are the prompt's.
    pub(super) fn pool(&self, values: &[f32], width: usize, prompt_tokens: usize) -> Vec<f32> {
        let skipped = if self.includes_prompt { 0 } else { prompt_tokens };
        let by_mode = self.modes.iter().flat_map(|mode| {
            (0..width).map(move |feature| {
                let column = values[feature..].iter().step_by(width);
                mode.reduce(column.map(|&value| f64::from(value)), skipped) as f32
            })
        });
        by_mode.collect()
    }
}

fn named_modes(names: &[String]) -> Option<Vec<Mode>> {
    let mode = |name| MODES.iter().find(|(_, known, _)| known == name).map(|&(mode, ..)| mode);
    names.iter().map(mode).collect::<Option<Vec<_>>>().filter(|modes| !modes.is_empty())
}

fn flagged_modes(settings: &Settings) -> Vec<Mode> {
    let flagged = MODES.iter().filter(|(.., flag)| settings.is_set(flag));
    let modes: Vec<_> = flagged.map(|&(mode, ..)| mode).collect();
    if modes.is_empty() { vec![Mode::Mean] } else { modes }
}

impl Mode {
    /// Reduces one feature of each token, but for the first `skipped`. If that leaves none, the
    /// result is what sentence-transformers gives.
    fn reduce(self, mut column: impl ExactSizeIterator<Item = f64> + Clone, skipped: usize) -> f64 {
        let mut kept = column.clone().skip(skipped);
        let count = kept.len().max(1) as f64;
        match self {
            Self::First => kept.next().or_else(|| column.next()).unwrap_or(0.0),
            Self::Last => kept.last().unwrap_or(0.0),
            // `f64::max` would hide a NaN.
            Self::Max => kept.fold(f64::NEG_INFINITY, |max, value| {
                if value > max || value.is_nan() { value } else { max }
            }),
            Self::Mean => kept.sum::<f64>() / count,
            Self::SumOverRoot => kept.sum::<f64>() / count.sqrt(),
            Self::WeightedMean => {
                let weights = (skipped + 1..=column.len()).map(|position| position as f64);
                let sum: f64 =
                    kept.zip(weights.clone()).map(|(value, weight)| value * weight).sum();
                sum / weights.sum::<f64>().max(1.0)
            }
        }
    }
}
