//! `gated_activation`: an activation of one tensor times another, as in SwiGLU.

use tensorhal::Activation;

use super::activation::activate;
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
    /// The first is SwiGLU, and the second any other.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::elementwise::gated_activation];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.gated_activation(inputs.get("gate"), inputs.get("up"), self.kind)?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let operands = [inputs.get("gate"), inputs.get("up")];
        vec![broadcasting(operands, |[gate, up]| activate(self.kind, gate) * up)]
    }

    fn generate(draft: &mut Draft<'_>, variant: usize) -> Value {
        let dtype = draft.dtype(&FLOATS);
        let shape = draft.shape(0);
        let kind = if variant == 0 { Activation::Silu } else { draft.pick(Activation::ALL) };
        let scale = draft.scale(dtype);
        draft.floats("gate", dtype, &shape, 3.0);
        draft.floats("up", dtype, &shape, scale);
        draft.maybe_alias("up", "gate");
        json!({"kind": kind.name()})
    }
}
