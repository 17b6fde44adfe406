//! `math`: the element-wise functions that are not primitives.

use tensorhal::ErrorKind;
use tensorhal::hal::MathOp;

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Math {
    #[serde(deserialize_with = "by_name")]
    kind: MathOp,
}

impl Operation for Math {
    const NAME: &str = "math";
    const INPUTS: &[&str] = &["a"];
    const OPTIONAL_INPUTS: &[&str] = &["b"];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Math];
    const VARIANTS: usize = MathOp::ALL.len();
    const CLAUSES: &[Clauses] = &[clauses::math::math, clauses::integers::math];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let a = inputs.get("a");
        let y = match (self.kind, inputs.optional("b")) {
            (MathOp::Floor, None) => context.floor(a),
            (MathOp::Sigmoid, None) => context.sigmoid(a),
            (MathOp::Pow, Some(b)) => context.pow(a, b),
            (MathOp::FloorDiv, Some(b)) => context.floor_div(a, b),
            (MathOp::Remainder, Some(b)) => context.remainder(a, b),
            (kind, b) if kind.is_binary() == b.is_some() => Err(newer_than_kit(kind)),
            (kind, _) => {
                let inputs = if kind.is_binary() { "a and b" } else { "a alone" };
                let message = format_args!("{kind} takes {inputs}");
                Err(tensorhal::Error::new(ErrorKind::InvalidShape, message))
            }
        };
        Ok(vec![y?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let a = inputs.get("a");
        let b = inputs.optional("b").unwrap_or_else(|| a.clone());
        vec![broadcasting([a, b], |[a, b]| match self.kind {
            MathOp::Floor => a.floor(),
            MathOp::Sigmoid => 1.0 / (1.0 + (-a).exp()),
            MathOp::Pow => a.powf(b),
            MathOp::FloorDiv => (a - remainder(a, b)) / b,
            MathOp::Remainder => remainder(a, b),
            _ => f64::NAN,
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let kind = MathOp::ALL[variant];
        let dtype = builder.dtype(match kind {
            MathOp::FloorDiv => &[DType::I64, DType::I32],
            MathOp::Remainder => &NUMBERS,
            _ => &FLOATS,
        });
        let shape = builder.shape(0);
        if !kind.is_binary() {
            builder.any_values("a", dtype, &shape);
            builder.is_exact = kind == MathOp::Floor;
            return json!({"kind": kind.name()});
        }
        let a_shape = builder.broadcasting_to(&shape);
        let b_shape = builder.broadcasting_to(&shape);
        if kind == MathOp::Pow {
            powers(builder, dtype, [&a_shape, &b_shape]);
        } else if dtype.is_float() && builder.is_for_gradients() {
            builder.floats("a", dtype, &a_shape, 4.0);
            builder.any_values("b", dtype, &b_shape);
        } else if dtype.is_float() {
            // A perturbed input would move a quotient across a whole number, so the results are
            // made exact.
            let [a_reach, b_reach] = builder.pick(&[[12.0, 3.0], [250.0, 60.0], [3.0, 60.0]]);
            let unit_size = builder.pick(&[1.0, 0.125, 64.0]);
            let whole = |reach: f64| move |unit: f64| (unit * reach).round() * unit_size;
            builder.input("a", dtype, &a_shape, whole(a_reach));
            builder.input("b", dtype, &b_shape, whole(b_reach));
            builder.is_exact = true;
        } else {
            let widest = if dtype == DType::I32 { 2e9 } else { 4e15 };
            let a_reach = builder.pick(&[12.0, 3e7, widest]);
            let b_reach = builder.pick(&[3.0, 1e4, widest]);
            builder.input("a", dtype, &a_shape, |unit| (unit * a_reach).round());
            builder.input("b", dtype, &b_shape, |unit| (unit * b_reach).trunc() + unit.signum());
        }
        json!({"kind": kind.name()})
    }
}

fn powers(builder: &mut CaseBuilder<'_>, dtype: DType, [a_shape, b_shape]: [&[usize]; 2]) {
    const SPECIAL: [f64; 9] =
        [0.0, -0.0, 1.0, -1.0, -3.0, 0.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    match builder.below(if builder.is_for_gradients() { 2 } else { 3 }) {
        0 => {
            builder.input("a", dtype, a_shape, |unit| (2.0 * unit).exp());
            builder.floats("b", dtype, b_shape, 2.0);
        }
        1 => {
            builder.input("a", dtype, a_shape, |unit| unit.signum() * (0.5 + unit.abs()));
            builder.input("b", dtype, b_shape, |unit| (5.0 * unit).round());
            // A perturbed exponent would no longer be whole.
            builder.is_known_stable = true;
        }
        _ => {
            let special = |unit: f64| SPECIAL[(unit.abs() * 1e4) as usize % SPECIAL.len()];
            builder.input("a", dtype, a_shape, special);
            builder.input("b", dtype, b_shape, special);
            builder.is_known_stable = true;
        }
    }
}

/// Rust's `%` is exact, and has the sign of `a`.
fn remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}
