//! Gradients of functions that go element by element. Where a function is not differentiable, they
//! follow PyTorch.

use std::f64::consts::FRAC_2_SQRT_PI;

use tensorhal_hal::{BinaryOp, DType, MathOp, Result, UnaryOp, slots};

use crate::gradient::no_gradient;
use crate::gradient::step::{Backward, Reads, Rule};
use crate::{Context, Tensor};

const A: usize = slots::binary::A;
const B: usize = slots::binary::B;

pub(super) fn unary(function: UnaryOp) -> Rule {
    if function == UnaryOp::Neg {
        return Rule::new(Reads::Nothing, |step| {
            step.accumulate(0, || step.context.neg(step.dy()))
        });
    }
    Rule::new(Reads::Inputs, move |step| {
        let context = step.context;
        let x = step.wide_input(0)?;
        step.accumulate(0, || match function {
            // The derivative alone would overflow for the smallest `x`.
            UnaryOp::Log => context.div(step.dy(), &x),
            _ => context.mul(step.dy(), &derivative(context, function, &x)?),
        })
    })
}

pub(super) fn derivative(context: &Context, function: UnaryOp, x: &Tensor) -> Result<Tensor> {
    let gaussian =
        |height| context.mul_scalar(&context.exp(&context.neg(&context.mul(x, x)?)?)?, height);
    match function {
        UnaryOp::Abs => sign_of_difference(context, x, &context.constant(0.0)?),
        UnaryOp::Sqrt => context.div(&context.constant(0.5)?, &context.sqrt(x)?),
        UnaryOp::Exp => context.exp(x),
        UnaryOp::Sin => context.cos(x),
        UnaryOp::Cos => context.neg(&context.sin(x)?),
        UnaryOp::Tanh => {
            context.mul_scalar(&sigmoid_derivative(context, &context.mul_scalar(x, 2.0)?)?, 4.0)
        }
        UnaryOp::Erf => gaussian(FRAC_2_SQRT_PI),
        UnaryOp::Erfc => gaussian(-FRAC_2_SQRT_PI),
        _ => Err(no_gradient(format_args!("{function} has no rule for it"))),
    }
}

/// `σ(x) · σ(-x)`, since `1 - σ(x)` would cancel.
pub(super) fn sigmoid_derivative(context: &Context, x: &Tensor) -> Result<Tensor> {
    context.mul(&context.sigmoid(x)?, &context.sigmoid(&context.neg(x)?)?)
}

fn sign_of_difference(context: &Context, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_less = |a, b| context.cast(&context.less(a, b)?, DType::F32);
    context.sub(&is_less(b, a)?, &is_less(a, b)?)
}

pub(super) fn binary(function: BinaryOp) -> Rule {
    let reads = match function {
        BinaryOp::Add | BinaryOp::Sub => Reads::Nothing,
        BinaryOp::Mul => Reads::OTHER_FACTOR,
        BinaryOp::Div => Reads::Divisor,
        _ => Reads::Inputs,
    };
    Rule::new(reads, move |step| {
        let context = step.context;
        let dy = step.dy();
        match function {
            BinaryOp::Add => {
                [A, B].iter().try_for_each(|&slot| step.accumulate(slot, || Ok(dy.clone())))
            }
            BinaryOp::Sub => {
                step.accumulate(A, || Ok(dy.clone()))?;
                step.accumulate(B, || context.neg(dy))
            }
            BinaryOp::Mul => {
                step.accumulate(A, || context.mul(dy, &step.wide_input(B)?))?;
                step.accumulate(B, || context.mul(dy, &step.wide_input(A)?))
            }
            BinaryOp::Div => {
                let b = step.wide_input(B)?;
                let da = context.div(dy, &b)?;
                step.accumulate(B, || {
                    context.neg(&context.mul(&da, &context.div(&step.wide_input(A)?, &b)?)?)
                })?;
                step.accumulate(A, || Ok(da))
            }
            BinaryOp::Max => choose(step, [A, B]),
            BinaryOp::Min => choose(step, [B, A]),
            _ => Err(no_gradient(format_args!("{function} has no rule for it"))),
        }
    })
}

