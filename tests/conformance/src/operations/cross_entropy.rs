//! `cross_entropy`: minus the logarithm of the probability that each row of logits gives its label.

use super::prelude::*;
use super::softmax::softmax_line;
use crate::tolerance::Scale;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CrossEntropy {}

impl Operation for CrossEntropy {
    const NAME: &str = "cross_entropy";
    const INPUTS: &[&str] = &["logits", "labels"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging { scale: Scale::Logarithm, ..Judging::USUAL };
    const FUSIONS: &[Fusion] = &[Fusion::CrossEntropy];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::losses::cross_entropy];
    const GRADIENTS: Gradients =
        Gradients::ByFormula { fusion: None, clauses: clauses::losses::cross_entropy_gradients };

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.cross_entropy(inputs.get("logits"), inputs.get("labels"))?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![losses(&inputs.get("logits"), inputs)]
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        vec![("logits", gradient_by_logits(&inputs.get("logits"), inputs))]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let [tokens, classes] = builder.sizes();
        let spread = builder.pick(&[1.0, 4.0, 30.0]);
        let centre = builder.pick(&[0.0, 0.0, 200.0, -200.0]);
        builder.input("logits", dtype, &[tokens, classes.max(1)], |unit| centre + unit * spread);
        builder.indices("labels", &[tokens], classes.max(1));
        json!({})
    }
}

/// The labels come from `inputs`.
pub(super) fn losses(logits: &Values, inputs: &Inputs<'_>) -> Values {
    inputs.get("labels").map(|token, label| {
        let row = logits.row(token);
        let peak = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = row.iter().map(|logit| (logit - peak).exp()).sum();
        total.ln() + (peak - row[label as usize])
    })
}

pub(super) fn gradient_by_logits(logits: &Values, inputs: &Inputs<'_>) -> Values {
    let dy = inputs.get("gradient.y");
    let mut gradient = logits.map(|_, _| 0.0);
    for (token, &label) in inputs.get("labels").data.iter().enumerate() {
        let mut probabilities = softmax_line(logits.row(token));
        probabilities[label as usize] -= 1.0;
        gradient.add_to_row(token, dy.data[token], &probabilities);
    }
    gradient
}
