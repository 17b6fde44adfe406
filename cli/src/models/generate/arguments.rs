//! The flags of `tensorhal generate`, and the prompt that they describe.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use tensorhal::layers::decoding::SessionOptions;
use tensorhal_models::{Conversation, Message, Tokenizer};

use crate::destination::open_input;
use crate::models::Model;
use crate::models::sampling::Sampling;
use crate::settings::positive;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(super) model: Model,
    /// The text to continue, or with --chat the user's message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(required_unless_present_any = ["messages", "prompts"])]
    prompt: Option<String>,
    /// A whole conversation to reply to, in the JSON form of one line of a dataset; - is standard
    /// input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "system"])]
    pub(super) messages: Option<PathBuf>,
    /// A file with one prompt per line; one line of output is printed for each; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "messages"])]
    pub(super) prompts: Option<PathBuf>,
    /// Decode at most this many of the prompts together
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with_all = ["prompt", "messages"])]
    #[arg(default_value_t = SessionOptions::default().batch)]
    pub(super) batch: usize,
    /// Apply the model's chat template
    #[arg(long)]
    pub(super) chat: bool,
    /// A system message to put first
    #[arg(long, value_name = "TEXT", requires = "chat")]
    system: Option<String>,
    #[command(flatten)]
    pub(super) sampling: Sampling,
}

impl Arguments {
    pub(super) fn encode_prompt(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        if let Some(path) = &self.messages {
            return Ok(tokenizer.encode_conversation(&read_conversation(path)?)?);
        }
        self.encode(tokenizer, self.prompt.as_deref().context("expected --prompt or --messages")?)
    }

    pub(super) fn encode(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
        if !self.chat {
            return Ok(tokenizer.encode(text)?);
        }
        Ok(tokenizer.encode_chat(&self.conversation(text))?)
    }

    /// A template that is missing, or takes no system message, is no fault of any one prompt.
    pub(super) fn check_template(&self, tokenizer: &Tokenizer) -> Result<()> {
        if self.chat {
            tokenizer.render_chat(&self.conversation("Hello"))?;
        }
        Ok(())
    }

    fn conversation(&self, text: &str) -> Vec<Message> {
        let system = self.system.iter().map(|text| Message::new("system", text));
        system.chain([Message::new("user", text)]).collect()
    }
}

fn read_conversation(path: &Path) -> Result<Conversation> {
    let name = if path == Path::new("-") { Path::new("standard input") } else { path };
    Ok(Conversation::read(name, open_input(path)?)?)
}
