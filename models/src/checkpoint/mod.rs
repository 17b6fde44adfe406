//! Hugging Face, GGUF and Megatron-LM checkpoints, read into any
//! [`ModelSetter`](crate::ModelSetter).
//!
//! Every tensor and every setting that changes numbers is used, skipped by a stated rule, or
//! refused by name. That is settled when a checkpoint is opened, before any weight is loaded.

mod destination;
mod export;
mod gguf;
pub(crate) mod hugging_face;
mod load;
mod location;
pub(crate) mod megatron;

mod reader;
mod recipe;
mod text;

use std::collections::BTreeMap;
use std::path::Path;

use tensorhal::DType;

pub(crate) use destination::{Contents, Destination};
pub use export::Exporter;
pub use gguf::GgufExporter;
pub use load::Loader;
pub(crate) use location::Location;

use crate::config::{Parameter, QkvOrder};
use crate::error::require;
use crate::files::Settings;
use crate::source::Source;
use crate::{Adapter, Config, Result, Transformer, adapter};
use recipe::Recipe;

/// A Hugging Face, GGUF or Megatron-LM checkpoint. Opening one checks that its tensors match its
/// settings, with none missing or left over. Loading fails if a file of weights has been modified
/// in place since it was opened.
///
/// ```
/// use tensorhal_models::{Batch, Checkpoint};
///
/// let cpu = tensorhal::open("cpu")?;
/// let checkpoint = Checkpoint::open("tests/fixtures/gpt2")?;
/// let outputs = checkpoint.load(&cpu)?.forward(&cpu, &Batch::new(&[[5, 6, 7]]))?;
/// assert_eq!(outputs.logits.unwrap().shape(), [1, 3, checkpoint.config().vocab_size]);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) source: Source,
    config: Config,
    dtype: DType,
    /// The order of the stored rows of fused projections.
    qkv_order: QkvOrder,
    pub(crate) recipes: BTreeMap<Parameter, Recipe>,
    /// A Hugging Face checkpoint's `config.json`.
    settings: Option<Settings>,
    /// An adapter whose tokenizer is to be used.
    adapter_source: Option<Source>,
}

impl Checkpoint {
    /// Opens a folder or a GGUF file, or else a model on the Hugging Face Hub such as
    /// `openai-community/gpt2`, `owner/name/file.gguf` or `owner/name:Q4_K_M`, whose name may end
    /// in `@revision`. A tag such as `:Q4_K_M` also selects a GGUF file in a local folder. Naming
    /// any shard of a split GGUF model opens all of it.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        match Location::of(name.as_ref())? {
            Location::HuggingFace(source) => hugging_face::open(source),
            Location::Megatron(folder) => megatron::open(&folder),
            Location::Gguf(model) => gguf::open(model),
        }
    }

    /// The shape of its model.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The dtype that its model is loaded in by default: the one that its settings state, or else
    /// that of its stored weights. Quantised weights count as `f32`.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether any of its weights is stored in quantised blocks.
    pub fn is_quantized(&self) -> bool {
        self.recipes.values().any(|recipe| recipe.quantization().is_some())
    }

    /// The adapter that is saved in the same folder as its weights, if there is one.
    /// [Loading](Self::load) applies it, as transformers does.
    pub fn adapter(&self) -> Result<Option<Adapter>> {
        self.has_adapter()?.then(|| Adapter::read(self.source.clone())).transpose()
    }

    /// The `padding_idx` of a decoder's word embeddings: the row that gets no gradient in
    /// transformers. GPT-2 has none.
    pub(crate) fn padding_row(&self) -> Option<usize> {
        let settings = self.settings.as_ref().filter(|_| self.config.rope.is_some())?;
        settings.optional("pad_token_id").ok()?.filter(|&row| row < self.config.vocab_size)
    }

    /// Fails unless `model` has this checkpoint's configuration. `action` is a verb for the
    /// message.
    pub(crate) fn check_is_source_of(&self, model: &Transformer, action: &str) -> Result<()> {
        // Merging an adapter may have untied the model's embeddings.
        let as_loaded = Config { is_tied: self.config.is_tied, ..model.config().clone() };
        require!(
            as_loaded == self.config,
            "the model to {action} was not loaded from {}",
            self.source
        );
        Ok(())
    }

    pub(crate) fn has_adapter(&self) -> Result<bool> {
        Ok(self.source.find(adapter::CONFIG)?.is_some())
    }
}
