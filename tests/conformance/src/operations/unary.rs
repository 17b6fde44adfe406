//! `unary`: one function of each element.

use tensorhal::hal::UnaryOp;

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Unary {
    #[serde(deserialize_with = "by_name")]
    kind: UnaryOp,
}

impl Operation for Unary {
    const NAME: &str = "unary";
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = UnaryOp::ALL.len();
    const CLAUSES: &[Clauses] = &[clauses::elementwise::unary];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let x = inputs.get("x");
        let y = match self.kind {
            UnaryOp::Neg => context.neg(x),
            UnaryOp::Abs => context.abs(x),
            UnaryOp::Sqrt => context.sqrt(x),
            UnaryOp::Exp => context.exp(x),
            UnaryOp::Log => context.log(x),
            UnaryOp::Sin => context.sin(x),
            UnaryOp::Cos => context.cos(x),
            UnaryOp::Tanh => context.tanh(x),
            UnaryOp::Erf => context.erf(x),
            UnaryOp::Erfc => context.erfc(x),
            _ => Err(newer_than_kit(self.kind)),
        };
        Ok(vec![y?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![inputs.get("x").map(|_, x| match self.kind {
            UnaryOp::Neg => -x,
            UnaryOp::Abs => x.abs(),
            UnaryOp::Sqrt => x.sqrt(),
            UnaryOp::Exp => x.exp(),
            UnaryOp::Log => x.ln(),
            UnaryOp::Sin => x.sin(),
            UnaryOp::Cos => x.cos(),
            UnaryOp::Tanh => x.tanh(),
            UnaryOp::Erf => libm::erf(x),
            UnaryOp::Erfc => libm::erfc(x),
            _ => f64::NAN,
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let shape = builder.shape(0);
        let kind = UnaryOp::ALL[variant];
        if builder.is_for_gradients() && matches!(kind, UnaryOp::Sqrt | UnaryOp::Log) {
            builder.input("x", dtype, &shape, |unit| (2.0 * unit).exp());
        } else {
            builder.any_values("x", dtype, &shape);
        }
        json!({"kind": kind.name()})
    }
}
