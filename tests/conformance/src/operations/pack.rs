//! `pack`: a weight in the device's own layout, and read back. A quantised one keeps every bit.

use super::prelude::*;
use crate::generate::Filling;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pack {}

impl Operation for Pack {
    const NAME: &str = "pack";
    /// Not `weight`, which a replay would pack beforehand.
    const INPUTS: &[&str] = &["x"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging { keeps_bits_of: Some("x"), ..Judging::USUAL };
    const FUSIONS: &[Fusion] = &[];
    const VARIANTS: usize = 1;
    const CLAUSES: &[Clauses] = &[clauses::quantized::pack];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![context.pack(inputs.get("x"))?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        vec![inputs.get("x")]
    }

    /// Only quantised weights, since `copy` packs the others.
    fn generate(builder: &mut CaseBuilder<'_>, _: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        super::quantized::weight(builder, "x", dtype, &[Filling::AnyBits]);
        builder.is_exact = true;
        json!({})
    }
}
