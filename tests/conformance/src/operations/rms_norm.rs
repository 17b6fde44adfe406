//! `rms_norm`: divides each row by its root mean square, then scales it.

use super::norm::{self, Centre, Norm};
use super::prelude::*;

#[derive(Debug, Deserialize)]
pub(super) struct RmsNorm(Norm);

impl Operation for RmsNorm {
    const NAME: &str = "rms_norm";
    const INPUTS: &[&str] = &["x", "gamma"];
    const OPTIONAL_INPUTS: &[&str] = &["residual"];
    const OUTPUTS: &[&str] = &["y", "sum"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Norm, Fusion::ResidualNorm];
    /// The second adds a residual, and the third is either at reduced precision.
    const VARIANTS: usize = 3;
    const CLAUSES: &[Clauses] = &[clauses::rows::rms_norm];
    const GRADIENTS: Gradients = Gradients::ByFormula {
        fusion: Some(Fusion::NormGradient),
        clauses: clauses::gradients::rms_norm,
    };

    fn outputs(&self) -> &'static [&'static str] {
        if self.0.store_sum { Self::OUTPUTS } else { &["y"] }
    }

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let call = context
            .rms_norm(inputs.get("x"), inputs.get("gamma"), self.0.eps)
            .residual(inputs.optional("residual"));
        if self.0.store_sum {
            return call.run_with_sum().map(|(y, sum)| vec![y, sum]);
        }
        Ok(vec![call.run()?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        norm::reference(inputs, self.0.eps, Centre::Zero)
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        norm::gradients(inputs, self.0.eps, Centre::Zero)
    }

    fn rounding_errors(&self, inputs: &Inputs<'_>, rounding: Rounding) -> Vec<Values> {
        norm::rounding_errors(inputs, self.0.eps, Centre::Zero, rounding)
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        builder.reduced_if(variant == 2);
        let has_residual = variant == 1 || (variant == 2 && builder.flag());
        norm::generate(builder, has_residual).attrs
    }
}
