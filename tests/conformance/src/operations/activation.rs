//! `activation`: an activation function of each element.

use std::f64::consts::{PI, SQRT_2};

use tensorhal::Activation as Kind;

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Activation {
    #[serde(default, deserialize_with = "by_name")]
    kind: Kind,
}

impl Operation for Activation {
    const NAME: &str = "activation";
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Activation];
    const VARIANTS: usize = Kind::ALL.len();
    const CLAUSES: &[Clauses] = &[clauses::elementwise::activation];
    const GRADIENTS: Gradients = Gradients::ByFormula {
        fusion: Some(Fusion::ActivationGradient),
        clauses: clauses::gradients::activation,
    };

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.activation(inputs.get("x"), self.kind)?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![inputs.get("x").map(|_, x| activate(self.kind, x))]
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        let dy = inputs.get("gradient.y");
        vec![("x", inputs.get("x").map(|index, x| dy.data[index] * slope(self.kind, x)))]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let shape = builder.shape(0);
        builder.any_values("x", dtype, &shape);
        // Reversed, so that the first variant does real work.
        json!({"kind": Kind::ALL[Kind::ALL.len() - 1 - variant].name()})
    }
}

/// The derivative, by a fourth-order finite difference. The contract gives ReLU's at 0.
pub(super) fn slope(kind: Kind, x: f64) -> f64 {
    const STEP: f64 = 1.0 / 1024.0;
    let rise = |step: f64| activate(kind, x + step) - activate(kind, x - step);
    match kind {
        Kind::None => 1.0,
        Kind::Relu => f64::from(x > 0.0),
        // Every activation is linear this far out, and adding the step to `x` could round away.
        _ if x.abs() > 1e3 => slope(kind, 1e3f64.copysign(x)),
        _ => (8.0 * rise(STEP) - rise(2.0 * STEP)) / (12.0 * STEP),
    }
}

pub(super) fn activate(kind: Kind, x: f64) -> f64 {
    match kind {
        Kind::Relu if x < 0.0 => 0.0,
        Kind::Gelu => x / 2.0 * libm::erfc(-x / SQRT_2),
        Kind::GeluTanh => x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Kind::Silu => x / (1.0 + (-x).exp()),
        Kind::Tanh => x.tanh(),
        _ => x,
    }
}
