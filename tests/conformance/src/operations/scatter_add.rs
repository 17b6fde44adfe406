//! `scatter_add`: adds slices or elements to places of a tensor, in place.

use super::gather_elements::chosen_place;
use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScatterAdd {
    #[serde(default)]
    axis: isize,
}

impl Operation for ScatterAdd {
    const NAME: &str = "scatter_add";
    const INPUTS: &[&str] = &["destination", "indices", "source"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::ScatterAdd];
    /// An index for each slice, and one for each element.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::indexing::scatter_add, clauses::integers::scatter_add];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let destination = inputs.get("destination");
        context.scatter_add(destination, self.axis, inputs.get("indices"), inputs.get("source"))?;
        Ok(vec![destination.clone()])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let mut y = inputs.get("destination");
        let source = inputs.get("source");
        let indices = inputs.get("indices");
        let (axis, ..) = y.split_at_axis(self.axis);
        for (index, value) in source.data.iter().enumerate() {
            let choose =
                |at| indices.data[if indices.shape.len() == 1 { at } else { index }] as usize;
            let place = chosen_place(index, [&source.shape, &y.shape], axis, choose);
            y.data[place] += value;
        }
        vec![y]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&NUMBERS);
        let mut shape = builder.shape(1);
        if variant == 1 {
            // Unfused, every index is sorted, which is hundreds of passes.
            shape.iter_mut().for_each(|size| *size = (*size).min(9));
        }
        let axis = builder.below(shape.len());
        let size = shape[axis];
        builder.any_values("destination", dtype, &shape);
        builder.forbid_broadcast("destination");
        shape[axis] = builder.size(&[size, 1, 7, 40]) * size.min(1);
        builder.any_values("source", dtype, &shape);
        builder.maybe_alias("source", "destination");
        let end = builder.pick(&[size, size.min(2)]);
        builder.indices("indices", if variant == 0 { &shape[axis..=axis] } else { &shape }, end);
        json!({"axis": axis})
    }
}
