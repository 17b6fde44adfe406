//! `softmax`: probabilities along one axis. A fully masked line gives zeros.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Softmax {
    #[serde(default = "last_axis")]
    axis: isize,
}

impl Operation for Softmax {
    const NAME: &str = "softmax";
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Softmax];
    /// The first is along the last axis, and the second along any.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::reductions::softmax];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.softmax(inputs.get("x"), self.axis)?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let x = inputs.get("x");
        let (_, length, stride) = x.split_at_axis(self.axis);
        let mut y = x.clone();
        for start in (0..x.data.len()).filter(|index| (index / stride).is_multiple_of(length)) {
            let scores: Vec<_> = (0..length).map(|at| x.data[start + at * stride]).collect();
            for (at, probability) in softmax_line(&scores).into_iter().enumerate() {
                y.data[start + at * stride] = probability;
            }
        }
        vec![y]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let shape = builder.shape(1);
        let spread = builder.pick(&[1.0, 4.0, 30.0]);
        let centre = builder.pick(&[0.0, 0.0, 200.0, -200.0]);
        let hidden_below = builder.pick(&[-1.0, -0.5, 0.9]);
        builder.input("x", dtype, &shape, |unit| {
            if unit < hidden_below { f64::NEG_INFINITY } else { centre + unit * spread }
        });
        json!({"axis": if variant == 0 { -1 } else { builder.below(shape.len()) as isize }})
    }
}

pub(super) fn softmax_line(scores: &[f64]) -> Vec<f64> {
    if scores.iter().all(|&score| score == f64::NEG_INFINITY) {
        return vec![0.0; scores.len()];
    }
    let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let weights: Vec<_> = scores.iter().map(|score| (score - peak).exp()).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}
