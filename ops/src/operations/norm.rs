//! Layer norm and RMS norm, each with an optional addition before it.

use tensorhal_hal::{Fusion, Op, Result};

use super::setters;
use crate::execute::Call;
use crate::{Context, Tensor, check};

impl Context {
    /// `(s - mean(s)) / √(var(s) + eps) · gamma + beta` over the last axis, where
    /// `s = x + input_bias + residual`, unrounded.
    ///
    /// `x` is `[.., N]` and `gamma` is `[N]`. Every operand has `x`'s float type.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[1.0f32, 3.0])?;
    /// let gamma = cpu.tensor(&[2], &[5.0f32, 5.0])?;
    /// let (y, sum) = cpu.layer_norm(&x, &gamma, 0.0).residual(&x).run_with_sum()?;
    /// assert_eq!((y.to_vec::<f32>()?, sum.to_vec::<f32>()?), (vec![-5.0, 5.0], vec![2.0, 6.0]));
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn layer_norm<'a>(
        &'a self,
        x: &'a Tensor,
        gamma: &'a Tensor,
        eps: f64,
    ) -> LayerNormCall<'a> {
        let beta = None;
        let input_bias = None;
        let residual = None;
        LayerNormCall { context: self, x, gamma, eps, beta, input_bias, residual, centred: true }
    }

    /// `s / √(mean(s²) + eps) · gamma` over the last axis, where `s = x + residual`, unrounded.
    ///
    /// `x` is `[.., N]` and `gamma` is `[N]`. Every operand has `x`'s float type.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[2.0f32, -2.0])?;
    /// let gamma = cpu.tensor(&[2], &[5.0f32, 5.0])?;
    /// assert_eq!(cpu.rms_norm(&x, &gamma, 0.0).run()?.to_f32_vec()?, [5.0, -5.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn rms_norm<'a>(&'a self, x: &'a Tensor, gamma: &'a Tensor, eps: f64) -> RmsNormCall<'a> {
        RmsNormCall(LayerNormCall { centred: false, ..self.layer_norm(x, gamma, eps) })
    }
}

/// A call of [`Context::layer_norm`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct LayerNormCall<'a> {
    context: &'a Context,
    x: &'a Tensor,
    gamma: &'a Tensor,
    eps: f64,
    beta: Option<&'a Tensor>,
    input_bias: Option<&'a Tensor>,
    residual: Option<&'a Tensor>,
    /// False for an RMS norm.
    centred: bool,
}

impl<'a> LayerNormCall<'a> {
    setters! {
        /// `[N]`, added to the result. PyTorch calls it `bias`.
        beta: impl Into<Option<&'a Tensor>>;
        /// `[N]`, added to `x` before the norm: the bias of the layer that made `x`.
        input_bias: impl Into<Option<&'a Tensor>>;
        /// Of `x`'s shape, added to `x` before the norm.
        residual: impl Into<Option<&'a Tensor>>;
    }

    /// Computes the norm.
    pub fn run(self) -> Result<Tensor> {
        self.outputs().map(|[y]| y)
    }

    /// Computes the norm and also returns the sum, which is the next block's residual.
    pub fn run_with_sum(self) -> Result<(Tensor, Tensor)> {
        self.outputs().map(|[y, sum]| (y, sum))
    }

    fn outputs<const COUNT: usize>(self) -> Result<[Tensor; COUNT]> {
        let Self { context, x, gamma, eps, beta, input_bias, residual, centred } = self;
        let op = if centred { Op::layer_norm(eps) } else { Op::rms_norm(eps) };
        context.operation(op.name(), || {
            check::float("x", x.dtype())?;
            check::eps(eps)?;
            let width = [check::last_size("x", x)?];
            check::parameter("gamma", gamma, x, &width)?;
            check::operand("beta", beta, x.dtype(), &width)?;
            check::operand("input_bias", input_bias, x.dtype(), &width)?;
            check::operand("residual", residual, x.dtype(), x.shape())?;

            let outputs = (0..COUNT).map(|_| context.output_like(x)).collect::<Result<Vec<_>>>()?;
            let outputs: [Tensor; COUNT] = outputs.try_into().expect("COUNT were made");
            let inputs = [Some(x), Some(gamma), beta, input_bias, residual];
            let slots = outputs.each_ref();
            let adds = input_bias.is_some() || residual.is_some();
            let fusion = if adds { Fusion::ResidualNorm } else { Fusion::Norm };
            context.dispatch_fused(fusion, Call::new(op, &inputs, &slots), || {
                self.decompose(&outputs[0], outputs.get(1))
            })?;
            Ok(outputs)
        })
    }

    fn decompose(self, y: &Tensor, sum: Option<&Tensor>) -> Result<()> {
        let context = self.context;
        let values = context.add_wide(self.x, &[self.input_bias, self.residual])?;
        if let Some(sum) = sum {
            context.assign(sum, &values)?;
        }
        let mut values = context.standardize(values, self.eps, self.centred)?.values;
        values = context.mul(&values, &context.widen(self.gamma)?)?;
        context.assign(y, &context.add_wide(&values, &[self.beta])?)
    }
}

/// Rows that have been divided by their deviations, in `f32`.
pub(crate) struct Standardized {
    pub(crate) values: Tensor,
    pub(crate) deviation: Tensor,
}

impl Context {
    pub(crate) fn standardize(
        &self,
        mut x: Tensor,
        eps: f64,
        is_centred: bool,
    ) -> Result<Standardized> {
        if is_centred {
            // The second round takes off the rounding error of the first. That keeps a large mean
            // from swamping the deviations, and makes a constant row exactly zero.
            for _ in 0..2 {
                x = self.sub(&x, &self.wide_mean(&x, -1)?)?;
            }
        }
        let variance = self.wide_mean(&self.mul(&x, &x)?, -1)?;
        let deviation = self.sqrt(&self.add_scalar(&variance, eps)?)?;
        Ok(Standardized { values: self.div(&x, &deviation)?, deviation })
    }
}

/// A call of [`Context::rms_norm`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct RmsNormCall<'a>(LayerNormCall<'a>);

impl<'a> RmsNormCall<'a> {
    /// Of `x`'s shape, added to `x` before the norm.
    pub fn residual(self, residual: impl Into<Option<&'a Tensor>>) -> Self {
        Self(self.0.residual(residual))
    }

    /// Computes the norm.
    pub fn run(self) -> Result<Tensor> {
        self.0.run()
    }

    /// Computes the norm and also returns the sum, which is the next block's residual.
    pub fn run_with_sum(self) -> Result<(Tensor, Tensor)> {
        self.0.run_with_sum()
    }
}
