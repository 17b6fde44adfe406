//! `scatter`: writes slices along one axis, at the places that a tensor of indices chooses.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scatter {
    #[serde(default)]
    axis: isize,
}

impl Operation for Scatter {
    const NAME: &str = "scatter";
    const INPUTS: &[&str] = &["destination", "indices", "source"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::indexing::scatter];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let destination = inputs.get("destination");
        context.scatter(destination, self.axis, inputs.get("indices"), inputs.get("source"))?;
        Ok(vec![destination.clone()])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let mut y = inputs.get("destination");
        let indices = inputs.get("indices");
        let (_, length, inner) = y.split_at_axis(self.axis);
        let count = indices.data.len();
        // Of slices with the same index, the last wins.
        for (index, value) in inputs.get("source").data.into_iter().enumerate() {
            let chosen = indices.data[index / inner % count] as usize;
            y.data[(index / inner / count * length + chosen) * inner + index % inner] = value;
        }
        vec![y]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&DTYPES);
        let mut shape = builder.shape(1);
        let axis = builder.below(shape.len());
        let size = shape[axis];
        let shift = builder.below(8);
        builder.any_values("destination", dtype, &shape);
        builder.forbid_broadcast("destination");
        shape[axis] = builder.pick(&[1, size, size / 2]).min(size);
        builder.any_values("source", dtype, &shape);
        builder.maybe_alias("source", "destination");
        // Distinct indices, because a repeated one may take its value from either slice.
        let index_dtype = builder.pick(&[DType::I64, DType::I32]);
        builder.fixed("indices", index_dtype, &[shape[axis]], |at| {
            (size - 1 - (at + shift) % size) as f64
        });
        builder.is_exact = true;
        json!({"axis": axis})
    }
}
