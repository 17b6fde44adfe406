//! A linear layer's product, bias and activation.

use tensorhal_hal::{Activation, DType, Format, Fusion, Op, Result};

use super::setters;
use crate::execute::Call;
use crate::operations::matmul::Transpose;
use crate::{Context, Tensor, check};

impl Context {
    /// `activation(x · weightᵀ + bias)`, for `x [.., K]` and `weight [N, K]` of one float type.
    ///
    /// The result is rounded once, after the activation. A weight that is used often should be
    /// [packed](Self::pack).
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[1, 2], &[1.0f32, 2.0])?;
    /// let weight = cpu.pack(&cpu.tensor(&[1, 2], &[3.0f32, 4.0])?)?;
    /// let y = cpu.linear(&x, &weight).bias(&cpu.tensor(&[1], &[0.5f32])?).run()?;
    /// assert_eq!(y.to_vec::<f32>()?, [11.5]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn linear<'a>(&'a self, x: &'a Tensor, weight: &'a Tensor) -> LinearCall<'a> {
        let activation = Activation::None;
        let format = Format::Nd;
        LinearCall { context: self, x, weight, bias: None, activation, format }
    }
}

/// A call of [`Context::linear`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct LinearCall<'a> {
    context: &'a Context,
    x: &'a Tensor,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
    activation: Activation,
    format: Format,
}

impl<'a> LinearCall<'a> {
    setters! {
        /// `[N]`, added to each row of the product.
        bias: impl Into<Option<&'a Tensor>>;
        /// Applied after the bias. The default is none.
        activation: Activation;
        /// The format of the result: ND, the default, or NZ.
        format: Format;
    }

    /// Computes `y [.., N]`.
    pub fn run(self) -> Result<Tensor> {
        let Self { context, x, weight, bias, .. } = self;
        context.operation("linear", || {
            check::float("x", x.dtype())?;
            let depth = check::last_size("x", x)?;
            check::dtype_of_x("weight", weight, x)?;
            let width = match *weight.shape() {
                [width, weight_depth] if weight_depth == depth => width,
                _ => {
                    return Err(check::wrong_shape_for_x(
                        "weight",
                        format!("[N, {depth}]"),
                        weight,
                    ));
                }
            };
            check::operand("bias", bias, x.dtype(), &[width])?;

            let shape = check::resized(x.shape(), x.rank() - 1, width);
            let y = context.output_in(self.format, x.dtype(), &shape)?;
            match x.rank() {
                1 => self.compute(&x.unsqueeze(0)?, &y.unsqueeze(0)?)?,
                _ => self.compute(x, &y)?,
            }
            Ok(y)
        })
    }

    fn compute(self, x: &Tensor, y: &Tensor) -> Result<()> {
        let Self { context, weight, bias, activation, .. } = self;
        let inputs = [Some(x), Some(weight), bias];
        let outputs = [y];
        let call = Call::new(Op::linear(activation), &inputs, &outputs);
        context.dispatch_fused(Fusion::LinearEpilogue, call, || {
            if bias.is_none() && activation == Activation::None {
                return context.matmul_into(y, x, weight, Transpose::Yes);
            }
            let product = context.output(DType::F32, y.shape())?;
            context.matmul_into(&product, x, weight, Transpose::Yes)?;
            let sum = context.add_wide(&product, &[bias])?;
            context.assign(y, &context.activate_wide(&sum, activation)?)
        })
    }
}
