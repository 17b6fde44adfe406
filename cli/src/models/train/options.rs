//! The flags that say how to train. None has a default here: one that is left out takes the
//! library's, or that of the run which is resumed.

use clap::builder::NonEmptyStringValueParser;
use tensorhal_models::{Schedule, Training};

use crate::settings::positive;

#[derive(clap::Args)]
#[command(next_help_heading = "A new adapter")]
#[group(conflicts_with = "adapter")]
pub(super) struct NewAdapter {
    /// The LoRA rank [default: 16]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    rank: Option<usize>,
    /// The LoRA alpha: the update is scaled by alpha / rank [default: twice the rank]
    #[arg(long, value_name = "A", allow_negative_numbers = true)]
    alpha: Option<f64>,
    /// The modules to adapt, by the ends of their names [default: all-linear]
    #[arg(long, value_name = "all-linear|NAME,…", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    targets: Option<Vec<String>>,
    /// The dropout probability of the adapter's inputs [default: 0]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    dropout: Option<f64>,
}

impl NewAdapter {
    pub(super) fn apply<'a>(&self, training: Training<'a>) -> Training<'a> {
        let training = training.rank(self.rank).alpha(self.alpha).dropout(self.dropout);
        match &self.targets {
            Some(targets) => training.targets(targets),
            None => training,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Optimising")]
pub(super) struct Optimizing {
    /// The number of optimiser steps [default: three epochs, and at least 60]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    steps: Option<usize>,
    /// The examples in one step [default: 8, or all the rows of --inputs if there are at most 64]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    pub(super) batch: Option<usize>,
    /// The seed of a new adapter's weights, the order of the examples and the dropout [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<u64>,
    /// AdamW's peak learning rate [default: 0.0005]
    #[arg(long, value_name = "R", allow_hyphen_values = true)]
    learning_rate: Option<f64>,
    /// Whether the learning rate stays constant, or decays to 0 over the steps [default: constant]
    #[arg(long, value_name = "constant|linear|cosine")]
    schedule: Option<Schedule>,
    /// The warm-up steps, over which the learning rate rises from 0 [default: 0]
    #[arg(long, value_name = "STEPS", allow_negative_numbers = true)]
    warmup: Option<usize>,
    /// AdamW's weight decay, or 0 for none [default: 0]
    #[arg(long, value_name = "W", allow_negative_numbers = true)]
    weight_decay: Option<f64>,
    /// Clip the gradient to this norm; 0 turns clipping off [default: 1]
    #[arg(long, value_name = "NORM", allow_negative_numbers = true)]
    clip: Option<f64>,
}

impl Optimizing {
    pub(super) fn apply<'a>(&self, training: Training<'a>) -> Training<'a> {
        let Self { steps, batch, seed, learning_rate, schedule, warmup, weight_decay, clip } =
            *self;
        let training = training.steps(steps).batch(batch).seed(seed);
        let training = training.learning_rate(learning_rate).schedule(schedule).warmup(warmup);
        training.weight_decay(weight_decay).clip(clip)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Memory and saving")]
pub(super) struct Resources {
    /// Activation checkpointing: keep only each layer's input, and recompute the rest in the
    /// backward pass
    #[arg(long)]
    recompute: bool,
    /// Gradient accumulation: split a step into passes of at most this many tokens, but at least
    /// one example [default: 256 on the CPU, and otherwise 4096]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    tokens_per_pass: Option<usize>,
    /// The steps between saves [default: often at first, and later every ten minutes]
    #[arg(long, value_name = "STEPS", allow_negative_numbers = true, value_parser = positive)]
    save_every: Option<usize>,
}

impl Resources {
    pub(super) fn apply<'a>(&self, training: Training<'a>) -> Training<'a> {
        let training = training.recompute(self.recompute).tokens_per_pass(self.tokens_per_pass);
        training.save_every(self.save_every)
    }
}
