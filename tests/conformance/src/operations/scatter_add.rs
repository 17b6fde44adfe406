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
        let (axis, ..) = y.around(self.axis);
        for (index, value) in source.data.iter().enumerate() {
            let choose =
                |at| indices.data[if indices.shape.len() == 1 { at } else { index }] as usize;
            let place = chosen_place(index, [&source.shape, &y.shape], axis, choose);
            y.data[place] += value;
        }
        vec![y]
    }

    fn generate(draft: &mut Draft<'_>, variant: usize) -> Value {
        let dtype = draft.dtype(&NUMBERS);
        let mut shape = draft.shape(1);
        if variant == 1 {
            // Unfused, every index is sorted, which is hundreds of passes.
            shape.iter_mut().for_each(|size| *size = (*size).min(9));
        }
        let axis = draft.below(shape.len());
        let size = shape[axis];
        draft.anything("destination", dtype, &shape);
        draft.unrepeated("destination");
        shape[axis] = draft.size(&[size, 1, 7, 40]) * size.min(1);
        draft.anything("source", dtype, &shape);
        draft.maybe_alias("source", "destination");
        let end = draft.pick(&[size, size.min(2)]);
        draft.indices("indices", if variant == 0 { &shape[axis..=axis] } else { &shape }, end);
        json!({"axis": axis})
    }
}
