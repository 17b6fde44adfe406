//! `layer_norm`: gives each row a mean of 0 and a variance of 1, then scales and shifts it.

use super::norm::{self, Centre, Norm};
use super::prelude::*;

#[derive(Debug, Deserialize)]
pub(super) struct LayerNorm(Norm);

impl Operation for LayerNorm {
    const NAME: &str = "layer_norm";
    const INPUTS: &[&str] = &["x", "gamma"];
    const OPTIONAL_INPUTS: &[&str] = &["beta", "bias", "residual"];
    const OUTPUTS: &[&str] = &["y", "sum"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Norm, Fusion::ResidualNorm];
    /// They add nothing, a residual, and a bias with or without one. The last is any of them at
    /// reduced precision.
    const VARIANTS: usize = 4;
    const CLAUSES: &[Clauses] = &[clauses::rows::layer_norm];
    const GRADIENTS: Gradients = Gradients::ByFormula {
        fusion: Some(Fusion::NormGradient),
        clauses: clauses::gradients::layer_norm,
    };

    fn outputs(&self) -> &'static [&'static str] {
        if self.0.store_sum { Self::OUTPUTS } else { &["y"] }
    }

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let call = context
            .layer_norm(inputs.get("x"), inputs.get("gamma"), self.0.eps)
            .beta(inputs.optional("beta"))
            .input_bias(inputs.optional("bias"))
            .residual(inputs.optional("residual"));
        if self.0.store_sum {
            return call.run_with_sum().map(|(y, sum)| vec![y, sum]);
        }
        Ok(vec![call.run()?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        norm::reference(inputs, self.0.eps, Centre::Mean)
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        norm::gradients(inputs, self.0.eps, Centre::Mean)
    }

    fn rounding_errors(&self, inputs: &Inputs<'_>, rounding: Rounding) -> Vec<Values> {
        norm::rounding_errors(inputs, self.0.eps, Centre::Mean, rounding)
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        builder.reduced_if(variant == 3);
        let variant = if variant == 3 { builder.below(3) } else { variant };
        let has_residual = variant == 1 || (variant == 2 && builder.flag());
        let norm::Generated { dtype, width, scale, attrs } = norm::generate(builder, has_residual);
        if !builder.rarely() {
            builder.floats("beta", dtype, &[width], 1.0);
        }
        if variant == 2 {
            builder.floats("bias", dtype, &[width], scale);
        }
        attrs
    }
}
