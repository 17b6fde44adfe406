//! What splits a word into tokens: a model of the tokenizers crate, or a GGUF file's vocabulary.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use tokenizers::models::TrainerWrapper;
use tokenizers::models::bpe::BpeTrainer;
use tokenizers::{
    DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper,
    Result, Token, TokenizerImpl,
};

use super::gguf::Vocabulary;

/// A model, with the steps before and after it.
pub(super) type Pipeline = TokenizerImpl<
    Model,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

#[derive(Debug)]
pub(super) enum Model {
    HuggingFace(Box<ModelWrapper>),
    Gguf(Vocabulary),
}

impl Model {
    pub(super) fn merges_pairs(&self) -> bool {
        match self {
            Self::HuggingFace(model) => matches!(**model, ModelWrapper::BPE(_)),
            Self::Gguf(_) => true,
        }
    }
}

impl From<ModelWrapper> for Model {
    fn from(model: ModelWrapper) -> Self {
        Self::HuggingFace(Box::new(model))
    }
}

impl tokenizers::Model for Model {
    type Trainer = TrainerWrapper;

    fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        match self {
            Self::HuggingFace(model) => model.tokenize(word),
            Self::Gguf(vocabulary) => vocabulary.tokenize(word),
        }
    }

    fn token_to_id(&self, text: &str) -> Option<u32> {
        match self {
            Self::HuggingFace(model) => model.token_to_id(text),
            Self::Gguf(vocabulary) => vocabulary.texts.id_of(text),
        }
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        match self {
            Self::HuggingFace(model) => model.id_to_token(id),
            Self::Gguf(vocabulary) => vocabulary.spelling(id),
        }
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        match self {
            Self::HuggingFace(model) => model.get_vocab(),
            Self::Gguf(vocabulary) => {
                vocabulary.texts.iter().map(|(id, text)| (text.to_owned(), id)).collect()
            }
        }
    }

    fn get_vocab_size(&self) -> usize {
        match self {
            Self::HuggingFace(model) => model.get_vocab_size(),
            Self::Gguf(vocabulary) => vocabulary.kinds.len(),
        }
    }

    fn save(&self, _: &Path, _: Option<&str>) -> Result<Vec<PathBuf>> {
        Err("a vocabulary is written only as part of tokenizer.json".into())
    }

    fn get_trainer(&self) -> TrainerWrapper {
        match self {
            Self::HuggingFace(model) => model.get_trainer(),
            Self::Gguf(_) => BpeTrainer::default().into(),
        }
    }
}

impl Serialize for Model {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::HuggingFace(model) => model.serialize(serializer),
            Self::Gguf(vocabulary) => vocabulary.to_byte_pairs().serialize(serializer),
        }
    }
}
