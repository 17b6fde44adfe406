//! Activation functions, plain and gated.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tensorhal_hal::{Activation, Fusion, Op, Result};

use crate::execute::Call;
use crate::{Context, Tensor, check};

/// The factor of `x³` in the tanh GELU.
pub(crate) const GELU_CUBIC: f64 = 0.044_715;

impl Context {
    /// `activation(x)`, as a new tensor.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[2], &[-1.0f32, 2.0])?;
    /// assert_eq!(cpu.activation(&x, tensorhal::Activation::Relu)?.to_vec::<f32>()?, [0.0, 2.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn activation(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        self.operation("activation", || {
            check::float("x", x.dtype())?;
            let y = self.output_like(x)?;
            let inputs = [Some(x)];
            let outputs = [&y];
            let call = Call::new(Op::Activation(activation), &inputs, &outputs);
            self.dispatch_fused(Fusion::Activation, call, || {
                self.assign(&y, &self.decompose_activation(&self.widen(x)?, activation)?)
            })?;
            Ok(y)
        })
    }

    /// `activation(gate) · up`, rounded once: SwiGLU with `Silu`, and GeGLU with `Gelu`.
    ///
    /// The two have one shape and type, and may be the halves of one projection.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let both = cpu.tensor(&[4], &[-1.0f32, 2.0, 5.0, 5.0])?;
    /// let gate = both.slice(-1, ..2)?;
    /// let up = both.slice(-1, 2..)?;
    /// let y = cpu.gated_activation(&gate, &up, tensorhal::Activation::Relu)?;
    /// assert_eq!(y.to_f32_vec()?, [0.0, 10.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn gated_activation(
        &self,
        gate: &Tensor,
        up: &Tensor,
        activation: Activation,
    ) -> Result<Tensor> {
        self.operation("gated_activation", || {
            check::float("gate", gate.dtype())?;
            check::operand("up", up, gate.dtype(), gate.shape())?;
            let y = self.output_like(gate)?;
            let inputs = [Some(gate), Some(up)];
            let outputs = [&y];
            let call = Call::new(Op::GatedActivation(activation), &inputs, &outputs);
            self.dispatch_fused(Fusion::GatedActivation, call, || {
                let activated = self.activate_wide(gate, activation)?;
                self.assign(&y, &self.mul(&activated, &self.widen(up)?)?)
            })?;
            Ok(y)
        })
    }

    /// The activation in `f32`, as a step of another decomposition.
    pub(crate) fn activate_wide(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let x = self.widen(x)?;
        if activation == Activation::None { Ok(x) } else { self.activation(&x, activation) }
    }

    /// Both GELUs avoid `1 + erf` and `1 + tanh`, which cancel for negative inputs.
    fn decompose_activation(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let over_one_plus_exp = |z: &Tensor| self.div(x, &self.add_scalar(&self.exp(z)?, 1.0)?);
        match activation {
            Activation::None => Ok(x.clone()),
            Activation::Relu => self.maximum(x, &self.constant(0.0)?),
            Activation::Tanh => self.tanh(x),
            Activation::Silu => over_one_plus_exp(&self.neg(x)?),
            Activation::Gelu => {
                let tail = self.erfc(&self.mul_scalar(x, -FRAC_1_SQRT_2)?)?;
                self.mul(&self.mul_scalar(x, 0.5)?, &tail)
            }
            // (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u))
            Activation::GeluTanh => {
                let mut z = self.mul_scalar(&self.mul(x, x)?, GELU_CUBIC)?;
                z = self.mul(&self.add_scalar(&z, 1.0)?, x)?;
                over_one_plus_exp(&self.mul_scalar(&z, -2.0 * FRAC_2_PI.sqrt())?)
            }
            _ => Err(check::wrong_option("activation", "one that this release knows", activation)),
        }
    }
}
