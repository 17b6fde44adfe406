//! Files of conversations.

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::error::InFile;
use crate::files::{read_text, read_text_from};
use crate::{Conversation, Error, Result};

/// Room for the most that a chat template takes, even in UTF-16 or with escapes.
const MAX_CONVERSATION_MIB: u64 = 64;

/// One conversation or more, each of the form `{"messages": [{"role": …, "content": …}, …]}`.
///
/// [Render](crate::Tokenizer::render_transcript) one, or ask them all with
/// [`questions`](Self::questions).
#[derive(Clone, Debug)]
pub struct Dataset {
    path: PathBuf,
    conversations: Vec<Conversation>,
}

impl Conversation {
    /// Reads one conversation, in the format of a [`Dataset`] or as a bare list of messages. `name`
    /// is only used to name the input in errors.
    pub fn read(name: impl AsRef<Path>, input: impl Read) -> Result<Self> {
        let name = name.as_ref();
        let text = read_text_from(input, name, MAX_CONVERSATION_MIB)?;
        let list = serde_json::from_str::<Vec<Value>>(&text).unwrap_or_default();
        if list.first().is_some_and(|first| first.get("role").is_some()) {
            return Self::from_json(json!({"messages": list}), 1).in_file(name);
        }
        let all = <[Self; 1]>::try_from(Dataset::parse(name, &text)?.conversations);
        let all = all.map_err(|all| format!("expected one conversation, got {}", all.len()));
        let [only] = all.in_file(name)?;
        Ok(only)
    }
}

impl Dataset {
    /// Reads JSON Lines or a JSON array, whichever the file holds.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(path.as_ref(), &read_text(path.as_ref())?)
    }

    fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut dataset = Self { path: path.to_owned(), conversations: Vec::new() };
        // A JSON string cannot hold a raw carriage return, so no message is changed.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        for (line, record) in dataset.records(&text)? {
            let value =
                serde_json::from_str(record).map_err(|error| dataset.not_json(line, &error))?;
            let conversation = Conversation::from_json(value, line)
                .map_err(|problem| dataset.error_at(line, problem))?;
            dataset.conversations.push(conversation);
        }
        if dataset.conversations.is_empty() {
            return Err(Error::in_file(&dataset.path, "it has no conversations"));
        }
        Ok(dataset)
    }

    /// Keeps only the first `count` conversations. A `count` of 0 leaves the dataset empty.
    pub fn truncate(&mut self, count: usize) {
        self.conversations.truncate(count);
    }

    /// Its conversations, in order.
    pub fn conversations(&self) -> &[Conversation] {
        &self.conversations
    }

    /// The first `count` conversations, starting again from the first as often as needed. There are
    /// none if the dataset was [truncated](Self::truncate) to 0.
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
        let mut line = 1;
        let mut counted = 0;
        let with_line = records.into_iter().map(|record| {
            let start = record.get().as_ptr().addr() - text.as_ptr().addr();
            line += text[counted..start].matches('\n').count();
            counted = start;
            (line, record.get())
        });
        Ok(with_line.collect())
    }

    fn not_json(&self, first_line: usize, error: &serde_json::Error) -> Error {
        let message = error.to_string();
        let column = error.column();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let line = first_line + error.line().saturating_sub(1);
        self.error_at(line, format_args!("it is not JSON: {cause}, at column {column}"))
    }

    pub(super) fn error_at(&self, line: usize, problem: impl Display) -> Error {
        Error::in_file(&self.path, format_args!("line {line}: {problem}"))
    }
}
