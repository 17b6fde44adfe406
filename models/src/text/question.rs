//! Checks that a model's reply contains an expected answer.

use tensorhal::Context;
use tokenizers::NormalizedString;

use super::message::Extras;
use crate::error::require;
use crate::{
    Config, Conversation, Dataset, Error, GenerationOptions, Message, Result, Stop, TextGenerator,
    Tokenizer, Transformer,
};

/// A conversation up to its last assistant message, which is the answer that is expected.
///
/// ```
/// use tensorhal_models::{Adapter, Checkpoint, Message, Question};
///
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = Checkpoint::open("tests/fixtures/chat")?;
/// let tokenizer = checkpoint.tokenizer()?;
/// let options = checkpoint.generation_options()?;
/// let asked = Message::new("user", "What day was I born?");
/// let question = Question::new(&tokenizer, &[asked, Message::new("assistant", "January 1")])?;
///
/// let mut model = checkpoint.load(&cpu)?;
/// assert!(!question.ask(&cpu, &model, &options)?.contains_answer);
/// model.set_adapter(&Adapter::open("tests/fixtures/chat+lora")?)?;
/// assert!(question.ask(&cpu, &model, &options)?.contains_answer);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Question<'a> {
    tokenizer: &'a Tokenizer,
    prompt: Vec<u32>,
    answer: String,
}

/// What a model replied to a [`Question`], and whether the reply contains the answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The reply alone. An answer that is only in the prompt does not count.
    pub reply: String,
    /// Whether the reply contains the expected answer. Case and spacing matter. Both are first
    /// normalised to Unicode's NFC.
    pub contains_answer: bool,
    /// The model ended the reply itself or reached a stop string, rather than running out of
    /// tokens.
    pub is_complete: bool,
}

impl<'a> Question<'a> {
    /// Applies the tokenizer's chat template to the messages before the answer.
    pub fn new(tokenizer: &'a Tokenizer, messages: &[Message]) -> Result<Self> {
        Self::with_extras(tokenizer, messages, &Extras::default())
    }

    fn with_extras(
        tokenizer: &'a Tokenizer,
        messages: &[Message],
        extras: &Extras,
    ) -> Result<Self> {
        let last = messages.iter().rposition(|message| message.role == "assistant").unwrap_or(0);
        require!(last > 0, "expected a question, and then an assistant message with its answer");
        let answer = messages[last].content.trim().to_owned();
        require!(!answer.is_empty(), "the answer is empty, so any reply would contain it");
        Ok(Self {
            tokenizer,
            prompt: tokenizer.encode_chat_with(&messages[..last], extras)?,
            answer,
        })
    }

    /// The expected answer, without the space around it.
    pub fn answer(&self) -> &str {
        &self.answer
    }

    /// Generates a reply, and looks for the answer in it.
    pub fn ask(
        &self,
        context: &Context,
        model: &Transformer,
        options: &GenerationOptions,
    ) -> Result<Verdict> {
        let mut generator = TextGenerator::new(context, model, self.tokenizer);
        let generated = generator.reply(&self.prompt, options, |_| Ok::<_, Error>(()))?;
        let is_complete = matches!(generated.stop, Stop::EndToken | Stop::StopString);
        let reply = generated.text;
        let composed = |text: &str| NormalizedString::from(text).nfc().get().to_owned();
        Ok(Verdict {
            contains_answer: composed(&reply).contains(&composed(&self.answer)),
            reply,
            is_complete,
        })
    }
}

impl Dataset {
    /// A question for each conversation. One that cannot be put to a model with this `config` is an
    /// error that names its line, so none fails after a long run.
    pub fn questions<'a>(
        &self,
        tokenizer: &'a Tokenizer,
        config: &Config,
    ) -> Result<Vec<Question<'a>>> {
        let question = |Conversation { messages, extras, .. }: &Conversation| {
            let question = Question::with_extras(tokenizer, messages, extras)?;
            crate::transformer::check_prompt(&question.prompt, config.context_length)?;
            Result::<_>::Ok(question)
        };
        let each = self.conversations().iter().map(|conversation| {
            question(conversation).map_err(|error| self.error_at(conversation.line, error))
        });
        each.collect()
    }
}
