//! The flags that say how to generate.

use anyhow::Result;
use tensorhal_models::{Checkpoint, GenerationOptions};

use crate::settings::positive;

#[derive(clap::Args)]
pub(super) struct Sampling {
    /// The most new tokens
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = GenerationOptions::default().max_tokens)]
    max_tokens: usize,
    /// Draw tokens at this temperature [default: take the likeliest]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Draw only from the likeliest tokens that together have this probability
    #[arg(long, value_name = "P", allow_negative_numbers = true, requires = "temperature")]
    top_p: Option<f64>,
    /// Decides the draws
    #[arg(long, value_name = "N", default_value_t = GenerationOptions::default().seed)]
    seed: u64,
}

impl Sampling {
    pub(super) fn options(&self, checkpoint: &Checkpoint) -> Result<GenerationOptions> {
        let mut options = checkpoint.generation_options()?;
        (options.max_tokens, options.seed) = (self.max_tokens, self.seed);
        options.temperature = self.temperature.unwrap_or(options.temperature);
        options.top_p = self.top_p.unwrap_or(options.top_p);
        Ok(options)
    }
}
