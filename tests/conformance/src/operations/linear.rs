//! `linear`: a product with a transposed weight, then a bias and an activation.

use tensorhal::Activation;

use super::activation::{activate, slope};
use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Linear {
    #[serde(default, deserialize_with = "by_name")]
    activation: Activation,
}

impl Operation for Linear {
    const NAME: &str = "linear";
    const INPUTS: &[&str] = &["x", "weight"];
    const OPTIONAL_INPUTS: &[&str] = &["bias"];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::LinearEpilogue];
    /// With a bias, with nothing, and with an activation.
    const VARIANTS: usize = 3;
    const CLAUSES: &[Clauses] = &[clauses::products::linear];
    const GRADIENTS: Gradients =
        Gradients::ByFormula { fusion: None, clauses: clauses::gradients::linear };

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let call = context.linear(inputs.get("x"), inputs.get("weight"));
        Ok(vec![call.bias(inputs.optional("bias")).activation(self.activation).run()?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let sums = linear(&inputs.get("x"), &inputs.get("weight"), &inputs.optional("bias"));
        vec![sums.map(|_, sum| activate(self.activation, sum))]
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        /// Rounding could put a sum that is nearer to 0 on either side of ReLU's kink.
        const NEAR_KINK: f64 = 1e-5;
        let [x, weight, mut dy] = ["x", "weight", "gradient.y"].map(|name| inputs.get(name));
        if self.activation != Activation::None {
            dy = linear(&x, &weight, &inputs.optional("bias")).map(|at, sum| {
                let is_unsure =
                    self.activation == Activation::Relu && sum != 0.0 && sum.abs() < NEAR_KINK;
                if is_unsure { f64::NAN } else { dy.data[at] * slope(self.activation, sum) }
            });
        }
        ["x", "weight", "bias"].into_iter().zip(linear_gradients(&x, &weight, &dy)).collect()
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let [rows, depth, width] = builder.sizes();
        let activation =
            if variant == 2 { builder.pick(Activation::ALL) } else { Activation::None };
        let scale = if variant == 2 { 3.0 } else { builder.scale(dtype) };
        let shape = if builder.below(8) == 7 {
            vec![depth]
        } else {
            [&builder.batch()[..], &[rows, depth]].concat()
        };
        builder.floats("x", dtype, &shape, scale);
        builder.floats("weight", dtype, &[width, depth], 1.0 / (depth as f64).sqrt());
        if variant == 0 || (variant == 2 && builder.flag()) {
            builder.floats("bias", dtype, &[width], scale);
        }
        json!({"activation": activation.name()})
    }
}

pub(crate) fn linear(x: &Values, weight: &Values, bias: &Option<Values>) -> Values {
    /// Rows of `x` that share one pass over the weight, which may not fit in the cache.
    const ROWS_PER_PASS: usize = 16;
    let leading = &x.shape[..x.shape.len() - 1];
    let outputs = weight.shape[0];
    let mut y = Values::from_fn([leading, &[outputs]].concat(), |index| term_at(bias, index));
    let rows = y.data.len() / outputs.max(1);
    for first in (0..rows).step_by(ROWS_PER_PASS) {
        for output in 0..outputs {
            for row in first..rows.min(first + ROWS_PER_PASS) {
                y.data[row * outputs + output] += dot(x.row(row), weight.row(output));
            }
        }
    }
    y
}

/// The gradients of [`linear`] with respect to `x`, the weight and the bias.
pub(super) fn linear_gradients(x: &Values, weight: &Values, dy: &Values) -> [Values; 3] {
    let d_weight = linear(&dy.transposed(), &x.transposed(), &None);
    [linear(dy, &weight.transposed(), &None), d_weight, dy.sum_of_rows()]
}

/// Eight partial sums, so that the additions do not wait for each other.
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (a_eights, a_rest) = a.as_chunks::<8>();
    let (b_eights, b_rest) = b.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (a, b) in a_eights.iter().zip(b_eights) {
        for at in 0..8 {
            sums[at] += a[at] * b[at];
        }
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}
