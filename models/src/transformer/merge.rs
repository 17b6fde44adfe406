//! Adds an adapter into the weights.

use std::path::PathBuf;

use tensorhal::{Context, DType, Quantization, Tensor};

use super::Transformer;
use super::storage::heights;
use super::update::Update;
use crate::adapter::MergeLoss;

use crate::config::{Kind, Part, QkvOrder};
use crate::error::require;
use crate::{Error, Result, mixture, overflow};

/// A weight is widened to `f32` this many elements at a time.
const BATCH_ELEMENTS: usize = 1 << 20;

/// The result of merging an adapter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MergeReport {
    /// The relative error of the merge: the L2 norm of the difference between the weights' actual
    /// change and the adapter's update, divided by the L2 norm of that update. It is 0 if rounding
    /// lost nothing, and 1 if the weights did not move.
    pub lost_share: f64,
}

impl Transformer {
    /// Adds the adapter that is applied into the weights, in `f32` with one rounding, and removes
    /// it. Running then costs nothing extra. A warning is logged if rounding loses over a tenth of
    /// the update.
    ///
    /// Tied embeddings are untied if either is adapted, so the other stays as it was. After an
    /// error, what has not been merged is still applied, so the model's answers are the same.
    ///
    /// It is refused if a weight that it changes is quantised. A [`Loader`](crate::Loader) can
    /// merge into floats and then quantise them.
    pub fn merge_adapter(&mut self) -> Result<MergeReport> {
        self.check_mergeable(|part| Ok(self.weight(part)?.iter().find_map(Tensor::quantization)))?;
        self.merge_adapter_into(None, |model, part| {
            model.rows_of((part, Kind::Weight), 0..heights(model.weight(part)?).sum())
        })
    }

    /// Fails if the adapter changes a weight that `scheme_of` says is quantised.
    pub(crate) fn check_mergeable(
        &self,
        scheme_of: impl Fn(Part) -> Result<Option<Quantization>>,
    ) -> Result<()> {
        self.adapted.updates.keys().try_for_each(|&part| match scheme_of(part)? {
            None => Ok(()),
            Some(scheme) => Err(Error::input(format_args!(
                "an adapter cannot be merged into {part}, which is in {scheme}: rounding would lose \
                 most of it; apply it unmerged, or merge it into the float model and quantise that"
            ))),
        })
    }

    /// `base` gives each weight in ND, and may know it more precisely than the model does. The sum
    /// is quantised if a scheme is `asked` for.
    pub(crate) fn merge_adapter_into(
        &mut self,
        asked: Option<Quantization>,
        base: impl Fn(&Self, Part) -> Result<Tensor>,
    ) -> Result<MergeReport> {
        self.refuse_if_split("merging an adapter")?;
        require!(!self.adapted.updates.is_empty(), "the model has no adapter to merge");
        self.merged_paths.append(&mut self.adapted.paths);
        let mut loss = MergeLoss::default();
        while let Some((&part, update)) = self.adapted.updates.first_key_value() {
            let context = &self.context;
            let dtype = asked.map_or(self.dtype, |_| DType::F32);
            let merged = add_update(context, part, &base(self, part)?, update, dtype, &mut loss)?;
            require!(
                loss.is_finite(),
                "merging takes {part} beyond the range of {dtype}; merge in a wider dtype"
            );
            let merged = mixture::quantized(context, &self.config, part, merged, None, asked)?;
            let merged = self.convert_argument((part, Kind::Weight), merged, QkvOrder::Stacked)?;
            if matches!(part, Part::WordEmbeddings | Part::OutputLayer) {
                self.untie()?;
            }
            self.parameters.insert((part, Kind::Weight), merged);
            self.adapted.updates.remove(&part);
        }
        self.remove_adapter();
        self.context.release_memory()?;
        Ok(MergeReport { lost_share: loss.report(self.dtype) })
    }

    pub(crate) fn merged_paths(&self) -> &[PathBuf] {
        &self.merged_paths
    }

    /// Gives a tied output layer a weight of its own. It shares the embedding's memory until the
    /// caller replaces one of them.
    fn untie(&mut self) -> Result<()> {
        if self.config.is_tied && self.config.has_output_layer {
            let shared = self.weight(Part::WordEmbeddings)?.to_vec();
            self.parameters.insert((Part::OutputLayer, Kind::Weight), shared);
            self.config.is_tied = false;
        }
        Ok(())
    }
}

fn add_update(
    context: &Context,
    part: Part,
    base: &Tensor,
    update: &Update,
    dtype: DType,
    loss: &mut MergeLoss,
) -> Result<Tensor> {
    let rows = base.shape()[0];
    let columns = base.shape()[1];
    let merged = context.zeros(base.shape(), dtype)?;
    let step = BATCH_ELEMENTS.div_ceil(columns);
    for start in (0..rows).step_by(step) {
        let batch = start..rows.min(start + step);
        let change = context.matmul(&update.up.slice(0, batch.clone())?, &update.down)?;
        let before = base.slice(0, batch.clone())?;
        let after = merged.slice(0, batch)?;
        let sum = context.add(&context.cast(&before, DType::F32)?, &change)?;
        overflow::check_tensor(context, &format!("after merging, {part}"), &sum, dtype)?;
        context.assign(&after, &sum)?;
        loss.add(context, &before, &after, &change)?;
    }
    Ok(merged)
}
