//! `rope`: rotary position embedding, which turns pairs of features by tabled angles.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rope {
    #[serde(default)]
    interleaved: bool,
}

impl Rope {
    fn rotated(&self, inputs: &Inputs<'_>, join: &dyn Fn([Term; 2]) -> f64) -> Values {
        let x = inputs.get("x");
        let positions = inputs.get("positions");
        let heads = x.shape[1];
        let length = x.shape[2];
        let position = |row: usize| {
            positions.row(row / length / heads % positions.shape[0])[row % length] as usize
        };
        rotate(&x, inputs, self.interleaved, &position, join)
    }
}

impl Operation for Rope {
    const NAME: &str = "rope";
    const INPUTS: &[&str] = &["x", "cos", "sin", "positions"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Rope];
    /// The second is interleaved, and the third is either at reduced precision.
    const VARIANTS: usize = 3;
    const CLAUSES: &[Clauses] = &[clauses::rows::rope];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let [x, cos, sin, positions] =
            ["x", "cos", "sin", "positions"].map(|name| inputs.get(name));
        Ok(vec![context.rope(x, cos, sin, positions).interleaved(self.interleaved).run()?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![self.rotated(inputs, &sum_of_terms)]
    }

    fn rounding_errors(&self, inputs: &Inputs<'_>, rounding: Rounding) -> Vec<Values> {
        vec![self.rotated(inputs, &|terms| rounding_of_terms(terms, rounding))]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let batch = builder.few();
        let heads = builder.few();
        let [length, size] = builder.sizes();
        // Differences need few elements, but a rotation needs several pairs.
        let size = if builder.is_for_gradients() { size + 3 } else { size };
        let pairs = builder.pick(&[size / 2, size / 4]);
        let rows = builder.size(&[40, 1, 100]);
        let scale = builder.scale(dtype);
        let table_dtype = builder.pick(&[dtype, DType::F32]);
        let position_rows = builder.pick(&[batch, 1]);
        builder.floats("x", dtype, &[batch, heads, length, size], scale);
        builder.floats("cos", table_dtype, &[rows, pairs], 1.0);
        builder.floats("sin", table_dtype, &[rows, pairs], 1.0);
        builder.indices("positions", &[position_rows, length], rows);
        builder.reduced_if(variant == 2);
        json!({"interleaved": variant == 1 || (variant == 2 && builder.flag())})
    }
}

/// A feature, and the factor that it is multiplied by.
pub(super) type Term = (f64, f64);

/// What `join` makes of the two terms of each element. `position` gives each row of `x` its row of
/// the tables.
pub(super) fn rotate(
    x: &Values,
    inputs: &Inputs<'_>,
    interleaved: bool,
    position: &dyn Fn(usize) -> usize,
    join: &dyn Fn([Term; 2]) -> f64,
) -> Values {
    let cos = inputs.get("cos");
    let sin = inputs.get("sin");
    let size = x.width();
    let pairs = cos.width();
    x.map(|index, value| {
        let at = index % size;
        if at >= 2 * pairs {
            return join([(value, 1.0), (-0.0, 1.0)]);
        }
        let position = position(index / size);
        let pair = if interleaved { at / 2 } else { at % pairs };
        let is_first = if interleaved { at.is_multiple_of(2) } else { at < pairs };
        let distance = if interleaved { 1 } else { pairs };
        let partner = if is_first { -x.data[index + distance] } else { x.data[index - distance] };
        join([(value, cos.row(position)[pair]), (partner, sin.row(position)[pair])])
    })
}

pub(super) fn sum_of_terms([(a, cos), (b, sin)]: [Term; 2]) -> f64 {
    a * cos + b * sin
}

/// The tables may be rounded, and then each product.
pub(super) fn rounding_of_terms(terms: [Term; 2], rounding: Rounding) -> f64 {
    terms.iter().map(|(x, factor)| x.abs() * rounding.of(*factor) + rounding.of(x * factor)).sum()
}
