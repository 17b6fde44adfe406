//! Turns a word into tokens, by merging neighbours until no more can be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokenizers::{Result, Token};

use super::vocabulary::{Merge, Rule, Vocabulary};

/// A stretch of the word, in a list from which merges remove some.
#[derive(Clone, Copy)]
struct Symbol {
    start: usize,
    end: usize,
    /// None for a character that the vocabulary lacks.
    id: Option<u32>,
    previous: Option<usize>,
    /// Beyond the list for the last symbol, and for one that has been removed.
    next: usize,
}

/// A merge that was possible when it was queued. They are ordered by rank, and then from left to
/// right.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: u32,
    left: usize,
    end: usize,
    id: u32,
}

impl Vocabulary {
    pub(in crate::text::tokenizer) fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        let token = |id, offsets| Token::new(id, self.texts.get(id).to_owned(), offsets);
        if let Rule::Listed { ignores_merges: true, .. } = self.rule
            && let Some(id) = self.texts.id_of(word)
        {
            return Ok(vec![token(id, (0, word.len()))]);
        }
        let unknown = if let Rule::Scored { unknown, .. } = self.rule { unknown } else { None };
        let mut tokens: Vec<Token> = Vec::new();
        for Symbol { start, end, id, .. } in self.merged(word) {
            let text = &word[start..end];
            if let Some(id) = id {
                tokens.push(token(id, (start, end)));
            } else if let Some(bytes) = self.byte_tokens(text) {
                tokens.extend(bytes.into_iter().map(|id| token(id, (start, end))));
            } else if let Some(last) = tokens.last_mut().filter(|last| Some(last.id) == unknown) {
                last.offsets.1 = end;
            } else {
                let unknown = unknown.ok_or_else(|| format!("it has no token for {text:?}"))?;
                tokens.push(token(unknown, (start, end)));
            }
        }
        Ok(tokens)
    }

    fn byte_tokens(&self, text: &str) -> Option<Vec<u32>> {
        text.bytes().map(|byte| self.texts.id_of(&format!("<0x{byte:02X}>"))).collect()
    }

    fn merged(&self, word: &str) -> impl Iterator<Item = Symbol> {
        let mut symbols = self.characters(word);
        let candidate = |symbols: &[Symbol], left: usize| {
            let first = symbols[left];
            let second = symbols.get(symbols[left].next)?;
            let Merge { rank, id } = match &self.rule {
                Rule::Listed { merges, .. } => *merges.get(&(first.id?, second.id?))?,
                Rule::Scored { scores, .. } => {
                    self.scored(scores, &word[first.start..second.end])?
                }
            };
            Some(Reverse(Candidate { rank, left, end: second.end, id }))
        };
        let mut queue: BinaryHeap<_> =
            (0..symbols.len()).filter_map(|left| candidate(&symbols, left)).collect();
        while let Some(Reverse(Candidate { left, end, id, .. })) = queue.pop() {
            let right = symbols[left].next;
            let Some(&Symbol { next, .. }) = symbols.get(right).filter(|right| right.end == end)
            else {
                continue;
            };
            symbols[left] = Symbol { end, id: Some(id), next, ..symbols[left] };
            symbols[right].next = usize::MAX;
            if let Some(after) = symbols.get_mut(next) {
                after.previous = Some(left);
            }
            let changed = symbols[left].previous.into_iter().chain([left]);
            queue.extend(changed.filter_map(|left| candidate(&symbols, left)));
        }
        symbols.into_iter().filter(|symbol| symbol.next != usize::MAX)
    }

    fn characters(&self, word: &str) -> Vec<Symbol> {
        let mut symbols = Vec::with_capacity(word.len());
        for (start, character) in word.char_indices() {
            let end = start + character.len_utf8();
            let id = self.texts.id_of(&word[start..end]);
            // Some byte-level vocabularies lack bytes that their training never met. Both
            // transformers and llama.cpp drop those.
            if id.is_some() || matches!(self.rule, Rule::Scored { .. }) {
                let index = symbols.len();
                let previous = index.checked_sub(1);
                symbols.push(Symbol { start, end, id, previous, next: index + 1 });
            }
        }
        symbols
    }
}
