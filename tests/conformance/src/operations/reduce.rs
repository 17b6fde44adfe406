//! `reduce`: the sum, an extreme or the position of the maximum along one axis.

use tensorhal::hal::{BinaryOp, Reduction};

use super::binary::binary;
use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reduce {
    #[serde(deserialize_with = "by_name")]
    kind: Reduction,
    #[serde(default = "last_axis")]
    axis: isize,
}

impl Operation for Reduce {
    const NAME: &str = "reduce";
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = Reduction::ALL.len();
    const CLAUSES: &[Clauses] = &[clauses::reductions::reduce, clauses::integers::reduce];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let x = inputs.get("x");
        let y = match self.kind {
            Reduction::Sum => context.sum(x, self.axis),
            Reduction::Max => context.max(x, self.axis),
            Reduction::Min => context.min(x, self.axis),
            Reduction::ArgMax => context.argmax(x, self.axis),
            _ => Err(newer_than_kit(self.kind)),
        };
        Ok(vec![y?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let x = inputs.get("x");
        let (axis, length, inner) = x.split_at_axis(self.axis);
        vec![Values::from_fn([&x.shape[..axis], &x.shape[axis + 1..]].concat(), |index| {
            let mut line =
                (0..length).map(|at| x.data[(index / inner * length + at) * inner + index % inner]);
            let extreme = |kind| line.clone().reduce(|a, b| binary(kind, a, b)).unwrap_or(f64::NAN);
            match self.kind {
                Reduction::Sum => line.sum(),
                Reduction::Max => extreme(BinaryOp::Max),
                Reduction::Min => extreme(BinaryOp::Min),
                _ => {
                    let peak = extreme(BinaryOp::Max);
                    line.position(|value| value == peak || value.is_nan())
                        .map_or(f64::NAN, |at| at as f64)
                }
            }
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let kind = Reduction::ALL[variant];
        let dtype = builder.dtype(if kind == Reduction::Sum { &NUMBERS } else { &DTYPES });
        let mut shape = builder.shape(1);
        let axis = shape.len() - 1 - builder.below(shape.len());
        if kind != Reduction::Sum {
            shape[axis] = shape[axis].max(1);
            builder.is_exact = true;
        }
        if kind == Reduction::Sum && dtype.is_index() {
            builder.input("x", dtype, &shape, |unit| (unit * 1e6).round());
        } else {
            builder.any_values("x", dtype, &shape);
        }
        json!({"kind": kind.name(), "axis": axis})
    }
}