/// The first of `slots` was chosen where `a > b`, and the second where `a < b`. Equal inputs get
/// half of the gradient each.
fn choose(step: &Backward<'_>, slots: [usize; 2]) -> Result<()> {
    let context = step.context;
    let zero = step.context.constant(0.0)?;
    let sign = sign_of_difference(context, &step.wide_input(A)?, &step.wide_input(B)?)?;
    slots.into_iter().zip([0.5, -0.5]).try_for_each(|(slot, half)| {
        step.accumulate(slot, || {
            let share = context.add_scalar(&context.mul_scalar(&sign, half)?, 0.5)?;
            // An infinite gradient must not reach what was not chosen, as NaN.
            context.select(&context.less(&zero, &share)?, &context.mul(step.dy(), &share)?, &zero)
        })
    })
}

pub(super) fn select(step: &Backward<'_>) -> Result<()> {
    use slots::select::{CONDITION, IF_FALSE, IF_TRUE};
    let context = step.context;
    let condition = step.input(CONDITION);
    let zero = step.context.constant(0.0)?;
    step.accumulate(IF_TRUE, || context.select(condition, step.dy(), &zero))?;
    step.accumulate(IF_FALSE, || context.select(condition, &zero, step.dy()))
}

/// Its decomposition would keep the residual, which the call may overwrite.
pub(super) fn residual_add(step: &Backward<'_>, ranks: usize) -> Result<()> {
    use slots::residual_add::{ATTN_BIAS, FINAL_BIAS, HIDDEN, RESIDUAL, SHARED, WHOLE};
    let context = step.context;
    let dy = step.dy();
    let share = match ranks {
        1 => dy.clone(),
        _ => context.div(dy, &context.constant(ranks as f64)?)?,
    };
    [HIDDEN, WHOLE].iter().try_for_each(|&slot| step.accumulate(slot, || Ok(dy.clone())))?;
    let shared = [RESIDUAL, SHARED, ATTN_BIAS, FINAL_BIAS];
    shared.iter().try_for_each(|&slot| step.accumulate(slot, || Ok(share.clone())))
}

pub(super) fn math(function: MathOp) -> Rule {
    let reads = match function {
        MathOp::Floor => Reads::Nothing,
        MathOp::Remainder => Reads::Divisor,
        _ => Reads::Inputs,
    };
    Rule::new(reads, move |step| {
        let context = step.context;
        let dy = step.dy();
        match function {
            MathOp::Floor => step.accumulate(A, || context.zeros(dy.shape(), DType::F32)),
            MathOp::Sigmoid => step.accumulate(A, || {
                context.mul(dy, &sigmoid_derivative(context, &step.wide_input(A)?)?)
            }),
            MathOp::Pow => pow(step),
            MathOp::Remainder => {
                step.accumulate(A, || Ok(dy.clone()))?;
                step.accumulate(B, || context.neg(&context.mul(dy, &whole_quotient(step)?)?))
            }
            _ => Err(no_gradient(format_args!("{function} has no rule for it"))),
        }
    })
}

/// `⌊a / b⌋` as the remainder has it. The rounded `a / b` may lie across a whole number from that.
fn whole_quotient(step: &Backward<'_>) -> Result<Tensor> {
    let context = step.context;
    let a = step.wide_input(A)?;
    let b = step.wide_input(B)?;
    let multiple = context.sub(&a, &context.remainder(&a, &b)?)?;
    context.floor(&context.add_scalar(&context.div(&multiple, &b)?, 0.5)?)
}

/// `a⁰` and `0ᵇ` are constants, though the formulas give `0 · ∞` for them.
fn pow(step: &Backward<'_>) -> Result<()> {
    let context = step.context;
    let a = step.wide_input(A)?;
    let b = step.wide_input(B)?;
    let zero = context.constant(0.0)?;
    let unless = |is_constant: Tensor, derivative: Tensor| {
        context.select(&is_constant, &zero, &context.mul(step.dy(), &derivative)?)
    };
    step.accumulate(A, || {
        let derivative = context.mul(&b, &context.pow(&a, &context.add_scalar(&b, -1.0)?)?)?;
        unless(context.equal(&b, &zero)?, derivative)
    })?;
    step.accumulate(B, || {
        let derivative = context.mul(&context.pow(&a, &b)?, &context.log(&a)?)?;
        let is_zero = context.equal(&a, &zero)?;
        let is_finite = context.less_equal(&zero, &b)?;
        unless(context.logical_and(&is_zero, &is_finite)?, derivative)
    })
}
