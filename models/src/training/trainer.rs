//! A run that is under way.
//!
//! Weights are good once they have given a finite loss, which is only known in the next step. So a
//! copy of the last good state is kept, and that is what is saved.

use std::time::{Duration, Instant};

use tensorhal::Tensor;
use tensorhal::layers::AdamW;

use super::objective::{Evaluation, Objective};
use super::saver::Saver;
use super::state::{Run, Snapshot};
use crate::{Error, Result};

/// A run of [`Training`](crate::Training). Call [`step`](Self::step) until it gives `None`.
#[derive(Debug)]
pub struct Trainer<'a> {
    objective: Objective<'a>,
    run: Run,
    saver: Saver,
    weights: Tensor,
    optimizer: AdamW,
    last_good: Option<Snapshot>,
}

/// What a [`Trainer`] did in one step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TrainingStep {
    /// Counted from 1.
    pub step: usize,
    /// The mean over the batch's labels, before the update.
    pub loss: f64,
    /// The gradient's L2 norm, before any clipping.
    pub gradient_norm: f64,
    /// The learning rate of this step.
    pub learning_rate: f64,
    /// The number of tokens that went through the model.
    pub tokens: usize,
    /// The step's duration, without any time spent saving.
    pub duration: Duration,
}

impl<'a> Trainer<'a> {
    /// There are `moments` if the run is resumed.
    pub(super) fn new(
        objective: Objective<'a>,
        run: Run,
        saver: Saver,
        weights: Tensor,
        moments: Option<Tensor>,
    ) -> Result<Self> {
        let mut optimizer = AdamW::new(&objective.context, &[&weights])?;
        if let Some((moments, steps_done)) = moments.zip(saver.folder.saved_step()) {
            optimizer.resume(&objective.context, &moments, steps_done as u64)?;
        }
        Ok(Self { objective, run, saver, weights, optimizer, last_good: None })
    }

    /// The length of the whole run.
    pub fn steps(&self) -> usize {
        self.run.settings.steps
    }

    /// The number of steps taken, including those before it was resumed.
    pub fn steps_done(&self) -> usize {
        self.optimizer.steps() as usize
    }

    /// The number of examples in each step.
    pub fn batch(&self) -> usize {
        self.run.settings.batch
    }

    /// The number of trainable parameters.
    pub fn parameters(&self) -> usize {
        self.objective.factors.all().map(|factor| factor.span.len()).sum()
    }

    /// The step after which the adapter in the folder was saved, if it has one of this run.
    fn saved_step(&self) -> Option<usize> {
        self.saver.folder.saved_step()
    }

    /// Takes one step. If a save is due, it saves the weights from before this step, which have now
    /// given a finite loss. Once all steps are done, it saves the final weights and returns `None`.
    ///
    /// # Errors
    ///
    /// It fails if the loss or the gradient is not finite, after saving the last weights for which
    /// both were.
    pub fn step(&mut self) -> Result<Option<TrainingStep>> {
        self.objective.context.refuse_training_in_capture("Trainer::step")?;
        let start = Instant::now();
        let done = self.steps_done();
        if done >= self.steps() {
            return self.save().map(|()| None);
        }
        let Evaluation { loss, gradient, tokens } = self.objective.evaluate(&self.weights, done)?;
        let context = self.objective.context.scope("optimizer").into_owned();
        let step = done + 1;
        if !loss.is_finite() {
            return Err(self.stop(format!("the loss is {loss} at step {step}")));
        }
        if !context.sum(&context.mul(&gradient, &gradient)?, 0)?.to_vec::<f32>()?[0].is_finite() {
            return Err(self.stop(format!("the gradient is not finite at step {step}")));
        }
        // The new copy takes the memory of the old.
        self.last_good = None;
        let good = self.last_good.insert(Snapshot {
            steps_done: done,
            weights: context.duplicate(&self.weights)?,
            moments: context.duplicate(self.optimizer.moments())?,
        });
        let before_saving = Instant::now();
        if self.saver.is_due(done) {
            self.saver.save(&self.run, &self.objective.factors, good)?;
        }
        let saving_time = before_saving.elapsed();
        let settings = &self.run.settings;
        let gradient_norm =
            self.optimizer.step(&context, &[gradient], &settings.optimizer_settings(done))?;
        context.synchronize()?;
        Ok(Some(TrainingStep {
            step,
            loss,
            gradient_norm,
            learning_rate: settings.learning_rate(done),
            tokens,
            duration: start.elapsed() - saving_time,
        }))
    }

    /// Saves the current weights and optimiser state, for example before stopping early. It first
    /// checks that the weights give a finite loss on the next batch, and otherwise fails as
    /// [`step`](Self::step) does.
    pub fn save(&mut self) -> Result<()> {
        self.objective.context.refuse_training_in_capture("Trainer::save")?;
        let steps_done = self.steps_done();
        if self.saved_step() == Some(steps_done) {
            return Ok(());
        }
        let loss = self.objective.loss(&self.weights, steps_done)?;
        if !loss.is_finite() {
            return Err(self.stop(format!("the loss is {loss} after step {steps_done}")));
        }
        let weights = self.weights.clone();
        let moments = self.optimizer.moments().clone();
        self.saver.save(
            &self.run,
            &self.objective.factors,
            &Snapshot { steps_done, weights, moments },
        )
    }

    /// Saves the last good state, and gives the error that ends the run.
    fn stop(&mut self, cause: String) -> Error {
        if let Some(good) = &self.last_good
            && let Err(error) = self.saver.save(&self.run, &self.objective.factors, good)
        {
            return Error::new(error.kind(), format!("{cause}, and saving failed: {error}"));
        }
        let folder = self.saver.folder.path().display();
        Error::input(match self.saved_step() {
            Some(step) => format!(
                "{cause}; {folder} has the last good adapter, from after step {step}. A lower \
                 learning rate may help"
            ),
            None => {
                format!("{cause}, before any update, so nothing is saved. A wider dtype may help")
            }
        })
    }
}
