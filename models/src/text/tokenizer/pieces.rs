//! Tokenizes a text of any length in bounded memory.
//!
//! The tokenizers crate needs over 100 bytes for each byte of text, so a long text goes through it
//! in pieces that overlap. The tokens at a piece's edges may be wrong. Two pieces are therefore
//! joined only where both give the same tokens, in the same places, for the middle half of their
//! overlap, and at a point that the model cannot see across. Failing that, the first piece grows.

use std::ops::{ControlFlow, Range};

use tokenizers::Token;

use super::{Tokenizer, tokenizer_error};
use crate::Result;
use crate::error::require;

/// The unit tests use smaller pieces, so that a short text has many joins.
pub(super) const PIECE_BYTES: usize = if cfg!(test) { 2 << 10 } else { 64 << 10 };
const OVERLAP_BYTES: usize = PIECE_BYTES / 16;
const MAX_PIECE_BYTES: usize = PIECE_BYTES * 16;

struct Piece {
    bytes: Range<usize>,
    /// Their offsets are within the whole text.
    tokens: Vec<Token>,
    /// The number of the word that each token is part of.
    words: Vec<Option<u32>>,
}

impl Piece {
    /// The number of its tokens that start before `offset`.
    fn count_before(&self, offset: usize) -> usize {
        self.tokens.partition_point(|token| token.offsets.0 < offset)
    }

    fn starting_within(&self, bytes: &Range<usize>) -> &[Token] {
        &self.tokens[self.count_before(bytes.start)..self.count_before(bytes.end)]
    }

    fn start_of_word_within(&self, bytes: &Range<usize>) -> Option<usize> {
        let mut tokens = self.count_before(bytes.start).max(1)..self.count_before(bytes.end);
        let first = tokens.find(|&token| self.words[token] != self.words[token - 1])?;
        Some(self.tokens[first].offsets.0)
    }
}

/// The start of the character that has the byte at `offset`, or else the end of the text.
fn boundary(text: &str, offset: usize) -> usize {
    (0..=offset.min(text.len())).rfind(|&offset| text.is_char_boundary(offset)).unwrap_or(0)
}

impl Tokenizer {
    /// Gives `visit` each token of `text`, without those that go around it, until it breaks.
    pub(super) fn for_each_token(
        &self,
        text: &str,
        mut visit: impl FnMut(Token) -> ControlFlow<()>,
    ) -> Result<()> {
        if let Some(marker) = &self.infilling_marker {
            require!(
                !text.contains(marker),
                "infilling at the fill_token {marker} is not supported"
            );
        }
        let mut piece = self.piece(text, 0, PIECE_BYTES)?;
        // The tokens that start before this have been visited.
        let mut done = 0;
        while piece.bytes.end < text.len() {
            let Some((next, join_offset)) = self.next_piece(text, &piece)? else {
                require!(
                    piece.bytes.len() < MAX_PIECE_BYTES - OVERLAP_BYTES,
                    "the text is too long to tokenize: from byte {done}, it has {} KiB without a \
                     break between words",
                    MAX_PIECE_BYTES >> 10
                );
                piece = self.piece(text, piece.bytes.start, 2 * piece.bytes.len())?;
                continue;
            };
            let sure = piece.count_before(done)..piece.count_before(join_offset);
            if piece.tokens.drain(sure).try_for_each(&mut visit).is_break() {
                return Ok(());
            }
            piece = next;
            done = join_offset;
        }
        let visited = piece.count_before(done);
        _ = piece.tokens.into_iter().skip(visited).try_for_each(visit);
        Ok(())
    }

    fn piece(&self, text: &str, start: usize, length: usize) -> Result<Piece> {
        let bytes = start..boundary(text, start + length);
        let adds_special_tokens = false;
        let encoding = self
            .inner
            .encode(&text[bytes.clone()], adds_special_tokens)
            .map_err(tokenizer_error)?;
        let parts =
            encoding.get_ids().iter().zip(encoding.get_tokens()).zip(encoding.get_offsets());
        let tokens = parts.map(|((&id, value), (first, last))| {
            Token::new(id, value.clone(), (start + first, start + last))
        });
        Ok(Piece { bytes, tokens: tokens.collect(), words: encoding.get_word_ids().to_vec() })
    }

    /// The piece that follows `piece` and the offset at which it takes over, if the two agree.
    fn next_piece(&self, text: &str, piece: &Piece) -> Result<Option<(Piece, usize)>> {
        let overlap = piece.bytes.end - OVERLAP_BYTES;
        let middle = boundary(text, overlap + OVERLAP_BYTES / 4)
            ..boundary(text, overlap + OVERLAP_BYTES * 3 / 4);
        let shared = piece.starting_within(&middle);
        // What follows a run of white space can change all of its tokens.
        if shared.is_empty() || text[middle.clone()].trim().is_empty() {
            return Ok(None);
        }
        let join_offset = piece.start_of_word_within(&middle);
        let Some(join_offset) =
            join_offset.or(self.joins_within_words(piece).then_some(middle.start))
        else {
            return Ok(None);
        };
        // A repeated character is grouped from where its run starts, so start with a token.
        let first = piece.tokens[piece.count_before(overlap)].offsets.0;
        let next = self.piece(text, boundary(text, first), PIECE_BYTES)?;
        Ok((next.starting_within(&middle) == shared).then_some((next, join_offset)))
    }

    /// Whether pieces may be joined in the middle of a word. Two BPE encodings that share a token
    /// can be joined at it. But a character that the vocabulary drops makes the later offsets too
    /// small, and they are then unusable.
    fn joins_within_words(&self, piece: &Piece) -> bool {
        self.inner.get_model().merges_pairs()
            && piece.tokens.last().is_some_and(|last| last.offsets.1 == piece.bytes.end)
    }
}
