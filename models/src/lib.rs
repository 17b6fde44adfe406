//! BERT, GPT-2 and the Llama family on any tensorhal device.
//!
//! There is one [`Transformer`], shaped by a [`Config`]. Weights enter it only through
//! [`ModelSetter`], which a [`Checkpoint`] calls and which your own model may implement too.
//!
//! ```no_run
//! use tensorhal_models::{Checkpoint, Message};
//!
//! let context = tensorhal::open("cpu")?;
//! let checkpoint = Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let (model, tokenizer) = (checkpoint.load(&context)?, checkpoint.tokenizer()?);
//! let prompt = tokenizer.encode_chat(&[Message::new("user", "Name a colour.")])?;
//! let reply = model.generate(&context, &prompt, &checkpoint.generation_options()?)?;
//! println!("{}", tokenizer.decode(&reply.collect::<Result<Vec<_>, _>>()?)?);
//! # Ok::<(), tensorhal_models::Error>(())
//! ```

#![deny(unsafe_code)]

mod adapter;
mod checkpoint;
mod config;
mod describe;
mod error;
mod files;
mod part;
mod progress;
mod setter;
mod text;
mod transformer;
mod variables;

pub use adapter::Adapter;
pub use checkpoint::{Checkpoint, Exporter, Loader};
pub use config::{Config, Norm, Rope, RopeScaling};
pub use describe::{Statistics, Weights};
pub use error::{Error, ErrorKind, Result};
pub use files::{TensorFile, save_tensors};
pub use setter::{Affine, EmbeddingParameters, LayerParameters, LmHeadParameters, ModelSetter};
pub use text::{
    Conversation, Dataset, Embedder, GenerationOptions, Message, Question, Reply,
    SentenceEmbedding, TextStream, Tokenizer, Verdict,
};
pub use transformer::{Batch, Cache, MergeReport, Outputs, Transformer};
