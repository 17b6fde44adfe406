//! The settings that a run's numbers depend on, and their defaults.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tensorhal::layers::AdamWSettings;

use super::{Examples, Schedule};
use crate::Result;
use crate::error::require;

const EPOCHS: usize = 3;
/// Enough to memorise a few examples.
const MIN_STEPS: usize = 60;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Overrides {
    pub(super) steps: Option<usize>,
    pub(super) batch: Option<usize>,
    pub(super) seed: Option<u64>,
    pub(super) learning_rate: Option<f64>,
    pub(super) schedule: Option<Schedule>,
    pub(super) warmup: Option<usize>,
    pub(super) weight_decay: Option<f64>,
    pub(super) clip: Option<f64>,
    pub(super) tokens_per_pass: Option<usize>,
}

/// Serialised in a run's saved state, so the fields must keep their names.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Hyperparameters {
    pub(super) steps: usize,
    pub(super) batch: usize,
    pub(super) seed: u64,
    learning_rate: f64,
    #[serde(with = "super::schedule::by_name")]
    schedule: Schedule,
    warmup: usize,
    weight_decay: f64,
    clip: f64,
    /// `None` means the default for the device.
    pub(super) tokens_per_pass: Option<usize>,
}

impl Overrides {
    /// Fills in the unset options from the `saved` run, or else from the defaults.
    pub(super) fn resolve(
        self,
        examples: &Examples,
        saved: Option<&Hyperparameters>,
    ) -> Result<Hyperparameters> {
        let counts = [
            ("the steps", self.steps),
            ("the batch", self.batch),
            ("the tokens in a pass", self.tokens_per_pass),
        ];
        for (name, count) in counts {
            require!(count != Some(0), "{name}: expected 1 or more, got 0");
        }
        let amounts = [
            ("the learning rate", self.learning_rate),
            ("the weight decay", self.weight_decay),
            ("the norm to clip to", self.clip),
        ];
        for (name, amount) in amounts {
            let amount = amount.unwrap_or(0.0);
            let is_valid = amount >= 0.0 && (amount as f32).is_finite();
            require!(is_valid, "{name}: expected a finite number of 0 or more, got {amount:?}");
        }
        let batch = self.batch.or(saved.map(|saved| saved.batch)).unwrap_or(examples.default_batch);
        let batch = batch.clamp(1, examples.count());
        let defaults = saved.copied().unwrap_or(Hyperparameters {
            steps: (EPOCHS * examples.count()).div_ceil(batch).max(MIN_STEPS),
            batch,
            seed: 0,
            learning_rate: 5e-4,
            schedule: Schedule::Constant,
            warmup: 0,
            weight_decay: 0.0,
            clip: 1.0,
            tokens_per_pass: None,
        });
        let settings = Hyperparameters {
            steps: self.steps.unwrap_or(defaults.steps),
            batch,
            seed: self.seed.unwrap_or(defaults.seed),
            learning_rate: self.learning_rate.unwrap_or(defaults.learning_rate),
            schedule: self.schedule.unwrap_or(defaults.schedule),
            warmup: self.warmup.unwrap_or(defaults.warmup),
            weight_decay: self.weight_decay.unwrap_or(defaults.weight_decay),
            clip: self.clip.unwrap_or(defaults.clip),
            tokens_per_pass: self.tokens_per_pass.or(defaults.tokens_per_pass),
        };
        // A run with a constant schedule may be made longer when it is resumed, so its warm-up may
        // exceed its steps.
        let Hyperparameters { schedule, warmup, steps, .. } = settings;
        require!(
            schedule == Schedule::Constant || warmup <= steps,
            "the warm-up of {warmup} steps is longer than the {schedule} schedule's {steps}"
        );
        Ok(settings)
    }
}

pub(super) fn difference<T: PartialEq + Display>(name: &str, before: T, now: T) -> Option<String> {
    (before != now).then(|| format!("{name} was {before}, and is now {now}"))
}

impl Hyperparameters {
    /// The differences that would make a resumed run diverge from the `saved` one.
    pub(super) fn differences_from(&self, saved: &Self) -> Vec<String> {
        let length = format!("the length of the {} schedule", saved.schedule);
        let differences = [
            difference("the batch", saved.batch, self.batch),
            difference("the seed", saved.seed, self.seed),
            difference("the learning rate", saved.learning_rate, self.learning_rate),
            difference("the schedule", saved.schedule, self.schedule),
            difference(&length, saved.steps, self.steps)
                .filter(|_| saved.schedule != Schedule::Constant),
            difference("the warm-up", saved.warmup, self.warmup),
            difference("the weight decay", saved.weight_decay, self.weight_decay),
            difference("the norm to clip to", saved.clip, self.clip),
        ];
        differences.into_iter().flatten().collect()
    }

    /// The learning rate of the step after `done` steps.
    pub(super) fn learning_rate(&self, done: usize) -> f64 {
        self.learning_rate * self.schedule.multiplier(done, self.warmup, self.steps)
    }

    pub(super) fn optimizer_settings(&self, done: usize) -> AdamWSettings {
        AdamWSettings::new(self.learning_rate(done))
            .weight_decay(self.weight_decay)
            .clip((self.clip > 0.0).then_some(self.clip))
    }
}
