//! `matmul`: matrix products, whose leading axes broadcast.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Matmul {}

impl Operation for Matmul {
    const NAME: &str = "matmul";
    const INPUTS: &[&str] = &["a", "b"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    /// The second has leading axes.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::products::matmul];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.matmul(inputs.get("a"), inputs.get("b"))?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let a = inputs.get("a");
        let b = inputs.get("b");
        let (a_batch, a_sizes) = a.shape.split_at(a.shape.len() - 2);
        let (b_batch, b_sizes) = b.shape.split_at(b.shape.len() - 2);
        let rows = a_sizes[0];
        let depth = a_sizes[1];
        let columns = b_sizes[1];
        let batch = broadcast_shape(a_batch, b_batch);
        vec![Values::from_fn([&batch[..], &[rows, columns]].concat(), |index| {
            let matrix = index / columns / rows;
            let row = index / columns % rows;
            let column = index % columns;
            let a_row = a.row(broadcast_index(matrix, &batch, a_batch) * rows + row);
            let b_top = broadcast_index(matrix, &batch, b_batch) * depth;
            (0..depth).map(|step| a_row[step] * b.row(b_top + step)[column]).sum()
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let [rows, depth, columns] = builder.sizes();
        let batch = if variant == 0 { vec![] } else { vec![builder.few(), builder.few()] };
        let scale = builder.scale(dtype);
        for (name, sizes, scale) in
            [("a", [rows, depth], scale), ("b", [depth, columns], 1.0 / (depth as f64).sqrt())]
        {
            let shape = [&builder.broadcasting_to(&batch)[..], &sizes].concat();
            builder.floats(name, dtype, &shape, scale);
        }
        json!({})
    }
}
