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
mod generated;
mod inputs;
mod lines;
mod sampling;
mod texts;
pub(crate) mod train;

use std::path::PathBuf;

use anyhow::Result;
use tensorhal::group::Group;
use tensorhal::{Context, DType, Precision, Quantization};
use tensorhal_models::{Adapter, Checkpoint, Loader, Tokenizer, Transformer};

use crate::Settings;
use crate::observers::LOADING;

#[derive(clap::Args)]
struct Model {
    /// A Hugging Face or Megatron folder, a GGUF file, or a name on the Hugging Face Hub
    #[arg(value_name = "MODEL")]
    name: PathBuf,
    /// f32, f16 or bf16 [default: the checkpoint's, but f32 for quantised weights]
    #[arg(long)]
    dtype: Option<DType>,
    /// Quantise the weights while loading: q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k or q6_k
    #[arg(long, value_name = "SCHEME", value_parser = scheme)]
    quantize: Option<Quantization>,
    /// A PEFT LoRA adapter: a folder, or a name on the Hub
    #[arg(long)]
    adapter: Option<PathBuf>,
}

/// A model whose files have been opened and checked, but whose weights have not been read.
struct OpenedModel {
    context: Context,
    checkpoint: Checkpoint,
    dtype: Option<DType>,
    quantize: Option<Quantization>,
    adapter: Option<Adapter>,
    group: Option<Group>,
}

impl Model {
    fn open(&self, settings: &Settings) -> Result<OpenedModel> {
        let mut context = settings.open()?;
        let mut checkpoint = Checkpoint::open(&self.name)?;
        let adapter = self.adapter.as_ref().map(Adapter::open).transpose()?;
        if let Some(adapter) = &adapter {
            checkpoint = checkpoint.with_tokenizer_of(adapter);
        }
        if settings.precision.is_none() && (self.quantize.is_some() || checkpoint.is_quantized()) {
            context = context.with_precision(Precision::Reduced);
        }
        let dtype = self.dtype;
        let quantize = self.quantize;
        let group = settings.group().cloned();
        Ok(OpenedModel { context, checkpoint, dtype, quantize, adapter, group })
    }
}

impl OpenedModel {
    /// Such as `cpu: x86_64 CPU`, and how many ranks there are if it is one of several.
    fn describe_device(&self) -> String {
        let own = format!("{}: {}", self.context.device(), self.context.info().name);
        match &self.group {
            Some(group) => format!("{own}, as one of {} ranks ({})", group.size(), group.engine()),
            None => own,
        }
    }

    /// The tokenizer for prompts, which have to fit the model's context length.
    fn tokenizer(&self) -> Result<Tokenizer> {
        let context_length = self.checkpoint.config().context_length;
        Ok(self.checkpoint.tokenizer()?.with_context_length(context_length))
    }

    fn loader<'a>(&'a self, context: &'a Context) -> Loader<'a> {
        let loader = self.checkpoint.loader(context).dtype(self.dtype).quantize(self.quantize);
        loader.adapter(self.adapter.as_ref()).split(self.group.as_ref())
    }

    fn load(&self) -> Result<Transformer> {
        Ok(self.loader(&self.context.scope(LOADING)).run()?)
    }

    /// Loads the model while `work` runs. A large vocabulary takes as long to build as the weights
    /// do to read.
    fn load_beside<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(Transformer, T)> {
        self.loader(&self.context.scope(LOADING)).run_beside(work)
    }
}

/// Parses a scheme's name. It also accepts llama.cpp's Q4_K_M and Q5_K_M, which are what `q4_k` and
/// `q5_k` give.
fn scheme(name: &str) -> tensorhal::Result<Quantization> {
    match name.to_lowercase().as_str() {
        "q4_k_m" => Ok(Quantization::Q4K),
        "q5_k_m" => Ok(Quantization::Q5K),
        name => name.parse(),
    }
}
