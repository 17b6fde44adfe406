//! `gated_activation`: an activation of one tensor times another, as in SwiGLU.

use tensorhal::Activation;

use super::activation::{activate, slope};
use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GatedActivation {
    #[serde(default, deserialize_with = "by_name")]
    kind: Activation,
}

impl Operation for GatedActivation {
    const NAME: &str = "gated_activation";
    const INPUTS: &[&str] = &["gate", "up"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::GatedActivation];
    /// The first is SwiGLU, the second any other, and the third SwiGLU at reduced precision.
    const VARIANTS: usize = 3;
    const CLAUSES: &[Clauses] = &[clauses::elementwise::gated_activation];
    const GRADIENTS: Gradients = Gradients::ByFormula {
        fusion: Some(Fusion::ActivationGradient),
        clauses: clauses::gradients::gated_activation,
    };

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.gated_activation(inputs.get("gate"), inputs.get("up"), self.kind)?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let operands = [inputs.get("gate"), inputs.get("up")];
        vec![broadcasting(operands, |[gate, up]| activate(self.kind, gate) * up)]
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        let [gate, up, dy] = ["gate", "up", "gradient.y"].map(|name| inputs.get(name));
        let d_gate = gate.map(|at, gate| dy.data[at] * up.data[at] * slope(self.kind, gate));
        vec![("gate", d_gate), ("up", gate.map(|at, gate| dy.data[at] * activate(self.kind, gate)))]
    }

    /// The factor `activation(gate) / gate`, which is SiLU's sigmoid, may be rounded, and then the
    /// activation.
    fn rounding_errors(&self, inputs: &Inputs<'_>, rounding: Rounding) -> Vec<Values> {
        vec![broadcasting([inputs.get("gate"), inputs.get("up")], |[gate, up]| {
            let activated = activate(self.kind, gate);
            let of_share = if gate == 0.0 { 0.0 } else { rounding.of(activated / gate) };
            (of_share * gate.abs() + rounding.of(activated)) * up.abs()
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let shape = builder.shape(0);
        builder.reduced_if(variant == 2);
        let kind = if variant == 1 { builder.pick(Activation::ALL) } else { Activation::Silu };
        let scale = builder.scale(dtype);
        builder.floats("gate", dtype, &shape, 3.0);
        builder.floats("up", dtype, &shape, scale);
        builder.maybe_alias("up", "gate");
        json!({"kind": kind.name()})
    }
}
