//! The flags that say how to train. None has a default here: one that is left out takes the
//! library's, or that of the run which is resumed.

use clap::builder::NonEmptyStringValueParser;
use tensorhal_models::{Schedule, Training};

use crate::settings::positive;

#[derive(clap::Args)]
#[command(next_help_heading = "A new adapter")]
#[group(conflicts_with = "adapter")]
pub(super) struct NewAdapter {
    /// The rank of each layer's update [default: 16]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    rank: Option<usize>,
    /// The update is scaled by this over the rank [default: twice the rank]
    #[arg(long, value_name = "A", allow_negative_numbers = true)]
    alpha: Option<f64>,
    /// The modules to adapt, by the ends of their names [default: all-linear]
    #[arg(long, value_name = "all-linear|NAME,…", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    targets: Option<Vec<String>>,
    /// The share of the adapter's inputs to drop [default: 0]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    dropout: Option<f64>,
}

impl NewAdapter {
    pub(super) fn apply<'a>(&self, training: Training<'a>) -> Training<'a> {
        let training = training.rank(self.rank).alpha(self.alpha);
        training.targets(self.targets.clone()).dropout(self.dropout)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Optimising")]
pub(super) struct Optimizing {
    /// The updates to make [default: three epochs, and at least 60]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    steps: Option<usize>,
    /// The examples in one step [default: 8, or all the rows of --inputs if there are at most 64]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = positive)]
    pub(super) batch: Option<usize>,
    /// Decides a new adapter's weights, the order of the examples and the dropout [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<u64>,
    /// AdamW's, at its highest [default: 0.0005]
    #[arg(long, value_name = "R", allow_hyphen_values = true)]
    learning_rate: Option<f64>,
    /// Whether the rate stays, or falls to 0 over the steps [default: constant]
    #[arg(long, value_name = "constant|linear|cosine")]
    schedule: Option<Schedule>,
    /// The first steps, over which the rate rises from 0 [default: 0]
    #[arg(long, value_name = "STEPS", allow_negative_numbers = true)]
    warmup: Option<usize>,
    /// AdamW's, where 0 is none [default: 0]
    #[arg(long, value_name = "W", allow_negative_numbers = true)]
    weight_decay: Option<f64>,
    /// Scale the gradient down to this norm if it is larger, unless this is 0 [default: 1]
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
    /// Keep only each layer's input, and compute the rest again in the backward pass
    #[arg(long)]
    recompute: bool,
    /// Take a step's examples in passes of at most this many tokens, or of one example [default:
    /// 256 on the CPU, and otherwise 4096]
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
