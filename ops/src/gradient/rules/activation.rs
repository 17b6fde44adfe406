//! Gradients of activation functions, plain and gated.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, TAU};

use tensorhal_hal::{Activation, DType, Fusion, Op, Result, UnaryOp, slots};

use super::elementwise;
use crate::execute::Call;
use crate::gradient::no_gradient;
use crate::gradient::step::Backward;
use crate::operations::activation::GELU_CUBIC;
use crate::{Context, Tensor};

/// Beyond this the tanh GELU's derivative is 0 or 1 in `f32`, and its formula may overflow.
const GELU_SATURATION: f64 = 20.0;

/// It selects rather than multiplies, so that an infinite gradient stops at a zero, as in PyTorch.
pub(super) fn relu(step: &Backward<'_>) -> Result<()> {
    let context = step.context;
    let x = step.input(0);
    let is_positive = context.less(&context.zeros(&[], x.dtype())?, x)?;
    step.accumulate(0, || context.select(&is_positive, step.dy(), &context.constant(0.0)?))
}

pub(super) fn backward(step: &Backward<'_>, activation: Activation) -> Result<()> {
    use slots::gated_activation::{GATE, UP};
    let context = step.context;
    let x = step.input(GATE);
    let up = step.optional(UP);
    let dy = step.dy();
    let dx = context.output(DType::F32, x.shape())?;
    let d_up = up.map(|_| context.output(DType::F32, x.shape())).transpose()?;
    let inputs = [Some(x), Some(dy), up];
    let outputs = Vec::from_iter([&dx].into_iter().chain(&d_up));
    let call = Call::new(Op::ActivationGradient(activation), &inputs, &outputs);
    context.dispatch_fused(Fusion::ActivationGradient, call, || {
        let x = context.widen(x)?;
        let mut d_activated = dy.clone();
        if let Some((up, d_up)) = up.zip(d_up.as_ref()) {
            context.assign(d_up, &context.mul(dy, &context.activate_wide(&x, activation)?)?)?;
            d_activated = context.mul(dy, &context.widen(up)?)?;
        }
        context.assign(&dx, &context.mul(&d_activated, &derivative(context, activation, &x)?)?)
    })?;
    step.accumulate(GATE, || Ok(dx))?;
    d_up.map_or(Ok(()), |d_up| step.accumulate(UP, || Ok(d_up)))
}

fn derivative(context: &Context, activation: Activation, x: &Tensor) -> Result<Tensor> {
    // Of `x · σ(z)`, given `x · dz/dx`.
    let of_sigmoid_gate = |z: &Tensor, x_dz: &Tensor| {
        let complement = context.sigmoid(&context.neg(z)?)?;
        let factor = context.add_scalar(&context.mul(x_dz, &complement)?, 1.0)?;
        context.mul(&context.sigmoid(z)?, &factor)
    };
    match activation {
        Activation::None => context.constant(1.0),
        Activation::Relu => context.cast(&context.less(&context.constant(0.0)?, x)?, DType::F32),
        Activation::Tanh => elementwise::derivative(context, UnaryOp::Tanh, x),
        Activation::Silu => of_sigmoid_gate(x, x),
        Activation::Gelu => {
            let twice_cdf = context.erfc(&context.mul_scalar(x, -FRAC_1_SQRT_2)?)?;
            let gaussian = context.exp(&context.mul_scalar(&context.mul(x, x)?, -0.5)?)?;
            let density = context.mul_scalar(&context.mul(x, &gaussian)?, TAU.sqrt().recip())?;
            context.add(&context.mul_scalar(&twice_cdf, 0.5)?, &density)
        }
        Activation::GeluTanh => {
            let x = context.maximum(x, &context.constant(-GELU_SATURATION)?)?;
            let x = context.minimum(&x, &context.constant(GELU_SATURATION)?)?;
            let line = context.mul_scalar(&x, 2.0 * FRAC_2_PI.sqrt())?;
            let square = context.mul(&x, &x)?;
            let cubic = |factor| {
                context.mul(&line, &context.add_scalar(&context.mul_scalar(&square, factor)?, 1.0)?)
            };
            of_sigmoid_gate(&cubic(GELU_CUBIC)?, &cubic(3.0 * GELU_CUBIC)?)
        }
        _ => Err(no_gradient(format_args!("{activation} has no rule for it"))),
    }
}
