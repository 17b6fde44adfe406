//! `tensorhal classify`

use anyhow::Result;
use serde_json::{Value, json};
use tensorhal_models::{Classification, HeadInput, Prediction, TaskHead};

use super::texts::Texts;
use super::{Model, OpenedModel};
use crate::output::print;
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    texts: Texts,
    /// Put this before each text, as a pair: a reranker's query, or a premise
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pair: Option<String>,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let input = arguments.texts.open(settings)?;
    let opened @ OpenedModel { context, checkpoint, .. } = &arguments.model.open(settings)?;
    let classifier = checkpoint.classifier()?;
    let model = opened.load()?;
    let classify = |texts: &[String]| match &arguments.pair {
        Some(first) => {
            let pairs: Vec<_> = texts.iter().map(|text| [first, text]).collect();
            classifier.classify_pairs(context, &model, &pairs)
        }
        None => classifier.classify(context, &model, texts),
    };
    input.answer_each(context, settings, classify, |result| {
        if settings.json {
            print(as_json(classifier.head(), &result))?;
        } else {
            print(as_text(classifier.head(), &result))?;
        }
        Ok(result.tokens_cut)
    })?;
    Ok(Status::Success)
}

/// For both sequence and token classification, `labels` has an entry for each of `logits`.
fn as_json(
    head: &TaskHead,
    Classification { predictions, tokens_cut, .. }: &Classification,
) -> Value {
    if head.input != HeadInput::EachToken {
        let Prediction { logits, label, score, .. } = &predictions[0];
        return json!({
            "logits": logits, "labels": head.labels,
            "label": head.labels[*label], "score": score, "tokens_cut": tokens_cut,
        });
    }
    let column = |of: &dyn Fn(&Prediction) -> Value| predictions.iter().map(of).collect::<Value>();
    json!({
        "logits": column(&|token| json!(token.logits)),
        "labels": column(&|token| json!(head.labels[token.label])),
        "scores": column(&|token| json!(token.score)),
        "tokens": column(&|token| json!(token.token)),
        "spans": column(&|token| json!(token.span.as_ref().map(|span| [span.start, span.end]))),
        "tokens_cut": tokens_cut,
    })
}

fn as_text(head: &TaskHead, Classification { predictions, .. }: &Classification) -> String {
    if head.input != HeadInput::EachToken {
        let Prediction { logits, label, score, .. } = &predictions[0];
        // A reranker's sigmoid is so near 0 or 1 that only the logit tells passages apart.
        return format!("{} {score:.6} (logit {:.4})", head.labels[*label], logits[*label]);
    }
    let of_texts = predictions.iter().filter(|token| token.span.is_some());
    let labelled = of_texts.map(|Prediction { token, label, .. }| {
        format!("{}/{}", token.as_deref().unwrap_or_default(), head.labels[*label])
    });
    labelled.collect::<Vec<_>>().join(" ")
}
