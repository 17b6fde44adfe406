//! An adapter that is applied as the model runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tensorhal::{Context, DType, Quantization, Tensor};

use super::Transformer;
use super::storage::heights;
use super::update::{Update, Updates};
use crate::adapter::{FittedPair, SavedWeight};
use crate::config::{Kind, ShardSlice};
use crate::spans::overlaps;
use crate::{Adapter, Result};

#[derive(Debug, Default)]
pub(super) struct Adapted {
    pub(super) updates: Updates,
    /// The factors as they were stored.
    pub(super) weights: BTreeMap<String, Tensor>,
    /// The adapter's folder and files.
    pub(super) paths: Vec<PathBuf>,
}

impl Transformer {
    /// Applies `adapter` from now on, in place of any other. The weights are not touched, and an
    /// adapter that is refused leaves the model as it was. A [`Cache`](crate::Cache) that was
    /// filled before keeps the old keys and values.
    pub fn set_adapter(&mut self, adapter: &Adapter) -> Result<()> {
        let adapted = self.adapted_by(adapter);
        // Each rank checks only its own share, so some may refuse what others would apply.
        match &adapted {
            Ok(adapted) => self.agree_on("an adapter", Vec::from_iter(adapted.weights.keys()))?,
            Err(error) => self.agree_on(&format!("refusing an adapter ({error})"), ())?,
        }
        self.adapted = adapted?;
        Ok(())
    }

    fn adapted_by(&self, adapter: &Adapter) -> Result<Adapted> {
        let context = &self.context;
        let mut adapted = Adapted::default();
        for FittedPair { part, rows, pair } in self.fit(adapter)? {
            let [own_up, down] = pair.load_f32(context)?;
            for (name, stored) in &pair.factors {
                adapted.weights.insert(name.clone(), stored.load(context)?);
            }
            let height = heights(self.weight(part)?).sum();
            let shard_slice = self
                .shard_slice((part, Kind::Weight), height)
                .expect("each rank has part of every weight");
            let up = context.zeros(&[height, down.shape()[0]], DType::F32)?;
            for held in shard_slice.intersect(&rows) {
                let own = own_up.slice(0, held.start - rows.start..held.end - rows.start)?;
                context.assign(&up.slice(0, shard_slice.local_rows(&held))?, &own)?;
            }
            let down = match shard_slice.columns {
                Some(columns) => context.duplicate(&down.slice(1, columns)?)?,
                None => down,
            };
            let mut update = Update::new(up, down);
            if let Some(earlier) = adapted.updates.remove(&part) {
                update = earlier.joined(context, &update)?;
            }
            adapted.updates.insert(part, update);
        }
        Ok(Adapted { paths: adapter.source.paths(), ..adapted })
    }

    /// The place of each of `adapter`'s pairs. Fails if the adapter is for another model.
    pub(crate) fn fit<'a>(&self, adapter: &'a Adapter) -> Result<Vec<FittedPair<'a>>> {
        adapter.fit(&self.config, |saved_weight| {
            let Some(shard_slice) =
                self.shard_slice(saved_weight.parameter, saved_weight.piece.rows.end)
            else {
                return Ok(true);
            };
            matches_saved_weight(
                &self.context,
                self.groups(saved_weight.parameter)?,
                &shard_slice,
                self.dtype,
                saved_weight,
            )
        })
    }

    /// The folder and files of the adapter that is applied, if any is.
    pub(crate) fn adapter_paths(&self) -> &[PathBuf] {
        &self.adapted.paths
    }

    /// Goes back to the weights alone. It does not undo a [merge](Self::merge_adapter).
    pub fn remove_adapter(&mut self) {
        self.adapted = Adapted::default();
    }

    /// The factors of the adapter that is applied, if any is, under their stored names. They are
    /// only for inspection, for example with [`Statistics`](crate::Statistics). Do not write to
    /// them to change the adapter.
    pub fn adapter_weights(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.adapted.weights.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}

/// Whether the model's weight equals the one that an adapter saved, within the error of rounding
/// either and of quantising the model's. `groups` are the rows of `shard_slice`, which were rounded
/// to `dtype`.
pub(crate) fn matches_saved_weight(
    context: &Context,
    groups: &[Tensor],
    shard_slice: &ShardSlice,
    dtype: DType,
    SavedWeight { piece, stored, .. }: SavedWeight<'_>,
) -> Result<bool> {
    if groups.is_empty() || stored.shape() != piece.shape {
        return Ok(false);
    }
    let rounding = |dtype| match dtype {
        DType::BF16 => 2f32.powi(-8),
        DType::F16 => 2f32.powi(-11),
        _ => 0.0,
    };
    let slack = rounding(dtype) + rounding(stored.dtype()?);
    let f16_step = 2f32.powi(-24);
    let stored = if piece.is_transposed { stored.transposed() } else { stored.clone() };
    let stored =
        shard_slice.columns.clone().map_or(stored.clone(), |columns| stored.columns(columns));
    let places = shard_slice.intersect(&piece.rows).flat_map(|held| {
        let mut end = held.start - piece.rows.start;
        overlaps(heights(groups), shard_slice.local_rows(&held)).map(move |(group, own_rows)| {
            end += own_rows.len();
            (group, end - own_rows.len()..end, own_rows)
        })
    });
    for (group, copied_rows, own_rows) in places {
        let group = &groups[group];
        let copy = stored.rows(copied_rows);
        let scheme = group.quantization();
        let width = group.elements() / group.shape()[0];
        let is_near = |(own, copy): (&[f32], &[f32])| {
            let largest = || copy.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
            let noise = scheme.map_or(0.0, |scheme| quantization_noise(scheme) * largest());
            let allowed = |a: f32, b: f32| slack * a.abs().max(b.abs()) + f16_step + noise;
            own.iter().zip(copy).all(|(&a, &b)| (a - b).abs() <= allowed(a, b))
        };
        for (rows, batch) in copy.row_batches() {
            let [start, end] = [rows.start, rows.end].map(|row| (own_rows.start + row) as i64);
            let own = context.gather(group, 0, &context.arange(start..end)?)?.to_f32_vec()?;
            let copy = batch.load(context)?.to_f32_vec()?;
            if !own.chunks(width).zip(copy.chunks(width)).all(is_near) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Two quantisation steps, as a fraction of the largest magnitude in a row. One is not enough,
/// because quantisers clip the largest values to fit the rest better.
fn quantization_noise(scheme: Quantization) -> f32 {
    let whole_bits = 8 * scheme.block_bytes() / scheme.block_elements();
    // The scales of these take a whole bit for each element.
    let bits = whole_bits - usize::from(matches!(scheme, Quantization::Q4_1 | Quantization::Q5_1));
    4.0 / (1u32 << bits) as f32
}
