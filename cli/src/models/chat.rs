//! `tensorhal chat`

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use tensorhal_models::{Message, Stop, TextGenerator};

use super::generated::{generated_json, show_piece};
use super::lines::Lines;
use super::sampling::Sampling;
use super::{Model, OpenedModel};
use crate::output::{is_muted, is_stdout_closed, note, print};
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// A system message to put first
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    #[command(flatten)]
    sampling: Sampling,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let opened @ OpenedModel { context, checkpoint, .. } = &arguments.model.open(settings)?;
    let mut messages: Vec<_> =
        arguments.system.iter().map(|text| Message::new("system", text)).collect();
    let (model, (tokenizer, options)) = opened.load_beside(|| {
        let tokenizer = opened.tokenizer()?;
        let options = arguments.sampling.options(checkpoint)?;
        // A template that is missing, or takes no system message, is found before anything is
        // typed.
        tokenizer.render_chat(&[&messages[..], &[Message::new("user", "Hello")]].concat())?;
        Ok((tokenizer, options))
    })?;
    let context_length = model.config().context_length;

    let mut generator = TextGenerator::new(context, &model, &tokenizer);
    let mut lines = Lines::open(Path::new("-"), settings)?;
    hint("Each line is a message. Ctrl-D ends the conversation.\n");
    while let Some(text) = settings.broadcast(|| next_message(&mut lines))? {
        messages.push(Message::new("user", text));
        let prompt = settings.broadcast(|| Ok(tokenizer.encode_chat(&messages)?))?;
        ensure!(
            prompt.len() <= context_length,
            "the context is full: with this message the conversation has {} tokens, \
             and the model takes {context_length}; start a new one",
            prompt.len()
        );
        let reply = generator.reply(&prompt, &options, |piece| show_piece(piece, settings))?;
        if settings.json {
            let mut line = generated_json(&prompt, &reply);
            line["prompt_tokens"] = prompt.len().into();
            line["cached_tokens"] = reply.cached_tokens.into();
            print(line)?;
        } else {
            print("")?;
        }
        match reply.stop {
            Stop::MaxTokens if !settings.json => note("warning: the reply was cut at --max-tokens"),
            Stop::ContextFull => note("warning: the reply was cut, as the context is full"),
            _ => {}
        }
        messages.push(Message::new("assistant", reply.text));
    }
    hint("\n");
    Ok(Status::Success)
}

/// The next line that is not blank, unless nobody is left to read a reply.
fn next_message(lines: &mut Lines) -> Result<Option<String>> {
    while !is_stdout_closed() {
        hint("> ");
        let line = lines.read()?;
        if line.as_ref().is_none_or(|line| !line.trim().is_empty()) {
            return Ok(line);
        }
    }
    Ok(None)
}

/// Shows `text` to a person who is typing, and keeps it out of the results.
fn hint(text: &str) {
    if io::stdin().is_terminal() && !is_muted() {
        // There is nowhere left to report a failure to write to standard error.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}
