//! `to_nz`: the storage of a tensor in the NZ format, with its padding.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ToNz {}

impl Operation for ToNz {
    const NAME: &str = "to_nz";
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::conversions::to_nz];
    const GRADIENTS: Gradients = Gradients::Absent;

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.nz_storage(inputs.get("x"))?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let x = inputs.get("x");
        let c0 = 256 / inputs.case.tensors["x"].dtype().bits();
        let (batch, sizes) = x.shape.split_at(x.shape.len() - 2);
        let rows = sizes[0];
        let columns = sizes[1];
        let strips = columns.div_ceil(c0);
        let fractals = rows.div_ceil(16);
        vec![Values::from_fn([batch, &[strips, fractals, 16, c0]].concat(), |index| {
            let row = index / c0 % (fractals * 16);
            let strip = index / c0 / (fractals * 16);
            let matrix = strip / strips;
            let column = strip % strips * c0 + index % c0;
            if row < rows && column < columns { x.row(matrix * rows + row)[column] } else { 0.0 }
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&DTYPES);
        let shape = builder.shape(2);
        builder.any_values("x", dtype, &shape);
        builder.is_exact = true;
        json!({})
    }
}
