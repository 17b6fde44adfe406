//! `gather`: the slices along one axis that a tensor of indices chooses.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Gather {
    #[serde(default)]
    axis: isize,
}

impl Operation for Gather {
    const NAME: &str = "gather";
    const INPUTS: &[&str] = &["x", "indices"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::indexing::gather];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.gather(inputs.get("x"), self.axis, inputs.get("indices"))?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let x = inputs.get("x");
        let indices = inputs.get("indices");
        let (axis, length, inner) = x.split_at_axis(self.axis);
        let count = indices.data.len();
        let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
        vec![Values::from_fn(shape, |index| {
            let chosen = indices.data[index / inner % count] as usize;
            x.data[(index / inner / count * length + chosen) * inner + index % inner]
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&DTYPES);
        let shape = builder.shape(1);
        let axis = builder.below(shape.len());
        let mut index_shape = builder.batch();
        index_shape.push(builder.size(&[1, 0, 7, 33]) * shape[axis].min(1));
        builder.any_values("x", dtype, &shape);
        builder.indices("indices", &index_shape, shape[axis]);
        builder.is_exact = true;
        json!({"axis": axis})
    }
}
