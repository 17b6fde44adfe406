//! Attention from simpler operations, a band of queries at a time so that memory stays linear.

use tensorhal_hal::{Causal, DType, Format, Probability, Result};

use super::bands::{Bands, Extent};
use super::visibility::VisibleKeys;
use super::{AttentionCall, Sizes};
use crate::Tensor;
use crate::operations::matmul::Transpose;

/// What every band of a call needs. There is at least one key and one query.
pub(super) struct Decomposition<'a> {
    pub(super) call: AttentionCall<'a>,
    sizes: Sizes,
    pub(super) scale: f64,
    pub(super) bands: Bands<'a>,
    q: Tensor,
    /// These two are `f32`, and have the bands' columns.
    pub(super) k: Tensor,
    pub(super) v: Tensor,
    mask: Option<Tensor>,
    keep: Option<Tensor>,
    visible_keys: VisibleKeys,
    dropout_mask: Option<(Probability, Tensor)>,
}

pub(super) struct Band {
    /// [Grouped](Decomposition::grouped), in `f32`.
    pub(super) q: Tensor,
    /// Under a soft cap, the tanh of each score.
    pub(super) capped: Option<Tensor>,
    /// `[B, H, queries, columns]`, before dropout.
    pub(super) weights: Tensor,
}

type Dropout<'a> = Option<(Probability, &'a Tensor)>;

impl<'a> Decomposition<'a> {
    fn new(
        call: AttentionCall<'a>,
        sizes: Sizes,
        scale: f64,
        dropout: Dropout<'_>,
        bands: Bands<'a>,
        lengths: Option<Tensor>,
    ) -> Result<Self> {
        let context = call.context;
        let to_nd = |tensor| context.to_format(tensor, Format::Nd);
        let dropout_mask =
            dropout.map(|(p, seed)| Ok((p, context.keep_mask(&sizes.scores(), p, seed)?)));
        Ok(Self {
            call,
            sizes,
            scale,
            q: to_nd(call.q)?,
            mask: call.mask.map(to_nd).transpose()?,
            keep: call.keep.map(to_nd).transpose()?,
            k: bands.keys_of(call.k)?,
            v: bands.zeroed_beyond(bands.keys_of(call.v)?, lengths.as_ref())?,
            bands,
            visible_keys: call.visible_keys(lengths, sizes)?,
            dropout_mask: dropout_mask.transpose()?,
        })
    }

    /// Its columns are one [run](Bands::run) of keys, so that their gradients can be added in
    /// place.
    pub(super) fn for_gradients(
        call: AttentionCall<'a>,
        sizes: Sizes,
        scale: f64,
        dropout: Dropout<'_>,
    ) -> Result<Self> {
        let lengths = call.wide_lengths()?;
        // A window that moves with each batch's length covers no single run of keys, so the bands
        // ignore it. The mask still applies it.
        let window =
            call.window.filter(|_| lengths.is_none() || call.causal != Causal::BottomRight);
        let bands = Bands::of(AttentionCall { window, ..call }, sizes, None)?;
        let own = Self::new(call, sizes, scale, dropout, bands, lengths.clone())?;
        Ok(Self { k: own.bands.zeroed_beyond(own.k, lengths.as_ref())?, ..own })
    }

    pub(super) fn band_weights(
        &self,
        extent @ Extent { queries, columns }: &Extent,
    ) -> Result<Band> {
        let call = self.call;
        let context = self.call.context;
        let part_of = |mask| self.bands.part_of(mask, extent);
        let q = self.grouped(&context.copy_as(&self.q.slice(2, queries.clone())?, DType::F32)?)?;
        let shape = [self.sizes.batch, self.sizes.heads, queries.len(), columns.len()];
        let mut scores = self.dot(&q, &self.k.slice(2, columns.clone())?, &shape)?;
        scores = context.mul_scalar(&scores, self.scale)?;
        let mut capped = None;
        if let Some(cap) = call.soft_cap {
            let tanh = capped.insert(context.tanh(&context.mul_scalar(&scores, 1.0 / cap)?)?);
            scores = context.mul_scalar(tanh, cap)?;
        }
        let positions = self.bands.positions.slice(-1, columns.clone())?;
        let keep = self.keep.as_ref().map(part_of).transpose()?;
        let visible = call.visible(keep, &self.visible_keys, queries, &positions)?;
        if let Some(mask) = &self.mask {
            scores =
                context.add(&scores, &call.shifted_mask(&part_of(mask)?, visible.as_ref())?)?;
        }
        scores = call.mask_scores(scores, visible.as_ref())?;
        Ok(Band { q, capped, weights: context.softmax(&scores, -1)? })
    }

    pub(super) fn dropped(&self, weights: &Tensor, extent: &Extent) -> Result<Tensor> {
        let Some((p, dropout_mask)) = &self.dropout_mask else { return Ok(weights.clone()) };
        self.call.context.apply_keep_mask(weights, &self.bands.part_of(dropout_mask, extent)?, *p)
    }

    /// The query heads that share a key head become the rows of one product.
    pub(super) fn grouped(&self, by_head: &Tensor) -> Result<Tensor> {
        let Sizes { batch, heads, key_heads, .. } = self.sizes;
        let rows = heads / key_heads * by_head.shape()[2];
        let width = by_head.shape()[3];
        self.call.context.reshaped(by_head, &[batch, key_heads, rows, width])
    }

    /// The dot products of `grouped` rows with `keys`, in the `shape` of a band's scores.
    pub(super) fn dot(&self, grouped: &Tensor, keys: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let products = self.call.context.output(DType::F32, shape)?;
        self.call.context.matmul_into(&self.grouped(&products)?, grouped, keys, Transpose::Yes)?;
        Ok(products)
    }
}

impl AttentionCall<'_> {
    pub(super) fn decompose(
        self,
        sizes: Sizes,
        scale: f64,
        dropout: Dropout<'_>,
        y: &Tensor,
    ) -> Result<()> {
        let context = self.context;
        if sizes.keys == 0 {
            return context.fill(y, 0.0);
        }
        let lengths = self.wide_lengths()?;
        let bands = Bands::of(self, sizes, lengths.as_ref())?;
        let decomposition = Decomposition::new(self, sizes, scale, dropout, bands, lengths)?;
        for extent in decomposition.bands.iter() {
            let y = y.slice(2, extent.queries.clone())?;
            let v = decomposition.v.slice(2, extent.columns.clone())?;
            let mut weights = decomposition.band_weights(&extent)?.weights;
            weights = decomposition.grouped(&decomposition.dropped(&weights, &extent)?)?;
            context.assign(&y, &context.matmul(&weights, &v)?.reshape(y.shape())?)?;
        }
        Ok(())
    }

    /// `i64 [B, 1, 1, 1]`
    fn wide_lengths(self) -> Result<Option<Tensor>> {
        let Some(lengths) = self.key_lengths else { return Ok(None) };
        self.context.cast(lengths, DType::I64)?.reshape(&[lengths.elements(), 1, 1, 1]).map(Some)
    }
}
