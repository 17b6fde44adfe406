//! From a text to the model's tokens: the prompt, any chat template, and the limit on length.

use super::processing::Processing;
use super::settings::{ContentForm, Modality, TransformerSettings};
use crate::text::chat::Ending;
use crate::text::message::{Extras, Message};
use crate::text::tokenizer::Encoded;
use crate::{Result, Tokenizer};

#[derive(Debug)]
pub(super) struct Encoder {
    tokenizer: Tokenizer,
    prompt: String,
    format: InputFormat,
    max_tokens: usize,
}

#[derive(Debug)]
enum InputFormat {
    /// The prompt and the text, with the tokens that the tokenizer puts around them.
    Text,
    /// The same without those tokens.
    WithoutSpecialTokens,
    /// The prompt as a system message and the text as a user's, through the chat template.
    Chat(Chat),
}

#[derive(Debug)]
struct Chat {
    content: ContentForm,
    ending: Ending,
    /// The template's closing tokens, which are restored at the end of a truncated message.
    suffix: Vec<u32>,
}

impl Encoder {
    pub(super) fn new(
        mut tokenizer: Tokenizer,
        settings: TransformerSettings,
        prompt: String,
        context_length: usize,
    ) -> Result<Self> {
        if settings.lowers_case {
            tokenizer.lower_case()?;
        }
        let Processing { truncates, max_length, adds_special_tokens, ending, keeps_suffix } =
            settings.processing;
        let chat = |content| Chat { content, ending, suffix: Vec::new() };
        let mut format = match (settings.modality, tokenizer.chat_template()) {
            (Modality::Message(Some(content)), _) => InputFormat::Chat(chat(content)),
            (Modality::Message(None), template) | (Modality::Unstated, template @ Some(_)) => {
                InputFormat::Chat(chat(guess_content_form(template.unwrap_or_default())))
            }
            (Modality::Text | Modality::Unstated, _) if adds_special_tokens => InputFormat::Text,
            (Modality::Text | Modality::Unstated, _) => InputFormat::WithoutSpecialTokens,
        };
        if let InputFormat::Chat(chat) = &mut format
            && keeps_suffix
        {
            chat.suffix = chat.find_suffix(&tokenizer, &prompt)?;
        }
        let limit = max_length.map(usize::from).or(tokenizer.max_length());
        let max_tokens = limit.unwrap_or(usize::MAX).min(context_length);
        let max_tokens = if truncates { max_tokens } else { usize::MAX };
        Ok(Self { tokenizer, prompt, format, max_tokens })
    }

    pub(super) fn encode(&self, text: &str) -> Result<Encoded> {
        let Self { tokenizer, prompt, format, max_tokens } = self;
        let prompted = || format!("{prompt}{text}");
        match format {
            InputFormat::Text => tokenizer.encode_truncated(&prompted(), None, *max_tokens),
            InputFormat::WithoutSpecialTokens => Ok(tokenizer
                .truncate_ids(tokenizer.encode_without_special_tokens(&prompted())?, *max_tokens)),
            InputFormat::Chat(chat) => {
                let mut encoded =
                    tokenizer.truncate_ids(chat.encode(tokenizer, prompt, text)?, *max_tokens);
                if encoded.ids.len() == *max_tokens {
                    let pairs = encoded.ids.iter_mut().rev().zip(chat.suffix.iter().rev());
                    pairs.for_each(|(token, kept)| *token = *kept);
                }
                Ok(encoded)
            }
        }
    }

    /// How many of each text's first tokens sentence-transformers takes to be the prompt's: those
    /// of the prompt alone, less a special one at their end. It counts none in a chat.
    pub(super) fn prompt_tokens(&self) -> Result<usize> {
        if self.prompt.is_empty() || matches!(self.format, InputFormat::Chat(_)) {
            return Ok(0);
        }
        let tokens = self.encode("")?.ids;
        let ends_specially = tokens.last().is_some_and(|&last| self.tokenizer.is_special(last));
        Ok(tokens.len() - usize::from(ends_specially))
    }
}

/// Sentence-transformers gives a template its content in parts if the template seems to index into
/// the content.
fn guess_content_form(template: &str) -> ContentForm {
    let signs = ["content[0]", "message.content[", ".type", "'type'", "\"type\""];
    if signs.iter().any(|sign| template.contains(sign)) {
        ContentForm::Parts
    } else {
        ContentForm::Text
    }
}

impl Chat {
    fn encode(&self, tokenizer: &Tokenizer, prompt: &str, text: &str) -> Result<Vec<u32>> {
        let message = |role, text| match self.content {
            ContentForm::Text => Message::new(role, text),
            ContentForm::Parts => Message::in_parts(role, text),
        };
        let system = (!prompt.is_empty()).then(|| message("system", prompt));
        let messages: Vec<_> = system.into_iter().chain([message("user", text)]).collect();
        tokenizer.encode_messages(&messages, &Extras::default(), self.ending)
    }

    /// What the template puts after a text, found as the end that two different texts share.
    fn find_suffix(&self, tokenizer: &Tokenizer, prompt: &str) -> Result<Vec<u32>> {
        let mut first = self.encode(tokenizer, prompt, "0")?;
        let second = self.encode(tokenizer, prompt, "1 2 3 4")?;
        let difference = first.iter().rev().zip(second.iter().rev()).position(|(a, b)| a != b);
        Ok(first.split_off(first.len() - difference.unwrap_or(0)))
    }
}
