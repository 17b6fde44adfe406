//! Small vocabularies, made in memory.

mod reading;
mod writing;

use super::keys;
use super::tokens::TokenType;
use crate::Result;
use crate::files::gguf::Metadata;
use crate::source::Source;
use crate::text::{Tokenizer, TokenizerFiles};

fn source_of(metadata: &Metadata) -> Source {
    Source::of_gguf("model.gguf".to_owned(), metadata.clone(), Vec::new())
}

fn open(metadata: &Metadata) -> Result<Tokenizer> {
    TokenizerFiles { model: &source_of(metadata), adapter: None }.open()
}

/// The texts of each group are separated by commas.
fn with_tokens(model: &str, groups: &[(TokenType, &str)]) -> Metadata {
    let tokens =
        groups.iter().flat_map(|&(kind, texts)| texts.split(',').map(move |it| (it, kind)));
    let mut metadata = Metadata::new("model.gguf");
    metadata.set(keys::MODEL, model);
    metadata.set_list(keys::TOKENS, tokens.clone().map(|(text, _)| text));
    metadata.set_list(keys::TYPES, tokens.map(|(_, kind)| kind as i32));
    metadata
}

fn byte_pairs(pre_tokenizer: &str) -> Metadata {
    let groups = [
        (TokenType::Control, "<|begin|>,<|endoftext|>"),
        (TokenType::Normal, "a,b,c,e,Ġ,Ã,©,Ì,ģ,<,>,/,s,bc,ab,abc,Ġa,</s>"),
        (TokenType::UserDefined, "<café>,<|im_end|>"),
        (TokenType::Unused, "[PAD22],[PAD23]"),
    ];
    let mut metadata = with_tokens(keys::BYTE_PAIRS, &groups);
    metadata.set(keys::PRE_TOKENIZER, pre_tokenizer);
    metadata.set_list(keys::MERGES, ["b c", "a b", "ab c", "Ġ a"]);
    metadata.set(keys::BOS, 0u32);
    metadata.set(keys::EOS, 1u32);
    metadata
}

fn sentence_piece() -> Metadata {
    let groups = [
        (TokenType::Unknown, "<unk>"),
        (TokenType::Control, "<s>,</s>"),
        (TokenType::Byte, "<0x0A>,<0xC3>,<0xA9>"),
        (TokenType::UserDefined, "<b>"),
        (TokenType::Normal, "▁,a,b,c,d,<0x0A,0,x,A,<,>,<0,x0,<0x0,bc,ab,cd,▁a"),
    ];
    let mut metadata = with_tokens(keys::SENTENCE_PIECE, &groups);
    metadata.set_list(keys::SCORES, [-9.0f32; 21].into_iter().chain([-1.0, -1.0, 2.0, -3.0]));
    metadata
}

fn changed(mut metadata: Metadata, change: impl FnOnce(&mut Metadata)) -> Metadata {
    change(&mut metadata);
    metadata
}

fn without(metadata: &Metadata, key: &str) -> Metadata {
    changed(Metadata::new(metadata.path()), |rest| rest.copy_from(metadata, |other| other != key))
}

/// The tokens of `text`, with spaces between them.
fn spelt(tokenizer: &Tokenizer, text: &str) -> String {
    let ids = tokenizer.encode(text).unwrap();
    ids.into_iter().map(|id| tokenizer.inner.id_to_token(id).unwrap()).collect::<Vec<_>>().join(" ")
}
