//! Converts a parameter to the dtype and format in which a transformer stores it, and back to rows.

use std::ops::Range;
use std::slice;

use tensorhal::{Format, Tensor};

use super::Transformer;
use crate::config::{Parameter, QkvOrder};
use crate::spans::overlaps;
use crate::{Result, overflow};

/// A group of rows from which some can be taken.
enum Unpacked {
    Floats(Tensor),
    /// Quantised bytes, and the number of bytes in a row.
    Blocks(Vec<u8>, usize),
}

impl Transformer {
    /// Some rows of a parameter that the model has: their blocks if they are in one scheme, and
    /// otherwise floats in ND.
    pub(crate) fn rows_of(&self, parameter: Parameter, rows: Range<usize>) -> Result<Tensor> {
        let groups = self.regroup_rows(self.groups(parameter)?, &[rows])?;
        match &groups[..] {
            [only] => Ok(only.clone()),
            _ => Ok(self.context.concatenate(&Vec::from_iter(&groups), 0)?),
        }
    }

    /// Converts a setter's argument to its stored form, in memory that the caller does not share.
    pub(super) fn convert_argument(
        &self,
        parameter @ (part, _): Parameter,
        tensors: Vec<Tensor>,
        order: QkvOrder,
    ) -> Result<Vec<Tensor>> {
        let converted = tensors.into_iter().map(|tensor| self.to_model_dtype(parameter, tensor));
        let mut groups = converted.collect::<Result<Vec<_>>>()?;
        let is_joinable = |pair: &[Tensor]| {
            pair[0].quantization() == pair[1].quantization() || pair.iter().any(Tensor::is_empty)
        };
        if matches!(&groups[..], [only] if only.quantization().is_none()) {
            let context = &self.context;
            let floats = groups.remove(0);
            groups.push(self.local().reorder_qkv(
                context,
                part,
                floats,
                order,
                QkvOrder::Stacked,
            )?);
        } else if let Some(heads) = self.local().reordered_rows(part, order, QkvOrder::Stacked) {
            groups = self.regroup_rows(&groups, &heads)?;
        } else if groups.windows(2).any(is_joinable) {
            groups = self.regroup_rows(&groups, slice::from_ref(&(0..heights(&groups).sum())))?;
        }
        groups.into_iter().map(|group| self.to_stored_format(parameter, group)).collect()
    }

    /// On the model's device and in its dtype.
    fn to_model_dtype(&self, (part, kind): Parameter, tensor: Tensor) -> Result<Tensor> {
        let context = &self.context;
        let dtype = self.dtype;
        let name = format!("{part}.{kind}");
        if tensor.dtype() == dtype {
            return Ok(context.transfer(&tensor)?);
        }
        if let Some(scheme) = tensor.quantization() {
            let blocks = tensor.to_quantized_bytes()?;
            overflow::check_blocks(&name, scheme, &blocks, dtype)?;
            return Ok(context.quantized_from_bytes(tensor.shape(), dtype, scheme, &blocks)?);
        }
        let transferred = context.transfer(&tensor)?;
        overflow::check_tensor(context, &name, &transferred, dtype)?;
        Ok(context.cast(&transferred, dtype)?)
    }

    /// A weight that comes packed, and that nobody else holds, is not copied.
    fn to_stored_format(&self, parameter: Parameter, mut tensor: Tensor) -> Result<Tensor> {
        let context = &self.context;
        // A quantised embedding is packed too, because packing is what detects a device without
        // quantised kernels.
        let is_to_pack = self.config.is_matmul_weight(parameter) || tensor.quantization().is_some();
        if is_to_pack && tensor.format() == Format::Packed {
            tensor = context.unshare(tensor)?;
        } else if tensor.quantization().is_none() {
            tensor = context.contiguous(&tensor)?;
        }
        if is_to_pack {
            tensor = context.pack(&tensor)?;
        }
        Ok(if tensor.format() == Format::Packed { tensor } else { context.unshare(tensor)? })
    }

    /// The `ranges` of the rows of `groups`, with all neighbours of one quantisation in one tensor.
    fn regroup_rows(&self, groups: &[Tensor], ranges: &[Range<usize>]) -> Result<Vec<Tensor>> {
        let context = &self.context;
        let unpack = |group: &Tensor| -> Result<_> {
            Ok(match group.quantization() {
                Some(scheme) => Unpacked::Blocks(
                    group.to_quantized_bytes()?,
                    scheme.bytes_for(group.shape()[1]),
                ),
                None => Unpacked::Floats(context.contiguous(group)?),
            })
        };
        let unpacked = groups.iter().map(unpack).collect::<Result<Vec<_>>>()?;
        let join = |run: &[(usize, Range<usize>)]| -> Result<_> {
            let first = &groups[run[0].0];
            let mut floats = Vec::new();
            let mut blocks = Vec::new();
            for (group, rows) in run {
                match &unpacked[*group] {
                    Unpacked::Floats(all) => floats.push(all.slice(0, rows.clone())?),
                    Unpacked::Blocks(all, row_bytes) => {
                        blocks.extend_from_slice(&all[rows.start * row_bytes..rows.end * row_bytes])
                    }
                }
            }
            Ok(match (first.quantization(), &floats[..]) {
                (Some(scheme), _) => {
                    let shape = [run.iter().map(|(_, rows)| rows.len()).sum(), first.shape()[1]];
                    context.quantized_from_bytes(&shape, self.dtype, scheme, &blocks)?
                }
                (None, [only]) => only.clone(),
                (None, _) => context.concatenate(&Vec::from_iter(&floats), 0)?,
            })
        };
        let cuts = ranges.iter().flat_map(|range| overlaps(heights(groups), range.clone()));
        let cuts: Vec<_> = cuts.collect();
        let scheme = |(group, _): &(usize, _)| groups[*group].quantization();
        cuts.chunk_by(|first, second| scheme(first) == scheme(second)).map(join).collect()
    }
}

pub(super) fn heights(groups: &[Tensor]) -> impl Iterator<Item = usize> {
    groups.iter().map(|group| group.shape()[0])
}
