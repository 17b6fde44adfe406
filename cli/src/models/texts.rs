//! The texts that a command answers, each with a line: its arguments, or the lines of a file.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use tensorhal::Context;
use tensorhal_models::ErrorKind;

use super::lines::Lines;
use crate::Settings;
use crate::output::{is_stdout_closed, note, quoted};

/// A chunk ends at whichever of these it reaches first, so that memory use is bounded.
const CHUNK_TEXTS: usize = 1024;
const CHUNK_BYTES: usize = 256 << 10;
/// Each chunk has its own shapes, so the blocks that one leaves in the device's pool seldom fit the
/// next. They are released once they pass this.
const MAX_IDLE_BYTES: usize = 4 << 20;
/// After this many warnings of truncated texts, the rest are only counted.
const MAX_CUT_WARNINGS: usize = 10;

#[derive(clap::Args)]
pub(super) struct Texts {
    /// The texts; one line of output is printed for each
    #[arg(value_name = "TEXT", required_unless_present = "texts_file")]
    text: Vec<String>,
    /// Read the texts from this file instead, one per line; - is standard input
    #[arg(long = "texts", value_name = "FILE", conflicts_with = "text")]
    texts_file: Option<PathBuf>,
}

/// Texts that are yet to be answered.
pub(super) enum Input<'a> {
    Arguments(std::slice::Iter<'a, String>),
    File(Box<Lines>),
}

impl Texts {
    /// Reads nothing yet, so a missing file can be reported before a model is loaded.
    pub(super) fn open(&self, settings: &Settings) -> Result<Input<'_>> {
        if let Some(path) = &self.texts_file {
            return Ok(Input::File(Box::new(Lines::open(path, settings)?)));
        }
        if let Some(path) = self.text.iter().map(Path::new).find(|path| is_readable_path(path)) {
            let path = quoted(path);
            note(format_args!(
                "warning: {path} is taken as a text, not as a file; \
                 to read its lines, use --texts {path}"
            ));
        }
        Ok(Input::Arguments(self.text.iter()))
    }
}

/// Whether `--texts` could read it. A shell's `<(…)` is a pipe, not a regular file.
fn is_readable_path(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|metadata| !metadata.is_dir())
}

impl Input<'_> {
    /// Has `compute` answer the texts a chunk at a time. `show` gets each answer, in
    /// order, prints it, and returns how many of its tokens were cut.
    ///
    /// It stops at the first bad text, having shown all before it, or when standard output
    /// is closed.
    pub(super) fn answer_each<Answer>(
        mut self,
        context: &Context,
        settings: &Settings,
        compute: impl Fn(&[String]) -> tensorhal_models::Result<Vec<Answer>>,
        mut show: impl FnMut(Answer) -> Result<usize>,
    ) -> Result<()> {
        let mut tally = Tally::of(&self);
        while !settings.broadcast(|| Ok(is_stdout_closed()))? {
            let mut filled = Ok(());
            let chunk = settings.broadcast(|| {
                let mut chunk = Vec::new();
                filled = self.fill(&mut chunk);
                Ok(chunk)
            })?;
            if chunk.is_empty() {
                filled?;
                if tally.answered == 0 {
                    note("warning: --texts gave no lines");
                }
                break;
            }
            let mut answers = match compute(&chunk) {
                Ok(answers) => answers.into_iter(),
                // One text is at fault. Taking them singly finds it, and answers those before it.
                Err(error) if error.kind() == ErrorKind::Input => Vec::new().into_iter(),
                Err(error) => return Err(error.into()),
            };
            for text in &chunk {
                let alone = || compute(std::slice::from_ref(text)).map(|mut one| one.remove(0));
                let answer = answers.next().map_or_else(alone, Ok);
                let answer = answer.with_context(|| tally.to_string())?;
                tally.count(show(answer)?);
            }
            filled?;
            if context.memory().idle_bytes > MAX_IDLE_BYTES {
                context.release_memory()?;
            }
        }
        Ok(())
    }

    /// Waits only for the first text, as the writer of a pipe may want its answer before it goes
    /// on.
    fn fill(&mut self, chunk: &mut Vec<String>) -> Result<()> {
        let mut bytes = 0;
        while chunk.len() < CHUNK_TEXTS && bytes < CHUNK_BYTES {
            let text = match self {
                Self::Arguments(texts) => texts.next().cloned(),
                Self::File(lines) if chunk.is_empty() || lines.is_ready() => lines.read()?,
                Self::File(_) => None,
            };
            let Some(text) = text else { break };
            bytes += text.len();
            chunk.push(text);
        }
        Ok(())
    }
}

/// Counts the texts that have been answered, and those that were cut. It displays as the next
/// text's position, such as `text 3`.
struct Tally {
    /// What comes before a text's number.
    label: String,
    answered: usize,
    cut: usize,
}

impl Tally {
    fn of(input: &Input<'_>) -> Self {
        let label = match input {
            Input::Arguments(_) => "text".to_owned(),
            Input::File(lines) => format!("{}: line", lines.name),
        };
        Self { label, answered: 0, cut: 0 }
    }

    fn count(&mut self, tokens_cut: usize) {
        self.cut += usize::from(tokens_cut > 0);
        if tokens_cut > 0 && self.cut <= MAX_CUT_WARNINGS {
            note(format_args!(
                "warning: {self} is too long for the model, and was cut by {tokens_cut} tokens"
            ));
        }
        self.answered += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.label, self.answered + 1)
    }
}

/// The total is printed however the run ends.
impl Drop for Tally {
    fn drop(&mut self) {
        let Self { answered, cut, .. } = *self;
        if cut > MAX_CUT_WARNINGS {
            note(format_args!(
                "warning: in all, {cut} of {answered} texts were cut; \
                 --json gives each one's tokens_cut"
            ));
        }
    }
}
