//! Labels for texts, pairs of texts or tokens, from a task's head.

use std::ops::Range;

use tensorhal::Context;

use super::batches::run_in_batches;
use super::embed::apply_cross_encoder;
use super::tokenizer::Encoded;
use crate::error::require;
use crate::files::Settings;
use crate::source::Source;
use crate::{Config, HeadInput, Result, TaskHead, Tokenizer, Transformer};

/// Classifies texts or their tokens, from
/// [`Checkpoint::classifier`](crate::Checkpoint::classifier).
///
/// ```
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = tensorhal_models::Checkpoint::open("tests/fixtures/bert-reranker")?;
/// let classifier = checkpoint.classifier()?;
/// let model = checkpoint.load(&cpu)?;
/// let pairs = [["the cat", "A cat sat."], ["the cat", "It rained."]];
/// let ranked = classifier.classify_pairs(&cpu, &model, &pairs)?;
/// assert_eq!(ranked[1].predictions[0].logits.len(), classifier.head().labels.len());
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Classifier {
    tokenizer: Tokenizer,
    max_tokens: usize,
    head: TaskHead,
    scoring: Scoring,
}

/// A [`Classifier`]'s result for one text or pair.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Classification {
    /// One prediction for the whole input. A token classifier gives one for each token instead,
    /// including the special tokens.
    pub predictions: Vec<Prediction>,
    /// How many tokens were cut, to fit the model's limit.
    pub tokens_cut: usize,
}

/// The labelling of a sequence or of a token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prediction {
    /// A logit for each of the head's labels.
    pub logits: Vec<f32>,
    /// The index of the largest logit.
    pub label: usize,
    /// That label's probability, or in a regression its logit, as in transformers' pipelines.
    pub score: f32,
    /// For a token classifier, the token as the vocabulary spells it.
    pub token: Option<String>,
    /// For a token classifier, the token's byte range in its text. In a pair, that is the text of
    /// the two that the token came from. Special tokens that the tokenizer adds have none.
    pub span: Option<Range<usize>>,
}

#[derive(Clone, Copy, Debug)]
enum Scoring {
    Logit,
    Sigmoid,
    Softmax,
}

impl Scoring {
    fn of(head: &TaskHead, settings: &Settings) -> Result<Self> {
        if head.input == HeadInput::EachToken {
            return Ok(Self::Softmax);
        }
        Ok(match settings.optional::<String>("problem_type")?.as_deref() {
            Some("regression") => Self::Logit,
            Some("multi_label_classification") => Self::Sigmoid,
            _ if head.labels.len() == 1 => Self::Sigmoid,
            _ => Self::Softmax,
        })
    }

    fn predict(self, logits: &[f32]) -> Result<Prediction> {
        require!(
            logits.iter().all(|logit| logit.is_finite()),
            "the logits are not finite: a weight is not, or the model overflows its dtype"
        );
        let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let score = match self {
            Self::Logit => peak,
            Self::Sigmoid => (1.0 + (-peak).exp()).recip(),
            Self::Softmax => logits.iter().map(|logit| (logit - peak).exp()).sum::<f32>().recip(),
        };
        let label = logits.iter().take_while(|&&logit| logit < peak).count();
        Ok(Prediction { logits: logits.to_vec(), label, score, token: None, span: None })
    }
}

impl Classifier {
    /// `settings` are the `config.json` that `config` and its `head` were read from.
    pub(crate) fn open(
        source: &Source,
        settings: &Settings,
        config: &Config,
        head: &TaskHead,
        mut tokenizer: Tokenizer,
    ) -> Result<Self> {
        let limit = apply_cross_encoder(source, &mut tokenizer)?.or(tokenizer.max_length());
        Ok(Self {
            max_tokens: limit.unwrap_or(usize::MAX).min(config.context_length),
            tokenizer,
            head: head.clone(),
            scoring: Scoring::of(head, settings)?,
        })
    }

    /// What it classifies, and the names of its labels.
    pub fn head(&self) -> &TaskHead {
        &self.head
    }

    /// A result for each text, in order. `model` is the checkpoint's.
    pub fn classify(
        &self,
        context: &Context,
        model: &Transformer,
        texts: &[impl AsRef<str>],
    ) -> Result<Vec<Classification>> {
        self.run(context, model, texts.iter().map(|text| (text.as_ref(), None)))
    }

    /// As [`classify`](Self::classify), for pairs such as a query and then a passage.
    pub fn classify_pairs(
        &self,
        context: &Context,
        model: &Transformer,
        pairs: &[[impl AsRef<str>; 2]],
    ) -> Result<Vec<Classification>> {
        self.run(
            context,
            model,
            pairs.iter().map(|[first, second]| (first.as_ref(), Some(second.as_ref()))),
        )
    }

    fn run<'a>(
        &self,
        context: &Context,
        model: &Transformer,
        inputs: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Vec<Classification>> {
        require!(
            model.config().task_head.as_ref() == Some(&self.head),
            "the classifier is for another model"
        );
        let encode = |(text, pair)| self.tokenizer.encode_truncated(text, pair, self.max_tokens);
        let texts = inputs.map(encode).collect::<Result<Vec<_>>>()?;
        let width = self.head.labels.len();
        let logits = run_in_batches(model.config(), &texts, |batch| {
            let logits = model.task_logits(context, &self.head, batch)?.to_f32_vec()?;
            let of_row = |(row, tokens): (usize, Range<usize>)| {
                let rows =
                    if self.head.input == HeadInput::EachToken { tokens } else { row..row + 1 };
                logits[rows.start * width..rows.end * width].to_vec()
            };
            Ok(batch.spans().into_iter().enumerate().map(of_row).collect())
        })?;
        texts.into_iter().zip(logits).map(|(text, logits)| self.interpret(text, &logits)).collect()
    }

    fn interpret(&self, text: Encoded, logits: &[f32]) -> Result<Classification> {
        let each = logits.chunks(self.head.labels.len()).map(|logits| self.scoring.predict(logits));
        let mut predictions = each.collect::<Result<Vec<_>>>()?;
        if self.head.input == HeadInput::EachToken {
            for (prediction, (id, span)) in
                predictions.iter_mut().zip(text.ids.into_iter().zip(text.offsets))
            {
                prediction.token = self.tokenizer.token_text(id);
                prediction.span = span;
            }
        }
        Ok(Classification { predictions, tokens_cut: text.tokens_cut })
    }
}
