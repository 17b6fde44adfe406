//! The gradient of every operation.

mod activation;
mod convolution;
mod elementwise;
mod indexing;
mod lines;
mod norm;
pub(crate) mod product;
mod rope;

use tensorhal_hal::{Activation, Op, slots};

use super::step::{Reads, Rule};
use crate::execute::Call;
use crate::operations::matmul::Transpose;
use crate::operations::{attention, cross_entropy};

/// How a tape gets the gradient of a call.
pub(crate) enum Derivative {
    Rule(Rule),
    /// It records the steps of the call's decomposition.
    Decomposition,
    Missing,
}

pub(super) fn of(call: Call<'_>) -> Derivative {
    use Reads::*;
    Derivative::Rule(match call.op {
        Op::Fill { .. } => Rule::new(Nothing, |_| Ok(())),
        Op::Copy => Rule::new(Nothing, |step| step.accumulate(0, || Ok(step.dy().clone()))),
        Op::Unary(function) => elementwise::unary(function),
        Op::Binary(function) => elementwise::binary(function),
        Op::Math(function) => elementwise::math(function),
        Op::Select => Rule::new(Nothing, elementwise::select),
        Op::ResidualAdd { ranks, .. } => {
            Rule::new(Nothing, move |step| elementwise::residual_add(step, ranks))
        }
        Op::Dropout(p) => Rule::new(Nothing, move |step| {
            step.accumulate(0, || {
                step.context.dropout_with_seed(step.dy(), p, step.input(slots::dropout::SEED))
            })
        }),
        Op::Activation(Activation::Relu) => Rule::new(Inputs, activation::relu),
        Op::Activation(kind) | Op::GatedActivation(kind) => {
            Rule::new(Inputs, move |step| activation::backward(step, kind))
        }

        Op::Reduce { reduction, axis, .. } => lines::reduce(reduction, axis as isize),
        Op::Softmax { axis, .. } => {
            Rule::new(Outputs, move |step| lines::softmax(step, axis as isize))
        }
        Op::CumulativeSum { axis, .. } => {
            Rule::new(Nothing, move |step| lines::cumulative_sum(step, axis))
        }
        Op::LayerNorm { .. } | Op::RmsNorm { .. } => norm::rule(call),

        Op::Gather { axis, .. } | Op::GatherElements { axis, .. } => {
            Rule::new(Nothing, move |step| indexing::gather(step, axis, step.input(1)))
        }
        Op::Sort { axis, .. } => Rule::new(Nothing, move |step| {
            indexing::gather(step, axis, step.output(slots::sort::INDICES))
        }),
        Op::Scatter { axis, .. } => Rule::new(Nothing, move |step| indexing::scatter(step, axis)),
        Op::ScatterAdd { axis, .. } => {
            Rule::new(Nothing, move |step| indexing::scatter_add(step, axis))
        }

        Op::Matmul { transpose_b, .. } => {
            let transpose_b = if transpose_b { Transpose::Yes } else { Transpose::No };
            Rule::new(Reads::OTHER_FACTOR, move |step| product::backward(step, transpose_b))
        }
        Op::Linear { activation: Activation::None, .. } => {
            Rule::new(Reads::OTHER_FACTOR, product::linear)
        }
        Op::Convolution { sweeps, groups, .. } => {
            Rule::new(Reads::OTHER_FACTOR, move |step| convolution::backward(step, sweeps, groups))
        }
        Op::Rope { interleaved, .. } => {
            let tables = FactorOf(&[slots::rope::COS, slots::rope::SIN]);
            Rule::new(tables, move |step| rope::backward(step, interleaved))
        }
        op @ Op::Attention { .. } => Rule::new(Inputs, move |step| attention::backward(step, op)),
        Op::CrossEntropy => Rule::new(Inputs, cross_entropy::backward),

        // A kernel would not give back the sum that goes into a linear layer's activation.
        Op::Linear { .. } | Op::PagedAttention { .. } | Op::RopeAndCache { .. } => {
            return Derivative::Decomposition;
        }
        _ => return Derivative::Missing,
    })
}
