//! `select`: each element from one of two tensors, as a condition says.

use super::prelude::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Select {}

impl Operation for Select {
    const NAME: &str = "select";
    const INPUTS: &[&str] = &["condition", "if_true", "if_false"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::indexing::select];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let condition = inputs.get("condition");
        Ok(vec![context.select(condition, inputs.get("if_true"), inputs.get("if_false"))?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let operands = ["condition", "if_true", "if_false"].map(|name| inputs.get(name));
        vec![broadcasting(operands, |[condition, yes, no]| if condition == 0.0 { no } else { yes })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&DTYPES);
        let shape = builder.shape(0);
        for (name, dtype) in [("condition", DType::Bool), ("if_true", dtype), ("if_false", dtype)] {
            let own = builder.broadcasting_to(&shape);
            builder.any_values(name, dtype, &own);
        }
        builder.is_exact = true;
        json!({})
    }
}
