//! The linear layer.

use tensorhal_hal::{DType, Format, Result};

use crate::calls::LinearCall;
use crate::operations::setters;
use crate::{Context, Generator, Tensor, check};

/// `y = x · weightᵀ + bias`, with the weight packed once for its device.
///
/// ```
/// # let cpu = tensorhal::open("cpu")?;
/// use tensorhal::Activation;
/// use tensorhal::layers::Linear;
///
/// let weight = cpu.tensor(&[2, 1], &[3.0f32, -3.0])?;
/// let layer = Linear::from_tensors(&cpu, &weight, None)?;
/// let x = cpu.tensor(&[1], &[2.0f32])?;
/// assert_eq!(layer.forward(&cpu, &x)?.to_f32_vec()?, [6.0, -6.0]);
/// assert_eq!(layer.call(&cpu, &x).activation(Activation::Relu).run()?.to_f32_vec()?, [6.0, 0.0]);
/// # Ok::<(), tensorhal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    /// Starts a layer with a bias, in `f32`.
    pub fn builder(in_features: usize, out_features: usize) -> LinearBuilder {
        LinearBuilder { in_features, out_features, bias: true, dtype: DType::F32 }
    }

    /// A layer with copies of `weight [out, in]` and `bias [out]`.
    pub fn from_tensors(context: &Context, weight: &Tensor, bias: Option<&Tensor>) -> Result<Self> {
        context.operation("Linear", || {
            let [out_features, _] = check::sizes("weight", weight, "[out, in]")?;
            check::operand("bias", bias, weight.dtype(), &[out_features])?;
            let bias = bias.map(|bias| context.duplicate(bias)).transpose()?;
            Ok(Self { weight: packed_copy(context, weight)?, bias })
        })
    }

    /// The weight, `[out, in]`. Its format is up to the device, so make it
    /// [contiguous](Context::contiguous) before taking a view.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The bias, `[out]`.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// Maps `x [.., in]` to `[.., out]`.
    pub fn forward(&self, context: &Context, x: &Tensor) -> Result<Tensor> {
        self.call(context, x).run()
    }

    /// [`forward`](Self::forward) as a call, to which an activation can be added.
    pub fn call<'a>(&'a self, context: &'a Context, x: &'a Tensor) -> LinearCall<'a> {
        context.linear(x, &self.weight).bias(self.bias())
    }
}

/// Packing copies on some devices and not on others, which must make no difference to a layer.
fn packed_copy(context: &Context, weight: &Tensor) -> Result<Tensor> {
    let packed = context.pack(weight)?;
    // Nothing can write to a quantised weight, so sharing one is as good as copying it.
    if !packed.is_same_view(weight) || weight.quantization().is_some() {
        return Ok(packed);
    }
    // NZ is kept, because that is how a user asks for Ascend's NZ operators.
    let format = if weight.format() == Format::Nz { Format::Nz } else { Format::Nd };
    let copy = context.output_in(format, weight.dtype(), weight.shape())?;
    context.assign(&copy, weight)?;
    context.pack(&copy)
}

/// The settings of a new [`Linear`].
#[derive(Clone, Debug)]
#[must_use = "no layer is made until `build`"]
pub struct LinearBuilder {
    in_features: usize,
    out_features: usize,
    bias: bool,
    dtype: DType,
}

impl LinearBuilder {
    setters! {
        /// Whether there is a bias.
        bias: bool;
        /// The float type of the parameters, and so of the inputs.
        dtype: DType;
    }

    /// Makes the layer. As in PyTorch, its parameters are uniform within `1/√in_features`.
    pub fn build(self, context: &Context, generator: &mut Generator) -> Result<Linear> {
        let bound = self.default_bound();
        context.operation("Linear", || self.build_within(context, generator, bound, bound))
    }

    pub(super) fn default_bound(&self) -> f64 {
        if self.in_features == 0 { 0.0 } else { 1.0 / (self.in_features as f64).sqrt() }
    }

    pub(super) fn xavier_bound(&self) -> f64 {
        (6.0 / (self.in_features as f64 + self.out_features as f64)).sqrt()
    }

    pub(super) fn build_within(
        self,
        context: &Context,
        generator: &mut Generator,
        weight_bound: f64,
        bias_bound: f64,
    ) -> Result<Linear> {
        check::float("parameters", self.dtype)?;
        let mut draw = |shape: &[usize], bound: f64| {
            context.uniform(shape, self.dtype, -bound..bound, generator.next_seed())
        };
        let weight = draw(&[self.out_features, self.in_features], weight_bound)?;
        let bias = self.bias.then(|| draw(&[self.out_features], bias_bound)).transpose()?;
        Ok(Linear { weight: context.pack(&weight)?, bias })
    }
}
