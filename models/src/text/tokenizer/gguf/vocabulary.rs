//! A file's tokens, and the rule by which two of them become one.
//!
//! The tokenizers crate's `BPE` is not used for this. It cannot give two merges the same rank, as
//! SentencePiece's scores do, and its string for each token and each half of a merge takes longer
//! to make than a small model takes to load.

use std::cmp::Reverse;
use std::fmt;

use ahash::AHashMap;
use serde_json::{Map, Value, json};
use tokenizers::normalizers::ByteLevel;
use tokenizers::{NormalizedString, Normalizer};

use super::keys;
use super::texts::Texts;
use super::tokens::{TokenType, Tokens};
use crate::Result;
use crate::files::gguf::Metadata;

pub(in crate::text::tokenizer) struct Vocabulary {
    pub(in crate::text::tokenizer) texts: Texts,
    pub(in crate::text::tokenizer) kinds: Vec<TokenType>,
    pub(super) rule: Rule,
}

pub(super) enum Rule {
    /// The pairs that a list has, in its order. With `ignores_merges`, a word that is a token stays
    /// whole.
    Listed { merges: AHashMap<(u32, u32), Merge>, ignores_merges: bool },
    /// Any pair that spells a token, best score first.
    Scored { scores: Vec<f32>, unknown: Option<u32> },
}

/// The lowest rank goes first.
#[derive(Clone, Copy)]
pub(super) struct Merge {
    pub(super) rank: u32,
    pub(super) id: u32,
}

impl Vocabulary {
    pub(super) fn of_byte_pairs(metadata: &Metadata, ignores_merges: bool) -> Result<Self> {
        let (texts, kinds) = in_use(metadata, Tokens::read(metadata)?)?;
        let lines = metadata.list::<&str>(keys::MERGES)?;
        let mut merges = AHashMap::with_capacity(lines.len());
        let mut joined = String::new();
        let mut id = 0;
        for (rank, line) in (0..).zip(lines) {
            let refuse = |problem: &str| {
                metadata.error(format_args!("{}[{rank}] = \"{line:.80}\" {problem}", keys::MERGES))
            };
            let id_of = |text: &str| {
                let lacks = || refuse(&format!("needs \"{text:.80}\", which is not a token"));
                texts.id_of(text).ok_or_else(lacks)
            };
            let space = line.bytes().position(|byte| byte == b' ');
            let space = space.ok_or_else(|| refuse("is not two tokens"))?;
            let left = &line[..space];
            let right = &line[space + 1..];
            joined.clear();
            joined.extend([left, right]);
            let pair = (id_of(left)?, id_of(right)?);
            // Merges mostly come in the order of their tokens, so try the next ids first: a hash
            // lookup misses the CPU's cache.
            let mut near = (id..kinds.len() as u32).take(2);
            id = near.find(|&id| texts.get(id) == joined).map_or_else(|| id_of(&joined), Ok)?;
            merges.entry(pair).or_insert(Merge { rank, id });
        }
        Ok(Self { texts, kinds, rule: Rule::Listed { merges, ignores_merges } })
    }

    pub(super) fn of_sentence_piece(metadata: &Metadata) -> Result<Self> {
        let tokens = Tokens::read(metadata)?;
        let scores = metadata.list::<f32>(keys::SCORES)?;
        tokens.require_one_each(keys::SCORES, scores.len())?;
        if let Some(id) = scores.iter().position(|score| score.is_nan()) {
            return Err(metadata.error(format_args!("{}[{id}] is not a number", keys::SCORES)));
        }
        let unknown =
            tokens.id(keys::UNKNOWN)?.filter(|&id| tokens.kinds[id as usize].is_special());
        let (texts, kinds) = in_use(metadata, tokens)?;
        Ok(Self { texts, kinds, rule: Rule::Scored { scores, unknown } })
    }

