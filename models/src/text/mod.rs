//! From text to tokens and back: tokenizers, chats and sentence embeddings.

mod batches;
mod chat;
mod classify;
mod dataset;
mod embed;
mod generator;
mod jinja;
mod message;
mod question;
mod stop_strings;
mod tokenizer;

pub use classify::{Classification, Classifier, Prediction};
pub use dataset::Dataset;
pub use embed::{Embedder, SentenceEmbedding};
pub(crate) use embed::{SentenceFiles, transformer_source};
pub use generator::{Generated, Generator, Stop};
pub use message::{Conversation, Message};
pub use question::{Question, Verdict};
pub(crate) use tokenizer::TokenizerFiles;
pub use tokenizer::{TextStream, Tokenizer};
