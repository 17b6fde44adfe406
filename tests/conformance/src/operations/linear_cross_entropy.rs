//! `linear_cross_entropy`: an output layer, with any low-rank update and cap, and its
//! cross-entropy.

use tensorhal::ErrorKind;

use super::cross_entropy::{CrossEntropy, gradient_by_logits, losses};
use super::linear::{linear, linear_gradients};
use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LinearCrossEntropy {
    soft_cap: Option<f64>,
}

impl LinearCrossEntropy {
    fn logits(&self, inputs: &Inputs<'_>) -> Values {
        let update = inputs.optional("narrow").map(|it| linear(&it, &inputs.get("up"), &None));
        linear(&inputs.get("x"), &inputs.get("weight"), &inputs.optional("bias")).map(|at, sum| {
            let logit = sum + term_at(&update, at);
            self.soft_cap.map_or(logit, |cap| cap * (logit / cap).tanh())
        })
    }
}

impl Operation for LinearCrossEntropy {
    const NAME: &str = "linear_cross_entropy";
    const INPUTS: &[&str] = &["x", "weight", "labels"];
    const OPTIONAL_INPUTS: &[&str] = &["bias", "narrow", "up"];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = CrossEntropy::JUDGING;
    const FUSIONS: &[Fusion] = &[Fusion::CrossEntropy];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::losses::linear_cross_entropy];
    const GRADIENTS: Gradients = Gradients::ByFormula {
        fusion: None,
        clauses: clauses::losses::linear_cross_entropy_gradients,
    };

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let call = context
            .linear_cross_entropy(inputs.get("x"), inputs.get("weight"), inputs.get("labels"))
            .bias(inputs.optional("bias"))
            .soft_cap(self.soft_cap);
        let call = match (inputs.optional("narrow"), inputs.optional("up")) {
            (None, None) => call,
            (Some(narrow), Some(up)) => call.low_rank_update(narrow, up),
            _ => {
                let message = "an update takes both narrow and up";
                return Err(tensorhal::Error::new(ErrorKind::InvalidShape, message));
            }
        };
        Ok(vec![call.run()?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![losses(&self.logits(inputs), inputs)]
    }

    fn intermediate_elements(&self, inputs: &Inputs<'_>) -> usize {
        let tokens = inputs.shape("labels").iter().product::<usize>();
        tokens.saturating_mul(inputs.shape("weight")[0])
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        let logits = self.logits(inputs);
        let d_sums = gradient_by_logits(&logits, inputs).map(|at, d_logit| {
            d_logit * self.soft_cap.map_or(1.0, |cap| 1.0 - (logits.data[at] / cap).powi(2))
        });
        let of_layer = linear_gradients(&inputs.get("x"), &inputs.get("weight"), &d_sums);
        let mut gradients: Vec<_> = ["x", "weight", "bias"].into_iter().zip(of_layer).collect();
        if let Some(narrow) = inputs.optional("narrow") {
            let [d_narrow, d_up, _] = linear_gradients(&narrow, &inputs.get("up"), &d_sums);
            gradients.extend([("narrow", d_narrow), ("up", d_up)]);
        }
        gradients
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let [tokens, depth, classes] = builder.sizes();
        let classes = classes.max(1);
        builder.floats("x", dtype, &[tokens, depth], 3.0);
        builder.floats("weight", dtype, &[classes, depth], 2.0 / (depth as f64).sqrt());
        builder.indices("labels", &[tokens], classes);
        if builder.flag() {
            builder.floats("bias", dtype, &[classes], 1.0);
        }
        if builder.flag() {
            let rank = builder.pick(&[1, 2, 16]);
            builder.floats("narrow", DType::F32, &[tokens, rank], 1.0);
            builder.floats("up", DType::F32, &[classes, rank], 1.0);
        }
        json!({"soft_cap": builder.pick(&[None, None, Some(1.5), Some(30.0)])})
    }
}