    /// The token that `text` is, as SentencePiece merges into it. `<0x0A>` in a text is not a byte.
    pub(super) fn scored(&self, scores: &[f32], text: &str) -> Option<Merge> {
        let id = self.texts.id_of(text)?;
        // Maps a higher score to a lower rank. Adding 0.0 turns -0.0 into 0.0. A negative float's
        // bits already rise as it falls, and a positive one's are inverted.
        let bits = (scores[id as usize] + 0.0).to_bits();
        let rank = if bits >> 31 == 1 { bits } else { bits ^ (u32::MAX >> 1) };
        let is_text = !matches!(self.kinds[id as usize], TokenType::Byte | TokenType::Unused);
        is_text.then_some(Merge { rank, id })
    }

    /// A token as the decoder is to get it.
    pub(in crate::text::tokenizer) fn spelling(&self, id: u32) -> Option<String> {
        match (self.kinds.get(id as usize)?, &self.rule) {
            (TokenType::Unused, _) => None,
            // It is plain text, in which the decoder would take a character such as ü for a byte.
            (TokenType::UserDefined, Rule::Listed { .. }) => {
                let mut text = NormalizedString::from(self.texts.get(id));
                ByteLevel::new().normalize(&mut text).ok()?;
                Some(text.get().to_owned())
            }
            _ => Some(self.texts.get(id).to_owned()),
        }
    }

    /// As the model of a `tokenizer.json`.
    pub(in crate::text::tokenizer) fn to_byte_pairs(&self) -> Value {
        let (mut merges, mut model) = match &self.rule {
            Rule::Listed { merges, ignores_merges } => {
                let merges = merges.iter().map(|(&pair, &merge)| (merge, pair));
                (merges.collect(), json!({"type": "BPE", "ignore_merges": ignores_merges}))
            }
            Rule::Scored { scores, unknown } => {
                let unknown = unknown.map(|id| self.texts.get(id));
                let model = json!({
                    "type": "BPE", "byte_fallback": true, "fuse_unk": true, "unk_token": unknown,
                });
                (self.every_merge(scores), model)
            }
        };
        // Of equal scores the leftmost goes first, so a run of spaces grows from its start.
        let text = |id| self.texts.get(id);
        merges.sort_by_key(|(merge, _)| (merge.rank, Reverse(text(merge.id).len())));
        let vocab = self.texts.iter().map(|(id, text)| (text.to_owned(), id.into()));
        model["vocab"] = vocab.collect::<Map<_, _>>().into();
        model["merges"] =
            merges.into_iter().map(|(_, (left, right))| json!([text(left), text(right)])).collect();
        model
    }

    fn every_merge(&self, scores: &[f32]) -> Vec<(Merge, (u32, u32))> {
        let merge_at = |text: &str, cut: usize| {
            let [left, right] = [&text[..cut], &text[cut..]].map(|half| self.scored(scores, half));
            let pair = (left?.id, right?.id);
            Some((self.scored(scores, text)?, pair))
        };
        let merges = self.texts.iter().flat_map(|(_, text)| {
            text.char_indices().skip(1).filter_map(move |(cut, _)| merge_at(text, cut))
        });
        merges.collect()
    }
}

/// Leaves out the padding at the end, so that a token which an adapter adds gets the next id.
fn in_use(metadata: &Metadata, tokens: Tokens<'_>) -> Result<(Texts, Vec<TokenType>)> {
    let Tokens { texts, mut kinds, .. } = tokens;
    let last = kinds.iter().rposition(|&kind| kind != TokenType::Unused);
    let last =
        last.ok_or_else(|| metadata.error(format_args!("{} has no tokens", keys::TOKENS)))?;
    kinds.truncate(last + 1);
    Ok((Texts::new(&texts[..=last]).map_err(|problem| metadata.error(problem))?, kinds))
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vocabulary").field("tokens", &self.kinds.len()).finish_non_exhaustive()
    }
}
