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

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&DTYPES);
        let shape = builder.shape(0);
        builder.any_values("destination", dtype, &shape);
        builder.forbid_broadcast("destination");
        builder.is_exact = true;
        let value = match dtype {
            DType::Bool => builder.pick(&[1.0, 0.0]),
            DType::I32 | DType::I64 => builder.pick(&[1.0, -7.0, 16_777_217.0]),
            _ => builder.pick(&[1.0, -0.1, 60_001.0]),
        };
        json!({"value": value})
    }
}
