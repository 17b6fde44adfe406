//! A step's loss and its gradient, a pass at a time.

use rand_chacha::ChaCha8Rng;
use tensorhal::{Context, Tensor};

use super::Examples;
use super::factors::Factors;
use super::order::{Order, Purpose, random};
use super::settings::Hyperparameters;
use crate::transformer::LabelledBatch;
use crate::{Result, Transformer};

/// On a CPU, matrix products reach full speed at this size, and larger passes only use more memory.
const TOKENS_ON_HOST: usize = 256;
const TOKENS_ON_ACCELERATOR: usize = 4096;
const IDLE_BYTES_ALLOWED: usize = 64 << 20;

#[derive(Debug)]
pub(super) struct Objective<'a> {
    pub(super) context: Context,
    pub(super) factors: Factors,
    model: &'a Transformer,
    order: Order<'a>,
    seed: u64,
    tokens_per_pass: usize,
    recomputes: bool,
    last_pass_tokens: usize,
}

/// What one step runs.
struct StepInputs {
    passes: Vec<LabelledBatch>,
    /// One over the number of labels in the step, since the loss is their mean.
    label_weight: f64,
    dropout_rng: ChaCha8Rng,
}

pub(super) struct Evaluation {
    /// The mean over the step's labels.
    pub(super) loss: f64,
    pub(super) gradient: Tensor,
    pub(super) tokens: usize,
}

impl<'a> Objective<'a> {
    pub(super) fn new(
        context: &Context,
        model: &'a Transformer,
        examples: &'a Examples,
        factors: Factors,
        &Hyperparameters { seed, batch, tokens_per_pass, .. }: &Hyperparameters,
        recomputes: bool,
    ) -> Self {
        let default_tokens = context.stream().map_or(TOKENS_ON_HOST, |_| TOKENS_ON_ACCELERATOR);
        Self {
            context: context.clone(),
            factors,
            model,
            order: Order::new(examples, seed, batch),
            seed,
            tokens_per_pass: tokens_per_pass.unwrap_or(default_tokens),
            recomputes,
            last_pass_tokens: 0,
        }
    }

    /// The loss and gradient of the step after `done` steps.
    pub(super) fn evaluate(&mut self, weights: &Tensor, done: usize) -> Result<Evaluation> {
        let StepInputs { passes, label_weight, mut dropout_rng } = self.inputs_of_step(done);
        let mut loss = 0.0;
        let mut tokens = 0;
        let mut sum = None;
        for pass in &passes {
            self.release_idle_memory(pass.tokens())?;
            let (losses, gradient) =
                self.differentiate(weights, pass, label_weight, &mut dropout_rng)?;
            sum = Some(match sum {
                Some(earlier) => self.context.add(&earlier, &gradient)?,
                None => gradient,
            });
            loss += label_weight * total(&losses)?;
            tokens += pass.tokens();
        }
        let gradient = sum.expect("a step has an example");
        self.factors.freeze_padding(&self.context, &gradient)?;
        Ok(Evaluation { loss, gradient, tokens })
    }

    /// As [`evaluate`](Self::evaluate), without the gradient.
    pub(super) fn loss(&mut self, weights: &Tensor, done: usize) -> Result<f64> {
        let StepInputs { passes, label_weight, mut dropout_rng } = self.inputs_of_step(done);
        let each = passes.iter().map(|pass| {
            let updates = self.factors.updates(&self.context, weights, &mut dropout_rng)?;
            Ok(label_weight * total(&self.model.losses(&self.context, &updates, pass, None)?)?)
        });
        each.sum()
    }

    fn inputs_of_step(&mut self, done: usize) -> StepInputs {
        let passes = self.order.passes(done, self.tokens_per_pass);
        let labels: usize = passes.iter().map(|pass| pass.labels.len()).sum();
        StepInputs {
            passes,
            label_weight: (labels as f64).recip(),
            dropout_rng: random(self.seed, Purpose::Dropout, done as u64),
        }
    }

    /// Each label's loss, and the gradient of their sum times `label_weight`.
    fn differentiate(
        &self,
        weights: &Tensor,
        pass: &LabelledBatch,
        label_weight: f64,
        dropout_rng: &mut ChaCha8Rng,
    ) -> Result<(Tensor, Tensor)> {
        let (taped, tape) = self.context.with_tape();
        tape.watch(weights)?;
        let updates = self.factors.updates(&taped, weights, dropout_rng)?;
        // The tape will borrow the updates, so it is bound again here to be dropped before them.
        let mut tape = tape;
        let losses =
            self.model.losses(&taped, &updates, pass, self.recomputes.then_some(&mut tape))?;
        let loss_gradient =
            self.context.tensor(losses.shape(), &vec![label_weight as f32; losses.elements()])?;
        let gradient = tape.backward_from(&[(&losses, &loss_gradient)])?.of(weights)?;
        Ok((losses, gradient))
    }

    /// A pass of a new length can reuse few of the pool's idle blocks. The pool's own limit on idle
    /// memory grows with the weights, so it would keep several passes' worth.
    fn release_idle_memory(&mut self, tokens: usize) -> Result<()> {
        let memory = self.context.memory();
        let of_one_pass = memory.peak_bytes - memory.used_bytes;
        let is_fragmented = memory.idle_bytes > of_one_pass + of_one_pass / 2 + IDLE_BYTES_ALLOWED;
        if is_fragmented && tokens != self.last_pass_tokens {
            self.context.release_memory()?;
        }
        self.last_pass_tokens = tokens;
        Ok(())
    }
}

fn total(losses: &Tensor) -> Result<f64> {
    Ok(losses.to_vec::<f32>()?.into_iter().map(f64::from).sum())
}
