//! `tensorhal eval`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use tensorhal_models::{Dataset, Verdict};

use super::Model;
use super::sampling::Sampling;
use crate::output::{note, print, print_indented};
use crate::settings::positive;
use crate::{Settings, Status};

const MAX_QUOTED_CHARACTERS: usize = 500;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// Conversations, as JSON Lines or a JSON array
    #[arg(long, value_name = "FILE")]
    dataset: PathBuf,
    /// Repeat or cut the conversations to this many [default: each once]
    #[arg(long, value_name = "N", value_parser = positive)]
    examples: Option<usize>,
    #[command(flatten)]
    sampling: Sampling,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let opened = arguments.model.open(settings)?;
    let checkpoint = &opened.checkpoint;
    let is_stream = arguments.dataset.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
    ensure!(
        !is_stream || opened.group.is_none(),
        "--dataset is a pipe, but every rank has to read it; save it to a file first"
    );
    let mut dataset = Dataset::open(&arguments.dataset)?;
    let count = arguments.examples.unwrap_or(dataset.conversations().len());
    dataset.truncate(count);
    let tokenizer = opened.tokenizer()?;
    let mut options = arguments.sampling.options(checkpoint)?;
    let questions = dataset.questions(&tokenizer, checkpoint.config())?;
    let model = opened.load()?;

    let mut passed = 0;
    for (conversation, question) in dataset.examples(count).zip(questions.iter().cycle()) {
        let Verdict { reply, contains_answer, is_complete, .. } =
            question.ask(&opened.context, &model, &options)?;
        let line = conversation.line;
        let answer = question.answer();
        let quotation = match answer.char_indices().nth(MAX_QUOTED_CHARACTERS) {
            Some((end, _)) => format!("{:?}…", &answer[..end]),
            None => format!("{answer:?}"),
        };
        if settings.json {
            print(json!({
                "line": line, "answer": answer,
                "contains_answer": contains_answer, "response": reply,
            }))?;
        } else if contains_answer {
            print(format_args!("✓ line {line}: the response contains {quotation}"))?;
        } else {
            let cut = if is_complete { "" } else { ", which ran out of tokens," };
            print(format_args!("✗ line {line}: the response{cut} lacks {quotation}"))?;
            print_indented(&reply)?;
        }
        passed += usize::from(contains_answer);
        // A repeated question is then a new draw.
        options.seed = options.seed.wrapping_add(1);
    }
    note(format_args!("{passed} of {count} contain their answer, on {}", opened.describe_device()));
    Ok(if passed == count { Status::Success } else { Status::CheckFailed })
}
