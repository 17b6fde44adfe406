//! `sort`: each line in order, or its first `k`, with the indices that the values came from.

use tensorhal::Order;

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sort {
    #[serde(default = "last_axis")]
    axis: isize,
    #[serde(default)]
    descending: bool,
    k: Option<usize>,
}

impl Operation for Sort {
    const NAME: &str = "sort";
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y", "indices"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Sort];
    /// Whole lines, and their first few.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::lines::sort, clauses::integers::sort];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let x = inputs.get("x");
        let (values, indices) = match (self.k, self.descending) {
            (None, false) => context.sort(x, self.axis, Order::Ascending)?,
            (None, true) => context.sort(x, self.axis, Order::Descending)?,
            (Some(k), false) => context.bottom_k(x, self.axis, k)?,
            (Some(k), true) => context.top_k(x, self.axis, k)?,
        };
        Ok(vec![values, indices])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let x = inputs.get("x");
        let (axis, length, stride) = x.split_at_axis(self.axis);
        let mut shape = x.shape.clone();
        let kept = self.k.unwrap_or(length);
        shape[axis] = kept;
        let mut y = Values::from_fn(shape, |_| 0.0);
        let mut indices = y.clone();
        for line in 0..y.data.len() / kept.max(1) {
            let place =
                |size: usize, at: usize| (line / stride * size + at) * stride + line % stride;
            let value = |at| x.data[place(length, at)];
            let mut order: Vec<_> = (0..length).collect();
            order.sort_by(|&a, &b| {
                let (a, b) =
                    if self.descending { (value(b), value(a)) } else { (value(a), value(b)) };
                a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            });
            for (rank, &at) in order[..kept].iter().enumerate() {
                y.data[place(kept, rank)] = value(at);
                indices.data[place(kept, rank)] = at as f64;
            }
        }
        vec![y, indices]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&NUMBERS);
        let mut shape = builder.shape(1);
        let axis = if builder.flag() { builder.below(shape.len()) } else { shape.len() - 1 };
        // Unfused, a sort is hundreds of passes, so a long axis gets few lines.
        if shape[axis] > 65 {
            let others = shape.iter_mut().enumerate().filter(|(other, _)| *other != axis);
            others.for_each(|(_, size)| *size = (*size).min(2));
        }
        if builder.flag() {
            // Ties, among which are both zeros.
            builder.input("x", dtype, &shape, |unit| (unit * 2.4).round());
        } else {
            builder.any_values("x", dtype, &shape);
        }
        let length = shape[axis];
        let k = (variant == 1).then(|| builder.pick(&[1, 2, 5, 50, length / 2, 0]).min(length));
        builder.is_exact = true;
        json!({"axis": axis, "descending": builder.flag(), "k": k})
    }
}
