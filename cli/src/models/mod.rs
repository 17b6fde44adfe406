//! The commands that run a model or look into one.

pub(crate) mod chat;
pub(crate) mod classify;
pub(crate) mod compare;
pub(crate) mod describe;
pub(crate) mod embed;
pub(crate) mod eval;
pub(crate) mod export;
pub(crate) mod forward;
pub(crate) mod generate;
mod inputs;
mod lines;
mod sampling;
mod texts;

use std::path::PathBuf;

use anyhow::Result;
use tensorhal::{Context, DType};
use tensorhal_models::{Adapter, Checkpoint, Tokenizer, Transformer};

use crate::Settings;
use crate::observers::LOADING;

#[derive(clap::Args)]
struct Model {
    /// A Hugging Face or Megatron folder, a GGUF file, or a name on the Hugging Face Hub
    #[arg(value_name = "MODEL")]
    name: PathBuf,
    /// f32, f16 or bf16 [default: the checkpoint's]
    #[arg(long)]
    dtype: Option<DType>,
    /// A PEFT LoRA adapter: a folder, or a name on the Hub
    #[arg(long)]
    adapter: Option<PathBuf>,
}

/// A model whose files have been found good, and whose weights are yet to be read.
struct Opened {
    context: Context,
    checkpoint: Checkpoint,
    dtype: Option<DType>,
    adapter: Option<Adapter>,
}

impl Model {
    fn open(&self, settings: &Settings) -> Result<Opened> {
        let context = settings.open()?;
        let mut checkpoint = Checkpoint::open(&self.name)?;
        let adapter = self.adapter.as_ref().map(Adapter::open).transpose()?;
        if let Some(adapter) = &adapter {
            checkpoint = checkpoint.with_tokenizer_of(adapter);
        }
        Ok(Opened { context, checkpoint, dtype: self.dtype, adapter })
    }
}

impl Opened {
    /// For prompts, which have to fit the model's context.
    fn tokenizer(&self) -> Result<Tokenizer> {
        let context_length = self.checkpoint.config().context_length;
        Ok(self.checkpoint.tokenizer()?.with_context_length(context_length))
    }

    fn load(&self) -> Result<Transformer> {
        let loading = self.context.scope(LOADING);
        let loader = self.checkpoint.loader(&loading).dtype(self.dtype);
        Ok(loader.adapter(self.adapter.as_ref()).run()?)
    }
}
