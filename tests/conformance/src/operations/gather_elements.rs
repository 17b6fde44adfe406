//! `gather_elements`: one element of its own line for each index.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GatherElements {
    #[serde(default)]
    axis: isize,
}

impl Operation for GatherElements {
    const NAME: &str = "gather_elements";
    const INPUTS: &[&str] = &["x", "indices"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::GatherElements];
    const VARIANTS: usize = 1;

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.gather_elements(inputs.get("x"), self.axis, inputs.get("indices"))?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let (x, indices) = (inputs.get("x"), inputs.get("indices"));
        let (axis, ..) = x.around(self.axis);
        vec![indices.map(|index, chosen| {
            x.data[chosen_place(index, [&indices.shape, &x.shape], axis, |_| chosen as usize)]
        })]
    }

    fn generate(draft: &mut Draft<'_>, _: usize) -> Value {
        let dtype = draft.dtype(&DTYPES);
        let shape = draft.shape(1);
        let axis = draft.below(shape.len());
        let is_narrower = draft.rarely();
        let mut index_shape: Vec<_> =
            shape.iter().map(|&size| if is_narrower { size.div_ceil(2) } else { size }).collect();
        index_shape[axis] = draft.pick(&[7, 1, 0, 33]) * shape[axis].min(1);
        draft.anything("x", dtype, &shape);
        draft.indices("indices", &index_shape, shape[axis]);
        draft.is_exact = true;
        json!({"axis": axis})
    }
}

/// The place in `full_shape` of element `index` of `shape`, once `choose` has moved it along `axis`.
pub(super) fn chosen_place(
    mut index: usize,
    [shape, full_shape]: [&[usize]; 2],
    axis: usize,
    choose: impl Fn(usize) -> usize,
) -> usize {
    let (mut place, mut stride) = (0, 1);
    for (own_axis, (&size, &full_size)) in shape.iter().zip(full_shape).enumerate().rev() {
        place += stride * if own_axis == axis { choose(index % size) } else { index % size };
        (index, stride) = (index / size, stride * full_size);
    }
    place
}
