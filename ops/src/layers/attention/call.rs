//! One pass through the layer: three projections, attention and a fourth projection.
//!
//! Heads are split and merged by strides, so only key padding adds launches to those five.

use tensorhal_hal::{Causal, DType, Format, Result};

use super::MultiheadAttention;
use crate::calls::AttentionCall;
use crate::layers::{KvCache, Linear};
use crate::operations::setters;
use crate::{Context, Tensor, check};

const NAME: &str = "multi_head_attention";

/// A call of a [`MultiheadAttention`] layer.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct MultiheadAttentionCall<'a> {
    layer: &'a MultiheadAttention,
    context: &'a Context,
    /// Query, key and value.
    inputs: [&'a Tensor; 3],
    batch: Option<usize>,
    mask: Option<&'a Tensor>,
    keep: Option<&'a Tensor>,
    key_padding: Option<&'a Tensor>,
    scale: Option<f64>,
    causal: Causal,
    window: Option<usize>,
    soft_cap: Option<f64>,
}

#[derive(Clone, Copy)]
struct Lengths {
    batch: usize,
    queries: usize,
    keys: usize,
}

impl<'a> MultiheadAttentionCall<'a> {
    pub(super) fn new(
        layer: &'a MultiheadAttention,
        context: &'a Context,
        inputs: [&'a Tensor; 3],
    ) -> Self {
        Self {
            layer,
            context,
            inputs,
            batch: None,
            mask: None,
            keep: None,
            key_padding: None,
            scale: None,
            causal: Causal::None,
            window: None,
            soft_cap: None,
        }
    }

    setters! {
        /// The number of sequences, which inputs of `[batch · length, features]` need. Their rows
        /// are batch-major.
        batch: usize;
        /// Added to the scores, as in [`AttentionCall::mask`]. It broadcasts to
        /// `[batch, heads, queries, keys]`, so a matrix is `[queries, keys]`.
        mask: impl Into<Option<&'a Tensor>>;
        /// True where a query attends to a key, as in [`AttentionCall::keep`].
        keep: impl Into<Option<&'a Tensor>>;
        /// Bools `[batch, keys]`, true where a key is padding, as PyTorch's `key_padding_mask`.
        key_padding: impl Into<Option<&'a Tensor>>;
        /// Multiplies the scores. The default is `1/√head_size`.
        scale: impl Into<Option<f64>>;
        /// Hides later keys from each query. With a cache, use [`Causal::BottomRight`].
        causal: Causal;
        /// As [`AttentionCall::window`]. With a cache it needs [`Causal::BottomRight`].
        window: impl Into<Option<usize>>;
        /// As [`AttentionCall::soft_cap`].
        soft_cap: impl Into<Option<f64>>;
    }

    /// Computes the result, which has the query's shape and is NZ if the query is.
    pub fn run(self) -> Result<Tensor> {
        self.context.operation(NAME, || {
            let lengths = self.validate()?;
            let q = self.queries(lengths)?;
            let [k, v] = self.keys_and_values(lengths)?;
            self.finish(self.context.attention(&q, &k, &v), [lengths.batch, lengths.keys])
        })
    }

    /// Appends this call's keys and values to `cache`, and attends to all that it holds.
    ///
    /// Masks span the cache's whole capacity. After an error the cache holds what it held before.
    pub fn run_with_cache(self, cache: &mut KvCache) -> Result<Tensor> {
        self.context.operation(NAME, || {
            let lengths = self.validate()?;
            let counts_from_first_key = self.causal == Causal::TopLeft
                || (self.causal == Causal::None && self.window.is_some());
            if counts_from_first_key && !cache.is_empty() {
                // It would take the new queries for the first ones, and hide the cached keys.
                let subject = "causal, with keys in the cache";
                return Err(check::wrong_option(subject, Causal::BottomRight, self.causal));
            }
            let q = self.queries(lengths)?;
            cache.undoing_on_error(|cache| {
                if !self.layer.has_fixed_keys || cache.is_empty() {
                    let [k, v] = self.keys_and_values(lengths)?;
                    cache.append(&self.context.scope("cache"), &k, &v)?;
                } else if cache.len() != lengths.keys {
                    let expected = format!("with the {} positions that were cached", cache.len());
                    return Err(check::wrong_shape("key", expected, self.inputs[1]));
                }
                self.finish(cache.attention(self.context, &q), [lengths.batch, cache.capacity()])
            })
        })
    }

    fn validate(self) -> Result<Lengths> {
        let [query, key, value] = self.inputs;
        let batch = match (self.batch, query.shape()) {
            (Some(batch), _) | (None, &[batch, _, _]) => batch,
            _ => {
                let expected = "[batch, length, embed_dim], or a call that sets `batch`";
                return Err(check::wrong_shape("query", expected, query));
            }
        };
        let queries = length_of("query", query, batch, self.layer.q_proj())?;
        let keys = length_of("key", key, batch, self.layer.k_proj())?;
        if length_of("value", value, batch, self.layer.v_proj())? != keys {
            let expected = format!("with key's length of {keys}");
            return Err(check::wrong_shape("value", expected, value));
        }
        Ok(Lengths { batch, queries, keys })
    }

    fn queries(self, lengths: Lengths) -> Result<Tensor> {
        self.project(0, lengths.batch, lengths.queries)
    }

    fn keys_and_values(self, Lengths { batch, keys, .. }: Lengths) -> Result<[Tensor; 2]> {
        Ok([self.project(1, batch, keys)?, self.project(2, batch, keys)?])
    }

    /// The projection of one input, as `[batch, heads, length, head_size]`.
    fn project(self, input: usize, batch: usize, length: usize) -> Result<Tensor> {
        let MultiheadAttention { projections, num_heads, head_size, .. } = self.layer;
        let context = self.context.scope(["q_proj", "k_proj", "v_proj"][input]);
        let projected = projections[input].forward(&context, self.inputs[input])?;
        projected.reshape(&[batch, length, *num_heads, *head_size])?.transpose(1, 2)
    }

    /// `keep`, less the padding.
    fn kept(self, padding_shape @ [batch, keys]: [usize; 2]) -> Result<Option<Tensor>> {
        let Self { context, keep, key_padding, .. } = self;
        let Some(padding) = key_padding else { return Ok(keep.cloned()) };
        check::operand("key_padding", padding, DType::Bool, &padding_shape)?;
        let padding = context.contiguous(padding)?.reshape(&[batch, 1, 1, keys])?;
        let Some(keep) = keep else {
            return context.equal(&padding, &context.zeros(&[], DType::Bool)?).map(Some);
        };
        check::dtype("keep", keep, DType::Bool)?;
        check::broadcast_with("keep", keep, padding.shape())?;
        // Of bools, only false is less than true.
        context.less(&padding, keep).map(Some)
    }

    fn finish(self, attention: AttentionCall<'_>, padding_shape: [usize; 2]) -> Result<Tensor> {
        let keep = self.kept(padding_shape)?;
        let (p, seed) = self.layer.next_dropout();
        let attention = attention.mask(self.mask).keep(keep.as_ref()).scale(self.scale);
        let attention = attention.causal(self.causal).window(self.window).soft_cap(self.soft_cap);
        let merged = attention.dropout(p, seed).run_merging_heads()?;
        let query = self.inputs[0];
        let shape = check::resized(query.shape(), query.rank() - 1, merged.shape()[2]);
        let format = if query.format() == Format::Nz { Format::Nz } else { Format::Nd };
        self.layer
            .out_proj()
            .call(&self.context.scope("out_proj"), &merged.reshape(&shape)?)
            .format(format)
            .run()
    }
}

/// Checks an input against its projection, and returns the length of each sequence.
fn length_of(name: &str, input: &Tensor, batch: usize, projection: &Linear) -> Result<usize> {
    let features = projection.weight().shape()[1];
    check::dtype(name, input, projection.weight().dtype())?;
    match *input.shape() {
        [rows, width] if width == features && rows.is_multiple_of(batch) => Ok(rows / batch.max(1)),
        [count, length, width] if width == features && count == batch => Ok(length),
        _ => {
            let expected =
                format!("[{batch}, length, {features}] or [{batch} · length, {features}]");
            Err(check::wrong_shape(name, expected, input))
        }
    }
}
