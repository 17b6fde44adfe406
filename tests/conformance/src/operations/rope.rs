//! `rope`: rotary position embedding, which turns pairs of features by tabled angles.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rope {
    #[serde(default)]
    interleaved: bool,
}

impl Operation for Rope {
    const NAME: &str = "rope";
    const INPUTS: &[&str] = &["x", "cos", "sin", "positions"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Rope];
    /// The second is interleaved.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::rows::rope];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let [x, cos, sin, positions] =
            ["x", "cos", "sin", "positions"].map(|name| inputs.get(name));
        Ok(vec![context.rope(x, cos, sin, positions).interleaved(self.interleaved).run()?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let [x, cos, sin, positions] =
            ["x", "cos", "sin", "positions"].map(|name| inputs.get(name));
        let heads = x.shape[1];
        let length = x.shape[2];
        let size = x.shape[3];
        let pairs = cos.width();
        vec![x.map(|index, value| {
            let row = index / size;
            let at = index % size;
            if at >= 2 * pairs {
                return value;
            }
            let position =
                positions.row(row / length / heads % positions.shape[0])[row % length] as usize;
            let pair = if self.interleaved { at / 2 } else { at % pairs };
            let is_first = if self.interleaved { at % 2 == 0 } else { at < pairs };
            let distance = if self.interleaved { 1 } else { pairs };
            let partner =
                if is_first { -x.data[index + distance] } else { x.data[index - distance] };
            value * cos.row(position)[pair] + partner * sin.row(position)[pair]
        })]
    }

    fn generate(draft: &mut Draft<'_>, variant: usize) -> Value {
        let dtype = draft.dtype(&FLOATS);
        let batch = draft.few();
        let heads = draft.few();
        let [length, size] = draft.sizes();
        let pairs = draft.pick(&[size / 2, size / 4]);
        let rows = draft.pick(&[40, 1, 100]);
        let scale = draft.scale(dtype);
        let table_dtype = draft.pick(&[dtype, DType::F32]);
        let position_rows = draft.pick(&[batch, 1]);
        draft.floats("x", dtype, &[batch, heads, length, size], scale);
        draft.floats("cos", table_dtype, &[rows, pairs], 1.0);
        draft.floats("sin", table_dtype, &[rows, pairs], 1.0);
        draft.indices("positions", &[position_rows, length], rows);
        json!({"interleaved": variant == 1})
    }
}
