//! The one transformer that every supported model is a configuration of.

mod adapted;
mod attention;
mod batch;
mod cache;
mod decoder;
mod forward;
mod generate;
mod heads;
mod loss;
mod merge;
mod options;
mod parameters;
mod pass;
mod projection;
mod qkv;
mod rank;
mod rope;
mod rules;
mod storage;
mod update;

use std::collections::BTreeMap;
use std::path::PathBuf;

use tensorhal::{Context, DType, Quantization, Tensor};

pub(crate) use adapted::matches_saved_weight;
pub use batch::Batch;
pub use cache::Cache;
pub use forward::Outputs;
pub use generate::Reply;
pub(crate) use generate::check_prompt;
pub(crate) use loss::{LabelledBatch, Sequence, check_length};
pub use merge::MergeReport;
pub use options::GenerationOptions;
pub(crate) use rank::abort_on_error;
pub(crate) use update::{Dropout, Update, Updates};

use crate::config::{Parameter, Part, check_dtype};
use crate::{Config, Result};

/// An encoder or a decoder on one device, or a rank's share of one that is
/// [split](crate::Loader::split) between several.
///
/// [`Checkpoint::load`](crate::Checkpoint::load) gives one that is ready. One from
/// [`new`](Self::new) is filled through [`ModelSetter`](crate::ModelSetter), and running it with a
/// parameter that was never set is an error that names it.
#[derive(Debug)]
pub struct Transformer {
    context: Context,
    config: Config,
    dtype: DType,
    /// A fused projection has all its queries' rows, then its keys', then its values'. It is stored
    /// as several groups of rows if their quantisations differ. Any other parameter is a single
    /// tensor.
    parameters: BTreeMap<Parameter, Vec<Tensor>>,
    /// With zero-centred norms, `1 + weight` for each norm. The weights are kept as well, because
    /// rounding the sum would change an export.
    offset_gammas: BTreeMap<Part, Tensor>,
    adapted: adapted::Adapted,
    /// The folders and files of the adapters that were merged, which an export must not replace.
    merged_paths: Vec<PathBuf>,
    rank: Option<rank::Rank>,
}

impl Transformer {
    /// A model with no parameter set yet, and so no memory taken.
    pub fn new(context: &Context, config: Config, dtype: DType) -> Result<Self> {
        check_dtype(dtype)?;
        config.validate()?;
        Ok(Self {
            context: context.clone(),
            config,
            dtype,
            parameters: BTreeMap::new(),
            offset_gammas: BTreeMap::new(),
            adapted: adapted::Adapted::default(),
            merged_paths: Vec::new(),
            rank: None,
        })
    }

    pub(crate) fn is_quantized(&self) -> bool {
        self.quantizations().next().is_some()
    }

    /// The scheme of each group of rows that has one.
    pub(crate) fn quantizations(&self) -> impl Iterator<Item = Quantization> {
        self.parameters.values().flatten().filter_map(Tensor::quantization)
    }

    /// Its configuration. For a split model it is that of the whole model, not of this rank's
    /// share.
    pub fn config(&self) -> &Config {
        &self.config
    }
}
