//! The lines of a file or a pipe, read a block at a time.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use encoding_rs::{Decoder, DecoderResult, UTF_8};

use crate::Settings;
use crate::destination::open_input;

/// A line is held whole, so a file with no line endings has to be refused before it is all read.
const MAX_LINE_BYTES: usize = 1 << 20;
const BLOCK_BYTES: usize = 256 << 10;

/// UTF-8, or UTF-16 after a byte-order mark. Lines end in LF or CRLF, and the last may have no end.
pub(super) struct Lines {
    pub(super) name: String,
    input: BufReader<Box<dyn Read + Send>>,
    /// Whether a read may wait for another program, which may be waiting for our answer.
    pub(super) may_block: bool,
    decoder: Decoder,
    /// Decoded text, of which the first `consumed_bytes` have been handed out as `consumed_lines`
    /// lines.
    text: String,
    consumed_bytes: usize,
    consumed_lines: usize,
    rest: Rest,
}

/// What follows the text that has been decoded.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Unread,
    Malformed,
    Nothing,
}

impl Lines {
    /// `-` is standard input. Only rank 0 gets any lines.
    pub(super) fn open(path: &Path, settings: &Settings) -> Result<Self> {
        if !settings.is_rank_zero() {
            return Ok(Self::new(path.display().to_string(), Box::new(io::empty())));
        }
        if path == Path::new("-") {
            return Ok(Self::new("standard input".to_owned(), open_input(path)?));
        }
        let name = path.display().to_string();
        ensure!(!path.is_dir(), "{name}: expected a file of texts, got a folder");
        Ok(Self { may_block: !path.is_file(), ..Self::new(name, open_input(path)?) })
    }

    fn new(name: String, input: Box<dyn Read + Send>) -> Self {
        Self {
            name,
            input: BufReader::with_capacity(BLOCK_BYTES, input),
            may_block: true,
            decoder: UTF_8.new_decoder(),
            text: String::new(),
            consumed_bytes: 0,
            consumed_lines: 0,
            rest: Rest::Unread,
        }
    }

    /// Whether the next line can be had without waiting for another program.
    pub(super) fn is_ready(&self) -> bool {
        !self.may_block || self.pending().contains('\n')
    }

    /// The next line, without its ending.
    pub(super) fn read(&mut self) -> Result<Option<String>> {
        let mut end = self.pending().find('\n');
        // A line of the greatest length may still have its CR to come.
        while end.is_none()
            && self.rest == Rest::Unread
            && self.pending().len() <= MAX_LINE_BYTES + 1
        {
            let searched = self.pending().len();
            self.decode_block().with_context(|| self.name.clone())?;
            end = self.text[searched..].find('\n').map(|offset| searched + offset);
        }
        if self.pending().is_empty() && self.rest == Rest::Nothing {
            return Ok(None);
        }
        let length = end.map_or(self.pending().len(), |end| end + 1);
        // Files that were joined keep their byte-order marks.
        let line = self.pending()[..length].trim_start_matches('\u{feff}');
        let line = line.trim_end_matches(['\r', '\n']).to_owned();
        self.consumed_bytes += length;
        self.consumed_lines += 1;

        let checked = if end.is_some() { check(&line) } else { self.check_unended(&line, length) };
        checked.with_context(|| format!("{}: line {}", self.name, self.consumed_lines))?;
        Ok(Some(line))
    }

    fn pending(&self) -> &str {
        &self.text[self.consumed_bytes..]
    }

    fn decode_block(&mut self) -> io::Result<()> {
        self.text.drain(..std::mem::take(&mut self.consumed_bytes));
        let bytes = self.input.fill_buf()?;
        let is_last = bytes.is_empty();
        let room = self.decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        self.text.reserve(room.expect("a block is small"));
        let (result, read) =
            self.decoder.decode_to_string_without_replacement(bytes, &mut self.text, is_last);
        self.input.consume(read);
        if matches!(result, DecoderResult::Malformed(..)) {
            self.rest = Rest::Malformed;
        } else if is_last {
            self.rest = Rest::Nothing;
        }
        Ok(())
    }

