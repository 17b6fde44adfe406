//! Checkpoints as people have them, read into any [`ModelSetter`](crate::ModelSetter).
//!
//! Every tensor and every setting that changes numbers is used, skipped by a stated rule, or refused
//! by name. That is settled when a checkpoint is opened, before any weight is read.

mod destination;
mod export;
pub(crate) mod hugging_face;
mod load;
pub(crate) mod megatron;
#[allow(dead_code)]
pub(crate) mod mixture;
mod recipe;
mod text;

use std::collections::BTreeMap;
use std::path::Path;

use tensorhal::DType;

pub use export::Exporter;
pub use load::Loader;

use crate::config::{Parameter, QkvOrder};
use crate::files::Settings;
use crate::source::Source;
use crate::{Adapter, Config, Result, adapter};
use recipe::Recipe;

/// A Hugging Face or Megatron-LM checkpoint whose every tensor has been accounted for.
/// Loading fails if a file of weights has been written into since it was opened.
///
/// ```
/// use tensorhal_models::{Batch, Checkpoint};
///
/// let (cpu, checkpoint) = (tensorhal::open("cpu")?, Checkpoint::open("tests/fixtures/gpt2")?);
/// let outputs = checkpoint.load(&cpu)?.forward(&cpu, &Batch::new(&[[5, 6, 7]]))?;
/// assert_eq!(outputs.logits.unwrap().shape(), [1, 3, checkpoint.config().vocab_size]);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Checkpoint {
    source: Source,
    config: Config,
    dtype: DType,
    /// That of the stored rows.
    qkv_order: QkvOrder,
    pub(crate) recipes: BTreeMap<Parameter, Recipe>,
    /// A Hugging Face checkpoint's `config.json`.
    settings: Option<Settings>,
    /// An adapter whose tokenizer is to be used.
    adapter_source: Option<Source>,
}

impl Checkpoint {
    /// Opens a folder, or else a model on the Hugging Face Hub such as `openai-community/gpt2`,
    /// whose name may end in `@revision`.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let source = Source::open(name.as_ref())?;
        match source.folder().filter(|folder| megatron::recognises(folder)) {
            Some(folder) => megatron::open(folder),
            None => hugging_face::open(source),
        }
    }

    /// The shape of its model.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The dtype that it says its weights have.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether any of its weights is stored in quantised blocks.
    pub fn is_quantized(&self) -> bool {
        let mut pieces = self.recipes.values().flat_map(|recipe| &recipe.pieces);
        pieces.any(|piece| piece.quantization().is_some())
    }

    /// The adapter that lies beside its weights, if one does. [Loading](Self::load) applies it, as
    /// transformers does.
    pub fn adapter(&self) -> Result<Option<Adapter>> {
        self.has_adapter()?.then(|| Adapter::read(self.source.clone())).transpose()
    }

    fn has_adapter(&self) -> Result<bool> {
        Ok(self.source.find(adapter::CONFIG)?.is_some())
    }
}
