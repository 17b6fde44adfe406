//! Training adapters. What is expected comes from the model's own forward pass.

mod examples;
mod numbers;
mod saves;

use std::path::Path;

use tempfile::TempDir;
use tensorhal::{Context, DType};
use tensorhal_models::{
    Checkpoint, Examples, Result, Trainer, Training, TrainingStep, Transformer,
};

use crate::support::*;

const WEIGHTS: &str = "adapter_model.safetensors";
const STATE: &str = "training_state.safetensors";
const SHAPE: [usize; 2] = [3, 6];
/// Whole, padded on the right, and padded on the left.
const IDS: [i64; 18] = [5, 9, 17, 9, 30, 8, 11, 12, 40, 7, 0, 0, 0, 0, 0, 21, 22, 23];
const MASK: [i64; 18] = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1];
/// The label of a token that is left out of the loss.
const IGNORED: i64 = -100;
const LABELS: [i64; 18] = [
    IGNORED, IGNORED, 17, IGNORED, 30, 8, 11, 12, 40, 7, IGNORED, IGNORED, IGNORED, IGNORED,
    IGNORED, IGNORED, 22, 3,
];

/// A model, and examples for it.
struct Subject {
    checkpoint: Checkpoint,
    model: Transformer,
    examples: Examples,
    context: Context,
}

impl Subject {
    fn new(name: impl AsRef<Path>, context: &Context) -> Self {
        let checkpoint = Checkpoint::open(fixture("").join(name)).unwrap();
        let model = checkpoint.loader(context).dtype(DType::F32).run().unwrap();
        let examples =
            Examples::from_tokens(SHAPE, &IDS, &LABELS, Some(&MASK), checkpoint.config());
        Self { checkpoint, model, examples: examples.unwrap(), context: context.clone() }
    }

    fn training(&self, folder: impl AsRef<Path>) -> Training<'_> {
        self.checkpoint.training(&self.examples, folder)
    }

    fn start<'a>(&'a self, training: Training<'a>) -> Result<Trainer<'a>> {
        training.start(&self.context, &self.model)
    }

    fn run(&self, training: Training<'_>) -> Result<Vec<TrainingStep>> {
        let mut trainer = training.start(&self.context, &self.model)?;
        std::iter::from_fn(|| trainer.step().transpose()).collect()
    }
}

fn scratch() -> TempDir {
    TempDir::new().unwrap()
}

fn losses(steps: Result<Vec<TrainingStep>>) -> Vec<f64> {
    steps.unwrap().iter().map(|step| step.loss).collect()
}

#[track_caller]
fn assert_near(got: f64, want: f64, tolerance: f64, case: &str) {
    assert!((got - want).abs() <= tolerance * want.abs(), "{case}: {got}, not {want}");
}
