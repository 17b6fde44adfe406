//! From text to tokens and back: tokenizers, chats and sentence embeddings.

mod batches;
mod chat;
mod classify;
mod dataset;
mod embed;
mod question;
mod tokenizer;

pub use chat::Message;
pub use classify::{Classification, Classifier, Prediction};
pub use dataset::{Conversation, Dataset};
pub(crate) use embed::sentence_files;
pub use embed::{Embedder, SentenceEmbedding};
pub use question::{Question, Verdict};
pub(crate) use tokenizer::TokenizerFiles;
pub use tokenizer::{TextStream, Tokenizer};
