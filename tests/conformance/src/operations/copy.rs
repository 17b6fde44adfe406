//! `copy`: writes one tensor into another, of any layout and type.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Copy {}

impl Operation for Copy {
    const NAME: &str = "copy";
    const INPUTS: &[&str] = &["destination", "source"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging =
        Judging { expects_output_dtype: true, keeps_bits_of: Some("source"), ..Judging::USUAL };
    const FUSIONS: &[Fusion] = &[];
    /// Each starts from one type. Half of its cases keep that type and only change the layout.
    const VARIANTS: usize = DTYPES.len();
    const CLAUSES: &[Clauses] = &[clauses::conversions::copy, clauses::integers::copy];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        context.assign(inputs.get("destination"), inputs.get("source"))?;
        Ok(vec![inputs.get("destination").clone()])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![inputs.get("source")]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let from = DTYPES[variant];
        let shape = builder.shape(0);
        let to = if builder.flag() { builder.dtype(&DTYPES) } else { from };
        builder.any_values("destination", to, &shape);
        builder.forbid_broadcast("destination");
        builder.any_values("source", from, &shape);
        builder.is_exact = true;
        json!({})
    }
}
