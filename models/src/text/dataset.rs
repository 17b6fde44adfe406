//! Files of conversations.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::files::read_text;
use crate::{Error, Message, Result};

/// One conversation or more, each of the form `{"messages": [{"role": …, "content": …}, …]}`.
///
/// [Render](crate::Tokenizer::render_transcript) one, or ask them all with
/// [`questions`](Self::questions).
#[derive(Clone, Debug)]
pub struct Dataset {
    path: PathBuf,
    conversations: Vec<Conversation>,
}

/// An example in a [`Dataset`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Conversation {
    /// One or more.
    pub messages: Vec<Message>,
    /// The line of its file on which it starts, counted from 1.
    pub line: usize,
}

impl Dataset {
    /// Reads JSON Lines or a JSON array, whichever the file holds. Other keys are passed over.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut dataset = Self { path: path.as_ref().to_owned(), conversations: Vec::new() };
        // JSON allows neither within a string, so no message is changed.
        let text = read_text(path.as_ref())?.replace("\r\n", "\n").replace('\r', "\n");
        for (line, record) in dataset.records(&text)? {
            let value =
                serde_json::from_str(record).map_err(|error| dataset.not_json(line, &error))?;
            let messages = messages(&value).map_err(|problem| dataset.error_at(line, problem))?;
            dataset.conversations.push(Conversation { messages, line });
        }
        if dataset.conversations.is_empty() {
            return Err(Error::in_file(&dataset.path, "it has no conversations"));
        }
        Ok(dataset)
    }

    /// Its conversations, in order.
    pub fn conversations(&self) -> &[Conversation] {
        &self.conversations
    }

    /// Exactly `count` conversations: the first so many, starting over as often as it takes.
    pub fn examples(&self, count: usize) -> impl Iterator<Item = &Conversation> {
        self.conversations.iter().cycle().take(count)
    }

    /// The text of each conversation, with the line on which it starts.
    fn records<'a>(&self, text: &'a str) -> Result<Vec<(usize, &'a str)>> {
        let records = if text.trim_start().starts_with('[') {
            serde_json::from_str::<Vec<&RawValue>>(text)
                .map_err(|error| self.not_json(1, &error))?
        } else if let Ok(only) = serde_json::from_str(text) {
            // It may be indented over many lines.
            vec![only]
        } else {
            // Files that were joined end to end have a byte-order mark at each join.
            let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
            return Ok((1..).zip(lines).filter(|(_, line)| !line.trim().is_empty()).collect());
        };
        let (mut line, mut counted) = (1, 0);
        let with_line = records.into_iter().map(|record| {
            let start = record.get().as_ptr().addr() - text.as_ptr().addr();
            line += text[counted..start].matches('\n').count();
            counted = start;
            (line, record.get())
        });
        Ok(with_line.collect())
    }

    fn not_json(&self, first_line: usize, error: &serde_json::Error) -> Error {
        let (message, column) = (error.to_string(), error.column());
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let line = first_line + error.line().saturating_sub(1);
        self.error_at(line, format_args!("it is not JSON: {cause}, at column {column}"))
    }

    pub(super) fn error_at(&self, line: usize, problem: impl Display) -> Error {
        Error::in_file(&self.path, format_args!("line {line}: {problem}"))
    }
}

fn messages(conversation: &Value) -> Result<Vec<Message>, String> {
    let messages = conversation["messages"].as_array().filter(|messages| !messages.is_empty());
    let messages =
        messages.ok_or(r#"expected an object whose "messages" is a list of one or more"#)?;
    let message = |(number, message): (usize, &Value)| {
        let lacks = |key| format!(r#"message {number}: expected text as its "{key}""#);
        // Templates know only the lower-case roles, and most would pass another on without a word.
        let role = message["role"]
            .as_str()
            .map(|role| role.trim().to_lowercase())
            .filter(|role| !role.is_empty());
        let role = role.ok_or_else(|| lacks("role"))?;
        Ok(Message::new(role, text_of(&message["content"]).ok_or_else(|| lacks("content"))?))
    };
    (1..).zip(messages).map(message).collect()
}

/// Content is a string, or a list of parts as in OpenAI's format.
fn text_of(content: &Value) -> Option<String> {
    match content {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        _ => content.as_str().map(str::to_owned),
    }
}
