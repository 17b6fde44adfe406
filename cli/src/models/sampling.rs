//! The flags that say how to generate.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use tensorhal_models::{Checkpoint, GenerationOptions};

use crate::settings::positive;

#[derive(clap::Args)]
pub(super) struct Sampling {
    /// The maximum number of tokens to generate [default: the model's max_new_tokens, or 256]
    #[arg(long, value_name = "N", value_parser = positive)]
    max_tokens: Option<usize>,
    /// Stop at the token that completes this text; may be repeated [default: the model's]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// Sample at this temperature [default: greedy decoding]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Sample only from this many of the likeliest tokens, or from all if 0 [default: the model's]
    #[arg(long, value_name = "N", allow_negative_numbers = true, requires = "temperature")]
    top_k: Option<usize>,
    /// Sample only from the likeliest tokens that together have this probability [default: the
    /// model's]
    #[arg(long, value_name = "P", allow_negative_numbers = true, requires = "temperature")]
    top_p: Option<f64>,
    /// The seed for sampling
    #[arg(long, value_name = "N", default_value_t = GenerationOptions::default().seed)]
    seed: u64,
    /// The capacity of the KV cache in tokens, rounded up to pages of 128 [default: what memory
    /// allows]
    #[arg(long, value_name = "N", value_parser = positive)]
    cache_tokens: Option<usize>,
    /// Launch each step's kernels one by one, instead of replaying a recorded graph
    #[arg(long)]
    no_replay: bool,
}

impl Sampling {
    pub(super) fn options(&self, checkpoint: &Checkpoint) -> Result<GenerationOptions> {
        let mut options = checkpoint.generation_options()?;
        options.max_tokens = self.max_tokens.unwrap_or(options.max_tokens);
        if !self.stop.is_empty() {
            options.stop_strings.clone_from(&self.stop);
        }
        options.seed = self.seed;
        options.temperature = self.temperature.unwrap_or(options.temperature);
        options.top_k = self.top_k.unwrap_or(options.top_k);
        options.top_p = self.top_p.unwrap_or(options.top_p);
        options.session.cache_tokens = self.cache_tokens;
        options.session.replays = !self.no_replay;
        options.validate()?;
        Ok(options)
    }
}
