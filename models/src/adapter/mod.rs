//! LoRA adapters as PEFT saves them.
//!
//! As with a checkpoint, every tensor and every setting that changes numbers is used, skipped by a
//! stated rule, or refused by name.

mod config;
mod fit;
mod loss;
mod new;
mod spec;

use std::collections::BTreeMap;
use std::path::Path;

use tensorhal::{Context, DType, Tensor};

use crate::error::require;
use crate::files::{Settings, Stored, StoredTensors};
use crate::source::Source;
use crate::{Result, TensorFile};
use config::LoraConfig;
pub(crate) use fit::{FittedPair, SavedWeight};
pub(crate) use loss::MergeLoss;
pub(crate) use new::NewAdapter;
pub(crate) use spec::{AdapterSpec, PlacedModule};

pub(crate) const CONFIG: &str = "adapter_config.json";
pub(crate) const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];

/// A LoRA adapter, for [`Transformer::set_adapter`](crate::Transformer::set_adapter) or
/// [`Loader::merge_adapter`](crate::Loader::merge_adapter). It belongs to no device. Using it fails
/// if its weights file has been modified since it was opened.
///
/// ```
/// use tensorhal_models::{Adapter, Checkpoint};
///
/// let mut model = Checkpoint::open("tests/fixtures/gpt2")?.load(&tensorhal::open("cpu")?)?;
/// model.set_adapter(&Adapter::open("tests/fixtures/gpt2+lora")?)?;
/// assert!(model.merge_adapter()?.lost_share < 1e-4);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Debug)]
pub struct Adapter {
    pub(crate) source: Source,
    config: LoraConfig,
    /// By the module's name in the model that was trained.
    pairs: BTreeMap<String, LoraPair>,
    /// Any other tensors, which have to be copies of the model's own.
    others: StoredTensors,
}

/// A module's weight changes by `scale · b · a`, which is transposed for an embedding.
#[derive(Debug)]
pub(crate) struct LoraPair {
    /// A, which is `[rank, inputs]`, and B, which is `[outputs, rank]`, under their stored names.
    pub(crate) factors: [(String, Stored); 2],
    pub(crate) is_embedding: bool,
    pub(crate) scale: f64,
}

impl LoraPair {
    /// `up [rows, rank]` and `down [rank, columns]` in `f32`, whose product the weight changes by.
    pub(crate) fn load_f32(&self, context: &Context) -> Result<[Tensor; 2]> {
        let widen = |(name, stored): &(String, Stored)| {
            let factor = context.cast(&stored.load(context)?, DType::F32)?;
            let is_finite = factor.to_f32_vec()?.iter().all(|value| value.is_finite());
            require!(is_finite, "{}: {name} holds NaN or infinity", stored.path().display());
            Ok(if self.is_embedding { factor.transpose(0, 1)? } else { factor })
        };
        let a = widen(&self.factors[0])?;
        let b = widen(&self.factors[1])?;
        let (up, down) = if self.is_embedding { (a, b) } else { (b, a) };
        Ok([context.mul_scalar(&up, self.scale)?, context.contiguous(&down)?])
    }
}

/// What the stored name of a LoRA factor says.
struct FactorName<'a> {
    module: &'a str,
    /// 0 for A, and 1 for B.
    index: usize,
    is_embedding: bool,
}

fn parse_factor(name: &str) -> Option<FactorName<'_>> {
    let (module, rest) = strip_peft_prefix(name).rsplit_once(".lora_")?;
    // In a state dict that was saved directly, names still have PEFT's adapter name, `default`.
    let rest = rest.strip_suffix(".weight").unwrap_or(rest);
    let rest = rest.strip_suffix(".default").unwrap_or(rest);
    let kind = ["A", "B", "embedding_A", "embedding_B"].iter().position(|kind| *kind == rest)?;
    Some(FactorName { module, index: kind % 2, is_embedding: kind >= 2 })
}

/// `name` without the modules that PEFT wraps a model in.
fn strip_peft_prefix(name: &str) -> &str {
    name.strip_prefix("base_model.model.").unwrap_or(name)
}

/// Whether a stored tensor is one of an adapter's factors.
pub(crate) fn is_factor(name: &str) -> bool {
    ["lora_A", "lora_B", "lora_embedding_A", "lora_embedding_B"]
        .iter()
        .any(|mark| name.contains(mark))
}

pub(crate) fn read_weights(source: &Source) -> Result<StoredTensors> {
    for name in WEIGHTS {
        if let Some(path) = source.find(name)? {
            return Ok(TensorFile::open(path)?.0);
        }
    }
    Err(source.missing(&WEIGHTS.join(" or ")))
}

impl Adapter {
    /// Opens a folder, or else an adapter on the Hugging Face Hub.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::read(Source::open(name.as_ref())?)
    }

    pub(crate) fn read(source: Source) -> Result<Self> {
        let config = LoraConfig::parse(Settings::read(&source.require(CONFIG)?)?)?;
        let mut halves = BTreeMap::<(String, bool), [Option<(String, Stored)>; 2]>::new();
        let mut others = StoredTensors::new();
        for (name, stored) in read_weights(&source)? {
            let Some(FactorName { module, index, is_embedding }) = parse_factor(&name) else {
                others.insert(name, stored);
                continue;
            };
            let slot = &mut halves.entry((module.to_owned(), is_embedding)).or_default()[index];
            if let Some((first, _)) = slot.replace((name, stored)) {
                return Err(source.error(format_args!("{first} is also there under another name")));
            }
        }
        if halves.is_empty() {
            return Err(source.missing("tensor named lora_A or lora_B"));
        }
        let mut pairs = BTreeMap::new();
        for ((module, is_embedding), halves) in halves {
            let factors = match halves {
                [Some(a), Some(b)] if !pairs.contains_key(&module) => [a, b],
                [None, _] => return Err(source.missing(&format!("lora_A for {module}"))),
                [_, None] => return Err(source.missing(&format!("lora_B for {module}"))),
                _ => return Err(source.error(format_args!("{module} is adapted twice"))),
            };
            let pair = LoraPair { factors, is_embedding, scale: config.scale(&module) };
            pairs.insert(module, pair);
        }
        Ok(Self { source, config, pairs, others })
    }
}
