//! A conversation as sequences to learn from.
//!
//! Each reply is trained after exactly the tokens that would prompt it in a chat. Turns share a
//! sequence as long as later turns leave the earlier tokens unchanged. If the template rewrites
//! earlier turns, for example by dropping reasoning, each gets its own sequence.

use serde_json::json;

use super::chat::Ending;
use super::message::Extras;
use crate::error::require;
use crate::transformer::{Sequence, check_length};
use crate::{Config, Conversation, Dataset, Error, Message, Result, Tokenizer};

const ASSISTANT: &str = "assistant";
/// A reply that no template contains, used to find the text that a template puts around one.
const PLACEHOLDER: &str = "Zqxjvkwq";

impl Dataset {
    /// The training sequences of each conversation. An error names its line.
    pub(crate) fn sequences(
        &self,
        tokenizer: &Tokenizer,
        config: &Config,
    ) -> Result<Vec<Vec<Sequence>>> {
        tokenizer.template()?;
        let each = self.conversations().iter().map(|Conversation { messages, line, extras }| {
            let turns = Turns { tokenizer, messages, extras };
            turns.sequences(config).map_err(|error| self.error_at(*line, error))
        });
        each.collect()
    }

    /// The chat template, and all that it is given of the conversations.
    pub(crate) fn for_each_text(&self, tokenizer: &Tokenizer, mut visit: impl FnMut(&str)) {
        visit(tokenizer.chat_template().unwrap_or_default());
        for Conversation { messages, extras, .. } in self.conversations() {
            let messages = Vec::from_iter(messages.iter().map(Message::to_json));
            visit(&json!([messages, extras.variables]).to_string());
        }
    }
}

struct Turns<'a> {
    tokenizer: &'a Tokenizer,
    messages: &'a [Message],
    extras: &'a Extras,
}

impl Turns<'_> {
    fn sequences(&self, config: &Config) -> Result<Vec<Sequence>> {
        let mut sequences = Vec::<Sequence>::new();
        let mut chain = Vec::new();
        // Start from the last reply, which is the likeliest to be too long and to contain the
        // others.
        for turn in (0..self.messages.len()).rev().filter(|&turn| self.is_reply(turn)) {
            let in_message = |problem| Error::input(format!("message {}: {problem}", turn + 1));
            if !self.messages[turn].is_trained_on().map_err(in_message)? {
                continue;
            }
            let (tokens, prompt_length) = self.tokens(turn)?;
            check_length(tokens.len(), config)?;
            let vocabulary = config.vocab_size;
            for &token in &tokens {
                require!(
                    (token as usize) < vocabulary,
                    "its token {token} is outside the model's vocabulary of {vocabulary}"
                );
            }
            let labels = (prompt_length.max(1)..tokens.len()).map(|at| (at - 1, tokens[at]));
            let labels: Vec<_> = labels.collect();
            match (sequences.last_mut(), labels.last()) {
                (_, None) => {}
                (Some(later), Some(&(last, _)))
                    if chain.starts_with(&tokens) && last < later.labels[0].0 =>
                {
                    later.labels.splice(..0, labels);
                }
                _ => {
                    sequences.extend(Sequence::new(&tokens, labels));
                    chain = tokens;
                }
            }
        }
        require!(!sequences.is_empty(), "it has no reply by the assistant to learn from");
        Ok(sequences)
    }

    /// An assistant message that opens the conversation counts only if the template can render a
    /// prompt with no messages.
    fn is_reply(&self, turn: usize) -> bool {
        self.messages[turn].role == ASSISTANT
            && (turn > 0 || self.render(&[], Ending::Reply).is_ok())
    }

    fn render(&self, messages: &[Message], ending: Ending) -> Result<String> {
        self.tokenizer.render_to_encode(messages, self.extras, ending)
    }

    /// The prompt's tokens and then the reply's, and how many are the prompt's.
    fn tokens(&self, turn: usize) -> Result<(Vec<u32>, usize)> {
        let earlier = &self.messages[..turn];
        let prompt = self.render(earlier, Ending::Reply)?;
        let transcript = self.render(&self.messages[..=turn], Ending::LastMessage)?;
        let with_placeholder = [earlier, &[Message::new(ASSISTANT, PLACEHOLDER)]].concat();
        let with_placeholder = self.render(&with_placeholder, Ending::LastMessage)?;
        let Some((opening, closing)) = with_placeholder.rsplit_once(PLACEHOLDER) else {
            let number = turn + 1;
            return Err(Error::input(format!("the chat template leaves out message {number}")));
        };
        // A prompt may have what the transcript lacks, such as an opening `<think>`.
        let reply = transcript
            .strip_prefix(&prompt)
            .unwrap_or_else(|| after_common_prefix(&transcript, opening));

        let encode = |text: &str| self.tokenizer.encode_without_special_tokens(text);
        let mut tokens = encode(&format!("{prompt}{reply}"))?;
        let prompt_tokens = encode(&prompt)?;
        let prompt_length = prompt_tokens.len();
        // A token that spans the boundary could never be generated, so encode the two separately.
        if !tokens.starts_with(&prompt_tokens) {
            tokens = [prompt_tokens, encode(reply)?].concat();
        }
        // Generation stops at the end of the turn, so any separator after that is not the model's.
        let end = encode(closing)?.into_iter().find(|&token| self.tokenizer.is_control(token));
        if let Some(last) = tokens[prompt_length..].iter().rposition(|&token| Some(token) == end) {
            tokens.truncate(prompt_length + last + 1);
        }
        Ok((tokens, prompt_length))
    }
}

/// `text` without the prefix that it shares with `other`.
fn after_common_prefix<'a>(text: &'a str, other: &str) -> &'a str {
    let shared = text.chars().zip(other.chars()).take_while(|(own, other)| own == other);
    &text[shared.map(|(own, _)| own.len_utf8()).sum()..]
}
