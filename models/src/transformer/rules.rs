//! The settings that favour or forbid tokens before one is chosen: transformers' logits processors.

use std::collections::{BTreeMap, BTreeSet};

use tensorhal::layers::decoding::{self, Logits};

use crate::files::Settings;
use crate::{GenerationOptions, Result};

/// Each field has the name and meaning of a key in `generation_config.json`, whose "encoder" is the
/// prompt.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rules {
    sequence_bias: BTreeMap<Vec<u32>, f32>,
    encoder_repetition_penalty: Option<f32>,
    no_repeat_ngram_size: usize,
    encoder_no_repeat_ngram_size: usize,
    bad_words_ids: Vec<Vec<u32>>,
    min_length: usize,
    min_new_tokens: Option<usize>,
    forced_bos_token_id: Option<Vec<u32>>,
    forced_eos_token_id: Option<Vec<u32>>,
    exponential_decay_length_penalty: Option<(i32, f32)>,
    suppress_tokens: Vec<i64>,
    begin_suppress_tokens: Vec<i64>,
}

/// Applies the rules and the repetition penalty of a request's options.
#[derive(Debug)]
pub(super) struct LogitsProcessor(GenerationOptions);

impl Rules {
    pub(super) fn read(settings: &Settings) -> Result<Self> {
        let biases: Vec<(Vec<u32>, f32)> = settings.get_or("sequence_bias", Vec::new())?;
        let key = "encoder_repetition_penalty";
        let encoder_repetition_penalty = settings.optional::<f32>(key)?;
        if encoder_repetition_penalty.is_some_and(|penalty| penalty <= 0.0) {
            return Err(settings.unsupported(key));
        }
        // Below 0 these are off, as at 0.
        let count = |key| settings.get_or(key, 0i64).map(|count| count.try_into().unwrap_or(0));
        Ok(Self {
            sequence_bias: biases.into_iter().collect(),
            encoder_repetition_penalty,
            no_repeat_ngram_size: count("no_repeat_ngram_size")?,
            encoder_no_repeat_ngram_size: count("encoder_no_repeat_ngram_size")?,
            bad_words_ids: settings.get_or("bad_words_ids", Vec::new())?,
            min_length: count("min_length")?,
            min_new_tokens: settings.optional("min_new_tokens")?,
            forced_bos_token_id: settings.one_or_more("forced_bos_token_id")?,
            forced_eos_token_id: settings.one_or_more("forced_eos_token_id")?,
            exponential_decay_length_penalty: settings
                .optional("exponential_decay_length_penalty")?,
            suppress_tokens: settings.get_or("suppress_tokens", Vec::new())?,
            begin_suppress_tokens: settings.get_or("begin_suppress_tokens", Vec::new())?,
        })
    }
}

impl LogitsProcessor {
    /// `None` if `options` change no logit, so that the device can choose by itself.
    pub(super) fn of(options: &GenerationOptions) -> Option<Self> {
        let changes_logits = options.rules != Rules::default() || options.repetition_penalty != 1.0;
        changes_logits.then(|| Self(options.clone()))
    }
}

impl decoding::Rules for LogitsProcessor {
    fn apply(&self, tokens: &[u32], prompt_length: usize, logits: &mut Logits) {
        apply(&self.0, tokens, prompt_length, logits);
    }
}

/// Applies the rules in transformers' order.
fn apply(options: &GenerationOptions, tokens: &[u32], prompt_length: usize, logits: &mut Logits) {
    let GenerationOptions { rules, end_tokens, .. } = options;
    let (prompt, reply) = tokens.split_at(prompt_length);

    for (sequence, bias) in &rules.sequence_bias {
        let only_lowers = *bias <= 0.0;
        change(logits, completing_token(sequence, tokens), only_lowers, |logit| logit + bias);
    }
    if let Some(penalty) = rules.encoder_repetition_penalty {
        penalise(logits, prompt, penalty.recip());
    }
    penalise(logits, tokens, options.repetition_penalty as f32);

    for (earlier, size) in
        [(tokens, rules.no_repeat_ngram_size), (prompt, rules.encoder_no_repeat_ngram_size)]
    {
        if size > 0 {
            forbid(
                logits,
                earlier.windows(size).filter_map(|ngram| completing_token(ngram, tokens)),
            );
        }
    }
    let is_end = |word: &[u32]| matches!(word, [only] if end_tokens.contains(only));
    let bad_words = rules.bad_words_ids.iter().filter(|word| !is_end(word));
    forbid(logits, bad_words.filter_map(|word| completing_token(word, tokens)));
    if rules.min_new_tokens.map_or(tokens.len() < rules.min_length, |least| reply.len() < least) {
        forbid(logits, end_tokens.iter().copied());
    }

    let forced_first = rules.forced_bos_token_id.as_ref().filter(|_| tokens.len() == 1);
    let forced_last =
        rules.forced_eos_token_id.as_ref().filter(|_| reply.len() + 1 == options.max_tokens);
    if let Some(forced) = forced_last.or(forced_first) {
        logits.forbid_all();
        forced.iter().for_each(|&token| logits.change(token, |_| 0.0));
    }
    if let Some((start, factor)) = rules.exponential_decay_length_penalty {
        let growth = factor.powi((reply.len() as i32).saturating_sub(start).max(0)) - 1.0;
        let favoured = |logit: f32| (logit + logit.abs() * growth).min(f32::MAX);
        let ends: BTreeSet<_> = end_tokens.iter().copied().collect();
        let only_lowers = growth <= 0.0;
        change(
            logits,
            ends,
            only_lowers,
            |logit| {
                if logit.is_finite() { favoured(logit) } else { logit }
            },
        );
    }

    forbid(logits, rules.suppress_tokens.iter().copied());
    let first_is_forced = prompt_length == 1 && rules.forced_bos_token_id.is_some();
    if reply.len() == usize::from(first_is_forced) {
        forbid(logits, rules.begin_suppress_tokens.iter().copied());
    }
}

/// The last token of `sequence`, if `tokens` end with the rest of it.
fn completing_token(sequence: &[u32], tokens: &[u32]) -> Option<u32> {
    let (&last, start) = sequence.split_last()?;
    tokens.ends_with(start).then_some(last)
}

fn penalise(logits: &mut Logits, tokens: &[u32], penalty: f32) {
    if penalty != 1.0 {
        let distinct: BTreeSet<_> = tokens.iter().copied().collect();
        let penalised = |logit| if logit < 0.0 { logit * penalty } else { logit / penalty };
        let only_lowers = penalty > 1.0;
        change(logits, distinct, only_lowers, penalised);
    }
}

fn forbid(logits: &mut Logits, tokens: impl IntoIterator<Item: TryInto<u32>>) {
    for token in tokens.into_iter().filter_map(|token| token.try_into().ok()) {
        logits.lower(token, |_| f32::NEG_INFINITY);
    }
}

fn change(
    logits: &mut Logits,
    tokens: impl IntoIterator<Item = u32>,
    only_lowers: bool,
    changed: impl Fn(f32) -> f32,
) {
    for token in tokens {
        if only_lowers { logits.lower(token, &changed) } else { logits.change(token, &changed) }
    }
}
