//! How to generate, and what a model's files say of it.

use std::sync::{Arc, Once};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tensorhal::layers::decoding::SessionOptions;

use super::rules::Rules;
use crate::Result;
use crate::files::Settings;

const DEFAULT_MAX_TOKENS: usize = 256;

/// How to generate. Start from
/// [`Checkpoint::generation_options`](crate::Checkpoint::generation_options), or the default, and
/// set the fields.
///
/// ```
/// use tensorhal_models::{Checkpoint, GenerationOptions};
///
/// let cpu = tensorhal::open("cpu")?;
/// let model = Checkpoint::open("tests/fixtures/gpt2")?.load(&cpu)?;
/// let mut options = GenerationOptions::default();
/// options.max_tokens = 5;
/// options.temperature = 0.8;
/// let tokens = model.generate(&cpu, &[5, 6, 7], &options)?.collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(tokens.len(), 5);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GenerationOptions {
    /// The maximum number of new tokens. The default is 256.
    pub max_tokens: usize,
    /// Any of these ends a reply, as its last token.
    pub end_tokens: Vec<u32>,
    /// A reply ends with the token that completes any of these. Finding them needs a tokenizer, so
    /// a [`TextGenerator`](crate::TextGenerator) or a [`TextSession`](crate::TextSession) stops at
    /// them, and [`Transformer::generate`](crate::Transformer::generate) only warns.
    pub stop_strings: Vec<String>,
    /// Divides the logits. At 0, the default, the likeliest token is taken.
    pub temperature: f64,
    /// Top-k: only this many of the likeliest tokens, and any that tie with them, can be sampled.
    /// At 0, the default, all can.
    pub top_k: usize,
    /// Top-p: only the likeliest tokens that together have this much of the probability can be
    /// sampled. At 1, the default, all can.
    pub top_p: f64,
    /// Min-p: only tokens with at least this fraction of the likeliest one's probability can be
    /// sampled. At 0, the default, all can.
    pub min_p: f64,
    /// Seeds the sampling.
    pub seed: u64,
    /// The logit of each token that is already in the prompt or the reply is divided by this, or
    /// multiplied by it if the logit is negative. The default, 1, changes nothing.
    pub repetition_penalty: f64,
    /// The cache's paging and limit, and whether steps are replayed. A request that is added to an
    /// existing session ignores this, and uses that session's options.
    pub session: SessionOptions,
    pub(super) rules: Rules,
    ignored: Vec<IgnoredSetting>,
}

/// A setting that is ignored, and that gets a warning only if it would affect a reply.
#[derive(Clone, Debug)]
struct IgnoredSetting {
    relevance: Relevance,
    warning: String,
    /// Shared by copies of the options, as many replies may be generated with them.
    warned: Arc<Once>,
}

#[derive(Clone, Copy, Debug)]
enum Relevance {
    WhenGreedy,
    WhenSampling,
    /// When `max_tokens` has its default, and the prompt and reply may have more tokens than this.
    BeyondLength(usize),
}

impl Default for GenerationOptions {
    fn default() -> Self {
        Self {
            max_tokens: DEFAULT_MAX_TOKENS,
            end_tokens: Vec::new(),
            stop_strings: Vec::new(),
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            seed: 0,
            repetition_penalty: 1.0,
            session: SessionOptions::default(),
            rules: Rules::default(),
            ignored: Vec::new(),
        }
    }
}

