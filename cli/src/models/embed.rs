//! `tensorhal embed`

use anyhow::Result;
use serde_json::json;
use tensorhal_models::SentenceEmbedding;

use super::{Model, Opened};
use crate::output::{note, print};
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// The texts, each of which gets a line
    #[arg(required = true, value_name = "TEXT")]
    texts: Vec<String>,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let opened @ Opened { context, checkpoint, .. } = &arguments.model.open(settings)?;
    let (embedder, model) = (checkpoint.embedder()?, opened.load()?);
    let embeddings = embedder.embed(context, &model, &arguments.texts)?;
    for (SentenceEmbedding { values, tokens_cut, .. }, number) in embeddings.iter().zip(1..) {
        if *tokens_cut > 0 {
            note(format_args!(
                "warning: text {number} is too long for the model, \
                 and was cut by {tokens_cut} tokens"
            ));
        }
        if settings.json {
            print(json!({"embedding": values, "tokens_cut": tokens_cut}))?;
        } else {
            print(values.iter().map(|value| format!("{value:.6}")).collect::<Vec<_>>().join(" "))?;
        }
    }
    Ok(Status::Success)
}
