//! BERT, GPT-2, Llama and related architectures on any tensorhal device.
//!
//! There is one [`Transformer`], shaped by a [`Config`]. Weights enter it only through
//! [`ModelSetter`], which a [`Checkpoint`] calls and which your own model may implement too.
//!
//! ```
//! use tensorhal_models::{Checkpoint, Message};
//!
//! let name = "HuggingFaceTB/SmolLM2-135M-Instruct"; // Or a folder.
//! # let name = "tests/fixtures/chat";
//! let context = tensorhal::open("cpu")?;
//! let checkpoint = Checkpoint::open(name)?;
//! let model = checkpoint.load(&context)?;
//! let tokenizer = checkpoint.tokenizer()?;
//! let prompt = tokenizer.encode_chat(&[Message::new("user", "What day was I born?")])?;
//! let reply = model.generate(&context, &prompt, &checkpoint.generation_options()?)?;
//! let text = tokenizer.decode(&reply.collect::<Result<Vec<_>, _>>()?)?;
//! # assert_eq!(text, "I do not know.");
//! # Ok::<(), tensorhal_models::Error>(())
//! ```
//!
//! A [`Checkpoint`], [`Adapter`], [`TensorFile`] or [`Weights`] reads tensors from its files on
//! demand. Reading fails if a file has been truncated or modified in place since it was opened. A
//! loaded model no longer needs its files.
//!
//! The other examples open the tiny models in this crate's `tests/fixtures`.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations, clippy::exhaustive_enums, clippy::exhaustive_structs)]

// The modules form layers, from the bottom up. Each uses only modules of earlier layers, whether by
// their paths or through the re-exports below.
//
// 1. `error`, `digest`, `spans`, `variables`: utilities.
// 2. `config`: a model's shape and its parameters. `overflow` and `progress`: more utilities.
// 3. `files`: the file formats. `setter`: the trait through which weights enter a model.
// 4. `source`: where files come from. `architecture`: other libraries' settings and tensor names.
// 5. `adapter`: LoRA adapters on disk. `mixture`: the quantisation scheme of each weight.
// 6. `transformer`: the model.
// 7. `text`: tokenizers, chat templates, and tasks on text.
// 8. `checkpoint`: loading and exporting.
// 9. `training`, which adds `Checkpoint::training`, and `describe`.
mod adapter;
mod architecture;
mod checkpoint;
mod config;
mod describe;
mod digest;
mod error;
mod files;
mod mixture;
mod overflow;
mod progress;
mod setter;
mod source;
mod spans;
mod text;
mod training;
mod transformer;
mod variables;

pub use adapter::Adapter;
pub use checkpoint::{Checkpoint, Exporter, GgufExporter, Loader};
pub use config::{Config, HeadInput, Norm, Rope, RopeScaling, TaskHead};
pub use describe::{Statistics, Weights};
pub use error::{Error, ErrorKind, Result};
pub use files::{TensorFile, save_tensors};
pub use setter::{
    Affine, EmbeddingParameters, ExtraNormParameters, LayerParameters, LmHeadParameters,
    ModelSetter, TaskHeadParameters,
};
pub use text::{
    Classification, Classifier, Conversation, Dataset, Embedder, Generated, Message, Prediction,
    Question, SentenceEmbedding, Stop, TextGenerator, TextSession, TextStream, TextUpdate,
    Tokenizer, Verdict,
};
pub use training::{Examples, Schedule, Trainer, Training, TrainingStep};
pub use transformer::{Batch, Cache, GenerationOptions, MergeReport, Outputs, Reply, Transformer};