impl GenerationOptions {
    /// Reads the keys of transformers' `GenerationConfig`.
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let mut options = Self {
            max_tokens: settings.get_or("max_new_tokens", DEFAULT_MAX_TOKENS)?,
            end_tokens: settings.one_or_more("eos_token_id")?.unwrap_or_default(),
            stop_strings: settings.one_or_more("stop_strings")?.unwrap_or_default(),
            repetition_penalty: settings.get_or("repetition_penalty", 1.0)?,
            rules: Rules::read(settings)?,
            ..Self::default()
        };
        options.read_sampling(settings);
        options.record_ignored_keys(settings);
        Ok(options)
    }

    fn read_sampling(&mut self, settings: &Settings) {
        self.top_k = self.sampling_value(settings, "top_k", |_| true).unwrap_or(self.top_k);
        // At 0 transformers keeps the likeliest token, and above 1 it keeps all.
        let top_p = self.sampling_value(settings, "top_p", |&top_p: &f64| top_p >= 0.0);
        self.top_p = top_p.map_or(self.top_p, |top_p| top_p.clamp(f64::MIN_POSITIVE, 1.0));
        let min_p = self.sampling_value(settings, "min_p", |min_p| (0.0..=1.0).contains(min_p));
        self.min_p = min_p.unwrap_or(self.min_p);
    }

    /// An invalid value is ignored and not an error, because transformers still decodes greedily
    /// with one.
    fn sampling_value<T: DeserializeOwned>(
        &mut self,
        settings: &Settings,
        key: &str,
        is_valid: fn(&T) -> bool,
    ) -> Option<T> {
        match settings.optional(key) {
            Ok(value) if value.as_ref().is_none_or(is_valid) => value,
            _ => {
                self.ignore(Relevance::WhenSampling, ignored_message(settings, key));
                None
            }
        }
    }

    /// Warns of each key that is not applied, and whose value would change tokens in transformers.
    fn record_ignored_keys(&mut self, settings: &Settings) {
        let number = |key: &str| settings.values.get(key).and_then(Value::as_f64);
        let is_given = |key: &str| settings.values.get(key).is_some_and(|value| !value.is_null());
        let is_fraction = |key: &str| number(key).is_some_and(|value| value > 0.0 && value < 1.0);
        let cache = settings.values.get("cache_implementation");
        let always = [
            ("num_beams", number("num_beams") > Some(1.0)),
            ("num_return_sequences", number("num_return_sequences") > Some(1.0)),
            ("guidance_scale", number("guidance_scale").is_some_and(|scale| scale != 1.0)),
            ("cache_implementation", cache.is_some_and(|kind| kind == "quantized")),
            ("token_healing", settings.is_set("token_healing")),
            ("is_assistant", settings.is_set("is_assistant")),
            ("force_bos_token_to_be_generated", settings.is_set("force_bos_token_to_be_generated")),
            ("max_time", is_given("max_time")),
            ("watermarking_config", is_given("watermarking_config")),
            ("dola_layers", is_given("dola_layers")),
            ("constraints", is_given("constraints")),
            ("force_words_ids", is_given("force_words_ids")),
        ];
        for (key, _) in always.into_iter().filter(|&(_, changes_tokens)| changes_tokens) {
            log::warn!("{}", ignored_message(settings, key));
        }

        for key in ["typical_p", "top_h", "epsilon_cutoff", "eta_cutoff"] {
            if is_fraction(key) {
                self.ignore(Relevance::WhenSampling, ignored_message(settings, key));
            }
        }
        if number("penalty_alpha") > Some(0.0) && self.top_k != 1 && !settings.is_set("do_sample") {
            self.ignore(Relevance::WhenGreedy, ignored_message(settings, "penalty_alpha"));
        }
        if settings.is_set("do_sample") && self.top_k != 1 {
            let temperature = number("temperature").unwrap_or(1.0);
            let advice = format!(
                "do_sample is left out, so the likeliest tokens are taken; \
                 to sample as the model asks, give a temperature of {temperature}"
            );
            self.ignore(Relevance::WhenGreedy, settings.error(advice).to_string());
        }
        if let Some(length) = number("max_length").filter(|_| !is_given("max_new_tokens")) {
            let relevance = Relevance::BeyondLength(length as usize);
            self.ignore(relevance, ignored_message(settings, "max_length"));
        }
    }

    fn ignore(&mut self, relevance: Relevance, warning: String) {
        self.ignored.push(IgnoredSetting { relevance, warning, warned: Arc::new(Once::new()) });
    }

    /// Warns once of each ignored setting that would affect this reply. `length` is the most tokens
    /// that the prompt and the reply can have together.
    pub(super) fn warn_of_ignored_settings(&self, length: usize) {
        for IgnoredSetting { relevance, warning, warned } in &self.ignored {
            let changes_tokens = match *relevance {
                Relevance::WhenGreedy => self.temperature == 0.0,
                Relevance::WhenSampling => self.temperature > 0.0,
                Relevance::BeyondLength(limit) => {
                    self.max_tokens == DEFAULT_MAX_TOKENS && length > limit
                }
            };
            if changes_tokens {
                warned.call_once(|| log::warn!("{warning}"));
            }
        }
    }
}

fn ignored_message(settings: &Settings, key: &str) -> String {
    format!("{}, and is left out", settings.unsupported(key))
}
