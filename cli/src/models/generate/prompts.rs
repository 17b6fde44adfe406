//! `tensorhal generate --prompts`: a line for each prompt, in the file's order.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Once;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

use anyhow::{Context as _, Error, Result};
use serde_json::json;
use tensorhal::ErrorKind;
use tensorhal_models::{Generated, TextSession, TextUpdate};

use super::arguments::Arguments;
use crate::models::OpenedModel;
use crate::models::generated::generated_json;
use crate::models::lines::Lines;
use crate::output::{is_stdout_closed, note, print, report};
use crate::{Settings, Status};

/// The lines that are read ahead of the session.
const READ_AHEAD: usize = 64;
/// No more prompts are taken while so many replies wait for an earlier one, or for their turn.
const MAX_UNPRINTED: usize = 1 << 16;
const BLANK: &str = "is blank; each blank line is a prompt too, and gets a line";

pub(super) fn run(path: &Path, arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let lines = Lines::open(path, settings)?;
    let mut replies = Replies::new(lines.name.clone(), settings.json);
    let mut source = Source::reading(lines)?;
    let opened @ OpenedModel { context, checkpoint, .. } = &arguments.model.open(settings)?;
    let (model, (tokenizer, mut options)) = opened.load_beside(|| {
        let tokenizer = opened.tokenizer()?;
        arguments.check_template(&tokenizer)?;
        Ok((tokenizer, arguments.sampling.options(checkpoint)?))
    })?;
    options.session.batch = arguments.batch;
    let mut session = TextSession::new(context, &model, &tokenizer, &options.session)?;

    let mut running = BTreeMap::new();
    let warned_of_blank = Once::new();
    while !settings.broadcast(|| Ok(is_stdout_closed()))? {
        while session.len() < arguments.batch
            && replies.unprinted.len() < MAX_UNPRINTED
            && let Some(text) =
                settings.broadcast(|| Ok(source.next(replies.unprinted.is_empty())))?
        {
            let line = replies.reserve_line();
            if text.trim().is_empty() {
                let warn = || note(format_args!("warning: {}: line {line} {BLANK}", replies.file));
                warned_of_blank.call_once(warn);
            }
            let added = arguments.encode(&tokenizer, &text).and_then(|prompt| {
                let request = if arguments.chat {
                    session.reply(&prompt, &options)?
                } else {
                    session.continue_text(&prompt, &options)?
                };
                Ok((request, prompt))
            });
            match added {
                Ok((request, prompt)) => drop(running.insert(request, (line, prompt))),
                Err(error) => replies.put(line, Err(error)),
            }
        }
        if replies.unprinted.is_empty() {
            break;
        }
        for TextUpdate { request, end, .. } in session.step()? {
            let Some(end) = end else { continue };
            let (line, prompt) = running.remove(&request).expect("it was added");
            match end {
                Err(error) if is_fatal(&error) => {
                    return Err(replies.with_line_number(line, error.into()));
                }
                end => replies.put(line, end.map(|it| (prompt, it)).map_err(Error::from)),
            }
        }
        replies.print_ready(session.decode_rate())?;
    }
    if let Some(error) = source.failure {
        return Err(error);
    } else if replies.printed == 0 {
        note("warning: --prompts gave no lines");
    } else if !settings.json {
        let rate = session.decode_rate().map(|rate| format!(" at {rate:.1} a second in all"));
        let rate = rate.unwrap_or_default();
        let place = opened.describe_device();
        let Replies { printed, tokens, .. } = replies;
        note(format_args!("{printed} prompts, {tokens} tokens{rate} on {place}"));
    }
    Ok(replies.status)
}

/// Whether the device or the model is at fault, and not this prompt.
fn is_fatal(error: &tensorhal_models::Error) -> bool {
    error.operation_error().is_some_and(|error| error.kind() != ErrorKind::OutOfMemory)
}

/// Lines that another thread reads, so that those from a pipe can join while others are decoded.
struct Source {
    lines: Receiver<Result<String>>,
    may_block: bool,
    /// What ended the reading early. The lines before it are still answered.
    failure: Option<Error>,
}

impl Source {
    fn reading(mut lines: Lines) -> Result<Self> {
        let may_block = lines.may_block;
        let (sender, receiver) = mpsc::sync_channel(READ_AHEAD);
        let read = move || {
            while let Some(line) = lines.read().transpose() {
                let is_last = line.is_err();
                if sender.send(line).is_err() || is_last {
                    break;
                }
            }
        };
        thread::Builder::new().spawn(read).context("starting a thread to read --prompts")?;
        Ok(Self { lines: receiver, may_block, failure: None })
    }

    /// A pipe is waited for only when `is_idle`, as its writer may want an answer before it goes
    /// on.
    fn next(&mut self, is_idle: bool) -> Option<String> {
        let line = if is_idle || !self.may_block {
            self.lines.recv().map_err(TryRecvError::from)
        } else {
            self.lines.try_recv()
        };
        line.ok()?.map_err(|error| self.failure = Some(error)).ok()
    }
}

/// A prompt with its reply.
type Outcome = Result<(Vec<u32>, Generated)>;

/// Puts replies back in the order of their prompts.
struct Replies {
    file: String,
    as_json: bool,
    printed: usize,
    unprinted: VecDeque<Option<Outcome>>,
    tokens: usize,
    status: Status,
}

impl Replies {
    fn new(file: String, as_json: bool) -> Self {
        let unprinted = VecDeque::new();
        let status = Status::Success;
        Self { file, as_json, printed: 0, unprinted, tokens: 0, status }
    }

    /// Keeps a place for the next line, and gives its number.
    fn reserve_line(&mut self) -> usize {
        self.unprinted.push_back(None);
        self.printed + self.unprinted.len()
    }

    fn put(&mut self, line: usize, outcome: Outcome) {
        self.unprinted[line - 1 - self.printed] = Some(outcome);
    }

    fn with_line_number(&self, line: usize, error: Error) -> Error {
        error.context(format!("{}: line {line}", self.file))
    }

    fn print_ready(&mut self, total_rate: Option<f64>) -> Result<()> {
        while let Some(outcome) = self.unprinted.front_mut().and_then(Option::take) {
            self.unprinted.pop_front();
            self.printed += 1;
            let (mut line, text) = match outcome {
                Ok((prompt, generated)) => {
                    self.tokens += generated.tokens.len();
                    (generated_json(&prompt, &generated), generated.text)
                }
                Err(error) => {
                    let line = json!({"error": format!("{error:#}")});
                    self.status =
                        self.status.max(report(&self.with_line_number(self.printed, error)));
                    (line, String::new())
                }
            };
            line["total_decode_tokens_per_s"] = total_rate.into();
            if self.as_json { print(line)? } else { print(text)? }
        }
        Ok(())
    }
}
