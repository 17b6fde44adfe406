//! `tensorhal generate`

mod arguments;
mod prompts;

use anyhow::Result;
use tensorhal_models::TextGenerator;

use super::OpenedModel;
use super::generated::{decode_rate, generated_json, show_piece};
use crate::output::{note, print};
use crate::{Settings, Status};
pub(crate) use arguments::Arguments;

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    if let Some(path) = &arguments.prompts {
        return prompts::run(path, arguments, settings);
    }
    let opened @ OpenedModel { context, checkpoint, .. } = &arguments.model.open(settings)?;
    let (model, (tokenizer, options, prompt)) = opened.load_beside(|| {
        let tokenizer = opened.tokenizer()?;
        let options = arguments.sampling.options(checkpoint)?;
        let prompt = settings.broadcast(|| arguments.encode_prompt(&tokenizer))?;
        Ok((tokenizer, options, prompt))
    })?;

    let mut generator = TextGenerator::new(context, &model, &tokenizer);
    let show = |piece: &str| show_piece(piece, settings);
    let generated = if arguments.chat || arguments.messages.is_some() {
        generator.reply(&prompt, &options, show)?
    } else {
        generator.continue_text(&prompt, &options, show)?
    };
    if settings.json {
        print(generated_json(&prompt, &generated))?;
    } else {
        print("")?;
        let rate = decode_rate(&generated).map(|rate| format!(" at {rate:.1} a second"));
        note(format_args!(
            "{} tokens{} on {} (stop: {})",
            generated.tokens.len(),
            rate.unwrap_or_default(),
            opened.describe_device(),
            generated.stop.name()
        ));
    }
    Ok(Status::Success)
}
