//! Everything that deals in text: tokenizers, chat templates, datasets, text generation,
//! classification and sentence embeddings.

mod batches;
mod chat;
mod classify;
mod dataset;
mod embed;
mod generator;
mod jinja;
mod message;
mod partial_reply;
mod question;
mod session;
mod side_files;
mod stop_strings;
mod tokenizer;
mod turns;

pub use classify::{Classification, Classifier, Prediction};
pub use dataset::Dataset;
pub use embed::{Embedder, SentenceEmbedding};
pub(crate) use embed::{lists_modules, transformer_source};
pub use generator::{Generated, Stop, TextGenerator};
pub use message::{Conversation, Message};
pub use question::{Question, Verdict};
pub use session::{TextSession, TextUpdate};
pub(crate) use side_files::SideFiles;
pub use tokenizer::{TextStream, Tokenizer};
pub(crate) use tokenizer::{TokenizerFiles, generation_settings};
