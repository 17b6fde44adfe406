//! The one way in which weights enter a model, after Megatron-LM's checkpoint converter.

use tensorhal::{Context, DType, Tensor};

use crate::error::require;
use crate::{Error, Result, overflow};

/// A weight and a bias, either of which may be absent. Matrices are `[outputs, inputs]`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Affine {
    /// For a norm, its gamma.
    pub weight: Option<Tensor>,
    /// For a norm, its beta.
    pub bias: Option<Tensor>,
    /// Replaces the `weight` of `qkv` or `fc1` when its rows are stored in different types, as in
    /// Q4_K_M. The weight is these tensors concatenated by rows. A checkpoint gives these only to a
    /// model that [takes them](ModelSetter::takes_quantized_weights).
    pub weight_parts: Vec<Tensor>,
}

impl Affine {
    /// Each may be a tensor or `None`.
    pub fn new(weight: impl Into<Option<Tensor>>, bias: impl Into<Option<Tensor>>) -> Self {
        Self { weight: weight.into(), bias: bias.into(), weight_parts: Vec::new() }
    }
}

/// The arguments of [`ModelSetter::set_embeddings`]. Start from the default and set the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EmbeddingParameters {
    /// `[vocabulary, hidden]`, with no padding.
    pub word: Option<Tensor>,
    /// `[context length, hidden]`, after any rows that
    /// [`position_padding_token`](crate::Config::position_padding_token) calls for.
    pub position: Option<Tensor>,
    /// `[token types, hidden]`
    pub token_type: Option<Tensor>,
    /// The norm of their sum.
    pub norm: Affine,
}

/// The arguments of [`ModelSetter::set_layer`]. Start from the default and set the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LayerParameters {
    /// Before attention, or in a post-norm model after it.
    pub attention_norm: Affine,
    /// In Megatron's order: for each key head, its query heads, then its key, then its value.
    pub qkv: Affine,
    /// If set, `qkv` has all the query rows, then the key rows, then the value rows, as in
    /// transformers. A checkpoint sets this only for a model that [takes
    /// it](ModelSetter::takes_stacked_qkv).
    pub is_qkv_stacked: bool,
    /// Attention's output projection.
    pub projection: Affine,
    /// Before the MLP, or in a post-norm model after it.
    pub mlp_norm: Affine,
    /// The MLP's first projection. If the MLP is gated, it has all the rows of the gate projection
    /// and then those of the up projection.
    pub fc1: Affine,
    /// The MLP's output projection.
    pub fc2: Affine,
}

/// The arguments of [`ModelSetter::set_lm_head`]. Start from the default and set the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LmHeadParameters {
    /// `[hidden, hidden]`, before the activation.
    pub dense: Affine,
    /// After the activation.
    pub norm: Affine,
}

/// The arguments of [`ModelSetter::set_extra_norms`]. Start from the default and set the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExtraNormParameters {
    /// Over each query head.
    pub query_norm: Affine,
    /// Over each key head.
    pub key_norm: Affine,
    /// After attention's output projection.
    pub attention_output_norm: Affine,
    /// After the MLP's output projection.
    pub mlp_output_norm: Affine,
}

/// The arguments of [`ModelSetter::set_task_head`]. Start from the default and set the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TaskHeadParameters {
    /// `[hidden, hidden]`, before the activation.
    pub dense: Affine,
    /// `[labels, hidden]`
    pub output: Affine,
}

/// A model that takes its weights part by part. Implement it, and a
/// [`Checkpoint`](crate::Checkpoint) can fill your own.
///
/// Each tensor is copied, and may have any float dtype, device and format. An absent one leaves its
/// parameter alone. Shapes must match exactly, no value may overflow the model's dtype, and a
/// refused call changes nothing. A [`Transformer`](crate::Transformer) keeps a quantised tensor's
/// blocks.
///
/// Later releases may add fields to the arguments, and methods that have defaults. A checkpoint
/// that needs one is refused for a model that does not opt in, so no weight is ever silently
/// dropped.
///
/// ```
/// use tensorhal::DType;
/// use tensorhal_models::{Affine, Config, ModelSetter, Transformer};
///
/// let cpu = tensorhal::open("cpu")?;
/// let mut model = Transformer::new(&cpu, Config::new(100, 8, 1, 2), DType::F16)?;
/// model.set_final_norm(Affine::new(cpu.ones(&[8], DType::F32)?, None))?;
/// assert!(model.set_final_norm(Affine::new(cpu.ones(&[9], DType::F32)?, None)).is_err());
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
pub trait ModelSetter {
    /// The device that the model is on.
    fn context(&self) -> &Context;

    /// The dtype of its parameters. Arguments of this dtype and device need no conversion.
    fn dtype(&self) -> DType;

    /// Copies `source`, if there is one, into `destination`, which is on the model's device and
    /// keeps its address, dtype and format.
    fn set_tensor(&self, destination: &Tensor, source: Option<&Tensor>) -> Result<()> {
        let Some(source) = source else { return Ok(()) };
        let expected = destination.shape();
        let actual = source.shape();
        require!(expected == actual, "set_tensor: expected shape {expected:?}, got {actual:?}");
        let source = self.context().transfer(source)?;
        overflow::check_tensor(
            self.context(),
            "set_tensor's source",
            &source,
            destination.dtype(),
        )?;
        Ok(self.context().assign(destination, &source)?)
    }

    /// Whether positions have learned embeddings.
    fn has_position_embeddings(&self) -> bool;

    /// Sets the input embeddings.
    fn set_embeddings(&mut self, embeddings: EmbeddingParameters) -> Result<()>;

    /// Sets the output embedding, from which the logits are computed. In a tied model that is the
    /// word embedding. A bias is the output layer's.
    fn set_output_word_embeddings(&mut self, table: Affine) -> Result<()>;

    /// Sets layer number `index`, counted from 0.
    fn set_layer(&mut self, index: usize, layer: LayerParameters) -> Result<()>;

    /// Sets the norm after the last layer.
    fn set_final_norm(&mut self, norm: Affine) -> Result<()>;

    /// Sets the output layer. A tied one has only a bias.
    fn set_output_layer(&mut self, layer: Affine) -> Result<()>;

    /// Sets BERT's pooler.
    fn set_pooler(&mut self, pooler: Affine) -> Result<()>;

    /// Sets the dense layer and the norm before BERT's output layer.
    fn set_lm_head(&mut self, head: LmHeadParameters) -> Result<()>;

    /// Sets BERT's next-sentence head.
    fn set_binary_head(&mut self, head: Affine) -> Result<()>;

    /// Whether [`set_layer`](Self::set_layer) honours [`LayerParameters::is_qkv_stacked`], so that
    /// a fused projection can come in its stored order. By default it does not.
    fn takes_stacked_qkv(&self) -> bool {
        false
    }

    /// Whether it keeps quantised tensors as they are, and honours [`Affine::weight_parts`]. By
    /// default it does not, and a checkpoint dequantises its weights for it, with a warning.
    fn takes_quantized_weights(&self) -> bool {
        false
    }

    /// Sets the extra norms of layer `index`, which Qwen3 and Gemma 3 have. The default returns an
    /// error.
    fn set_extra_norms(&mut self, index: usize, _norms: ExtraNormParameters) -> Result<()> {
        Err(Error::input(format_args!(
            "layer {index} has further norms, and this model does not implement set_extra_norms"
        )))
    }

    /// Sets a classification head. The default returns an error.
    fn set_task_head(&mut self, _head: TaskHeadParameters) -> Result<()> {
        Err(Error::input("there is a task's head, and this model does not implement set_task_head"))
    }
}
