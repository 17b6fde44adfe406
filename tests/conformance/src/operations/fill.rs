//! `fill`: sets every element of a tensor to one value.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Fill {
    #[serde(default)]
    value: f64,
}

impl Operation for Fill {
    const NAME: &str = "fill";
    const INPUTS: &[&str] = &["destination"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging { expects_output_dtype: true, ..Judging::USUAL };
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::conversions::fill];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        context.fill(inputs.get("destination"), self.value)?;
        Ok(vec![inputs.get("destination").clone()])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![inputs.get("destination").map(|_, _| self.value)]
    }

    fn generate(draft: &mut Draft<'_>, _: usize) -> Value {
        let dtype = draft.dtype(&DTYPES);
        let shape = draft.shape(0);
        draft.anything("destination", dtype, &shape);
        draft.unrepeated("destination");
        draft.is_exact = true;
        let value = match dtype {
            DType::Bool => draft.pick(&[1.0, 0.0]),
            DType::I32 | DType::I64 => draft.pick(&[1.0, -7.0, 16_777_217.0]),
            _ => draft.pick(&[1.0, -0.1, 60_001.0]),
        };
        json!({"value": value})
    }
}
