//! What a session needs of a model.

use tensorhal_hal::{DType, Result};

use super::{Rotary, Step};
use crate::group::Group;
use crate::{Context, Tensor};

/// A causal model, as a [`Session`](super::Session) runs it. The [module](super) has an example.
pub trait Decoder {
    /// The sizes of its key-value cache, and its rotary embeddings. A session calls this once.
    fn shape(&self) -> DecoderShape;

    /// The logits of the next token of each sequence in `step`, `[sequences, vocabulary]`.
    ///
    /// The call may be [captured](Context::capture), and replayed in place of later ones. So it
    /// must not upload or read values, and must depend on nothing that changes but `step`.
    fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor>;
}

impl<Model: Decoder + ?Sized> Decoder for &Model {
    fn shape(&self) -> DecoderShape {
        (**self).shape()
    }

    fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor> {
        (**self).logits(context, step)
    }
}

/// The keys, values and positions of a [`Decoder`]. Start from [`new`](Self::new) and set the
/// fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DecoderShape {
    /// The number of attention layers.
    pub layers: usize,
    /// The number of key-value heads in each layer.
    pub key_heads: usize,
    /// The number of features in a head.
    pub head_size: usize,
    /// The type of queries, keys and values.
    pub dtype: DType,
    /// The most positions in a sequence. A reply ends when they are used up.
    pub context_length: usize,
    /// Its rotary embeddings, which a layer [chooses](super::StepAttentionCall::rotary) by number.
    pub rotaries: Vec<Rotary>,
    /// If it is one rank's share of a model, the ranks' group. Their sessions must be given the
    /// same calls, and then keep in step: a cache grows only as far as all of them can.
    pub group: Option<Group>,
}

impl DecoderShape {
    /// A model with no rotary embedding, and no limit on its context.
    pub fn new(layers: usize, key_heads: usize, head_size: usize, dtype: DType) -> Self {
        let context_length = usize::MAX;
        let rotaries = Vec::new();
        Self { layers, key_heads, head_size, dtype, context_length, rotaries, group: None }
    }
}
