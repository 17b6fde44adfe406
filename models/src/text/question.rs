//! Checks that a model's reply contains an expected answer.

use tensorhal::Context;
use tokenizers::NormalizedString;

use crate::error::require;
use crate::{Config, Dataset, GenerationOptions, Message, Result, Tokenizer, Transformer};

/// A conversation up to its last assistant message, which is the answer that is expected.
///
/// ```
/// use tensorhal_models::{Adapter, Checkpoint, Message, Question};
///
/// let (cpu, checkpoint) = (tensorhal::open("cpu")?, Checkpoint::open("tests/fixtures/chat")?);
/// let (tokenizer, options) = (checkpoint.tokenizer()?, checkpoint.generation_options()?);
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

/// What a model replied to a [`Question`], and whether that will do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The reply alone. An answer that is only in the prompt does not count.
    pub reply: String,
    /// Case and spacing matter, but not whether an accent is a character of its own.
    pub contains_answer: bool,
    /// The model ended the reply itself, rather than running out of tokens.
    pub is_complete: bool,
}

impl<'a> Question<'a> {
    /// Applies the tokenizer's chat template to the messages before the answer.
    pub fn new(tokenizer: &'a Tokenizer, messages: &[Message]) -> Result<Self> {
        let last = messages.iter().rposition(|message| message.role == "assistant").unwrap_or(0);
        require!(last > 0, "expected a question, and then an assistant message with its answer");
        let answer = messages[last].content.trim().to_owned();
        require!(!answer.is_empty(), "the answer is empty, so any reply would contain it");
        Ok(Self { tokenizer, prompt: tokenizer.encode_chat(&messages[..last])?, answer })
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
        let mut tokens =
            model.generate(context, &self.prompt, options)?.collect::<Result<Vec<_>>>()?;
        let is_complete = tokens.pop_if(|last| options.end_tokens.contains(last)).is_some();
        let reply = self.tokenizer.decode(&tokens)?;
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
        let question = |messages: &[Message]| {
            let question = Question::new(tokenizer, messages)?;
            crate::transformer::check_prompt(&question.prompt, config.context_length)?;
            Result::<_>::Ok(question)
        };
        let each = self.conversations().iter().map(|conversation| {
            question(&conversation.messages)
                .map_err(|error| self.error_at(conversation.line, error))
        });
        each.collect()
    }
}
