//! `gather_elements`: one element of its own line for each index.

use super::prelude::*;
use crate::clauses::ClauseCase;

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
    const CLAUSES: &[Clauses] = &[each_clause];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.gather_elements(inputs.get("x"), self.axis, inputs.get("indices"))?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let x = inputs.get("x");
        let indices = inputs.get("indices");
        let (axis, ..) = x.split_at_axis(self.axis);
        vec![indices.map(|index, chosen| {
            x.data[chosen_place(index, [&indices.shape, &x.shape], axis, |_| chosen as usize)]
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&DTYPES);
        let shape = builder.shape(1);
        let axis = builder.below(shape.len());
        let is_narrower = builder.rarely();
        let mut index_shape: Vec<_> =
            shape.iter().map(|&size| if is_narrower { size.div_ceil(2) } else { size }).collect();
        index_shape[axis] = builder.size(&[7, 1, 0, 33]) * shape[axis].min(1);
        builder.any_values("x", dtype, &shape);
        builder.indices("indices", &index_shape, shape[axis]);
        builder.is_exact = true;
        json!({"axis": axis})
    }
}

fn each_clause(list: &mut Vec<ClauseCase>) {
    use clauses::prelude::*;

    let of = |dtype, index_dtype, shape: &[usize], axis: usize, count| {
        let mut index_shape = shape.to_vec();
        index_shape[axis] = count;
        let index = |at| ((noise(5, at) + 1.0) / 2.0 * shape[axis] as f64).floor();
        let case = ClauseCase::new(json!({"axis": axis})).any("x", dtype, shape).exact();
        case.with("indices", index_dtype, &index_shape, index)
    };
    for dtype in DTYPES {
        for (turn, index_dtype) in INDICES.into_iter().enumerate() {
            let of = |shape: &[usize], axis, count| of(dtype, index_dtype, shape, axis, count);
            let axes = shapes_and_axes().into_iter().map(|(shape, axis)| of(&shape, axis, 3));
            let mut all: Vec<_> = axes.map(|case| case.about("each line has its own")).collect();
            all.extend(
                LENGTHS.map(|count| of(&[2, 5], 1, count).about("more or fewer than x has")),
            );
            all.extend((0..3).flat_map(|axis| of(&[3, 4, 5], axis, 6).in_each_layout(&[])));
            list.extend(subset_for(all, dtype, turn));
            let odd = of(&[3, 11], 1, 40).cycle("x", dtype, &[3, 11], &extremes(dtype));
            list.push(odd.signed_zeros().about("values move unchanged"));
        }
    }
    list.extend([of(F32, I32, &[LARGE], 0, 9).large(), of(F32, I64, &[5], 0, LARGE).large()]);
}

/// The place in `full_shape` of element `index` of `shape`, once `choose` has moved it along
/// `axis`.
pub(super) fn chosen_place(
    mut index: usize,
    [shape, full_shape]: [&[usize]; 2],
    axis: usize,
    choose: impl Fn(usize) -> usize,
) -> usize {
    let mut place = 0;
    let mut stride = 1;
    for (own_axis, (&size, &full_size)) in shape.iter().zip(full_shape).enumerate().rev() {
        place += stride * if own_axis == axis { choose(index % size) } else { index % size };
        index /= size;
        stride *= full_size;
    }
    place
}
