//! `tensorhal generate`

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use tensorhal_models::Message;

use super::sampling::Sampling;
use super::{Model, Opened};
use crate::output::{note, print, print_part};
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// The text to continue, or with --chat the user's message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// Apply the model's chat template
    #[arg(long)]
    chat: bool,
    /// A system message to put first
    #[arg(long, value_name = "TEXT", requires = "chat")]
    system: Option<String>,
    #[command(flatten)]
    sampling: Sampling,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let opened @ Opened { context, checkpoint, .. } = &arguments.model.open(settings)?;
    let (tokenizer, options) = (checkpoint.tokenizer()?, arguments.sampling.options(checkpoint)?);
    let prompt = if arguments.chat {
        let system = arguments.system.iter().map(|text| Message::new("system", text));
        let messages: Vec<_> = system.chain([Message::new("user", &arguments.prompt)]).collect();
        tokenizer.encode_chat(&messages)?
    } else {
        tokenizer.encode(&arguments.prompt)?
    };
    let model = opened.load()?;

    let (mut stream, mut text) = (tokenizer.stream(), String::new());
    let (mut tokens, mut times) = (Vec::new(), Vec::new());
    let mut show = |piece: String| {
        text += &piece;
        if settings.json { Ok(()) } else { print_part(piece) }
    };
    for token in model.generate(context, &prompt, &options)? {
        let token = token?;
        times.push(Instant::now());
        tokens.push(token);
        if !options.end_tokens.contains(&token) {
            show(stream.push(token)?)?;
        }
    }
    show(stream.finish()?)?;

    let stop = match tokens.last() {
        Some(token) if options.end_tokens.contains(token) => "end_token",
        _ if tokens.len() == options.max_tokens => "max_tokens",
        _ => "context_full",
    };
    // The first token's time is the prompt's.
    let rate = (times.len() > 1)
        .then(|| (times.len() - 1) as f64 / (times[times.len() - 1] - times[0]).as_secs_f64());
    if settings.json {
        print(json!({"text": text, "tokens": tokens, "decode_tokens_per_s": rate, "stop": stop}))?;
    } else {
        print("")?;
        let rate = rate.map(|rate| format!(" at {rate:.1} a second")).unwrap_or_default();
        let (count, device, name) = (tokens.len(), context.device(), &context.info().name);
        note(format_args!("{count} tokens{rate} on {device}: {name} (stop: {stop})"));
    }
    Ok(Status::Success)
}
