//! From text to tokens and back: tokenizers, chats, generation and sentence embeddings.

mod chat;
mod dataset;
mod embed;
mod generate;
mod question;
mod sampling;
mod tokenizer;

pub use chat::Message;
pub use dataset::{Conversation, Dataset};
pub(crate) use embed::sentence_files;
pub use embed::{Embedder, SentenceEmbedding};
pub use generate::{GenerationOptions, Reply};
pub use question::{Question, Verdict};
pub use tokenizer::{TextStream, Tokenizer};
