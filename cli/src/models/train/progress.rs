//! A line for each step.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tensorhal_models::{Trainer, TrainingStep};

use crate::Settings;
use crate::output::{milliseconds, print};

pub(super) struct Progress {
    as_json: bool,
    steps: usize,
    /// The steps that an earlier run took.
    resumed_steps: usize,
    start: Instant,
}

impl Progress {
    pub(super) fn starting(trainer: &Trainer<'_>, settings: &Settings) -> Self {
        let steps = trainer.steps();
        let resumed_steps = trainer.steps_done();
        Self { as_json: settings.json, steps, resumed_steps, start: Instant::now() }
    }

    pub(super) fn show(&self, step: &TrainingStep) -> Result<()> {
        let TrainingStep { step, loss, gradient_norm, learning_rate, tokens, duration, .. } = *step;
        let ms = milliseconds(Some(duration));
        if self.as_json {
            return print(json!({
                "step": step, "loss": loss, "ms": ms,
                "gradient_norm": gradient_norm, "learning_rate": learning_rate, "tokens": tokens,
            }));
        }
        let steps = self.steps;
        let width = self.steps.to_string().len();
        print(format_args!(
            "step {step:width$}/{steps}  loss {loss:7.4}  gradient {gradient_norm:7.3}  \
             rate {learning_rate:7.1e}  {ms:5.0} ms  {} left",
            clock(self.time_left(step))
        ))
    }

    /// Estimated from the mean time of this run's steps, including the time spent saving.
    fn time_left(&self, step: usize) -> Duration {
        let ratio = (self.steps - step) as f64 / (step - self.resumed_steps) as f64;
        let seconds = self.start.elapsed().as_secs_f64() * ratio;
        Duration::try_from_secs_f64(seconds.ceil()).unwrap_or(Duration::MAX)
    }
}

fn clock(time: Duration) -> String {
    let seconds = time.as_secs();
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
