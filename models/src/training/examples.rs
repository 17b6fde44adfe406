//! Training examples.

use super::fingerprint::Fingerprint;
use crate::error::require;
use crate::transformer::Sequence;
use crate::{Config, Dataset, Result, Tokenizer};

pub(super) const DEFAULT_BATCH: usize = 8;

/// Tokens to [train](crate::Checkpoint::training) on, which have been checked against a model.
///
/// ```
/// use tensorhal_models::{Checkpoint, Examples};
///
/// let checkpoint = Checkpoint::open("tests/fixtures/gpt2")?;
/// let of = |labels| Examples::from_tokens([1, 3], &[5, 6, 7], labels, None, checkpoint.config());
/// assert_eq!(of(&[-100, 6, 7])?.count(), 1);
/// assert!(of(&[-100, -100, -100]).is_err());
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Examples {
    /// At least one example, each of at least one sequence.
    pub(super) each: Vec<Vec<Sequence>>,
    pub(super) default_batch: usize,
    /// The fingerprint of the conversations and the template that the examples were made from.
    /// `None` if they were given as tokens.
    pub(super) source: Option<String>,
}

pub(super) fn check_trainable(config: &Config) -> Result<()> {
    require!(config.is_causal, "this model is an encoder; only a decoder can be trained");
    require!(
        config.has_output_layer,
        "this model has no output layer to predict tokens with, so it cannot be trained"
    );
    Ok(())
}

impl Examples {
    /// Makes one example from each conversation. The loss is on the assistant's tokens in every
    /// turn, up to and including the token that ends the turn. A conversation that is too long or
    /// has no reply is an error that names its line.
    pub fn from_dataset(dataset: &Dataset, tokenizer: &Tokenizer, config: &Config) -> Result<Self> {
        check_trainable(config)?;
        let each = dataset.sequences(tokenizer, config)?;
        require!(!each.is_empty(), "there are no conversations to learn from");
        let mut source = Fingerprint::default();
        dataset.for_each_text(tokenizer, |text| source.add(text.as_bytes()));
        for Sequence { labels, .. } in each.iter().flatten() {
            source.add_numbers(labels.iter().map(|&(_, label)| label.into()));
        }
        Ok(Self { each, default_batch: DEFAULT_BATCH, source: Some(source.finish()) })
    }

    /// The number of examples, which is at least 1.
    pub fn count(&self) -> usize {
        self.each.len()
    }

    pub(super) fn fingerprint(&self) -> String {
        let mut fingerprint = Fingerprint::default();
        for example in &self.each {
            fingerprint.add_numbers([example.len() as u64]);
            for Sequence { tokens, labels } in example {
                fingerprint.add_numbers(tokens.iter().map(|&token| token.into()));
                let labels = labels.iter().flat_map(|&(place, label)| [place as u64, label.into()]);
                fingerprint.add_numbers(labels);
            }
        }
        fingerprint.finish()
    }
}
