//! `tensorhal embed`

use anyhow::Result;
use serde_json::json;
use tensorhal_models::SentenceEmbedding;

use super::Model;
use super::texts::Texts;
use crate::output::print;
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    texts: Texts,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let input = arguments.texts.open(settings)?;
    let mut opened = arguments.model.open(settings)?;
    let embedder = opened.checkpoint.embedder()?;
    opened.dtype = opened.dtype.or(embedder.dtype());
    let model = opened.load()?;
    input.answer_each(
        &opened.context,
        settings,
        |texts| embedder.embed(&opened.context, &model, texts),
        |SentenceEmbedding { values, tokens_cut, .. }| {
            if settings.json {
                print(json!({"embedding": values, "tokens_cut": tokens_cut}))?;
            } else {
                let values: Vec<_> = values.iter().map(|value| format!("{value:.6}")).collect();
                print(values.join(" "))?;
            }
            Ok(tokens_cut)
        },
    )?;
    Ok(Status::Success)
}
