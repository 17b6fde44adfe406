//! Gradients of the two norms.

use tensorhal_hal::slots::layer_norm::{BETA, BIAS, GAMMA, RESIDUAL, SUM, X, Y};
use tensorhal_hal::{DType, Fusion, Op, Result};

use crate::Tensor;
use crate::execute::Call;
use crate::gradient::step::{Backward, Reads, Rule};
use crate::operations::norm::Standardized;

pub(super) fn rule(call: Call<'_>) -> Rule {
    let is_centred = matches!(call.op, Op::LayerNorm { .. });
    let eps = match call.op {
        Op::LayerNorm { eps, .. } | Op::RmsNorm { eps, .. } => eps.get(),
        _ => unreachable!("the table gives this rule only norms"),
    };
    // The sum is one tensor to keep where its terms are two, but 16 bits would have rounded it.
    if call.outputs.get(SUM).is_some_and(|sum| sum.dtype() == DType::F32) {
        let reads = Reads::Slots { input: GAMMA, output: SUM };
        return Rule::new(reads, move |step| backward(step, step.output(SUM), eps, is_centred));
    }
    Rule::new(Reads::Inputs, move |step| {
        let sum = match [step.optional(BIAS), step.optional(RESIDUAL)] {
            [None, None] => step.input(X).clone(),
            terms => step.context.add_wide(step.input(X), &terms)?,
        };
        backward(step, &sum, eps, is_centred)
    })
}

fn backward(step: &Backward<'_>, sum: &Tensor, eps: f64, is_centred: bool) -> Result<()> {
    let context = step.context;
    let dy = step.d_output_or_zeros(Y)?;
    let d_sum = step.d_output(SUM);
    let standardized = || context.standardize(context.widen(sum)?, eps, is_centred);
    step.accumulate(BETA, || Ok(dy.clone()))?;
    step.accumulate(GAMMA, || context.mul(&dy, &standardized()?.values))?;
    if ![X, BIAS, RESIDUAL].iter().any(|&slot| step.wants(slot)) {
        return Ok(());
    }
    let gamma = step.wide_input(GAMMA)?;
    let dx = context.output(DType::F32, sum.shape())?;
    let op = if is_centred { Op::layer_norm_gradient(eps) } else { Op::rms_norm_gradient(eps) };
    let inputs = [Some(sum), Some(&gamma), Some(&dy), d_sum];
    let outputs = [&dx];
    context.dispatch_fused(Fusion::NormGradient, Call::new(op, &inputs, &outputs), || {
        let Standardized { values, deviation } = standardized()?;
        let mut gradient = context.mul(&dy, &gamma)?;
        let along = context.wide_mean(&context.mul(&gradient, &values)?, -1)?;
        if is_centred {
            gradient = context.sub(&gradient, &context.wide_mean(&gradient, -1)?)?;
        }
        gradient = context.sub(&gradient, &context.mul(&values, &along)?)?;
        context.assign(&dx, &context.add_wide(&context.div(&gradient, &deviation)?, &[d_sum])?)
    })?;
    [X, BIAS, RESIDUAL].iter().try_for_each(|&slot| step.accumulate(slot, || Ok(dx.clone())))
}