    /// Reading stopped before this line's newline, `length` bytes into it.
    fn check_unended(&self, line: &str, length: usize) -> Result<()> {
        ensure!(
            self.consumed_lines > 1 || !line.contains('\r'),
            "it ends in a lone carriage return; save the file with LF or CRLF line endings"
        );
        match self.rest {
            Rest::Nothing => check(line),
            Rest::Unread => check_length(length),
            Rest::Malformed => {
                bail!("it is not valid {}; save the file as UTF-8", self.decoder.encoding().name())
            }
        }
    }
}

fn check(line: &str) -> Result<()> {
    ensure!(
        !line.contains('\0'),
        "it holds a NUL, as binary files and UTF-16 without a byte-order mark do; \
         save the file as UTF-8"
    );
    check_length(line.len())
}

fn check_length(bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_LINE_BYTES, "it is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives its bytes one at a time, so that every character and line ending is split.
    struct Trickle(std::vec::IntoIter<u8>);

    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            Ok(self.0.next().map(|byte| buffer[0] = byte).into_iter().count())
        }
    }

    fn all_of(input: impl Read + Send + 'static) -> Result<Vec<String>, String> {
        let mut lines = Lines::new("texts".to_owned(), Box::new(input));
        let all = std::iter::from_fn(|| lines.read().transpose()).collect::<Result<_>>();
        all.map_err(|error| format!("{error:#}"))
    }

    fn lines_of(bytes: impl Into<Vec<u8>>) -> Result<Vec<String>, String> {
        let bytes = bytes.into();
        let whole = all_of(io::Cursor::new(bytes.clone()));
        assert_eq!(all_of(Trickle(bytes.into_iter())), whole);
        whole
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn a_file_gives_the_same_lines_however_it_was_saved() {
        let windows = "\u{feff} a\r\n\r\nb\rc\r\n猫 😺\u{fffd}\r\n";
        for bytes in [
            " a\n\nb\rc\n猫 😺\u{fffd}\n".into(),
            " a\n\n\u{feff}b\rc\n猫 😺\u{fffd}".into(),
            windows.into(),
            utf16(windows, u16::to_le_bytes),
            utf16(windows, u16::to_be_bytes),
        ] {
            assert_eq!(lines_of(bytes).unwrap(), [" a", "", "b\rc", "猫 😺\u{fffd}"]);
        }
        assert_eq!(lines_of("\n").unwrap(), [""]);
        assert!(lines_of("").unwrap().is_empty() && lines_of("\u{feff}").unwrap().is_empty());
    }

    #[test]
    fn bytes_that_are_not_text_are_an_error_that_names_their_line() {
        let marked = utf16("\u{feff}a\nb", u16::to_le_bytes);
        for (bytes, message) in [
            (b"a\ncaf\xe9\nb\n".to_vec(), "texts: line 2: it is not valid UTF-8"),
            (b"a\nb\n\xe7\x8c".to_vec(), "texts: line 3: it is not valid UTF-8"),
            ([&marked[..], b"\x00\xd8\n\0"].concat(), "texts: line 2: it is not valid UTF-16LE"),
            ([&marked[..], b"c"].concat(), "texts: line 2: it is not valid UTF-16LE"),
            (utf16("a\nb\n", u16::to_le_bytes), "texts: line 1: it holds a NUL"),
            (b"a\rb\r".to_vec(), "texts: line 1: it ends in a lone carriage return"),
        ] {
            let error = lines_of(bytes).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn a_line_past_the_limit_is_refused_without_being_read_whole() {
        let longest = io::repeat(b'a').take(MAX_LINE_BYTES as u64).chain(&b"\r\n"[..]);
        let error = all_of(longest.chain(io::repeat(b'a'))).unwrap_err();
        assert_eq!(error, "texts: line 2: it is longer than the limit of 1 MiB");
    }
}
