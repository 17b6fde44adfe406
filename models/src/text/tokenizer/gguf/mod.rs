//! The tokenizer in a GGUF file's metadata.
//!
//! It is read as if it were a `tokenizer.json` with its settings, so that an adapter's files can
//! override it as they do any other tokenizer. Where llama.cpp and a model's own tokenizer differ,
//! the model's is followed.

mod generation;
mod keys;
mod merging;
mod pre_tokenizers;
mod recognise;
mod settings;
#[cfg(test)]
mod tests;
mod texts;
mod tokens;
mod vocabulary;
mod write;

use tokenizers::decoders::strip::Strip;
use tokenizers::normalizers::{self, NFC, Prepend, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;

pub(crate) use generation::generation_settings;
pub(super) use settings::{template_settings, tokenizer_settings};
pub(super) use vocabulary::Vocabulary;

use super::special::NumberedToken;
use super::steps::{SPACE, Steps, regex_splitter, sentence_piece_decoder};
use super::tokenizer_error;
use super::vocabulary::TokenizerJson;
use crate::Result;
use crate::files::gguf::Metadata;
use pre_tokenizers::PreTokenizer;
use tokens::TokenType;

const OTHER_NORMALIZERS: [&str; 3] = [
    "tokenizer.ggml.normalizer.lowercase",
    "tokenizer.ggml.normalizer.strip_accents",
    "tokenizer.ggml.remove_extra_whitespaces",
];

pub(super) fn has_tokenizer(metadata: &Metadata) -> Result<bool> {
    Ok(!matches!(metadata.optional(keys::MODEL)?, None | Some(keys::NO_MODEL | "no_vocab")))
}

/// The vocabulary, and all else that a `tokenizer.json` would have.
pub(super) fn read(metadata: &Metadata) -> Result<(Vocabulary, TokenizerJson<'static>)> {
    if !has_tokenizer(metadata)? {
        let problem = format!("it has no tokenizer: {} is missing or \"none\"", keys::MODEL);
        return Err(metadata.error(problem));
    }
    let (vocabulary, steps) = match metadata.get(keys::MODEL)? {
        keys::BYTE_PAIRS => {
            let words = PreTokenizer::named(metadata.get(keys::PRE_TOKENIZER)?);
            let words = words.ok_or_else(|| metadata.unsupported(keys::PRE_TOKENIZER))?;
            let vocabulary = Vocabulary::of_byte_pairs(metadata, words.ignores_merges)?;
            (vocabulary, byte_level_steps(metadata, words)?)
        }
        keys::SENTENCE_PIECE => {
            (Vocabulary::of_sentence_piece(metadata)?, sentence_piece_steps(metadata)?)
        }
        _ => return Err(metadata.unsupported(keys::MODEL)),
    };
    for key in OTHER_NORMALIZERS {
        if metadata.get_or(key, false)? {
            return Err(metadata.unsupported(key));
        }
    }
    let tokens = (0..).zip(&vocabulary.kinds);
    let added = tokens.filter(|&(_, &kind)| kind.is_special() || kind == TokenType::UserDefined);
    let added = added
        .map(|(id, kind)| NumberedToken::verbatim(id, vocabulary.texts.get(id), kind.is_special()));
    let description = TokenizerJson::of(steps, added.collect());
    Ok((vocabulary, description))
}

fn byte_level_steps(metadata: &Metadata, row: &PreTokenizer) -> Result<Steps> {
    let mut steps =
        row.patterns.iter().map(|each| regex_splitter(each)).collect::<Result<Vec<_>>>()?;
    steps.push(ByteLevel::default().add_prefix_space(false).use_regex(false).into());
    Ok(Steps {
        normalizer: metadata.get_or(keys::NFC, row.is_nfc)?.then(|| NFC.into()),
        pre_tokenizer: Some(Sequence::new(steps).into()),
        decoder: Some(ByteLevel::default().into()),
    })
}

fn sentence_piece_steps(metadata: &Metadata) -> Result<Steps> {
    let scheme = match metadata.optional(keys::PREPEND_SCHEME)? {
        None => None,
        Some("first") => Some(PrependScheme::First),
        Some("always") => Some(PrependScheme::Always),
        Some("never") => Some(PrependScheme::Never),
        Some(_) => return Err(metadata.unsupported(keys::PREPEND_SCHEME)),
    };
    // Gemma adds none, and Ollama's files of it do not say so.
    let is_gemma = metadata.optional("general.architecture")? == Some("gemma3");
    let adds_by_default = scheme.map_or(!is_gemma, |scheme| scheme != PrependScheme::Never);
    let adds_space = metadata.get_or(keys::ADD_SPACE, adds_by_default)?;
    let scheme = scheme.filter(|&scheme| adds_space && scheme != PrependScheme::Never);

    let mut steps = Vec::new();
    steps.extend(metadata.get_or(keys::NFC, false)?.then(|| NFC.into()));
    if adds_space && scheme.is_none() {
        steps.push(Prepend::new(SPACE.into()).into());
    }
    steps.push(Replace::new(" ", SPACE).map_err(tokenizer_error)?.into());
    let splits_words = false;
    Ok(Steps {
        normalizer: Some(normalizers::Sequence::new(steps).into()),
        pre_tokenizer: scheme.map(|scheme| Metaspace::new(SPACE, scheme, splits_words).into()),
        decoder: Some(sentence_piece_decoder(adds_space.then(|| Strip::new(' ', 1, 0)))?),
    })
}
