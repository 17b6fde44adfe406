//! `binary`: arithmetic and comparisons of two tensors that broadcast together.

use tensorhal::hal::BinaryOp;

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Binary {
    #[serde(deserialize_with = "by_name")]
    kind: BinaryOp,
}

impl Operation for Binary {
    const NAME: &str = "binary";
    const INPUTS: &[&str] = &["a", "b"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = BinaryOp::ALL.len();
    const CLAUSES: &[Clauses] = &[clauses::elementwise::binary, clauses::integers::binary];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let a = inputs.get("a");
        let b = inputs.get("b");
        let y = match self.kind {
            BinaryOp::Add => context.add(a, b),
            BinaryOp::Sub => context.sub(a, b),
            BinaryOp::Mul => context.mul(a, b),
            BinaryOp::Div => context.div(a, b),
            BinaryOp::Max => context.maximum(a, b),
            BinaryOp::Min => context.minimum(a, b),
            BinaryOp::Equal => context.equal(a, b),
            BinaryOp::Less => context.less(a, b),
            BinaryOp::LessEqual => context.less_equal(a, b),
            _ => Err(newer_than_kit(self.kind)),
        };
        Ok(vec![y?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![broadcasting([inputs.get("a"), inputs.get("b")], |[a, b]| binary(self.kind, a, b))]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let kind = BinaryOp::ALL[variant];
        let dtype = builder.dtype(match kind {
            BinaryOp::Div => &FLOATS,
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul => &NUMBERS,
            _ => &DTYPES,
        });
        let shape = builder.shape(0);
        for name in ["a", "b"] {
            let own = builder.broadcasting_to(&shape);
            // Products must not wrap, and a comparison needs ties.
            if (kind == BinaryOp::Mul && dtype.is_index())
                || (kind.is_comparison() && builder.flag())
            {
                let reach = if kind.is_comparison() { 1.4 } else { 3e4 };
                builder.input(name, dtype, &own, |unit| (unit * reach).round());
            } else {
                builder.any_values(name, dtype, &own);
            }
        }
        builder.maybe_alias("b", "a");
        builder.is_exact = matches!(kind, BinaryOp::Max | BinaryOp::Min);
        json!({"kind": kind.name()})
    }
}

pub(super) fn binary(kind: BinaryOp, a: f64, b: f64) -> f64 {
    match kind {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Equal => f64::from(a == b),
        BinaryOp::Less => f64::from(a < b),
        BinaryOp::LessEqual => f64::from(a <= b),
        BinaryOp::Max if !(a.is_nan() || b.is_nan()) => a.max(b),
        BinaryOp::Min if !(a.is_nan() || b.is_nan()) => a.min(b),
        _ => f64::NAN,
    }
}
